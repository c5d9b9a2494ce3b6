"""What every check may consult: the audited files, and the system around them."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeVar

from ...binary.elf.dynamic import ElfFile
from ...binary.loader.binding import Binder, absent_versions
from ...binary.loader.files import Files
from ...binary.loader.process import System
from ...binary.loader.search import Loaded, closure
from ...findings.fault import Fault, not_checked
from ...host.files import is_within
from ...host.python.distributions import Distribution, Distributions
from ...host.python.interpreter import Interpreter, guess_interpreter
from ...host.python.packages import Packages
from ...host.python.process import PythonProcess
from ...host.python.usage import Usage
from ..request import Provenance, Request
from .catalog import Catalog, without
from .families import Families
from .hosts import Hosts
from .openers import Openers
from .subject import Subject, absent_needs

Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Installation:
    request: Request
    system: System
    families: Families
    openers: Openers
    present: Mapping[str, ElfFile]  # every ELF file below the audited paths
    audited: Mapping[str, ElfFile]  # the files to check; the others may still supply libraries and symbols
    interpreter: Interpreter | None = None  # the one that the request names
    named: Collection[str] = ()  # files that the user named one by one
    trees: Sequence[str] = ()  # the audited directories
    import_folders: Sequence[str] = ()  # the site-packages among or below them
    search: Sequence[str] = ()  # the dependencies' prefixes
    build_folders: Sequence[str] = ()
    kept_folders: Sequence[str] = ()  # the audited trees, which outlast a build tree that holds them
    any_gpus: Collection[str] = ()  # real paths whose device code the recipe vouches for
    device_sources: Sequence[str] = ()  # the CUDA and HIP sources that the build should have compiled
    binder: Binder = field(default_factory=Binder)
    _answers: dict[Hashable, Any] = field(default_factory=dict)
    _pythons: dict[tuple[str, str], PythonProcess] = field(default_factory=dict)

    @property
    def files(self) -> Files:
        return self.system.files

    @property
    def environment(self) -> Mapping[str, str]:
        return self.system.environment

    @cached_property
    def path_of(self) -> Mapping[ElfFile, str]:
        """The first path of each file that is present."""
        return {file: path for path, file in reversed(list(self.present.items()))}

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.files, self.search, self.present)

    @cached_property
    def hosts(self) -> Hosts:
        return Hosts(dict.fromkeys(self.present.values()))

    @cached_property
    def packages(self) -> Packages:
        may_run = self.interpreter and self.request.asks_python and not self.files.root
        return Packages(self.files, self.interpreter.command if self.interpreter and may_run else None)

    @cached_property
    def distributions(self) -> Distributions:
        return Distributions(self.files, self.packages, self.import_folders)

    @cached_property
    def usage(self) -> Usage:
        return Usage(self.packages)

    def remembered(self, key: Hashable, compute: Callable[[], Answer]) -> Answer:
        """Caches an answer, because most libraries appear in many processes with the same fault in each."""
        if key not in self._answers:
            self._answers[key] = compute()
        answer: Answer = self._answers[key]
        return answer

    def python_at(self, home: str, machine: str = os.uname().machine) -> PythonProcess:
        """Returns the Python that imports from the directory `home`."""
        if (home, machine) not in self._pythons:
            known = self.interpreter or guess_interpreter(self.system, home)
            # The audited directory may not be on the interpreter's path yet; its own torch then comes first.
            search_path = known.path if home in known.path else (home, *known.path)
            python = PythonProcess(self.system, self.binder, replace(known, path=search_path), machine)
            same = (other for other in self._pythons.values() if other.is_like(python))
            self._pythons[home, machine] = next(same, python)
        return self._pythons[home, machine]

    def foreign_file(self, path: str, machine: str) -> Fault:
        """Records a file for another machine: skipped beside native files or in a distribution, otherwise unchecked."""
        has_native = self.remembered(
            "native", lambda: any(self.system.has_loader(file.machine) for file in self.present.values())
        )
        is_beside = path not in self.named and (has_native or self.distributions.owning(path))
        return not_checked("foreign_beside" if is_beside else "foreign", machine, path)

    def is_expected_absent(self, library: str) -> bool:
        return any(fnmatchcase(library, pattern) for pattern in self.request.may_be_absent)

    def prebuilt_wheel(self, path: str) -> Distribution | None:
        def compute() -> Distribution | None:
            owner = self.distributions.owning(path)
            return owner if owner and owner.is_prebuilt(self.build_folders) else None

        return self.remembered(("wheel", path), compute)

    def is_compiled_here(self, path: str) -> bool:
        """Whether the running build compiled the file."""
        if self.request.provenance is not Provenance.COMPILED or path not in self.audited:
            return False
        is_own = any(is_within(self.files.real(path), os.path.realpath(top)) for top in self.request.paths)
        return is_own and not self.prebuilt_wheel(path)

    def would_load(self, path: str, subject: Subject) -> bool:
        """Whether the library could serve in the subject's process, with its own dependencies in reach."""
        if self.files.elf(path) is None:
            return True  # a static library is linked, not loaded
        process = subject.process.with_library_path([os.path.dirname(path), *self.catalog.near_folders])
        earlier, root = set(process.objects), process.dlopen(path)

        def is_sound(loaded: Loaded) -> bool:
            pending = subject.unresolved(self.binder, loaded)
            for user in subject.objects if pending else ():  # a library may call back into what links it
                pending = without(pending, user.file.symbols.satisfied(pending))
            return not (pending or absent_needs(loaded) or absent_versions(loaded))

        loads = isinstance(root, Loaded) and all(is_sound(loaded) for loaded in closure(root) if loaded not in earlier)
        log.debug("%s %s load beside %s", path, "would" if loads else "would not", subject.path)
        return loads


def module_of(path: str, environment: Mapping[str, str]) -> str:
    """Returns the loaded environment module that `path` belongs to, going by the usual name/version layout."""
    folder, loaded = os.path.join(path, ""), environment.get("LOADEDMODULES", "").split(":")
    # In EasyBuild's hierarchies, the directory's name goes on with a toolchain that the module's name lacks.
    roots = [root for name, root in environment.items() if name.startswith("EBROOT") and is_within(path, root)]
    named = (name for name in loaded if f"/{name}/" in folder or any(f"/{name}-" in root for root in roots))
    return next(filter(None, named), "")
