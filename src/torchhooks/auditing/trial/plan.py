"""Plans what to import and load, so that an installation is tried as its users will use it."""

import filecmp
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from ...binary.elf.dynamic import ElfFile
from ...host.files import is_within
from ...host.python.distributions import normal_name
from ...host.python.interpreter import SITE_FOLDER, find_python
from ...host.python.modules import dotted_name, has_entry_point, has_module_name, is_module, is_tagged_as_module
from ...host.python.packages import Packages
from ..installation.checked_file import CheckedFile
from ..installation.installation import Installation
from ..installation.subject import PRELOADED, Kind, links_torch
from .runner import Step, Trial

# Top-level names that nobody imports to use a package, and that may do anything when imported.
_NOT_FOR_USERS = frozenset({"test", "tests", "testing", "conftest", "setup", "doc", "docs", "examples", "benchmarks"})


class Import(NamedTuple):
    folder: str
    name: str  # empty for files that belong to no package


@dataclass
class Candidate:
    """One package, with its binary files."""

    target: Import
    python: str
    files: list[CheckedFile] = field(default_factory=list)
    may_import: bool = True
    is_binary: bool = True  # it has binary files, or its distribution's RECORD lists some
    is_main: bool = False  # its distribution is named for it, so it is no stray directory

    @property
    def is_doubted(self) -> bool:
        """Whether a file of it cannot load, or may load only because of what another package has loaded."""
        return any(fault.is_failure or fault.fails for checked in self.files for fault in checked.load_faults)

    @property
    def needs_torch(self) -> bool:
        """Whether torch must be imported first, as users do for whatever links it."""
        subjects = (checked.subject for checked in self.files if checked.subject and checked.subject.must_load)
        return any(links_torch(subject.file) and subject.load and subject.load.is_after_torch for subject in subjects)

    @property
    def imports(self) -> tuple[str, ...]:
        own = [self.target.name] if self.target.name and self.may_import else []
        return tuple(dict.fromkeys(["torch", *own] if self.needs_torch else own))


