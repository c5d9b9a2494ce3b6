"""missing-library: a needed library is on no search path."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ...binary.elf.dynamic import ElfFile
from ...binary.elf.source import ElfError, Source
from ...binary.elf.strings import first_matching
from ...binary.loader.process import STARTUP
from ...binary.loader.search import Loaded, ancestry
from ...findings.fault import Fault, not_checked
from ...findings.remedy import AddDependency, AddRunPath, MakeRunDependency, PackageName, PrependLibraryPath, Remedy
from ...findings.severity import Grade
from ...host.python.interpreter import SITE_FOLDER
from ...host.python.process import IMPORT_TORCH
from ..installation.families import link_name
from ..installation.installation import Installation, module_of
from ..installation.subject import Kind, Subject, absent_needs, is_placed_as_library
from .torch_back_end import other_back_end

HOST, SIBLING = "a host that opens it by name", "another library of its wheel, which links it"
log = logging.getLogger(__name__)


class NotFound(NamedTuple):
    name: str  # the library's name, or its family's, since a family's libraries go missing together


class OutOfReach(NamedTuple):
    folder: str


class OptionalNeeds(NamedTuple):
    """A file that may be an optional plugin or tool lacks a dependency."""


def may_be_met_later(fault: Fault) -> bool:
    """Whether a package that is installed later could supply what is missing."""
    is_absent = fault.code in ("missing-library", "missing-dependency", "library-too-old")
    return is_absent and not isinstance(fault.cause, OutOfReach)


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    if other_back_end(installation, subject):  # the other missing libraries would come with the right torch
        return
    for loaded in subject.objects:
        for absent in absent_needs(loaded):
            if installation.is_expected_absent(absent.name):
                yield not_checked("declared_absent", absent.name, loaded.path)
            elif not absent.path:
                yield _fault(installation, subject, loaded, absent.name)


def _fault(installation: Installation, subject: Subject, loaded: Loaded, name: str) -> Fault:
    copies = _copies(installation, subject, loaded, name)
    # The installation's own copy is the one that was meant, even if it has a fault of its own.
    beside = [path for path in copies if os.path.dirname(path) == os.path.dirname(os.path.normpath(loaded.path))]
    usable = (path for path in copies if installation.would_load(path, subject))
    own = (path for path in copies if installation.files.elf(path) in installation.path_of)
    if found := next(itertools.chain(beside, usable, own), None):
        return _out_of_reach(installation, subject, loaded, name, found)
    fault = partial(Fault, "missing-library", file=loaded.path, library=name)
    if _may_be_optional(installation, subject):
        log.debug("%s lacks %s, which is not found; nothing links the file, so it may be optional", loaded.path, name)
        return fault(OptionalNeeds(), grade=Grade.GUESSED)
    family = installation.families.of_library(name)
    is_torchs_own = (
        os.path.isfile(f"{os.path.dirname(loaded.path)}/libtorch_global_deps.so") or loaded.stage == IMPORT_TORCH
    )
    needs_torch = family and family.is_torch and subject.root.stage != STARTUP and not is_torchs_own
    facts = {"torch_library": name if needs_torch else "", "unusable": copies}
    if family is None:
        return fault(NotFound(name), (AddDependency((name,)),), facts=facts)
    package = family.package_name._replace(name=family.package_name.easybuild or family.name)
    return fault(NotFound(package.name), (AddDependency((name,), package),), facts=facts)


def _may_be_optional(installation: Installation, subject: Subject) -> bool:
    """Whether this may be a plugin, or one of the test programs and tools that Python packages carry."""
    if subject.kind is Kind.PROGRAM:
        return bool(SITE_FOLDER.match(subject.path))
    if subject.must_load:
        return False
    return not (installation.is_compiled_here(subject.path) and is_placed_as_library(subject.path))


def _out_of_reach(installation: Installation, subject: Subject, loaded: Loaded, name: str, found: str) -> Fault:
    folder, family = os.path.dirname(found), installation.families.of_library(name)
    holder = next((user.path for user in ancestry(loaded) if folder in _run_path(subject, user)), "")
    remedies = _remedies_for(installation, loaded, found, family.package_name if family else None)
    opener = "" if subject.must_load else _possible_opener(installation, subject, found)
    facts = {"found": found, "holder": holder, "opener": opener}
    grade = Grade.GUESSED if opener else Grade.DERIVED
    return Fault("missing-library", OutOfReach(folder), remedies, loaded.path, (), name, facts, grade)


def _possible_opener(installation: Installation, subject: Subject, library: str) -> str:
    """Returns what may load the library before the subject, as Java does libjvm.so: HOST, SIBLING or nothing."""
    wheel, files = installation.prebuilt_wheel(subject.path), installation.files
    if not (wheel and wheel.installed(library)):
        is_in_the_tree = files.elf(library) in installation.path_of
        return HOST if subject.kind is Kind.PLUGIN or (is_in_the_tree and installation.hosts.use_dlopen) else ""
    package, name = installation.packages.holding(subject.path), os.path.basename(library)
    if package and package.may_open(library):
        return HOST
    involved = {files.elf(library), *(loaded.file for loaded in subject.objects)}
    others = {path: file for path in wheel.recorded_libraries if (file := files.elf(path)) and file not in involved}
    for path, file in others.items():
        if any(reference.name == b"dlopen" for reference in file.references):
            with suppress(OSError, ElfError), Source(files.openable(path)) as source:
                if first_matching(source, f"{link_name(name)}*"):
                    return HOST
    return SIBLING if any(name in file.needed for file in others.values()) else ""


def _run_path(subject: Subject, loaded: Loaded) -> list[str]:
    return [os.path.normpath(folder) for folder in subject.process.search.run_path(loaded)]


def _copies(installation: Installation, subject: Subject, loaded: Loaded, name: str) -> list[str]:
    """Returns one path for each file of this name, nearest first."""
    files, machine = installation.files, loaded.file.machine
    folders = [
        os.path.dirname(loaded.path),
        *(folder for user in ancestry(loaded) for folder in _run_path(subject, user)),
    ]
    paths = [os.path.normpath(f"{folder}/{name}") for folder in folders]
    by_file: dict[ElfFile, str] = {}
    for path in [*paths, *installation.catalog.copies(name, machine, deep=subject.must_load)]:
        if (file := files.elf(path)) and file.machine == machine:
            by_file.setdefault(file, path)
    return list(by_file.values())


def _remedies_for(
    installation: Installation, loaded: Loaded, found: str, package: PackageName | None
) -> tuple[Remedy, ...]:
    folder = os.path.dirname(found)
    if installation.files.elf(found) in installation.path_of:
        relative = f"$ORIGIN/{os.path.relpath(folder, os.path.dirname(loaded.path))}".removesuffix("/.")
        return AddRunPath((relative if loaded.file in installation.path_of else folder,)), PrependLibraryPath(folder)
    module = module_of(found, installation.environment)
    if module or package is None:
        package = PackageName(module or f"the package in {os.path.dirname(folder)}")
    return MakeRunDependency(package, folder), AddRunPath((folder,))
