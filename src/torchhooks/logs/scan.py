"""Streams a log in constant memory, and picks out the lines that hold an anchor."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import BinaryIO, NamedTuple, cast

_BLOCK = 1 << 18  # stays in the processor's cache across the passes
_BEFORE, _AFTER = 1024, 4096  # how much of a very long line is kept around an anchor
_CONTEXT = 2048
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")


class Line(NamedTuple):
    number: int
    raw: bytes
    block: bytes
    start: int

    @property
    def text(self) -> str:
        return _TERMINAL_CODE.sub("", self.raw.decode(errors="replace")).rstrip()

    @property
    def before(self) -> str:
        return self.block[max(self.start - _CONTEXT, 0) : self.start].decode(errors="replace")


class _Rejoined(io.RawIOBase):
    """A stream with the bytes that were taken to recognise it put back in front."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = start, rest

    def read(self, size: int = -1) -> bytes:
        data, self._start = self._start[:size], self._start[size:]
        return data or self._rest.read(size)


def unpacked(stream: BinaryIO) -> BinaryIO:
    """Goes by content, so standard input and misnamed files work too."""
    start = stream.read(4)
    whole = cast(BinaryIO, _Rejoined(start, stream))
    if start.startswith(b"\x1f\x8b"):
        import gzip

        return cast(BinaryIO, gzip.GzipFile(fileobj=whole))
    if re.match(rb"BZh[1-9]", start):
        import bz2

        return cast(BinaryIO, bz2.BZ2File(whole))
    if start.startswith(b"\xfd7zX"):
        import lzma

        return cast(BinaryIO, lzma.LZMAFile(whole))
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        import codecs

        return cast(BinaryIO, codecs.EncodedFile(whole, "utf-8", "utf-16", errors="replace"))
    return whole


def _read(stream: BinaryIO) -> bytes:
    # read1 hands over what a truncated archive does hold before it raises.
    return stream.read1(_BLOCK) if isinstance(stream, io.BufferedIOBase) else stream.read(_BLOCK)


@cache
def _strstr() -> Callable[[bytes, bytes], object] | None:
    """The C library's is vectorised, and ten times as fast as bytes.find at ruling an anchor out."""
    try:
        import ctypes

        function = ctypes.CDLL(None).strstr
    except (ImportError, OSError, AttributeError):
        return None
    function.restype = ctypes.c_void_p
    return function


def anchored_lines(stream: BinaryIO, anchors: Sequence[bytes], noise: re.Pattern[bytes]) -> Iterator[Line]:
    """A line is passed over if `noise` matches before its first anchor."""
    block, done, number, finished = b"", 0, 1, False
    damage: Exception | None = None
    while not finished:
        pieces, size = [block], 0
        while size < _BLOCK and not finished:
            try:
                piece = _read(stream)
            except Exception as error:  # each decompressor has errors of its own
                piece, damage = b"", error
            pieces.append(piece)
            size, finished = size + len(piece), not piece
        block = b"".join(pieces)
        # Anchors near the end wait for the next block, which holds the rest of their line.
        end = len(block) if finished else len(block) - _AFTER
        counted = covered = done
        for position in sorted(_positions(block, anchors, done, end)):
            if position < covered:
                continue
            floor = max(position - _BEFORE, 0)
            start = max(block.rfind(b"\n", floor, position), block.rfind(b"\r", floor, position), floor - 1) + 1
            stop = block.find(b"\n", position, position + _AFTER)
            covered = stop if stop >= 0 else position + _AFTER // 2
            if noise.search(block[start:position]):
                continue
            number += block.count(b"\n", counted, position)
            counted = position
            yield Line(number, block[start : stop if stop >= 0 else position + _AFTER], block, start)
        number += block.count(b"\n", counted, end)
        keep = max(end - _BEFORE - _CONTEXT, 0)
        block, done = block[keep:], end - keep
    if damage:
        raise OSError(f"it cannot be read past line {number}: {damage}")


def _positions(block: bytes, anchors: Sequence[bytes], start: int, end: int) -> Iterator[int]:
    strstr = None if 0 in block else _strstr()
    for anchor in anchors:
        if strstr and not strstr(block, anchor):
            continue
        position = block.find(anchor, start)
        while 0 <= position < end:
            yield position
            position = block.find(anchor, position + len(anchor))
