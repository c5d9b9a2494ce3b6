"""Bounds-checked reads from an untrusted file."""

from __future__ import annotations

import os
import stat
import struct
import sys
from collections.abc import Sequence
from typing import Any, Literal

ELF_MAGIC = b"\x7fELF"
LARGEST_TABLE = 1 << 27  # ten times the largest in libtorch_cpu.so
_MOST_PADDING, _PADDING_BLOCK = 1 << 26, 1 << 13


class ElfError(Exception):
    """The file cannot be read as what it claims to be."""


class NotElfError(ElfError):
    """The file does not even claim to be ELF."""


class TooLargeError(ElfError):
    """The file may be sound, but one of its tables is larger than torchhooks will read."""


class Source:
    """An open regular file. Every read is checked against its real size.

    It uses pread and not mmap, which kills the process when a file shrinks under it.
    """

    def __init__(self, path: str) -> None:
        # O_NONBLOCK: opening a FIFO would otherwise wait for a writer.
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            os.close(self._descriptor)
            raise NotElfError("it is not a regular file")
        self.size = status.st_size
        self.identity = (status.st_dev, status.st_ino, status.st_ctime_ns)

    def __enter__(self) -> Source:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def peek(self, offset: int, size: int) -> bytes:
        """Returns `size` bytes, or fewer at the end of the file."""
        if offset >= self.size:
            return b""
        return os.pread(self._descriptor, min(size, self.size - offset), offset)

    def read(self, offset: int, size: int, what: str) -> bytes:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise ElfError(f"the file ends inside its {what}")
        if size > LARGEST_TABLE:
            raise TooLargeError(f"its {what} claims {size} bytes, and the limit is {LARGEST_TABLE}")
        data = os.pread(self._descriptor, size, offset)
        if len(data) != size:
            raise ElfError(f"the file ends inside its {what}")
        return data

    def past_zeros(self, offset: int, end: int, what: str) -> int:
        """Returns the offset of the next byte that is not zero, or `end`. Device code is padded with zeros."""
        for position in range(offset, min(offset + _MOST_PADDING, end), _PADDING_BLOCK):
            block = self.peek(position, _PADDING_BLOCK)
            if rest := block.lstrip(b"\0"):
                return position + len(block) - len(rest)
        if offset + _MOST_PADDING < end:
            raise ElfError(f"there are only zeros in its {what} from byte {offset}")
        return end

    def unpack(self, layout: struct.Struct, offset: int, what: str) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size, what))


def words(typecode: Literal["H", "I", "Q"], data: bytes) -> Sequence[int]:
    """Views `data` as little-endian integers, without a copy. A strided slice of that is one column of a table."""
    whole = memoryview(data)[: len(data) - len(data) % struct.calcsize(typecode)]
    if sys.byteorder == "little":
        return whole.cast(typecode)
    return struct.unpack(f"<{len(whole) // struct.calcsize(typecode)}{typecode}", whole)


def string_at(table: bytes, offset: int) -> bytes:
    end = table.find(b"\0", offset)
    if end < 0:
        raise ElfError("a name lies outside its string table")
    return table[offset:end]
