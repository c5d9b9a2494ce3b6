"""The ELF header and the program and section header tables.

https://refspecs.linuxfoundation.org/elf/gabi4+/ch4.eheader.html
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from .source import ELF_MAGIC, ElfError, NotElfError, Source, string_at

ET_EXEC, ET_DYN = 2, 3
SHT_SYMTAB, SHT_NOBITS = 2, 8
MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}

_SHN_XINDEX = 0xFFFF
_MOST_SECTIONS = 1 << 20
_HEADER = struct.Struct("<16xHH4x8xQQ4x2xHHHHH")
_SEGMENT = struct.Struct("<IIQQ8xQQQ")
_SECTION = struct.Struct("<II16xQQI20x")


class Header(NamedTuple):
    kind: int
    machine: str
    segments_at: int
    sections_at: int
    segment_size: int
    segment_count: int
    section_size: int
    section_count: int
    section_names: int


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    alignment: int


class Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int


def read_header(source: Source, base: int = 0) -> Header | None:
    """Returns the header at `base`, or None for a valid file of an unsupported machine."""
    data = source.peek(base, _HEADER.size)
    if not data.startswith(ELF_MAGIC):
        raise NotElfError("it is not an ELF file")
    if len(data) < _HEADER.size:
        raise ElfError("the file ends inside its ELF header")
    word_size, byte_order, version = data[4:7]
    if word_size not in (1, 2) or byte_order not in (1, 2) or version != 1:
        raise ElfError("its ELF header is damaged")
    kind, machine, *tables = _HEADER.unpack(data)
    if (word_size, byte_order) != (2, 1) or machine not in MACHINES:
        return None
    return Header(kind, MACHINES[machine], *tables)


def read_segments(source: Source, header: Header) -> list[Segment]:
    if header.segment_size != _SEGMENT.size:
        raise ElfError("its program headers have the wrong size")
    table = source.read(header.segments_at, header.segment_count * _SEGMENT.size, "program headers")
    return [Segment(*fields) for fields in _SEGMENT.iter_unpack(table)]


def read_sections(source: Source, header: Header, base: int = 0) -> list[Section]:
    if not header.sections_at:
        return []
    if header.section_size != _SECTION.size:
        raise ElfError("its section headers have the wrong size")
    start = base + header.sections_at
    # A count too big for the header is kept in the first section.
    count = header.section_count or Section(*source.unpack(_SECTION, start, "section headers")).size
    if count > _MOST_SECTIONS:
        raise ElfError(f"it claims {count} sections, and the limit is {_MOST_SECTIONS}")
    table = source.read(start, count * _SECTION.size, "section headers")
    return [Section(*fields) for fields in _SECTION.iter_unpack(table)]


def named_sections(source: Source) -> Iterator[tuple[bytes, Section]]:
    header = read_header(source)
    if not (header and (sections := read_sections(source, header))):
        return
    index = sections[0].link if header.section_names == _SHN_XINDEX else header.section_names
    if index >= len(sections):
        raise ElfError("its section names are missing")
    names = source.read(sections[index].offset, sections[index].size, "section names")
    for section in sections:
        if section.kind != SHT_NOBITS:
            yield string_at(names, section.name), section
