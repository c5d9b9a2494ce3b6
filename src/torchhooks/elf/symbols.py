"""A dynamic symbol table, queried as glibc queries it: through the file's own hash table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from .source import ElfError, string_at, words

if TYPE_CHECKING:
    from array import array

SYMBOL_SIZE = 24
STB_LOCAL, STB_WEAK = 0, 2

_HIDDEN_VERSION = 0x8000
_FIRST_LATER_VERSION = 3
_HASH_MASK = 0xFFFFFFFF
_HEX = b"0123456789abcdef"
_HIGH_DIGIT = bytes(_HEX[byte >> 4] for byte in range(256))
_LOW_DIGIT = bytes(_HEX[byte & 15] for byte in range(256))
_WITH_LOW_BIT = bytes(byte | 1 for byte in range(256))
_PIECE = 512  # below the lowest limit that Python can put on int()
_POWERS = [1]
for _ in range(_PIECE):
    _POWERS.append(_POWERS[-1] * 33 & _HASH_MASK)


def gnu_hash(name: bytes, seed: int = 5381) -> int:
    """h = h * 33 + byte. That is a number in base 33, so int() can do the loop, a nibble at a time."""
    while len(name) > _PIECE:
        seed, name = gnu_hash(name[:_PIECE], seed), name[_PIECE:]
    if not name:
        return seed
    high, low = int(name.translate(_HIGH_DIGIT), 33), int(name.translate(_LOW_DIGIT), 33)
    return (seed * _POWERS[len(name)] + high * 16 + low) & _HASH_MASK


class Version(NamedTuple):
    name: bytes
    library: str = ""  # where a needed version is expected
    weak: bool = False


class Reference(NamedTuple):
    """A symbol that a file needs from another."""

    name: bytes
    version: Version | None
    hash: int

    @classmethod
    def to(cls, name: bytes) -> Reference:
        return cls(name, None, gnu_hash(name))

    @property
    def text(self) -> str:
        return self.name.decode(errors="backslashreplace")


class GnuHash(NamedTuple):
    first_symbol: int
    buckets: array[int]
    chains: bytes


class SymbolTable:
    def __init__(
        self,
        table: bytes = b"",
        strings: bytes = b"",
        hashed: GnuHash | None = None,
        version_indexes: bytes = b"",
        versions: dict[int, Version] | None = None,
    ) -> None:
        self.strings = strings
        self._hashed = hashed
        self._names = words("I", table)[::6]
        self._info = table[4::SYMBOL_SIZE]
        self._sections = words("H", table)[3::12]
        self._version_indexes = words("H", version_indexes)
        self._versions = versions or {}
        self._confirmed: set[Reference] = set()
        if self._names and (max(self._names) >= len(strings) or strings[-1]):
            raise ElfError("a symbol's name lies outside the string table")

    @property
    def is_versioned(self) -> bool:
        return bool(self._version_indexes)

    def is_defined(self, index: int) -> bool:
        return self._sections[index] != 0

    def undefined(self, indexes: Iterable[int]) -> list[int]:
        """Those of `indexes` that must be found elsewhere: undefined, and not weak."""
        sections, info = self._sections, self._info
        return sorted(i for i in indexes if not sections[i] and info[i] >> 4 not in (STB_LOCAL, STB_WEAK))

    def references(
        self, indexes: Iterable[int], known: dict[tuple[bytes, Version | None], Reference]
    ) -> list[Reference]:
        """`known` is shared between files, which mostly need the same few thousand symbols."""
        strings, names, versions, numbers = self.strings, self._names, self._versions, self._version_indexes
        result = []
        for index in indexes:
            start = names[index]
            name = strings[start : strings.find(0, start)]
            key = (name, versions.get(numbers[index] & ~_HIDDEN_VERSION) if numbers else None)
            reference = known.get(key)
            if reference is None:
                reference = known[key] = Reference(name, key[1], gnu_hash(name))
            result.append(reference)
        return result

    def satisfied(self, references: Iterable[Reference]) -> list[Reference]:
        """Those of `references` that this table binds."""
        if self._hashed is None:
            return [reference for reference in references if self.binds(reference)]
        hashes, confirmed = self._hashes, self._confirmed
        likely = [reference for reference in references if reference.hash | 1 in hashes]
        found = [reference for reference in likely if reference in confirmed or self.binds(reference)]
        confirmed.update(found)
        return found

    def binds(self, reference: Reference) -> bool:
        """The rules of check_match() in glibc's elf/dl-lookup.c."""
        for index in self._definitions(reference):
            if not self._version_indexes:
                return True
            number = self._version_indexes[index]
            hidden, number = number & _HIDDEN_VERSION, number & ~_HIDDEN_VERSION
            if reference.version is None:
                if number < _FIRST_LATER_VERSION or not hidden:
                    return True
            elif number in self._versions:
                if self._versions[number].name == reference.version.name:
                    return True
            elif not hidden:
                return True
        return False

    def defines(self, name: bytes) -> bool:
        """Whether `name` is defined, in any version."""
        return bool(self._definitions(Reference.to(name)))

    def is_weak(self, name: bytes) -> bool:
        return all(self._info[index] >> 4 == STB_WEAK for index in self._definitions(Reference.to(name)))

    def names_containing(self, text: bytes) -> Iterator[bytes]:
        """Defined symbols with `text` in their name, found without decoding the table."""
        position = self.strings.find(text)
        while position >= 0:
            start = self.strings.rfind(0, 0, position) + 1
            end = self.strings.find(0, position)
            if end < 0:
                return
            if self.defines(self.strings[start:end]):
                yield self.strings[start:end]
            position = self.strings.find(text, end)

    def _definitions(self, reference: Reference) -> list[int]:
        if self._hashed is None:
            return self._by_name.get(reference.name, [])
        first, buckets, _ = self._hashed
        chains, wanted, name = self._chains, reference.hash | 1, reference.name + b"\0"
        index = buckets[reference.hash % len(buckets)]
        found = []
        while index >= first and index:
            link = chains[index - first]
            if (
                link | 1 == wanted
                and self._sections[index]
                and self._info[index] >> 4 != STB_LOCAL
                and self.strings.startswith(name, self._names[index])
            ):
                found.append(index)
            if link & 1:
                break
            index += 1
        return found

    @cached_property
    def _chains(self) -> array[int]:
        return words("I", self._hashed.chains if self._hashed else b"")

    @cached_property
    def _hashes(self) -> frozenset[int]:
        # A chain entry is the symbol's hash, but for the low bit, which ends the chain.
        chains = bytearray(self._hashed.chains if self._hashed else b"")
        chains[::4] = chains[::4].translate(_WITH_LOW_BIT)
        return frozenset(words("I", bytes(chains)))

    @cached_property
    def _by_name(self) -> dict[bytes, list[int]]:
        table: dict[bytes, list[int]] = {}
        for index, section in enumerate(self._sections):
            if section and self._info[index] >> 4 != STB_LOCAL:
                table.setdefault(string_at(self.strings, self._names[index]), []).append(index)
        return table