class Planner:
    def __init__(self, installation: Installation, never_import: Sequence[str]) -> None:
        self.installation = installation
        self.packages, self.distributions = self.installation.packages, self.installation.distributions
        self.never_import = set(map(normal_name, never_import))

    def candidates(self, checked_files: Sequence[CheckedFile], trees: Sequence[str]) -> list[Candidate]:
        """Returns the packages with binary files, then the other packages in the site-packages directories `trees`."""
        found: dict[Import, Candidate] = {}
        for checked in checked_files:
            file = checked.subject.file if checked.subject else None
            if file is None and not (has_module_name(checked.path) and checked.load_faults):
                continue
            if file and (file.is_program or file.machine != os.uname().machine):
                continue
            target = self._import_for(checked)
            found.setdefault(target, self._candidate(target)).files.append(checked)
        for target in (top for folder in trees for top in self._top_level(folder) if top not in found):
            found[target] = self._candidate(target)
            owner = self.distributions.providing(target.folder, target.name)
            found[target].is_binary = bool(owner and owner.has_binaries_in(target.name))
            found[target].is_main = bool(owner and normal_name(owner.name) == normal_name(target.name))
        return list(found.values())

    def _candidate(self, target: Import) -> Candidate:
        interpreter = self.installation.python_at(target.folder).interpreter
        python = interpreter.command or find_python(self.installation.environment) or sys.executable
        owner = self.distributions.providing(target.folder, target.name) if self.never_import else None
        names = {"*", normal_name(target.name), normal_name(owner.name) if owner else ""}
        return Candidate(target, python, may_import=names.isdisjoint(self.never_import))

    def _import_for(self, checked: CheckedFile) -> Import:
        path, subject = checked.path, checked.subject
        folder = self.packages.import_folder(path)
        if name := self.packages.import_name(path):
            return Import(folder, name)
        name = dotted_name(path, folder) if subject is None or is_module(path, subject.file) else ""
        owner = self.distributions.owning(path)
        if owner and (not name or name.startswith("_")):  # a helper of its distribution's package, if there is one
            public = (top for top in self._top_level(folder) if owner.provides(top.name))
            namesakes = (name.lstrip("_"), owner.name.lower())
            return min(public, key=lambda top: top.name.lower() not in namesakes, default=Import(folder, name))
        return Import(folder, name if has_module_name(path) else "")

    def _top_level(self, folder: str) -> Iterator[Import]:
        return (Import(folder, name) for name in top_level_names(self.packages, folder))

    def trial(self, candidate: Candidate) -> Trial:
        """Plans one package's trial. A doubted file is loaded alone, since another file might load what it lacks."""
        tried = [checked for checked in candidate.files if self._is_worth_loading(checked)]
        if not self.has_a_host(candidate):
            tried = []
        doubted = [
            (self._step(checked, candidate),) for checked in tried if checked.load_faults or assumes_preloads(checked)
        ]
        rest = tuple(
            self._step(checked, candidate)
            for checked in tried
            if not (checked.load_faults or assumes_preloads(checked))
        )
        is_python = candidate.target.name or SITE_FOLDER.match(candidate.target.folder)
        folders = (candidate.target.folder,) if is_python else ()
        return Trial(candidate.python, folders, candidate.imports, (*doubted, rest))

    def has_a_host(self, candidate: Candidate) -> bool:
        """Whether a Python can load these libraries. Under a sysroot, the system's Python cannot."""
        sysroot, file = self.installation.system.sysroot, self.installation.files.elf(candidate.python)
        return bool(candidate.target.name or not sysroot or (file and is_within(file.interpreter or "", sysroot)))

    def _is_worth_loading(self, checked: CheckedFile) -> bool:
        subject = checked.subject
        if subject is None or subject.load is None or checked.known.is_spare:
            return False
        path, file = checked.path, subject.file
        if subject.kind is not Kind.EXTENSION and not checked.cannot_load and self.installation.prebuilt_wheel(path):
            return False
        return bool(checked.load_faults) or is_module(path, file) or not self._is_a_copy(path, file)

    def _is_a_copy(self, path: str, file: ElfFile) -> bool:
        """Whether this was a link to the file with its soname, before pip copied it. No process loads both."""
        original = os.path.join(os.path.dirname(path), file.soname or os.path.basename(path))
        with suppress(OSError):
            return not os.path.samefile(path, original) and filecmp.cmp(path, original, shallow=False)
        return False

    def _step(self, checked: CheckedFile, candidate: Candidate) -> Step:
        path, subject = checked.path, checked.subject
        if not (candidate.target.name and candidate.may_import):
            return Step(path)
        if is_tagged_as_module(path) and not has_module_name(path):  # one of several builds, chosen by its package
            return Step(path, dotted_name(path, candidate.target.folder))
        is_importable = subject and has_module_name(path) and has_entry_point(path, subject.file)
        name = dotted_name(path, candidate.target.folder) if is_importable else ""
        importer = self.installation.usage.importer(path) if assumes_preloads(checked) or checked.load_faults else ""
        return Step(path, importer or name.rpartition(".")[0], name)


def together(candidates: Sequence[Candidate]) -> Trial:
    """Plans the import of several packages, in order, in one process."""
    folders = tuple(dict.fromkeys(candidate.target.folder for candidate in candidates))
    imports = tuple(dict.fromkeys(name for candidate in candidates for name in candidate.imports))
    return Trial(candidates[0].python, folders, imports)


def assumes_preloads(checked: CheckedFile) -> bool:
    subject = checked.subject
    return bool(subject and subject.load and any(loaded.stage == PRELOADED for loaded in subject.objects))


def top_level_names(packages: Packages, folder: str) -> Iterator[str]:
    for entry in sorted(packages.files.names(folder) or ()):
        name = entry.removesuffix(".py")
        is_public = name.isidentifier() and not name.startswith("_") and name not in _NOT_FOR_USERS
        if is_public and (name != entry or packages.is_regular(f"{folder}/{entry}")):
            yield name
