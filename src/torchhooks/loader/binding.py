"""Which symbols and symbol versions stay unresolved, as with LD_BIND_NOW."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

from ..elf.dynamic import ElfFile
from ..elf.symbols import Reference, Version
from .search import Loaded, closure


class AbsentVersion(NamedTuple):
    version: Version
    library: Loaded


def absent_versions(loaded: Loaded) -> list[AbsentVersion]:
    absent = []
    for version in loaded.file.needed_versions:
        library = loaded.needs.get(version.library)
        if not isinstance(library, Loaded) or version.weak:
            continue
        # A library without any versions passes this check; glibc only warns.
        defined = library.file.defined_versions
        if (defined and version.name not in defined) or _aborts(loaded, version, library):
            absent.append(AbsentVersion(version, library))
    return absent


def _aborts(loaded: Loaded, version: Version, library: Loaded) -> bool:
    if library.file.symbols.is_versioned or not loaded.glibc.aborts_on_unversioned:
        return False
    references = [reference for reference in loaded.file.references if reference.version == version]
    return any(next((each for each in loaded.scope if each.file.symbols.binds(r)), None) is library for r in references)


class Binder:
    """Remembers who satisfied each file, since most files are judged in many similar processes."""

    def __init__(self) -> None:
        self._earlier: dict[ElfFile, tuple[set[ElfFile], list[Reference]]] = {}
        self._results: dict[Loaded, list[Reference]] = {}

    def unresolved(self, loaded: Loaded) -> list[Reference]:
        if loaded not in self._results:
            self._results[loaded] = self._bind(loaded)
        return self._results[loaded]

    def _bind(self, loaded: Loaded) -> list[Reference]:
        # Any provider will do, so try the likeliest first.
        direct = [need.file for need in loaded.needs.values() if isinstance(need, Loaded)]
        scope = list(dict.fromkeys([*direct, *(each.file for each in loaded.scope)]))
        providers, pending = self._earlier.get(loaded.file, (None, []))
        if providers is None or not providers.issubset(scope):
            providers = set()
            pending = _without_expected(loaded, providers)
        providers = set(providers)
        pending = _without_satisfied(pending, scope, providers)
        self._earlier[loaded.file] = (providers, pending)
        others = [file for file in scope if file is not loaded.file]
        return pending + _without_satisfied(list(loaded.file.copied), others, set())

    def loads_cleanly(self, root: Loaded) -> bool:
        return not any(
            self.unresolved(loaded)
            or absent_versions(loaded)
            or not all(isinstance(need, Loaded) for need in loaded.needs.values())
            for loaded in closure(root)
        )


def _without_expected(loaded: Loaded, providers: set[ElfFile]) -> list[Reference]:
    """A versioned reference names its library, which spares asking all the others."""
    groups: dict[str, list[Reference]] = {}
    for reference in loaded.file.references:
        groups.setdefault(reference.version.library if reference.version else "", []).append(reference)
    pending = []
    for name, group in groups.items():
        library = loaded.needs.get(name)
        pending += _without_satisfied(group, [library.file] if isinstance(library, Loaded) else [], providers)
    return pending


def _without_satisfied(pending: list[Reference], scope: Sequence[ElfFile], providers: set[ElfFile]) -> list[Reference]:
    for file in scope:
        if not pending:
            break
        if found := file.symbols.satisfied(pending):
            providers.add(file)
            pending = list(filterfalse(set(found).__contains__, pending))
    return pending
