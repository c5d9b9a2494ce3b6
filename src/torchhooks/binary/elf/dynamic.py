"""Reads what the dynamic loader reads from a file. Like the loader, this needs no section headers.

https://refspecs.linuxfoundation.org/elf/gabi4+/ch5.dynamic.html
"""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .header import ET_DYN, ET_EXEC, Header, Segment, read_header, read_segments
from .source import ElfError, Source, string_at, words
from .symbols import SYMBOL_SIZE, GnuHash, KnownReferences, Reference, SymbolTable, Version

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_TLS, PT_GNU_STACK = 1, 2, 3, 7, 0x6474E551
PT_GNU_PROPERTY = 0x6474E553
PF_X = 1
DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ = 1, 2, 4, 5, 6, 7, 8
DT_STRSZ, DT_SONAME, DT_RPATH, DT_JMPREL, DT_RUNPATH = 10, 14, 15, 23, 29
DT_GNU_HASH, DT_VERSYM, DT_RELACOUNT, DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFB
DT_VERDEF, DT_VERNEED, DT_FILTER = 0x6FFFFFFC, 0x6FFFFFFE, 0x7FFFFFFF
DF_1_NOOPEN, DF_1_NODEFLIB, DF_1_PIE = 0x40, 0x800, 0x8000000
VER_FLG_BASE, VER_FLG_WEAK = 1, 2

_RELOCATION_SIZE = 24
_MOST_VERSIONS = 0x8000
_LONGEST_CHAIN = 1 << 20
_PAGE = 4096
_ISA_NEEDED = struct.pack("<II", 0xC0008002, 4)  # the type and size of GNU_PROPERTY_X86_ISA_1_NEEDED
_TAG = struct.Struct("<qQ")
_GNU_HASH = struct.Struct("<IIII")
_SYSV_HASH = struct.Struct("<4xI")
_VERDEF = struct.Struct("<2xHH2x4xII")
_VERDAUX = struct.Struct("<I4x")
_VERNEED = struct.Struct("<2xHIII")
_VERNAUX = struct.Struct("<4xHHII")


class _RelocationTypes(NamedTuple):
    copy: int
    initial_exec: int
    descriptor: int


_RELOCATION_TYPES = {
    "x86_64": _RelocationTypes(5, 18, 36),
    "aarch64": _RelocationTypes(1024, 1030, 1031),
    "ppc64le": _RelocationTypes(19, 73, -1),
}


