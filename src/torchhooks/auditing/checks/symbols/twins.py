"""Finds the twins of a symbol: symbols that have the same name and are mangled differently."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from ....binary.elf.mangling import abi_neutral_name
from ....binary.elf.symbols import Reference
from ...installation.catalog import Exports

_MOST_NAMES = 150  # each costs a scan of every string table
_MOST_CANDIDATES = 200
_LTS = re.compile(r"lts_\d{8}|lts_\d{4}_\d\d_\d\d")
_NEW_STRING_ABI = re.compile(r"7__cxx11|B5cxx11")
_OLD_STRING_ABI = re.compile(r"Ss|SbI|St4listI")
_ABSEIL_STAND_IN = re.compile(r"4absl.*(11string_view|8optional|7variant|3any)")
_STD_ORIGINAL = re.compile(r"St(17basic_string_view|8optional|7variant|3any)")


class Difference(Enum):
    STRING_ABI = "string ABI"
    ABSEIL_RELEASE = "abseil release"
    CXX_STANDARD = "C++ standard"
    CXX_LIBRARY = "C++ library"
    LINKAGE = "language linkage"
    SIGNATURE = "signature"


class Twin(NamedTuple):
    reference: Reference
    symbol: str
    library: str
    difference: Difference
    sides: tuple[str, str] = ("", "")  # the setting of the file that needs it, and the library's

    @property
    def is_abi(self) -> bool:
        """Whether a setting of the whole build differs, and not just one declaration."""
        return self.difference not in (Difference.SIGNATURE, Difference.LINKAGE)


def find_twins(references: Sequence[Reference], libraries: Iterable[Exports]) -> list[Twin]:
    wanted: dict[tuple[str, ...], list[Reference]] = {}
    for reference in references:
        name = abi_neutral_name(reference.text) or (reference.text,)
        if not (reference.version and name == (reference.text,)) and (name in wanted or len(wanted) < _MOST_NAMES):
            wanted.setdefault(name, []).append(reference)
    if not wanted:
        return []
    candidates: dict[tuple[str, ...], list[tuple[str, str]]] = {name: [] for name in wanted}
    for library in libraries:
        for name, found in candidates.items():
            symbols = itertools.islice(_symbols_named(library, name), _MOST_CANDIDATES - len(found))
            found += [(symbol, library.path) for symbol in symbols]
    twins = []
    for name, same_name in wanted.items():
        for reference in same_name:
            options = [
                Twin(reference, symbol, path, *_compared(reference.text, symbol))
                for symbol, path in candidates[name]
                if symbol != reference.text
            ]
            # Templates of the standard library have countless instances; another one proves nothing.
            options = [twin for twin in options if twin.is_abi or name[0] != "std"]
            if options:
                twins.append(min(options, key=_distance))
    return twins


def _symbols_named(library: Exports, name: tuple[str, ...]) -> Iterator[str]:
    """Yields the library's symbols of this name: first the C symbol, then the C++ ones."""
    if len(name) == 1 and library.satisfied([Reference(name[0].encode())]):
        yield name[0]
    word = max(name[1:] or name, key=len)
    is_operator = len(word) <= 2 and len(name) > 1
    for symbol in library.names_containing((word if is_operator else f"{len(word)}{word}").encode()):
        if abi_neutral_name(text := symbol.decode(errors="replace")) == name:
            yield text


def _distance(twin: Twin) -> tuple[bool, int]:
    return not twin.is_abi, -sum(a == b for a, b in zip(twin.reference.text, twin.symbol))


def _compared(needed: str, offered: str) -> tuple[Difference, tuple[str, str]]:
    def sides(setting_of: Callable[[str], str]) -> tuple[str, str]:
        return setting_of(needed), setting_of(offered)

    def one_way(first: re.Pattern[str], second: re.Pattern[str]) -> bool:
        return any(
            first.search(a) and not first.search(b) and second.search(b)
            for a, b in ((needed, offered), (offered, needed))
        )

    if needed.startswith("_Z") != offered.startswith("_Z"):
        return Difference.LINKAGE, sides(lambda name: "C++" if name.startswith("_Z") else "C")
    if "4absl" in needed and "4absl" in offered and set(_LTS.findall(needed)) != set(_LTS.findall(offered)):
        return Difference.ABSEIL_RELEASE, sides(lambda name: next(iter(_LTS.findall(name)), "unversioned"))
    if ("St3__1" in needed) != ("St3__1" in offered) and all(re.search("St|Ss", name) for name in (needed, offered)):
        return Difference.CXX_LIBRARY, sides(lambda name: "libc++" if "St3__1" in name else "libstdc++")
    only_a_tag = needed.replace("B5cxx11", "") == offered.replace("B5cxx11", "")
    if only_a_tag or one_way(_NEW_STRING_ABI, _OLD_STRING_ABI):
        return Difference.STRING_ABI, sides(lambda name: "1" if _NEW_STRING_ABI.search(name) else "0")
    if one_way(_STD_ORIGINAL, _ABSEIL_STAND_IN):
        return Difference.CXX_STANDARD, sides(lambda name: "17" if _STD_ORIGINAL.search(name) else "14")
    return Difference.SIGNATURE, ("", "")
