"""Finds file names among a binary's constant strings."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from .header import named_sections
from .source import Source

_BLOCK, _LONGEST_NAME = 1 << 18, 255
_DATA_SECTIONS = (b".rodata", b".lrodata", b".data", b".ldata")
_NAME = re.compile(rb"[\w.+%%-]{1,%d}\0" % _LONGEST_NAME)


def first_matching(source: Source, glob: str) -> str | None:
    """Returns the first whole string that matches `glob`. A name inside a longer message proves nothing."""
    start = os.fsencode(re.split(r"[*?\[]", glob)[0])
    sections = [section for name, section in named_sections(source) if name in _DATA_SECTIONS]
    found = (name for section in sections for name in _starting_with(start, source, section.offset, section.size))
    return next((name for name in found if fnmatchcase(name, glob)), None)


def _starting_with(start: bytes, source: Source, offset: int, size: int) -> Iterator[str]:
    for position in range(offset, min(offset + size, source.size), _BLOCK):
        block = source.peek(position, min(_BLOCK + _LONGEST_NAME + 1, offset + size - position))
        at = block.find(start)
        while 0 <= at < _BLOCK:
            if block[at - 1 : at] != b" " and (name := _NAME.match(block, at)):
                yield os.fsdecode(name[0][:-1])
            at = block.find(start, at + 1)
