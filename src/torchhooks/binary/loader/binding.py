"""Finds the symbols and symbol versions that stay unresolved, as with LD_BIND_NOW."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..elf.dynamic import ElfFile
from ..elf.symbols import Reference, Version
from .search import Loaded, closure

_MANY = 500


class AbsentVersion(NamedTuple):
    version: Version
    library: Loaded


def absent_versions(loaded: Loaded) -> list[AbsentVersion]:
    absent = []
    for version in loaded.file.needed_versions:
        library = loaded.needs.get(version.library)
        if not isinstance(library, Loaded) or version.name in library.file.defined_versions or version.weak:
            continue
        # A library without any versions passes this check; glibc only warns.
        if library.file.defined_versions or _aborts(loaded, version, library):
            absent.append(AbsentVersion(version, library))
    return absent


def _aborts(loaded: Loaded, version: Version, library: Loaded) -> bool:
    if library.file.symbols.is_versioned or not loaded.glibc.aborts_on_unversioned:
        return False
    references = [reference for reference in loaded.file.references if reference.version == version]
    providers = (next((one for one in loaded.scope if one.file.symbols.binds(need)), None) for need in references)
    return library in providers


class Binder:
    """Resolves symbols. It caches each file's providers, since most files are checked in many similar processes."""

    def __init__(self) -> None:
        self._earlier: dict[ElfFile, tuple[set[ElfFile], set[Reference]]] = {}
        self._results: dict[Loaded, list[Reference]] = {}

    def unresolved(self, loaded: Loaded) -> list[Reference]:
        if loaded not in self._results:
            self._results[loaded] = self._bind(loaded)
        return self._results[loaded]

    def _bind(self, loaded: Loaded) -> list[Reference]:
        # Any provider will do, so try the likeliest first.
        direct = [need.file for need in loaded.needs.values() if isinstance(need, Loaded)]
        scope = list(dict.fromkeys([*direct, *(other.file for other in loaded.scope)]))
        providers, pending = self._earlier.get(loaded.file, (None, set()))
        if providers is None or not providers.issubset(scope):
            providers = set()
            pending = _without_expected(loaded, direct, providers)
        providers = set(providers)
        if len(pending) > _MANY:  # the largest library probably defines most of them, so ask it first
            scope.sort(key=lambda file: (file is loaded.file, -len(file.symbols)))
        pending = _without_satisfied(pending, scope, providers)
        self._earlier[loaded.file] = (providers, pending)
        copied = _without_satisfied(set(loaded.file.copied), (file for file in scope if file is not loaded.file), set())
        if not (pending or copied):
            return []
        return [*filter(pending.__contains__, loaded.file.references), *filter(copied.__contains__, loaded.file.copied)]

    def loads_cleanly(self, root: Loaded) -> bool:
        return not any(
            self.unresolved(loaded)
            or absent_versions(loaded)
            or not all(isinstance(need, Loaded) for need in loaded.needs.values())
            for loaded in closure(root)
        )


def _without_expected(loaded: Loaded, direct: Sequence[ElfFile], providers: set[ElfFile]) -> set[Reference]:
    """Returns the references left after two shortcuts: those bound before, and those whose version names a library."""
    pending = set(loaded.file.references)
    for file in direct:
        if known := pending & file.symbols.known_to_bind:
            providers.add(file)
            pending -= known
    groups: dict[str, set[Reference]] = {}
    for reference in pending:
        if reference.version:
            groups.setdefault(reference.version.library, set()).add(reference)
    for name, group in groups.items():
        if isinstance(library := loaded.needs.get(name), Loaded):
            pending -= group - _without_satisfied(group, [library.file], providers)
    return pending


def _without_satisfied(pending: set[Reference], scope: Iterable[ElfFile], providers: set[ElfFile]) -> set[Reference]:
    for file in scope:
        if not pending:
            break
        if found := file.symbols.bound_among(pending):
            providers.add(file)
            pending = pending - found
    return pending
