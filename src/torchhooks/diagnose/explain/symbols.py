"""Picks the likeliest cause of the undefined symbols in a log. knowledge/logs/symbols.toml has the messages."""

import re
from collections.abc import Container, Sequence

from ...auditing.installation.families import Families, Family
from ...binary.elf.mangling import demangle
from .patterns import Hit

_STRING_IN_SIGNATURE = re.compile(r"__cxx11|cxx11\]|B5cxx11|^_Z.*(Ss$|RKSs|ESs)|std::string\b")
_ABSEILS_OWN_TYPE = re.compile(r"absl::(lts_\w+::)?(string_view|optional|variant)\b")
_STANDARD_TYPE = re.compile(r"std::(basic_string_view|optional|variant)\b")
_ABSEIL_RELEASE = re.compile(r"lts_(\d{8})|libabsl_\w+\.so\.(\d\d)(\d\d)\.")
_NEEDED_LIBRARY_NOT_FOUND = re.compile(r"warning: (\S+), needed by \S+, not found")
_ONLY_LINKED_BY_ANOTHER = re.compile(r"(\S+): error adding symbols: DSO missing|is defined in DSO (\S+)")


class SymbolJudge:
    """Its methods return the name of a row of symbols.toml, or an empty string. `fields` fills that row's templates."""

    def __init__(self, hit: Hit, symbols: Sequence[str], families: Families, clues: Container[str]) -> None:
        self.hit, self.symbols, self.families, self.clues = hit, symbols, families, clues
        self.at_link_time = "symbol" in hit.fields
        beside = re.findall(r"lib[\w-]+\.so", hit.line.bare)
        self.family = next(filter(None, (families.of_symbol(symbol, beside) for symbol in symbols)), None)
        self.fields = {**hit.fields, "first": symbols[0], "family": self.family.name if self.family else ""}

    def verdict(self) -> str:
        family = self.family
        return self._by_the_linkers_hints() or (self._of_family(family) if family else self._of_no_family())

    def _by_the_linkers_hints(self) -> str:
        line = self.hit.line
        if "undefined reference to symbol " in line.bare:
            named = _ONLY_LINKED_BY_ANOTHER.search(line.onward)
            self.fields["library"] = (named[1] or named[2]) if named else ""
            return "not_linked" if self.family else "linked_by_another"
        for library in _NEEDED_LIBRARY_NOT_FOUND.findall(line.bare_before):
            if self.family is None or self.family.has_library(library):
                self.fields["library"] = library
                return "needed_library_not_found"
        return ""

    @property
    def _only_strings(self) -> bool:
        return all(map(_STRING_IN_SIGNATURE.search, self.symbols))

    def _of_family(self, family: Family) -> str:
        file = self.fields.get("file", "")
        user = self.families.of_library(file) if file else None
        if family.is_torch and not self.at_link_time and self.symbols[0].startswith("THP"):  # these never change
            return "other_torch_or_none"
        if family.is_torch and (self._only_strings or not self.at_link_time):
            return "mixed_torch" if user is family else "other_torch"
        if family.name == "abseil" and (mismatch := self._abseil_mismatch()):
            return mismatch
        # NVIDIA's and torch's own libraries link what they use, and a symbol version shows that it was linked.
        is_linked = bool(user and (user.loaded_by_torch or user.is_torch)) or "version" in self.fields
        if family.loaded_by_torch and (is_linked or "@" in self.symbols[0]):
            return "older_copy"
        return self._by_the_link_line(family) if self.at_link_time else "not_linked_or_older"

    def _by_the_link_line(self, family: Family) -> str:
        if not self._is_on_the_line(family):
            return "maybe_not_linked"
        return "partly_linked" if family.split else "other_release"

    def _is_on_the_line(self, family: Family) -> bool:
        words = re.findall(r"(?<!\S)(?:-l(\S+)|(\S+\.(?:so[\d.]*|a)))(?!\S)", self.hit.line.bare_before)
        return any(family.has_library(f"lib{name}.so" if name else path) for name, path in words)

    def _abseil_mismatch(self) -> str:
        line, names = self.hit.line, list(demangle(self.symbols).values())
        seen = _ABSEIL_RELEASE.findall(" ".join([line.bare_before, line.onward]))
        releases = sorted({release[:6] or f"20{year}{month}" for release, year, month in seen})
        self.fields["releases"] = " and ".join(releases) if len(releases) > 1 else ""
        if len(releases) > 1 or "two_abseils" in self.clues:
            return "other_abseil"
        is_partly_there = all(map(_STANDARD_TYPE.search, names))  # a linker lists all that is missing
        if any(map(_ABSEILS_OWN_TYPE.search, names)) or (self.at_link_time and is_partly_there):
            return "other_standard"
        return "" if self.at_link_time else "abseil_at_import"

    def _of_no_family(self) -> str:
        symbol = self.symbols[0]
        if version := re.search(r"@+(\w[\w.]*)$", symbol):
            self.fields["version"] = version[1]
        if self.fields.get("version", "").startswith("GLIBC_"):
            return "older_glibc"
        if "version" in self.fields:
            return "older_version"
        if re.match(r"_?Py[A-Z_]", symbol):
            return "libpython_not_linked" if self.at_link_time else "other_python"
        if self._only_strings and not symbol.startswith(("_ZNSt", "_ZSt", "_ZTTNSt", "_ZTVNSt", "std::")):
            return "other_string_abi"
        if re.match(r"_Z(T[TVI])?N?K?St|std::|__cxa_", symbol) and not self.at_link_time:
            return "older_libstdcxx"
        return "unknown_at_link" if self.at_link_time else "unknown_at_load"
