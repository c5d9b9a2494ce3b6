"""missing-library, and unreadable-file for a library that something needs."""

from __future__ import annotations

import os
import shlex
from fnmatch import fnmatchcase

from ..findings import ERROR, WARNING, Finding, Site
from ..knowledge import table
from ..knowledge.fixes import fix, module_of
from ..loader.process import STARTUP
from ..loader.python import SITE_FOLDER
from ..loader.search import Absent, Loaded, ancestry
from .context import Context, Role, Subject, short


def is_driver(name: str) -> bool:
    return name in table("libraries")["driver"]


def absent_needs(loaded: Loaded) -> list[Absent]:
    return [need for need in loaded.needs.values() if isinstance(need, Absent) and not is_driver(need.name)]


def check(context: Context, subject: Subject) -> None:
    for loaded in subject.objects:
        for absent in absent_needs(loaded):
            if any(fnmatchcase(absent.name, pattern) for pattern in context.may_be_absent):
                continue
            if not context.is_new("absent", loaded.file, absent, subject.role):
                continue
            if absent.path:
                finding = unreadable(absent.path, absent.reason, needed_by=loaded.path)
                context.causes.add(context.files.real(absent.path), finding)
            else:
                _report_missing(context, subject, loaded, absent.name)


def unreadable(path: str, reason: str, needed_by: str = "") -> Finding:
    advice = "restore the file, or reinstall the package that it belongs to"
    if "permission" in reason:
        advice = "give its users read access (chmod a+rX)"
    if needed_by:
        summary = f"{short(needed_by)} needs {short(path)}, which cannot be loaded: {reason}"
        return Finding("unreadable-file", ERROR, summary, advice, (Site(path, "", needed_by),))
    return Finding("unreadable-file", WARNING, f"{short(path)} was not audited: {reason}", advice, (Site(path),))


def _report_missing(context: Context, subject: Subject, loaded: Loaded, name: str) -> None:
    sites = subject.sites(context, loaded)
    found = None if subject.role is Role.PLUGIN else _elsewhere(context, subject, loaded, name)
    # Python packages carry test programs and tools that no import runs.
    is_helper = subject.role is Role.PROGRAM and SITE_FOLDER.match(subject.root.path)
    if (is_helper or not subject.must_load) and not found:
        summary = "files that nothing here links lack a dependency; that is harmless if they are optional"
        advice = "provide the dependency if you use that plugin or tool"
        details = (("lacks", f"{name}, for {short(loaded.path)}"),)
        context.causes.add(
            "optional", Finding("missing-library", WARNING, summary, advice, sites, details), keep_details=True
        )
        return
    family = context.families.of_library(name)
    package = family.package_for(context.tool) if family else ""
    # Libraries of one folder, or of one family, go missing together.
    cause = os.path.dirname(found) if found else package or name
    if found:
        rows = [("exists", f"{found}, which is not on the search path")]
        if holder := next((each for each in ancestry(loaded) if cause in _run_path(subject, each)), None):
            rows.append(("note", f"{short(loaded.path)} does not inherit the run path of {short(holder.path)}"))
        advice = _reach(context, loaded, found, package)
    else:
        rows = [("lacks", name)]
        advice = fix(context.tool, "provide", library=name, hint=f" ({package})" if package else "")
        if family and family.name == "torch" and subject.root.stage != STARTUP:
            rows.insert(0, ("note", "torch is not on this Python's path, or is another build than this file's"))
    summary = f"{short(loaded.path)} needs {name}, which is not found"
    context.causes.add(cause, Finding("missing-library", ERROR, summary, advice, sites, tuple(rows)), keep_details=True)


def _run_path(subject: Subject, loaded: Loaded) -> list[str]:
    return [os.path.normpath(folder) for folder in subject.process.search.run_path(loaded)]


def _elsewhere(context: Context, subject: Subject, loaded: Loaded, name: str) -> str | None:
    for each in ancestry(loaded):
        for folder in _run_path(subject, each):
            file = context.files.elf(os.path.join(folder, name))
            if file and file.machine == loaded.file.machine:
                return os.path.join(folder, name)
    copies = context.catalog.copies(name, loaded.file.machine, deep=subject.must_load)
    if not subject.must_load and context.hosts.use_dlopen:
        # A host in the tree may open the tree's copy by its path first, as Java does with libjvm.so.
        copies = (path for path in copies if context.files.elf(path) not in context.audited)
    return next(copies, None)


def _reach(context: Context, loaded: Loaded, found: str, package: str) -> str:
    folder = os.path.dirname(found)
    if context.files.elf(found) in context.audited or context.tool == "shell":
        together = loaded.file in context.audited and context.files.elf(found) in context.audited
        entry = "$ORIGIN/" + os.path.relpath(folder, os.path.dirname(loaded.path)) if together else folder
        return fix(context.tool, "reach_own", file=short(loaded.path), folder=folder, quoted=shlex.quote(entry))
    package = module_of(found, context.environment) or package or f"the package in {os.path.dirname(folder)}"
    return fix(context.tool, "reach", package=package, folder=folder, quoted=shlex.quote(folder))
