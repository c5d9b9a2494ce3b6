"""Streams a log in constant memory, and picks out the lines that contain an anchor (a pattern's fixed text)."""

from __future__ import annotations

import importlib
import io
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cached_property
from typing import BinaryIO, cast

from ...errors import UsageError
from ...host.processes import libc
from ...host.redaction import redacted, secret_variables
from .pasted import bare, readable, readable_lines

_BLOCK = 1 << 18  # stays in the processor's cache across the passes
_BEFORE, _AFTER = 1024, 4096  # how much of a very long line is kept around an anchor
_CONTEXT = 8192  # bytes kept of the lines before and after
_COLOUR = re.compile(rb"\x1b\[[\d;]*[mK]")
_LINE_END = re.compile(rb"[\r\n]")
_SAMPLE = 4096
_LARGEST_PASTE = 1 << 16
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh[1-9]", "lzma": rb"\xfd7zX"}
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|\0?(?:[^\0]\0){8}")
_ARCHIVE = re.compile(rb"PK\x03\x04|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|\x04\x22\x4d\x18|\x1f\x8b|BZh[1-9]1AY|\xfd7zX")
_NOT_IN_TEXT = re.compile(rb"[\x01-\x06\x10-\x1a\x1c-\x1f]")


class Line:
    def __init__(self, number: int, block: bytes, start: int, stop: int, secrets: Mapping[str, str]) -> None:
        self.number, self._block, self._start, self._stop = number, block, start, stop
        self.text = readable(redacted(block[start:stop].decode(errors="replace"), secrets))
        self.bare = bare(self.text)

    def follows(self, text: bytes) -> bool:
        """Whether the text stands shortly before this line. This is far quicker than reading `before`."""
        return text in self._block[max(self._start - _BEFORE, 0) : self._start]

    @cached_property
    def before(self) -> list[str]:
        return readable_lines(self._block[max(self._start - _CONTEXT, 0) : self._start])[:-1]

    @cached_property
    def after(self) -> list[str]:
        return readable_lines(self._block[self._stop : self._stop + _CONTEXT])[1:]

    @cached_property
    def bare_before(self) -> str:
        return "\n".join(map(bare, self.before))

    @cached_property
    def onward(self) -> str:
        """This line and the following ones, in the form that patterns see."""
        return "\n".join([self.bare, *map(bare, self.after)])


class _Rejoined(io.RawIOBase):
    """A stream with the bytes that were taken to recognise it put back in front."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = start, rest

    def read(self, size: int = -1) -> bytes:
        data, self._start = self._start[:size], self._start[size:]
        return data or self._rest.read(size)


class Remembering(io.RawIOBase):
    """A stream that keeps its last bytes, which are all of a small paste."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self.end, self.is_whole = stream, b"", True

    def read(self, size: int = -1) -> bytes:
        data = _read(self._stream)
        self.is_whole &= len(self.end) + len(data) <= _LARGEST_PASTE
        self.end = (self.end + data[-_LARGEST_PASTE:])[-_LARGEST_PASTE:]
        return data


def unpacked(stream: BinaryIO) -> BinaryIO:
    """Decompresses the stream if need be. It goes by content, so standard input and misnamed files work too."""
    start = stream.read(4)
    whole = cast(BinaryIO, _Rejoined(start, stream))
    for name, magic in _COMPRESSIONS.items():
        if re.match(magic, start):
            return cast(BinaryIO, importlib.import_module(name).open(whole))  # a site's Python may lack the others
    return whole


def _refuse_other_formats(start: bytes) -> None:
    if _UTF_16.match(start):
        raise UsageError("the log is UTF-16 text; convert it first: iconv -f UTF-16 -t UTF-8")
    if _ARCHIVE.match(start):
        raise UsageError("the log is in an archive; unpack it first, as only gzip, bzip2 and xz are read directly")


def _read(stream: BinaryIO) -> bytes:
    # read1 hands over what a truncated archive does hold before it raises.
    return stream.read1(_BLOCK) if isinstance(stream, io.BufferedIOBase) else stream.read(_BLOCK)


def anchored_lines(
    stream: BinaryIO, anchors: Sequence[bytes], is_noise: Callable[[bytes, bytes], bool], muted: Container[bytes]
) -> Iterator[Line]:
    """Yields the lines with an anchor. `is_noise` gets the anchor and the text before it. `muted` may change."""
    block, done, number, finished, newline = b"", 0, 1, False, b""
    damage: Exception | None = None
    secrets = secret_variables()
    bytes(16 * _BLOCK)  # once glibc has freed this much, it keeps its heap and does not map it anew for each block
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
        if not newline:
            _refuse_other_formats(block)
            is_binary = len(_NOT_IN_TEXT.findall(block, 0, _SAMPLE)) > max(min(len(block), _SAMPLE) // 50, 8)
        if b"\x1b" in block:  # colour may stand in the middle of an anchor
            block = _COLOUR.sub(b"", block)
        if b"\xc2" in block:
            block = block.replace("\N{NO-BREAK SPACE}".encode(), b" ")
        # Anchors near the end wait for the next block, which holds the rest of their line.
        end = len(block) if finished else max(len(block) - _AFTER - _CONTEXT, done)
        newline = newline or (b"\r" if b"\r" in block and b"\n" not in block.rstrip() else b"\n")
        counted = covered = done
        for position, anchor in sorted(_positions(block, _anchors_in(block, anchors), done, end)):
            if position < covered or anchor in muted:
                continue
            floor = max(position - _BEFORE, 0)
            start = max(block.rfind(b"\n", floor, position), block.rfind(b"\r", floor, position), floor - 1) + 1
            if is_noise(anchor, block[start:position]):
                continue
            line_end = _LINE_END.search(block, position, position + _AFTER)
            covered = line_end.start() if line_end else position + _AFTER // 2
            number += block.count(newline, counted, position)
            counted = position
            yield Line(number, block, start, line_end.start() if line_end else position + _AFTER, secrets)
        number += block.count(newline, counted, end)
        keep = max(end - _BEFORE - _CONTEXT, 0)
        block, done = block[keep:], end - keep
    if damage:
        raise OSError(f"it cannot be read past line {number}: {damage}")
    if is_binary:
        raise OSError("it holds binary data, and only plain text can be searched")


def _anchors_in(block: bytes, anchors: Sequence[bytes]) -> Sequence[bytes]:
    """Rules out anchors that the block lacks. libc's vectorised strstr does that ten times as fast as bytes.find."""
    if 0 in block or not libc():
        return anchors
    strstr, words = libc().strstr, b" ".join(_words(block))  # a log repeats few words, so this is far shorter
    return [text for text in anchors if all(strstr(words, word) for word in _words(text)) and strstr(block, text)]


def _words(text: bytes) -> set[bytes]:
    return set(text.translate(None, b"0123456789").split())


def _positions(block: bytes, anchors: Sequence[bytes], start: int, end: int) -> Iterator[tuple[int, bytes]]:
    for anchor in anchors:
        position = block.find(anchor, start)
        while 0 <= position < end:
            yield position, anchor
            position = block.find(anchor, position + len(anchor))
