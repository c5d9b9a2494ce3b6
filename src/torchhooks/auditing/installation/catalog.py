"""Searches the libraries that are not loaded for a soname or a symbol."""

from __future__ import annotations

import itertools
import logging
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property

from ...binary.elf.archive import archive_machine, is_archive, read_index
from ...binary.elf.dynamic import read_elf
from ...binary.elf.source import ElfError, Source
from ...binary.elf.symbols import Reference, SymbolTable
from ...binary.loader.files import Files
from ...binary.loader.glibc import Glibc

_LIBRARY_NAME = re.compile(r"lib.+\.(a|so(\.\d[\w.-]*)?)")
_MOST_FOLDERS_IN_A_PREFIX = 3000
_NO_LIBRARIES_BELOW = {"include", "share", "__pycache__", ".git", "stubs", "man", "doc"}

log = logging.getLogger(__name__)


def _mark(name: bytes) -> bytes:
    return zlib.crc32(name).to_bytes(4, "little")


class Exports:
    """The defined symbols of a shared or a static library."""

    def __init__(self, path: str, symbols: SymbolTable | frozenset[bytes]) -> None:
        self.path, self._symbols = path, symbols

    def satisfied(self, references: Iterable[Reference]) -> list[Reference]:
        if isinstance(self._symbols, SymbolTable):
            return self._symbols.satisfied(references)
        return [reference for reference in references if reference.name in self._symbols]

    def sieve(self) -> Callable[[Sequence[Reference]], bool]:
        """Returns a small stand-in that rules out most references which this library does not define."""
        if isinstance(self._symbols, SymbolTable):
            return self._symbols.sieve()
        marks = b"".join(map(_mark, self._symbols))
        return lambda references: any(_mark(reference.name) in marks for reference in references)

    def names_containing(self, text: bytes) -> Iterable[bytes]:
        if isinstance(self._symbols, SymbolTable):
            return self._symbols.names_containing(text)
        return sorted(name for name in self._symbols if text in name)


def read_exports(path: str, machine: str | None = None) -> Exports | None:
    try:
        with Source(path) as source:
            if is_archive(source):
                is_foreign = machine and archive_machine(source) not in (None, machine)
                return None if is_foreign else Exports(path, read_index(source, path))
            file = read_elf(source)
    except (OSError, ElfError):
        return None
    return Exports(path, file.symbols) if file and machine in (None, file.machine) else None


class Catalog:
    """The libraries in `search`, which holds dependencies' prefixes or plain directories. All is read on demand."""

    def __init__(self, files: Files, search: Sequence[str], audited: Collection[str] = ()) -> None:
        self.files, self.search, self.audited = files, search, audited
        self._real: dict[str, str] = {}
        self._sieves: dict[str, Callable[[Sequence[Reference]], bool]] = {}

    def libraries_in(self, folders: Iterable[str]) -> list[str]:
        return [
            f"{folder}/{name}"
            for folder in dict.fromkeys(folders)
            for name in sorted(self.files.names(folder) or (), key=lambda name: (name.endswith(".a"), name))
            if _LIBRARY_NAME.fullmatch(name)
        ]

    @cached_property
    def near_folders(self) -> list[str]:
        folders = []
        for prefix in self.search:
            triplets = [f"lib/{name}" for name in self.files.names(f"{prefix}/lib") or () if "-linux-" in name]
            folders += [prefix, *(f"{prefix}/{name}" for name in ("lib", "lib64", *triplets))]
        return folders

    @cached_property
    def all_folders(self) -> list[str]:
        folders = list(self.near_folders)
        for prefix in self.search:
            for folder, children, _ in itertools.islice(os.walk(prefix), _MOST_FOLDERS_IN_A_PREFIX):
                children[:] = sorted(set(children) - _NO_LIBRARIES_BELOW)
                folders.append(folder)
        return list(dict.fromkeys(folders))

    @cached_property
    def _audited_by_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path in self.audited:
            file = self.files.elf(path)
            for name in {os.path.basename(path), file.soname if file else None}:
                if name:
                    index.setdefault(name, []).append(path)
        return index

    def copies(self, name: str, machine: str, deep: bool) -> Iterator[str]:
        """Yields the files that the loader could find as `name`. One with that soname and another name will not do."""
        named = (f"{os.path.dirname(path)}/{name}" for path in self._audited_by_name.get(name, ()))
        yield from (path for path in dict.fromkeys(named) if self._fits(path, machine))
        for folder in self.all_folders if deep else self.near_folders:
            if name in (self.files.names(folder) or ()) and self._fits(f"{folder}/{name}", machine):
                yield f"{folder}/{name}"

    def _fits(self, path: str, machine: str) -> bool:
        file = self.files.elf(path)
        return file is not None and file.machine == machine

    def system_libraries(self, glibc: Glibc) -> list[str]:
        cached = [self.files.in_image(paths[0]) for paths in glibc.cache.values()]
        return cached + self.libraries_in(glibc.default_folders)

    def exports(self, paths: Iterable[str], machine: str | None) -> Iterator[Exports]:
        """Yields each library's exports. They are not cached, because a system has gigabytes of them."""
        seen = set()
        for path in paths:
            real = self._real.get(path) or self._real.setdefault(path, self.files.real(path))
            if real not in seen:
                seen.add(real)
                if exports := read_exports(real, machine):
                    exports.path = path
                    yield exports

    def providers(
        self,
        references: Iterable[Reference],
        paths: Iterable[str],
        machine: str | None,
        is_usable: Callable[[str], bool] = bool,
    ) -> dict[str, list[Reference]]:
        """Assigns each reference to the first usable library in `paths` that defines it."""
        pending, found = list(references), {}
        if not pending:
            return {}
        sieves = self._sieves
        likely = (path for path in paths if self._real.get(path) not in sieves or sieves[self._real[path]](pending))
        for exports in self.exports(likely, machine):
            if self._real[exports.path] not in sieves:  # the next search need not read the whole system again
                sieves[self._real[exports.path]] = exports.sieve()
            satisfied = exports.satisfied(pending)
            log.debug("  %s defines %d of %d symbols sought", exports.path, len(satisfied), len(pending))
            if satisfied and is_usable(exports.path):
                found[exports.path] = satisfied
                pending = without(pending, satisfied)
                if not pending:
                    break
        return found


def without(references: Iterable[Reference], removed: Iterable[Reference]) -> list[Reference]:
    gone = set(removed)
    return [reference for reference in references if reference not in gone]
