"""Finds the load faults that a package's Python code may cure, by loading something else first. They are guesses."""

import os
from collections.abc import Iterable, Iterator

from ..binary.elf.dynamic import ElfFile
from ..findings.fault import Fault
from ..findings.severity import Grade
from ..host.python.packages import Package
from .checks.missing_library import OutOfReach
from .installation.checked_file import CheckedFile
from .installation.installation import Installation
from .installation.subject import Kind

_LACKS = ("missing-library", "undefined-symbol", "underlinked")


def with_excuses(installation: Installation, checked: CheckedFile) -> CheckedFile:
    """Leaves the file to the trial if packages that its package imports, directly or not, hold all that it lacks."""
    subject, failures = checked.subject, [fault for fault in checked.load_faults if fault.is_failure]
    if not (subject and failures) or subject.kind is Kind.PROGRAM or checked.path in installation.named:
        return checked
    package = installation.packages.holding(checked.path)
    if package is None or package.name == "torch" or any(fault.code not in _LACKS for fault in failures):
        return checked
    search_path = installation.python_at(os.path.dirname(package.folder), subject.file.machine).interpreter.path
    imported = installation.remembered(
        ("imported by", package.folder), lambda: installation.packages.imported_by(package, search_path)
    )
    for fault in failures:
        if fault.code == "missing-library":
            is_excused = _hold_library(installation, imported, fault)
        else:
            # A library keeps the symbols that it was bound to when another module of the package first loaded it.
            holders = imported if fault.file == subject.root.path else [*imported, package]
            is_excused = package.binds_lazily or _hold_symbols(installation, holders, fault)
        if not is_excused:
            return checked
    return checked.changed(grade=Grade.GUESSED, fails=checked.statement(installation))


def _binaries(installation: Installation, packages: Iterable[Package]) -> Iterator[tuple[str, ElfFile]]:
    paths = (path for package in packages for path in package.libraries)
    return ((path, file) for path in paths if (file := installation.files.elf(path)))


def _hold_library(installation: Installation, packages: list[Package], fault: Fault) -> bool:
    if isinstance(fault.cause, OutOfReach) and any(package.names_library(fault.library) for package in packages):
        return True
    binaries = _binaries(installation, packages)
    return any(fault.library in (file.soname, os.path.basename(path), *file.needed) for path, file in binaries)


def _hold_symbols(installation: Installation, packages: list[Package], fault: Fault) -> bool:
    # gloo or abseil in some other library is no accident that a package may rely on, unless it is made global.
    if any(map(installation.families.of_symbol, fault.symbols)):
        packages = [package for package in packages if package.loads_globally]
    files = [file for _, file in _binaries(installation, packages)]
    return all(any(file.symbols.defines(name.encode()) for file in files) for name in fault.symbols)