class ThreadStorage(NamedTuple):
    size: int = 0
    alignment: int = 1
    initial_exec: bool = False  # the file accesses its own TLS block at a fixed offset
    descriptors: bool = False  # the file uses TLS descriptors, which take static TLS if some is spare
    initial_exec_imports: tuple[Reference, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class ElfFile:
    machine: str
    is_program: bool
    interpreter: str | None = None
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: str | None = None  # None where a RUNPATH overrides it
    runpath: str | None = None
    flags: int = 0  # DT_FLAGS_1
    executable_stack: bool = False
    page_alignment: int = 0
    needed_levels: int = 0  # one bit for each x86-64 level, from the baseline up
    tls: ThreadStorage = field(default_factory=ThreadStorage)
    symbols: SymbolTable = field(default_factory=SymbolTable)
    references: tuple[Reference, ...] = ()
    copied: tuple[Reference, ...] = ()  # data that a program copies out of a library
    needed_versions: tuple[Version, ...] = ()
    defined_versions: frozenset[bytes] = frozenset()


def read_elf(source: Source, known: KnownReferences | None = None) -> ElfFile | None:
    """Returns None for an ELF file that no supported loader maps: an object file, GPU code or another machine's."""
    header = read_header(source)
    if header is None or header.kind not in (ET_EXEC, ET_DYN):
        return None
    return _Reader(source, header, {} if known is None else known).read()


class _Reader:
    def __init__(self, source: Source, header: Header, known: KnownReferences) -> None:
        self.source, self.header, self.known = source, header, known
        segments = read_segments(source, header)
        self.loads = [segment for segment in segments if segment.kind == PT_LOAD]
        self.segments = {segment.kind: segment for segment in segments}
        self.tags: dict[int, int] = {}
        self.strings = b""

    def read(self) -> ElfFile | None:
        if not self.loads:
            raise ElfError("it has no loadable segment")
        if any(load.file_size and load.offset + load.file_size > self.source.size for load in self.loads):
            raise ElfError("it is truncated: the file ends inside a loadable segment")
        alignment = min(load.alignment for load in self.loads)
        dynamic = self.segments.get(PT_DYNAMIC)
        if dynamic is None:
            if self.header.kind == ET_DYN:
                raise ElfError("it has no dynamic section")
            return ElfFile(self.header.machine, is_program=True, page_alignment=alignment)
        if not dynamic.file_size:
            return None  # split debug information
        needed = self._read_tags(dynamic)
        defined, required = self._defined_versions(), self._needed_versions()
        relocations = self._relocations()
        used = [words("I", table)[3::6] for table in relocations]
        symbols = self._symbols(used, {**defined, **required})
        undefined = symbols.undefined()
        low_bytes = b"".join(table[8::_RELOCATION_SIZE] for table in relocations)

        def targets_of(kind: int) -> set[int]:
            """Returns the symbols that relocations of this type name. Most files have none, as the low bytes show."""
            tables = [words("I", table) for table in relocations if kind & 0xFF in low_bytes]
            targets = {target for table in tables for found, target in zip(table[2::6], table[3::6]) if found == kind}
            if max(targets, default=0) >= len(symbols):
                raise ElfError("a relocation names a symbol outside the symbol table")
            return targets

        types = _RELOCATION_TYPES[self.header.machine]
        interpreter, soname, runpath = self._interpreter(), self._text(DT_SONAME), self._text(DT_RUNPATH)
        flags = self.tags.get(DT_FLAGS_1, 0)
        stack = self.segments.get(PT_GNU_STACK)
        return ElfFile(
            machine=self.header.machine,
            is_program=self.header.kind == ET_EXEC or bool(flags & DF_1_PIE) or bool(interpreter and not soname),
            interpreter=interpreter,
            soname=soname,
            needed=needed,
            rpath=self._text(DT_RPATH) if runpath is None else None,
            runpath=runpath,
            flags=flags,
            executable_stack=bool(stack.flags & PF_X) if stack else self.header.machine == "x86_64",
            page_alignment=alignment,
            needed_levels=self._needed_levels(),
            tls=self._thread_storage(symbols, targets_of(types.initial_exec), bool(targets_of(types.descriptor))),
            symbols=symbols,
            references=symbols.references(undefined - undefined.difference(*used), self.known),
            copied=symbols.references(targets_of(types.copy), self.known),
            needed_versions=tuple(required.values()),
            defined_versions=frozenset(version.name for version in defined.values()),
        )

    def _read_tags(self, dynamic: Segment) -> tuple[str, ...]:
        needed = []
        size = dynamic.file_size - dynamic.file_size % _TAG.size
        for tag, value in _TAG.iter_unpack(self._at(dynamic.address, size, "dynamic section")):
            if tag == 0:
                break
            self.tags[tag] = value
            if tag in (DT_NEEDED, DT_FILTER):
                needed.append(value)
        if not {DT_STRTAB, DT_STRSZ, DT_SYMTAB} <= self.tags.keys():
            raise ElfError("its dynamic section names no symbol table")
        self.strings = self._at(self.tags[DT_STRTAB], self.tags[DT_STRSZ], "string table")
        return tuple(self._string(offset) for offset in needed)

    def _offset(self, address: int, what: str) -> int:
        for load in self.loads:
            if load.address <= address < load.address + load.file_size:
                return address - load.address + load.offset
        for load in self.loads:  # whole pages are mapped, and the rest of the last is cleared only to make .bss
            end = load.address + load.file_size
            if load.memory_size == load.file_size and end <= address < end + -end % _PAGE:
                return address - load.address + load.offset
        raise ElfError(f"its {what} lies outside the loadable segments")

    def _at(self, address: int, size: int, what: str) -> bytes:
        return self.source.read(self._offset(address, what), size, what) if size else b""

    def _string(self, offset: int) -> str:
        return os.fsdecode(string_at(self.strings, offset))

    def _text(self, tag: int) -> str | None:
        return self._string(self.tags[tag]) if tag in self.tags else None

    def _interpreter(self) -> str | None:
        segment = self.segments.get(PT_INTERP)
        if segment is None:
            return None
        return os.fsdecode(self.source.read(segment.offset, segment.file_size, "interpreter").partition(b"\0")[0])

    def _needed_levels(self) -> int:
        note = self.segments.get(PT_GNU_PROPERTY) if self.header.machine == "x86_64" else None
        properties = self.source.peek(note.offset, min(note.file_size, _PAGE)) if note else b""
        return int.from_bytes(properties.partition(_ISA_NEEDED)[2][:4], "little")

    def _relocations(self) -> tuple[bytes, bytes]:
        # The leading relative relocations, usually the bulk, name no symbol.
        size = self.tags.get(DT_RELASZ, 0)
        skipped = min(self.tags.get(DT_RELACOUNT, 0) * _RELOCATION_SIZE, size)
        tables = (
            self._at(self.tags.get(DT_RELA, 0) + skipped, size - skipped, "relocation table"),
            self._at(self.tags.get(DT_JMPREL, 0), self.tags.get(DT_PLTRELSZ, 0), "relocation table"),
        )
        if any(len(table) % _RELOCATION_SIZE for table in tables):
            raise ElfError("a relocation table has the wrong size")
        return tables

    def _symbols(self, used: Sequence[Sequence[int]], versions: dict[int, Version]) -> SymbolTable:
        hashed, count = None, 0
        if DT_GNU_HASH in self.tags:
            hashed = self._gnu_hash()
            count = hashed.first_symbol + len(hashed.chains) if hashed.chains else 0
        elif DT_HASH in self.tags:
            (count,) = self.source.unpack(_SYSV_HASH, self._offset(self.tags[DT_HASH], "hash table"), "hash table")
        if not (hashed and hashed.chains):  # then nothing else says how long the table is
            count = max(count, *(max(column, default=0) + 1 for column in used))
        table = self._at(self.tags[DT_SYMTAB], count * SYMBOL_SIZE, "symbol table")
        indexes = self._at(self.tags[DT_VERSYM], count * 2, "version table") if DT_VERSYM in self.tags else b""
        return SymbolTable(table, self.strings, hashed, indexes, versions)

    def _gnu_hash(self) -> GnuHash:
        start = self._offset(self.tags[DT_GNU_HASH], "hash table")
        bucket_count, first, bloom_words, shift = self.source.unpack(_GNU_HASH, start, "hash table")
        if not bloom_words:
            raise ElfError("its hash table has no Bloom filter")
        bloom = words("Q", self.source.read(start + _GNU_HASH.size, bloom_words * 8, "hash table"))
        start += _GNU_HASH.size + bloom_words * 8
        buckets = words("I", self.source.read(start, bucket_count * 4, "hash table"))
        last = max(buckets, default=0)
        if last < first or not last:
            return GnuHash(first, bloom, shift, (0,), ())
        start += bucket_count * 4
        # The table's length is stored nowhere: it ends where the last bucket's chain does.
        length = last - first
        for _ in range(_LONGEST_CHAIN // 1024):
            links = words("I", self.source.peek(start + length * 4, 4096))
            if not links:
                raise ElfError("the file ends inside its hash table")
            for link in links:
                length += 1
                if link & 1:
                    chains = words("I", self.source.read(start, length * 4, "hash table"))
                    return GnuHash(first, bloom, shift, buckets, chains)
        raise ElfError("a chain of its hash table never ends")

    def _defined_versions(self) -> dict[int, Version]:
        versions: dict[int, Version] = {}
        if DT_VERDEF not in self.tags:
            return versions
        offset = self._offset(self.tags[DT_VERDEF], "version definitions")
        for _ in range(_MOST_VERSIONS):
            flags, number, names_at, step = self.source.unpack(_VERDEF, offset, "version definitions")
            (name,) = self.source.unpack(_VERDAUX, offset + names_at, "version definitions")
            # The base entry counts as a definition, but no symbol is bound by it.
            versions[-1 if flags & VER_FLG_BASE else number & 0x7FFF] = Version(string_at(self.strings, name))
            if not step:
                return versions
            offset += step
        raise ElfError("its version definitions never end")

    def _needed_versions(self) -> dict[int, Version]:
        versions: dict[int, Version] = {}
        if DT_VERNEED not in self.tags:
            return versions
        offset, budget = self._offset(self.tags[DT_VERNEED], "version needs"), _MOST_VERSIONS
        while budget > 0:
            count, library, entry, step = self.source.unpack(_VERNEED, offset, "version needs")
            budget -= count + 1
            for _ in range(count):
                flags, number, name, entry_step = self.source.unpack(_VERNAUX, offset + entry, "version needs")
                versions[number & 0x7FFF] = Version(
                    string_at(self.strings, name), self._string(library), bool(flags & VER_FLG_WEAK)
                )
                entry += entry_step
            if not step:
                return versions
            offset += step
        raise ElfError("its version needs never end")

    def _thread_storage(self, symbols: SymbolTable, initial_exec: set[int], descriptors: bool) -> ThreadStorage:
        segment = self.segments.get(PT_TLS)
        return ThreadStorage(
            size=segment.memory_size if segment else 0,
            alignment=max(segment.alignment, 1) if segment else 1,
            initial_exec=any(index == 0 or symbols.is_defined(index) for index in initial_exec),
            descriptors=descriptors,
            initial_exec_imports=symbols.references(initial_exec and initial_exec & symbols.undefined(), self.known),
        )
