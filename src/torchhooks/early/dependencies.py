"""Audits a build's dependencies before it starts, loaded as the finished package will load them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..auditing.auditor import Auditor, Request
from ..auditing.subjects import is_module, torch_subjects
from ..build import SYSTEM_PREFIXES
from ..checks.context import Subject
from ..elf.dynamic import ElfFile
from ..findings import ERROR, WARNING, Causes, Finding, errors_in
from ..loader.files import read_text
from ..loader.python import SITE_FOLDER
from ..settings import Settings

# At the top level, or one level in but not under `try`, as SWIG writes it.
_IMPORT = re.compile(r"^(?:(?:if|else).*\n\s+)?((?:from|import) (?:[^\n(]|\([^)]*\))*)", re.M)


def check_dependencies(
    direct: Sequence[str],
    search: Sequence[str],
    python: str | None,
    environment: Mapping[str, str],
    settings: Settings,
    tool: str,
    uses_torch: bool = True,
) -> list[Finding]:
    """`direct` holds the prefixes of the run-time dependencies that the recipe names."""
    direct = [prefix for prefix in direct if prefix.rstrip("/") not in SYSTEM_PREFIXES]
    paths = [
        path
        for prefix in dict.fromkeys(map(os.path.realpath, direct))
        for pattern in ("lib*/python*/*-packages", "lib*/lib*.so")
        for path in glob.glob(f"{glob.escape(prefix)}/{pattern}")
        if os.path.exists(path)
    ]
    auditor = Auditor(
        Request(list(dict.fromkeys(map(os.path.realpath, paths))), environment, settings, python, search, tool=tool)
    )
    auditor.read_all()
    files = {path: file for file, path in auditor.context.audited.items() if file.machine == os.uname().machine}
    imported = _imported_modules(files)

    def errors_from(subjects: Iterable[Subject]) -> list[Finding]:
        auditor.context.causes = Causes()
        auditor.check_processes(subjects)
        return errors_in(auditor.context.causes.findings())

    certain = errors_from(_torch_subjects(auditor)) if python and uses_torch else []
    if certain:  # whatever else needs torch would fail for the same reason
        return [_as_dependency(finding, ERROR, "`import torch` would fail") for finding in certain]
    certain = errors_from(auditor.subjects.all(imported))
    rest = {path: file for path, file in files.items() if not file.is_program and file not in auditor.subjects.judged}
    return [_as_dependency(finding, ERROR, "a dependency cannot be imported") for finding in certain] + [
        _as_dependency(finding, WARNING, "a library of a dependency would fail, if this build loads it")
        for finding in errors_from(auditor.subjects.all(rest))
    ]


def _torch_subjects(auditor: Auditor) -> list[Subject]:
    interpreter = auditor.subjects.interpreter
    if interpreter is None or not interpreter.path:
        return []
    return torch_subjects(auditor.subjects.python_at(interpreter.path[0], os.uname().machine))


def _imported_modules(files: Mapping[str, ElfFile]) -> dict[str, ElfFile]:
    """The extension modules that importing their package loads. The others are often optional back ends."""
    by_package: dict[str, list[str]] = {}
    for path, file in files.items():
        if (site := SITE_FOLDER.match(path)) and is_module(path, file):
            top = path[site.end() + 1 :].partition("/")[0]
            by_package.setdefault(f"{site[0]}/{top}", []).append(path)
    imported = {}
    for package, modules in by_package.items():
        names = _names_at_import(package)
        for path in modules:
            is_the_core = len(modules) == 1 and package in (path, os.path.dirname(path))
            if is_the_core or os.path.basename(path).partition(".")[0] in names:
                imported[path] = files[path]
    return imported


def _names_at_import(package: str) -> set[str]:
    """The words of the package's unconditional imports, and of those in the modules that they name."""

    def imported_by(path: str) -> set[str]:
        return {word for line in _IMPORT.findall(read_text(path)) for word in re.findall(r"\w+", line)}

    first = imported_by(f"{package}/__init__.py")
    return first.union(*(imported_by(f"{package}/{name}{end}") for name in first for end in (".py", "/__init__.py")))


def _as_dependency(finding: Finding, severity: str, consequence: str) -> Finding:
    return replace(finding, severity=severity, summary=f"{consequence}: {finding.summary}")
