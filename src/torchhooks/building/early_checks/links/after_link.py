"""Checks a shared library, right after it is linked, for undefined symbols of a known library family."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ....auditing.checks.symbols import openmp
from ....auditing.checks.symbols.underlinking import by_family, underlinked
from ....auditing.installation.catalog import Catalog
from ....auditing.installation.families import Families, Family, link_name
from ....auditing.installation.subject import absent_needs
from ....binary.elf.symbols import Reference
from ....binary.loader.binding import Binder
from ....binary.loader.files import Files
from ....binary.loader.process import System
from ....binary.loader.search import Loaded, closure
from ....findings.fault import Fault
from ....findings.severity import Grade
from ....host.python.modules import is_module
from ...cmake.generated import LinkLine, expand_responses, project_around
from ...cmake.goals import of_running_build
from ...running_build import RunningBuild
from .command import inputs, link_folders
from .inputs import LinkInputs
from .linker import Linker
from .rehearsal import Rehearsal


def library_folders(words: Sequence[str], start: str, environment: Mapping[str, str]) -> list[str]:
    """Returns the directories that the linker searched, because RPATH or RUNPATH may be set only at install time."""
    folders = [os.path.dirname(library.path) for library in inputs(Files(), words, start, ()) if library.path]
    variables = (environment.get(name, "") for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH"))
    return list(filter(None, dict.fromkeys([*folders, *link_folders(words, start), *":".join(variables).split(":")])))


def _load(library: str, folders: Sequence[str]) -> Loaded | None:
    files = Files()
    file = files.elf(library)
    root = file and System(files, {"LD_LIBRARY_PATH": ":".join(folders)}).start_host(file.machine).dlopen(library)
    return root if isinstance(root, Loaded) else None


def undefined_in(library: str, folders: Sequence[str]) -> list[Reference] | None:
    """Returns the library's undefined symbols, or None if a library that it needs is missing and might define them."""
    root = _load(library, folders)
    return None if root is None or any(map(absent_needs, closure(root))) else list(Binder().unresolved(root))


def check_library(running: RunningBuild, output: str, *command: str) -> list[Fault]:
    output, start, environment = os.path.abspath(output), os.getcwd(), running.environment
    folders = library_folders(expand_responses(list(command), start), start, environment)
    root = _load(output, folders)
    if root is None or is_module(output, root.file):
        return []
    undefined = list(Binder().unresolved(root))
    with tempfile.TemporaryDirectory(prefix="torchhooks-") as scratch:
        library = _Library(root, folders, running, Families(running.settings.families), Linker(scratch, environment))
        return [*library.wrong_openmp(undefined), *library.unlinked_families(undefined)]


def wrong_openmp_in(path: str, running: RunningBuild, rehearsal: Rehearsal, line: LinkLine) -> list[Fault]:
    """Checks a library that was linked from only some of the line's objects."""
    folders = library_folders(line.words, line.folder, running.environment)
    root = _load(path, [*map(os.path.dirname, rehearsal.made()), *folders])
    if root is None:
        return []
    library = _Library(root, folders, running, Families(running.settings.families), rehearsal.linker)
    library.in_project = rehearsal, line
    return list(library.wrong_openmp(list(Binder().unresolved(root))))


@dataclass
class _Library:
    root: Loaded
    folders: Sequence[str]
    running: RunningBuild
    families: Families
    linker: Linker

    def wrong_openmp(self, undefined: Sequence[Reference]) -> Iterator[Fault]:
        """Only a runtime defines OpenMP's symbols, so later sources and other missing libraries do not count."""
        families, references = self.families, openmp.openmp_references(self.families, undefined)
        if not (references and openmp.has_wrong_runtime(families, self.root, references)):
            return
        absent = [need.name for library in closure(self.root) for need in absent_needs(library)]
        if self.in_project:
            rehearsal, line = self.in_project
            references, unread = rehearsal.not_in_libraries(line, references)
            absent += [*unread, *(other.output for other in rehearsal.loaded_with(line))]
        if references and not any(openmp.serving(families, references, absent)):
            providers = self._providers(references, openmp.serving(families, references, self._candidates))
            fault = openmp.wrong_runtime(families, self.root, references, providers, os.getcwd())
            yield replace(fault, grade=Grade.DERIVED if self.in_project else Grade.GUESSED)

    def unlinked_families(self, undefined: Sequence[Reference]) -> Iterator[Fault]:
        if any(map(absent_needs, closure(self.root))):
            return  # the missing library may define anything
        output, torch = self.root.path, self.running.build.torch
        for family, group in by_family(self.families, undefined).items():
            if family and not family.has_library(output) and not (family.loaded_by_torch and torch and torch.cuda):
                yield from self._unlinked(family, group)

    def _unlinked(self, family: Family, group: list[Reference]) -> Iterator[Fault]:
        left = self.in_project[0].left_undefined(self.in_project[1], group) if self.in_project else None
        if left == []:
            return
        group = left or group
        providers = self._providers(group, filter(family.has_library, self._candidates))
        if any(link_name(path) in map(link_name, self.root.file.needed) for path in providers):
            return  # it links that library, but got another copy; the audit tells which copy the module will load
        if not providers and family.has_main_library(self.root.file.needed):
            return  # it is linked, and of another release; the audit tells whether the module loads the same one
        # Anyone may call a C function cudaSomething, but a namespace is its family's.
        belongs_to_family = bool(providers) or any(reference.name.startswith(b"_Z") for reference in group)
        fault = underlinked(self.root.path, group, family, providers, self.running.environment)
        yield replace(fault, grade=Grade.DERIVED if left and belongs_to_family else Grade.GUESSED)

    def _providers(self, references: Sequence[Reference], paths: Iterable[str]) -> list[str]:
        return list(Catalog(Files(), ()).providers(references, paths, self.root.file.machine))

    @cached_property
    def _candidates(self) -> list[str]:
        catalog = Catalog(Files(), self.running.build.prefixes)
        glibc = System(catalog.files, self.running.environment).search_for(self.root.file.machine).glibc
        return catalog.libraries_in([*catalog.near_folders, *self.folders]) + catalog.system_libraries(glibc)

    @cached_property
    def in_project(self) -> tuple[Rehearsal, LinkLine] | None:
        """The library's link line in the project that is being built, and the means to try that project's others."""
        if project := project_around("."):
            link_inputs = LinkInputs(project, of_running_build(), self.running.environment)
            for line in link_inputs.links:
                if os.path.realpath(line.output) == os.path.realpath(self.root.path):
                    return Rehearsal(link_inputs, self.linker), line
        return None
