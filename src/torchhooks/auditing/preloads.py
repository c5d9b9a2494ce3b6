"""Loads a file after the libraries that its own package names and opens. Other packages are left to the trial."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator

from ..binary.elf.symbols import Reference
from ..binary.loader.process import Process
from ..binary.loader.search import Absent, Loaded
from ..host.python.modules import tag_version
from ..host.python.packages import Package
from ..host.python.process import PythonProcess
from .installation.installation import Installation
from .installation.subject import PRELOADED, Kind, Load, Subject, absent_needs

_MOST_PRELOADS = 64

log = logging.getLogger(__name__)


class Preloads:
    def __init__(self, installation: Installation) -> None:
        self.installation, self.files, self.packages = installation, installation.files, installation.packages
        self._users_of: dict[str, list[tuple[str, str]]] = {}  # soname -> [(its path, the file that loads it)]
        self._last: tuple[Process, str, Process, Loaded | Absent] | None = None

    def note_loaded(self, subject: Subject) -> None:
        """Records the libraries that a required file loads, because its siblings and plugins may rely on them."""
        for loaded in subject.objects:
            if subject.must_load and loaded.file.soname and loaded.file in self.installation.path_of:
                self._users_of.setdefault(loaded.file.soname, []).append((loaded.path, subject.path))

    def opened_in(self, base: Process, path: str) -> tuple[Process, Loaded | Absent]:
        """Returns a fork of `base` with `path` loaded. The last result is kept, as it is often asked for twice."""
        if self._last is None or self._last[:2] != (base, path):
            process = base.fork()
            self._last = (base, path, process, process.dlopen(path))
        return self._last[2:]

    def open(self, base: Process, path: str, kind: Kind, python: PythonProcess | None) -> Subject | None:
        tried, version = {path}, python.interpreter.version if python and python.interpreter.named else ""
        while True:
            process, root = self.opened_in(base, path)
            if not isinstance(root, Loaded):
                return None
            python_is_unknown = not (python and python.vouches_for(tag_version(path)))
            subject = Subject(path, root.file, kind, Load(process, root, python_is_unknown, version))
            preload = self._next_preload(subject, tried)
            if preload is None:
                return subject
            base = self._preloaded(base, *preload, tried)

    def _next_preload(self, subject: Subject, tried: set[str]) -> tuple[str, bool] | None:
        candidates = self._useful_preloads(subject) if len(tried) < _MOST_PRELOADS else ()
        for path, globally in candidates:
            if path not in tried:
                log.debug("%s is taken to be loaded before %s", path, subject.path)
                tried.add(path)
                return path, globally
        return None

    def _preloaded(self, base: Process, path: str, globally: bool, tried: set[str]) -> Process:
        """Returns a fork of `base` with `path` and its own likely preloads loaded, or `base` if `path` is absent."""
        while True:
            process = base.fork()
            root = process.dlopen(path, PRELOADED, globally)
            if not isinstance(root, Loaded):
                return base
            preload = self._next_preload(Subject.loaded_as(Kind.EXTENSION, Load(process, root, True)), tried)
            if preload is None:
                return process
            base = self._preloaded(base, *preload, tried)

    def _useful_preloads(self, subject: Subject) -> Iterator[tuple[str, bool]]:
        """Yields each likely preload that supplies what the subject lacks, and whether it gets RTLD_GLOBAL."""
        absent = [need.name for loaded in subject.objects for need in absent_needs(loaded) if not need.path]
        if not subject.must_load:  # a plugin's host has loaded its own libraries
            yield from ((user, False) for name in absent for _, user in self._users_of.get(name, ())[:1])
        binder = self.installation.binder
        undefined = [] if absent else [r for loaded in subject.objects for r in subject.unresolved(binder, loaded)]
        package = self.packages.holding(subject.path) if absent or undefined else None
        if package is None:
            return
        if undefined and package.loads_globally:
            yield from ((path, True) for path in self._defining(package, undefined))
        for name in absent:
            yield from ((path, package.loads_globally) for path in self._loaded_by(package, name))
            outside = self._copies_outside(package, name, subject.file.machine)
            yield from ((path, package.loads_globally) for path in outside if package.names_library(name))

    def _defining(self, package: Package, references: list[Reference]) -> Iterator[str]:
        """Yields the libraries that the package may open, and that define some of these symbols."""
        for path in [*package.libraries, *filter(package.names_library, self._in_prefix(package))]:
            file = self.files.elf(path)
            if file and file.symbols.satisfied(references) and package.may_open(path):
                yield path

    def _in_prefix(self, package: Package) -> list[str]:
        prefix = os.path.normpath(f"{package.folder}/../../../..")  # above lib/pythonX.Y/site-packages
        return self.installation.catalog.libraries_in([f"{prefix}/lib", f"{prefix}/lib64"])

    def _copies_outside(self, package: Package, name: str, machine: str) -> Iterator[str]:
        yield from (path for path in self._in_prefix(package) if os.path.basename(path) == name)
        yield from self.installation.catalog.copies(name, machine, deep=False)

    def _loaded_by(self, package: Package, name: str) -> Iterator[str]:
        """Yields the files of the package whose loading brings in the library `name`."""
        for path in package.libraries:
            if (file := self.files.elf(path)) and file.soname == name and package.may_open(path):
                yield path
        yield from [host for _, host in self._users_of.get(name, ()) if host in package.libraries][:1]
