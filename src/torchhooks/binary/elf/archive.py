"""Reads static libraries: the symbols that they define, and those that each object file in them needs.

https://sourceware.org/binutils/docs/binutils/ar.html; the format is System V's, thin archives included.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from .header import SHT_SYMTAB, read_header, read_sections
from .source import ElfError, NotElfError, Source, string_at, words
from .symbols import STB_LOCAL, STB_WEAK, SYMBOL_SIZE

_MAGIC, _THIN_MAGIC = b"!<arch>\n", b"!<thin>\n"
_MEMBER_HEADER = 60
_INDEX_WORD = {b"/": 4, b"/SYM64/": 8}
_LONG_NAMES = b"//"


class Archive(NamedTuple):
    defined: frozenset[bytes]
    needs_by_member: tuple[frozenset[bytes], ...]  # only what the archive itself lacks


def is_archive(source: Source) -> bool:
    return source.peek(0, len(_MAGIC)) in (_MAGIC, _THIN_MAGIC)


def read_index(source: Source, path: str) -> frozenset[bytes]:
    """Returns the defined symbols. If the archive has an index, only the index is read."""
    for name, offset, size in _members(source):
        if name not in _INDEX_WORD:
            break
        data, word = source.read(offset, size, "archive index"), _INDEX_WORD[name]
        count = int.from_bytes(data[:word], "big")
        return frozenset(data[word * (count + 1) :].split(b"\0")) - {b""}
    return frozenset().union(*(defined for defined, _ in _member_symbols(source, path)))


def archive_machine(source: Source) -> str | None:
    """Returns the first object file's machine: "other" if it is unsupported, or None if it cannot be told."""
    offsets = (offset for name, offset, _ in _members(source) if name not in (*_INDEX_WORD, _LONG_NAMES))
    try:
        header = read_header(source, next(offsets, source.size))
    except NotElfError:  # a thin archive, or bitcode
        return None
    return header.machine if header else "other"


def read_archive(source: Source, path: str) -> Archive:
    defined = read_index(source, path)
    return Archive(defined, tuple(needed - defined for _, needed in _member_symbols(source, path)))


def object_symbols(source: Source) -> tuple[frozenset[bytes], frozenset[bytes]]:
    """Returns the global symbols that a standalone object file defines, and those that it needs."""
    read_header(source)  # raises for bitcode, which would otherwise seem to define nothing
    return _object_symbols(source, 0)


def _members(source: Source) -> Iterator[tuple[bytes, int, int]]:
    if not is_archive(source):
        raise NotElfError("it is not a static library")
    thin, offset = source.peek(0, len(_MAGIC)) == _THIN_MAGIC, len(_MAGIC)
    while offset + _MEMBER_HEADER <= source.size:
        header = source.read(offset, _MEMBER_HEADER, "archive member")
        name, size = header[:16].rstrip(), header[48:58].strip()
        if header[58:] != b"`\n" or not size.isdigit():
            raise ElfError("an archive member's header is damaged")
        offset += _MEMBER_HEADER
        yield name, offset, int(size)
        if not thin or name in _INDEX_WORD or name == _LONG_NAMES:
            offset += int(size) + int(size) % 2


def _member_symbols(source: Source, path: str) -> Iterator[tuple[frozenset[bytes], frozenset[bytes]]]:
    thin, long_names = source.peek(0, len(_MAGIC)) == _THIN_MAGIC, b""
    for name, offset, size in _members(source):
        if name == _LONG_NAMES:
            long_names = source.read(offset, size, "archive names")
        elif name in _INDEX_WORD:
            continue
        elif thin:
            if name[1:].isdigit():
                name = long_names[int(name[1:]) :].partition(b"\n")[0]
            member = os.fsdecode(name.rstrip(b"/").replace(b"\0", b""))
            with Source(os.path.join(os.path.dirname(path), member)) as outside:
                yield _object_symbols(outside, 0)
        else:
            yield _object_symbols(source, offset)


def _object_symbols(source: Source, base: int) -> tuple[frozenset[bytes], frozenset[bytes]]:
    defined, needed = set(), set()
    try:
        header = read_header(source, base)
    except NotElfError:
        header = None  # LLVM bitcode, for example
    sections = read_sections(source, header, base) if header else []
    for section in sections:
        if section.kind != SHT_SYMTAB or section.link >= len(sections):
            continue
        table = source.read(base + section.offset, section.size, "symbol table")
        strings = source.read(base + sections[section.link].offset, sections[section.link].size, "string table")
        for name, info, home in zip(words("I", table)[::6], table[4::SYMBOL_SIZE], words("H", table)[3::12]):
            if info >> 4 == STB_LOCAL:
                continue
            if home:
                defined.add(string_at(strings, name))
            elif info >> 4 != STB_WEAK:
                needed.add(string_at(strings, name))
    return frozenset(defined), frozenset(needed)
