"""Near twins of a C++ symbol: the same name, mangled differently."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..elf.mangling import abi_neutral_name, demangle
from ..elf.symbols import Reference
from .catalog import Exports

_MOST_NAMES = 150  # each costs a scan of every string table
_MOST_CANDIDATES = 200
_LTS = re.compile(r"lts_\d{8}|lts_\d{4}_\d\d_\d\d")
_NEW_STRING_ABI = re.compile(r"7__cxx11|B5cxx11")
_OLD_STRING_ABI = re.compile(r"Ss|SbI|St4listI")
_ABSEIL_STAND_IN = re.compile(r"4absl.*(11string_view|8optional|7variant|3any)")
_STD_ORIGINAL = re.compile(r"St(17basic_string_view|8optional|7variant|3any)")


class Twin(NamedTuple):
    reference: Reference
    symbol: str
    library: str
    kind: str  # "string ABI", "abseil release", "C++ standard", "C++ library" or "signature"

    def difference(self) -> tuple[str, str]:
        """How the two differ, and what to do about it."""
        needed = self.reference.text
        if self.kind == "string ABI":
            theirs = int(bool(_NEW_STRING_ABI.search(self.symbol)))
            return (
                f"it was compiled with _GLIBCXX_USE_CXX11_ABI={1 - theirs}, the library with {theirs}",
                f"compile it with -D_GLIBCXX_USE_CXX11_ABI={theirs}",
            )
        if self.kind == "abseil release":
            ours, other = (next(iter(_LTS.findall(name)), "unversioned") for name in (needed, self.symbol))
            return (
                f"it was compiled against abseil {ours}, the library with abseil {other}",
                f"build it and its dependencies against one abseil release ({other})",
            )
        if self.kind == "C++ standard":
            theirs_is_17 = bool(_STD_ORIGINAL.search(self.symbol))
            return (
                "abseil's types depend on the C++ standard, and the two were compiled with different ones",
                "compile it with -std=c++17 (cxx_standard = 17)" if theirs_is_17 else "rebuild abseil with C++17",
            )
        if self.kind == "C++ library":
            return "one was compiled with libc++ and the other with libstdc++", "compile both with the same -stdlib"
        return "its signature differs in the library", "rebuild it against the headers of the library that it loads"

    def readable(self) -> str:
        return demangle([self.symbol])[self.symbol]


def find_twins(references: Sequence[Reference], libraries: Iterable[Exports]) -> list[Twin]:
    wanted: dict[tuple[str, ...], list[Reference]] = {}
    for reference in references:
        name = abi_neutral_name(reference.text)
        if name and (name in wanted or len(wanted) < _MOST_NAMES):
            wanted.setdefault(name, []).append(reference)
    candidates: dict[tuple[str, ...], list[tuple[str, str]]] = {name: [] for name in wanted}
    for library in libraries if wanted else ():
        for name, found in candidates.items():
            word = max(name[1:] or name, key=len)
            for symbol in library.names_containing(f"{len(word)}{word}".encode() if len(word) > 2 else word.encode()):
                if len(found) < _MOST_CANDIDATES and abi_neutral_name(text := symbol.decode(errors="replace")) == name:
                    found.append((text, library.path))
    twins = []
    for name, same_name in wanted.items():
        for reference in same_name:
            options = [
                Twin(reference, symbol, path, _kind(reference.text, symbol))
                for symbol, path in candidates[name]
                if symbol != reference.text
            ]
            # Templates of the standard library have countless instances; another one proves nothing.
            options = [twin for twin in options if twin.kind != "signature" or name[0] != "std"]
            if options:
                twins.append(min(options, key=_distance))
    return twins


def _distance(twin: Twin) -> tuple[bool, int]:
    return twin.kind == "signature", -sum(a == b for a, b in zip(twin.reference.text, twin.symbol))


def _kind(needed: str, offered: str) -> str:
    def one_way(first: re.Pattern[str], second: re.Pattern[str]) -> bool:
        return any(
            first.search(a) and not first.search(b) and second.search(b)
            for a, b in ((needed, offered), (offered, needed))
        )

    if "4absl" in needed and "4absl" in offered and set(_LTS.findall(needed)) != set(_LTS.findall(offered)):
        return "abseil release"
    if ("St3__1" in needed) != ("St3__1" in offered) and all(re.search("St|Ss", name) for name in (needed, offered)):
        return "C++ library"
    only_a_tag = needed.replace("B5cxx11", "") == offered.replace("B5cxx11", "")
    if only_a_tag or one_way(_NEW_STRING_ABI, _OLD_STRING_ABI):
        return "string ABI"
    return "C++ standard" if one_way(_STD_ORIGINAL, _ABSEIL_STAND_IN) else "signature"
