"""missing-library: a needed library is on no search path."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ...binary.loader.process import STARTUP
from ...binary.loader.search import Loaded, ancestry
from ...findings.fault import Fault, not_checked
from ...findings.remedy import AddDependency, AddRunPath, MakeRunDependency, PackageName, PrependLibraryPath, Remedy
from ...findings.severity import Role
from ...host.python.interpreter import SITE_FOLDER
from ..installation.installation import Installation, module_of
from ..installation.subject import Kind, Subject, absent_needs
from .torch_back_end import other_back_end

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
    fault = partial(Fault, "missing-library", file=loaded.path, library=name)
    copies = [] if subject.kind is Kind.PLUGIN else list(_copies(installation, subject, loaded, name))
    found = next((path for path in copies if installation.would_load(path, subject)), None)
    # Python packages carry test programs and tools that no import runs.
    is_helper = subject.kind is Kind.PROGRAM and SITE_FOLDER.match(subject.path)
    if (is_helper or not subject.must_load) and not found:
        log.debug("%s lacks %s, which is not found; nothing links the file, so it may be optional", loaded.path, name)
        return fault(OptionalNeeds(), role=Role.UNKNOWN)
    family = installation.families.of_library(name)
    package = family.package_name if family else None
    if found:
        folder = os.path.dirname(found)
        holder = next((each.path for each in ancestry(loaded) if folder in _run_path(subject, each)), "")
        remedies = _remedies_for(installation, loaded, found, package)
        return fault(OutOfReach(folder), remedies, facts={"found": found, "holder": holder})
    is_torchs = family and family.name == "torch" and subject.root.stage != STARTUP
    facts = {"torch_library": name if is_torchs else "", "unusable": copies}
    cause = NotFound(package.easybuild or package.name if package else name)
    provider = package and package._replace(name=cause.name)
    return fault(cause, (AddDependency((name,), provider),), facts=facts)


def _run_path(subject: Subject, loaded: Loaded) -> list[str]:
    return [os.path.normpath(folder) for folder in subject.process.search.run_path(loaded)]


def _copies(installation: Installation, subject: Subject, loaded: Loaded, name: str) -> Iterator[str]:
    files = installation.files
    for each in ancestry(loaded):
        for folder in _run_path(subject, each):
            file = files.elf(os.path.join(folder, name))
            if file and file.machine == loaded.file.machine:
                yield os.path.join(folder, name)
    # A host in the tree may open the tree's copy by its path first, as Java does with libjvm.so.
    host_may_open = not subject.must_load and installation.hosts.use_dlopen
    for path in installation.catalog.copies(name, loaded.file.machine, deep=subject.must_load):
        if not (host_may_open and files.elf(path) in installation.path_of):
            yield path


def _remedies_for(
    installation: Installation, loaded: Loaded, found: str, package: PackageName | None
) -> tuple[Remedy, ...]:
    folder = os.path.dirname(found)
    if installation.files.elf(found) in installation.path_of:
        relative = "$ORIGIN/" + os.path.relpath(folder, os.path.dirname(loaded.path))
        return AddRunPath((relative if loaded.file in installation.path_of else folder,)), PrependLibraryPath(folder)
    module = module_of(found, installation.environment)
    if module or package is None:
        package = PackageName(module or f"the package in {os.path.dirname(folder)}")
    return MakeRunDependency(package, folder), AddRunPath((folder,))
