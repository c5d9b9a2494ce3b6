"""Reads which AMD GPUs a file has code for, from the entry list at the start of each Clang offload bundle.

https://clang.llvm.org/docs/ClangOffloadBundler.html
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from .compression import decompress
from .header import Section
from .source import ElfError, Source

LARGEST_UNPACKED = 1 << 31
_PLAIN, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_COUNT, _ENTRY, _PREAMBLE = struct.Struct("<24xQ"), struct.Struct("<QQQ"), struct.Struct("<4xHH")
_SIZES = {1: struct.Struct("<8xI8x"), 2: struct.Struct("<8xII8x"), 3: struct.Struct("<8xQQ8x")}
_CODECS = {0: "zlib", 1: "zstd"}
_LONGEST_LIST = 1 << 15  # some 400 targets
_ENOUGH_TO_UNPACK_THE_LIST = 1 << 18  # zstd gives nothing until it has a whole block, of up to 128 KiB
_ALIGNMENT, _MOST_BUNDLES = 4096, 1 << 16


class Bundle(NamedTuple):
    """The code made from one source file."""

    ids: tuple[str, ...]  # of the entries that hold something, such as hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+
    unread: str = ""  # why the ids could not be read


def read_bundles(source: Source, section: Section) -> Iterator[Bundle]:
    offset, end = section.offset, section.offset + section.size
    if end > source.size:
        raise ElfError("the file ends inside its offload bundles")
    for _ in range(_MOST_BUNDLES):
        offset = source.past_zeros(offset, end, "offload bundles")
        if offset >= end:
            return
        start = source.peek(offset, min(_LONGEST_LIST, end - offset))
        if start.startswith(_COMPRESSED):
            bundle, size = _compressed(source, offset, end)
        elif start.startswith(_PLAIN):
            bundle, size = _parse_entries(start, end - offset)
        else:
            raise ElfError(f"its offload bundles are damaged at byte {offset}")
        yield bundle
        offset += size
    raise ElfError(f"it has more than {_MOST_BUNDLES} offload bundles, which is the limit")


def _parse_entries(start: bytes, room: int) -> tuple[Bundle, int]:
    """Parses a bundle's entry list. Returns the bundle and its size, which is where its last entry ends."""
    ids, position, size = [], _COUNT.size, 0
    try:
        for _ in range(_COUNT.unpack_from(start)[0]):
            offset, length, id_length = _ENTRY.unpack_from(start, position)
            position += _ENTRY.size + id_length
            size = max(size, offset + length)
            if position > len(start):
                break
            if length:
                ids.append(start[position - id_length : position].decode(errors="replace"))
    except struct.error:
        position = len(start) + 1
    if position > len(start) or size > room or not start.startswith(_PLAIN):
        raise ElfError("the list of one of its offload bundles is damaged")
    return Bundle(tuple(ids)), max(size, position)


def _compressed(source: Source, offset: int, end: int) -> tuple[Bundle, int]:
    version, method = source.unpack(_PREAMBLE, offset, "offload bundles")
    if version not in _SIZES:
        return Bundle((), f"its bundles are compressed in version {version} of the format"), end - offset
    layout = _SIZES[version]
    *stated, unpacked = source.unpack(layout, offset, "offload bundles")
    size = stated[0] if stated else _distance_to_next(source, offset, end)
    if unpacked > LARGEST_UNPACKED:
        raise ElfError(f"an offload bundle claims to unpack to {unpacked} bytes, and the limit is {LARGEST_UNPACKED}")
    if not layout.size < size <= end - offset:
        raise ElfError(f"its offload bundles are damaged at byte {offset}")
    packed = source.peek(offset + layout.size, min(size - layout.size, _ENOUGH_TO_UNPACK_THE_LIST))
    start = decompress(_CODECS[method], packed, _LONGEST_LIST, is_whole=False) if method in _CODECS else None
    if start is None:
        return Bundle((), f"its bundles cannot be unpacked here ({_CODECS.get(method, f'method {method}')})"), size
    return _parse_entries(start, unpacked)[0], size


def _distance_to_next(source: Source, offset: int, end: int) -> int:
    """Returns the distance to the next bundle, because a version 1 bundle does not state its size."""
    starts = range(offset + _ALIGNMENT, end, _ALIGNMENT)
    return next((at for at in starts if source.peek(at, len(_PLAIN)).startswith((_PLAIN, _COMPRESSED))), end) - offset
