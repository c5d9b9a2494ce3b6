"""A dynamic symbol table, queried as glibc queries it: through the file's own hash table."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Optional

from .source import ElfError, words

SYMBOL_SIZE = 24
STB_LOCAL, STB_WEAK = 0, 2

_NEEDS_NO_DEFINITION = bytes(info >> 4 in (STB_LOCAL, STB_WEAK) for info in range(256))
_ZEROS = re.compile(rb"\0\0*")
_HIDDEN_VERSION = 0x8000
_FIRST_LATER_VERSION = 3
_MOST_REMEMBERED = 1200  # the limit on one table's cache of symbols that it lacks
_HASH_MASK = 0xFFFFFFFF
_HEX = b"0123456789abcdef"
_HIGH_DIGIT = bytes(_HEX[byte >> 4] for byte in range(256))
_LOW_DIGIT = bytes(_HEX[byte & 15] for byte in range(256))
_PIECE = 512  # below the lowest limit that Python can put on int()
_POWERS = [1]
for _ in range(_PIECE):
    _POWERS.append(_POWERS[-1] * 33 & _HASH_MASK)


def gnu_hash(name: bytes, seed: int = 5381) -> int:
    """Computes h = h * 33 + byte. That is a number in base 33, so int() can do the loop, a nibble at a time."""
    while len(name) > _PIECE:
        seed, name = gnu_hash(name[:_PIECE], seed), name[_PIECE:]
    if not name:
        return seed
    high, low = int(name.translate(_HIGH_DIGIT), 33), int(name.translate(_LOW_DIGIT), 33)
    return (seed * _POWERS[len(name)] + high * 16 + low) & _HASH_MASK


class Version(NamedTuple):
    name: bytes
    library: str = ""  # the library that should define a needed version
    weak: bool = False


class Reference:
    """A symbol that a file needs from another. Files share these objects, which compare by identity."""

    __slots__ = ("hash", "name", "version")

    def __init__(self, name: bytes, version: Version | None = None) -> None:
        self.name, self.version, self.hash = name, version, gnu_hash(name)

    @property
    def text(self) -> str:
        return self.name.decode(errors="backslashreplace")


KnownReferences = dict[Optional[Version], dict[bytes, Reference]]


class GnuHash(NamedTuple):
    first_symbol: int
    bloom: Sequence[int]
    bloom_shift: int
    buckets: Sequence[int]
    chains: Sequence[int]


def _passing(bloom: Sequence[int], shift: int, references: Iterable[Reference]) -> list[Reference]:
    mask = len(bloom) - 1
    return [
        reference
        for reference in references
        if (word := bloom[reference.hash >> 6 & mask]) >> (reference.hash & 63) & 1
        and word >> (reference.hash >> shift & 63) & 1
    ]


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
        self._table, self._hashed = table, hashed
        self._names = words("I", table)[::6]
        self._info = table[4::SYMBOL_SIZE]
        self._sections = words("H", table)[3::12]
        self._version_indexes = words("H", version_indexes)
        self._versions = versions or {}
        self.known_to_bind: set[Reference] = set()  # files share most of their references
        self._known_to_lack: set[Reference] = set()
        if strings[-1:] not in (b"", b"\0"):
            raise ElfError("its string table does not end")

    def __len__(self) -> int:
        return len(self._sections)

    @property
    def size(self) -> int:
        """The approximate memory use, in bytes."""
        return len(self.strings) + 2 * len(self._table)

    @property
    def is_versioned(self) -> bool:
        return bool(self._version_indexes)

    def is_defined(self, index: int) -> bool:
        return self._sections[index] != 0

    def undefined(self) -> set[int]:
        """Returns the indexes of the symbols that must be found elsewhere: undefined, and not weak."""
        # Each column has one byte per symbol. Treating a column as one big integer tests all symbols at once.
        table, found = self._table, set[int]()
        columns = (table[6::SYMBOL_SIZE], table[7::SYMBOL_SIZE], self._info.translate(_NEEDS_NO_DEFINITION))
        low, high, excused = (int.from_bytes(column, "little") for column in columns)
        for run in _ZEROS.finditer((low | high | excused).to_bytes(len(self), "little")):
            found.update(range(*run.span()))
        return found

    def references(self, indexes: Collection[int], known: KnownReferences) -> tuple[Reference, ...]:
        """Returns the symbols at `indexes`. Files mostly need the same symbols, so they share objects in `known`."""
        if not indexes:
            return ()
        strings, offsets, numbers, order = self.strings, self._names, self._version_indexes, sorted(indexes)
        starts = [offsets[index] for index in order]
        if max(starts) >= len(strings):
            raise ElfError("a symbol's name lies outside the string table")
        names = [strings[start : strings.find(0, start)] for start in starts]
        raw_numbers = [numbers[index] for index in order] if numbers else [0] * len(order)
        versions = {number: self._versions.get(number & ~_HIDDEN_VERSION) for number in set(raw_numbers)}
        shared = {number: known.setdefault(version, {}) for number, version in versions.items()}
        return tuple(
            [
                shared[number].get(name) or shared[number].setdefault(name, Reference(name, versions[number]))
                for name, number in zip(names, raw_numbers)
            ]
        )

    def satisfied(self, references: Iterable[Reference]) -> list[Reference]:
        """Returns the references that this table binds, in their original order."""
        references = list(references)
        return list(filter(self.bound_among(set(references)).__contains__, references))

    def bound_among(self, references: set[Reference]) -> set[Reference]:
        if unknown := references - self.known_to_bind - self._known_to_lack:
            self.known_to_bind.update(self._bound(unknown))
            if len(self._known_to_lack) + len(unknown) < _MOST_REMEMBERED:
                self._known_to_lack |= unknown - self.known_to_bind
        return references & self.known_to_bind

    def _bound(self, references: Iterable[Reference]) -> Iterator[Reference]:
        """Yields the references that binds() accepts. The usual case, a match on the first equal hash, is inlined."""
        if self._hashed is None:
            yield from filter(self.binds, references)
            return
        first, bloom, shift, buckets, chains = self._hashed
        matches, names, numbers, size = self.strings.startswith, self._names, self._version_indexes, len(buckets)
        for reference in _passing(bloom, shift, references):
            wanted, index = reference.hash | 1, buckets[reference.hash % size]
            if index < first or not index:
                continue
            while (link := chains[index - first]) | 1 != wanted and not link & 1:
                index += 1
            if link | 1 != wanted:
                continue
            is_plain = reference.version is None and not (numbers and numbers[index] & _HIDDEN_VERSION)
            is_defined = self._sections[index] and self._info[index] >> 4 != STB_LOCAL
            if (is_plain and is_defined and matches(reference.name + b"\0", names[index])) or self.binds(reference):
                yield reference

    def sieve(self) -> Callable[[Sequence[Reference]], bool]:
        """Returns a test of whether this table may define any of the references. It keeps only the Bloom filter."""
        if self._hashed is None:
            return bool
        _, bloom, shift, _, _ = self._hashed
        return lambda references: bool(_passing(bloom, shift, references))

    def binds(self, reference: Reference) -> bool:
        """Whether this table satisfies the reference, by the rules of check_match() in glibc's elf/dl-lookup.c."""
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
        return bool(self._definitions(Reference(name)))

    def is_weak(self, name: bytes) -> bool:
        return all(self._info[index] >> 4 == STB_WEAK for index in self._definitions(Reference(name)))

    def names_containing(self, text: bytes) -> Iterator[bytes]:
        """Yields the defined symbols with `text` in their name, without decoding the whole table."""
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
        first, _, _, buckets, chains = self._hashed
        wanted = reference.hash | 1  # a chain stores each symbol's hash, except that the low bit marks its end
        index = buckets[reference.hash % len(buckets)]
        found = []
        while index >= first and index:
            link = chains[index - first]
            if (
                link | 1 == wanted
                and self._sections[index]
                and self._info[index] >> 4 != STB_LOCAL
                and self.strings.startswith(reference.name + b"\0", self._names[index])
            ):
                found.append(index)
            if link & 1:
                break
            index += 1
        return found

    @cached_property
    def _by_name(self) -> dict[bytes, list[int]]:
        table: dict[bytes, list[int]] = {}
        for index, section in enumerate(self._sections):
            if section and self._info[index] >> 4 != STB_LOCAL:
                start = self._names[index]
                table.setdefault(self.strings[start : self.strings.find(0, start)], []).append(index)
        return table
