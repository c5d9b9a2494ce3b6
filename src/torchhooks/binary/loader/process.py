"""Models a process as glibc loads it. Unlike glibc, the model continues after a missing library."""

from __future__ import annotations

import copy
import logging
import os
from collections.abc import Mapping, Sequence

from ...host.files import is_within
from ..elf.dynamic import ElfFile
from .files import Files
from .glibc import STANDARD_LOADERS, Glibc
from .search import Absent, Loaded, Place, Search, closure

STARTUP = "startup"
_END_THE_SEARCH = ("not-elf", "damaged", "too-large")

log = logging.getLogger(__name__)


class Process:
    def __init__(self, search: Search, path: str, file: ElfFile) -> None:
        self.search, self.files = search, search.files
        self.objects: list[Loaded] = []  # in load order
        self.batches: list[list[Loaded]] = []  # the files added at startup, then by each dlopen
        self._by_name: dict[str, Loaded] = {}
        self._by_file: dict[ElfFile, Loaded] = {}
        self.program = self._add(path, Place(path, "program"), file, None, STARTUP)
        self.program.origin = os.path.dirname(self.files.real(path))
        if loader := self.files.elf(search.glibc.path):
            self._add(loader.soname or "ld.so", Place(search.glibc.path, "interpreter"), loader, None, STARTUP)
        preloaded = [self._preload(name) for name in self._preload_names()]
        self.global_scope = tuple(self._load_needs([self.program, *filter(None, preloaded)], STARTUP))
        self._finish(0, self.global_scope)

    def fork(self) -> Process:
        child = copy.copy(self)
        child.objects, child.batches = list(self.objects), list(self.batches)
        child._by_name, child._by_file = dict(self._by_name), dict(self._by_file)
        return child

    def with_library_path(self, folders: Sequence[str]) -> Process:
        """Returns a fork that also searches `folders`, as if their modules were loaded."""
        environment = self.search.environment
        path = ":".join(filter(None, [environment.get("LD_LIBRARY_PATH"), *folders]))
        child = self.fork()
        child.search = Search(self.search.glibc, {**environment, "LD_LIBRARY_PATH": path})
        return child

    def dlopen(
        self, path: str, stage: str = "dlopen", globally: bool = False, caller: Loaded | None = None
    ) -> Loaded | Absent:
        """Loads a library. A name without a slash is searched for as if `caller` had called dlopen."""
        first = len(self.objects)
        if "/" in path:
            root = self._open(path, Place(path, "dlopen"), caller, stage) or Absent(path)
        else:
            root = self._find(path, caller or self.program, stage)
        if isinstance(root, Loaded):
            scope = tuple(dict.fromkeys((*self.global_scope, *self._load_needs([root], stage))))
            self._finish(first, scope)
            if globally:
                self.global_scope = scope
        return root

    def named(self, name: str) -> Loaded | None:
        return self._by_name.get(name)

    def _finish(self, first: int, scope: tuple[Loaded, ...]) -> None:
        self.batches.append(self.objects[first:])
        for loaded in self.objects[first:]:
            loaded.scope = scope

    def _preload_names(self) -> list[str]:
        return self.search.environment.get("LD_PRELOAD", "").replace(":", " ").split() + self.search.glibc.preloads

    def _preload(self, name: str) -> Loaded | None:
        first = len(self.objects)
        found = self._find(name, self.program, STARTUP)
        for loaded in self.objects[first:]:
            loaded.place = Place(loaded.path, "LD_PRELOAD")
        return found if isinstance(found, Loaded) else None  # the loader ignores a bad preload

    def _load_needs(self, roots: list[Loaded], stage: str) -> list[Loaded]:
        queue = list(dict.fromkeys(roots))
        for loaded in queue:
            if loaded.scope:
                continue  # an earlier batch loaded it
            for name in loaded.file.needed:
                need = loaded.needs[name] = self._find(name, loaded, stage)
                if isinstance(need, Loaded) and need not in queue:
                    queue.append(need)
                elif isinstance(need, Absent) and need not in loaded.absent:
                    loaded.absent += (need,)
        return closure(*dict.fromkeys(roots))

    def _find(self, name: str, requester: Loaded, stage: str) -> Loaded | Absent:
        if "$" in name:
            name = self.search.expand(name, requester.origin)
        if name in self._by_name:
            return self._by_name[name]
        for place in self.search.places(name, requester, self.program):
            if found := self._open(name, place, requester, stage):
                log.debug("  %s needs %s: %s wins by %s", requester.path, name, place.path, place.via)
                return found
            log.debug("  %s is passed over: it is absent, unreadable or for another machine", place.path)
        log.debug("  %s needs %s: it is on no search path", requester.path, name)
        return Absent(name)

    def _open(self, name: str, place: Place, parent: Loaded | None, stage: str) -> Loaded | Absent | None:
        """Tries one candidate path. Returns None if the search should continue."""
        file = self.files.read(place.path)
        if not isinstance(file, ElfFile):
            return Absent(name, place.path, file.reason) if file and file.kind in _END_THE_SEARCH else None
        if file.machine != self.search.glibc.machine:
            return None
        if file in self._by_file:
            return self._by_name.setdefault(name, self._by_file[file])
        return self._add(name, place, file, parent, stage)

    def _add(self, name: str, place: Place, file: ElfFile, parent: Loaded | None, stage: str) -> Loaded:
        # $ORIGIN uses the path as it was found. The path that we show is normalized if it still names the same file.
        origin = os.path.dirname(place.path)
        tidy = os.path.normpath(place.path)
        if tidy != place.path and self.files.read(tidy) is file:
            place = place._replace(path=tidy)
        loaded = Loaded(name, place, file, parent, stage, origin, self.search.glibc)
        self.objects.append(loaded)
        self._by_file[file] = loaded
        for key in filter(None, (name, file.soname)):
            self._by_name.setdefault(key, loaded)
        return loaded


class System:
    """Starts processes in one environment."""

    def __init__(self, files: Files, environment: Mapping[str, str], sysroot: str | None = None) -> None:
        """Unlike a system image, `sysroot` is a prefix on this system that has its own loader."""
        self.files, self.environment, self.sysroot = files, environment, sysroot
        self._searches: dict[tuple[str, str], Search] = {}

    def search_for(self, machine: str, interpreter: str | None = None) -> Search:
        key = (machine, interpreter or self._default_loader(machine))
        if key not in self._searches:
            sysroot = self.sysroot if self.sysroot and is_within(key[1], self.sysroot) else None
            glibc = Glibc(self.files, self.files.in_image(key[1]), machine, sysroot)
            self._searches[key] = Search(glibc, self.environment)
        return self._searches[key]

    def _default_loader(self, machine: str) -> str:
        standard = STANDARD_LOADERS[machine]
        folders = ("lib64", "lib", "usr/lib64", "usr/lib") if self.sysroot else ()
        paths = (f"{self.sysroot}/{folder}/{os.path.basename(standard)}" for folder in folders)
        return next(filter(self.files.elf, paths), standard)

    def has_loader(self, machine: str, interpreter: str | None = None) -> bool:
        return self.files.elf(self.search_for(machine, interpreter).glibc.path) is not None

    def start(self, path: str, file: ElfFile) -> Process:
        return Process(self.search_for(file.machine, file.interpreter), path, file)

    def start_host(
        self, machine: str, needed: tuple[str, ...] = ("libc.so.6",), interpreter: str | None = None
    ) -> Process:
        """Starts a stand-in for the unknown program that will load a library."""
        return self.start("", ElfFile(machine, is_program=True, interpreter=interpreter, needed=needed))
