"""Audits a build's dependencies before it starts, loaded as the finished package will load them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..auditing.auditor import Auditor, Request
from ..auditing.subjects import is_module
from ..build import SYSTEM_PREFIXES
from ..checks.context import Role, Subject
from ..elf.dynamic import ElfFile
from ..findings import ERROR, WARNING, Causes, Finding, errors_in
from ..loader.files import is_within, read_text
from ..loader.python import SITE_FOLDER
from ..settings import Settings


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
    imported = {path: file for path, file in files.items() if _is_imported_with_its_package(path, file)}

    def errors_from(subjects: Iterator[Subject]) -> list[Finding]:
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


def _torch_subjects(auditor: Auditor) -> Iterator[Subject]:
    interpreter = auditor.subjects.interpreter
    if interpreter and interpreter.path:
        python = auditor.subjects.python_at(interpreter.path[0], os.uname().machine)
        process = python.after_torch
        for root in python.torch_roots:
            yield Subject(process, root, Role.REQUIRED, not python.vouches_for(""))


def _is_imported_with_its_package(path: str, file: ElfFile) -> bool:
    """Deeper modules are often optional back ends, unless the package's __init__.py names them."""
    site = SITE_FOLDER.match(path)
    if not site or not is_module(path, file) or is_within(path, f"{site[0]}/torch"):
        return False
    parts = path[site.end() + 1 :].split("/")
    stem = re.escape(parts[-1].partition(".")[0])
    return len(parts) <= 2 or bool(re.search(rf"\b{stem}\b", read_text(f"{site[0]}/{parts[0]}/__init__.py")))


def _as_dependency(finding: Finding, severity: str, consequence: str) -> Finding:
    return replace(finding, severity=severity, summary=f"{consequence}: {finding.summary}")
