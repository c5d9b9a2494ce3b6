"""Reads ld.so.cache, in the layout of glibc's sysdeps/generic/dl-cache.h."""

import os
import struct
from functools import lru_cache

from ...host.files import read_bytes
from ..elf.source import ElfError, string_at

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("<20xI24x")
_ENTRY = struct.Struct("<iII12x")
_MACHINE_FLAGS = {"x86_64": 0x0303, "aarch64": 0x0A03, "ppc64le": 0x0503}
_LARGEST = 1 << 26


def read_cache(path: str, machine: str) -> dict[str, list[str]]:
    """Maps each soname to its paths. Like the loader, this ignores a damaged cache."""
    return _entries(read_bytes(path, _LARGEST), machine)


@lru_cache(maxsize=1)  # the audit of each of a site's modules reads the same cache
def _entries(data: bytes, machine: str) -> dict[str, list[str]]:
    try:
        # Before glibc 2.32, a table in an older format comes first.
        data = data[data.index(_MAGIC) :]
        (count,) = _HEADER.unpack_from(data)
        entries: dict[str, list[str]] = {}
        for flags, name, target in _ENTRY.iter_unpack(data[_HEADER.size : _HEADER.size + count * _ENTRY.size]):
            if flags == _MACHINE_FLAGS[machine]:
                entries.setdefault(os.fsdecode(string_at(data, name)), []).append(os.fsdecode(string_at(data, target)))
    except (ValueError, struct.error, ElfError):
        return {}
    return entries
