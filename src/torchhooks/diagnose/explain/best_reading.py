"""Chooses the form in which to read a log, and tells whether its end looks healthy."""

import io
import os
import re
from typing import BinaryIO

from ...knowledge import table
from .attempts import Reading
from .excerpt import other_logs
from .pasted import bare, other_readings, readable_lines, without_hard_wraps
from .patterns import LIKELY

_END_LINES, _END_BYTES = 30, 1 << 14
_LONGEST_QUOTE = 400


def best_reading(stream: BinaryIO) -> Reading:
    """Reads a small text again in other forms, if it names no cause as it stands."""
    reading = Reading(stream)
    has_a_fuller_log = any(map(os.path.isfile, other_logs(reading.final_markers)))
    if not reading.text.is_whole or reading.damage or has_a_fuller_log:
        return reading
    paste, failure = reading.text.end.decode(errors="replace"), reading.failure
    if failure and failure.hit and failure.rank <= LIKELY:
        whole = Reading(_as_stream(text)) if (text := without_hard_wraps(paste)) else reading
        is_the_same_kind = whole.failure and whole.failure.hit and whole.failure.hit.row.keys is failure.hit.row.keys
        return whole if is_the_same_kind else reading
    if not reading.survived and (failure or doubts(reading)):
        for text in dict.fromkeys(other_readings(paste)):
            other = Reading(_as_stream(text), tries_every_line=True)
            if other.failure and other.failure.rank <= LIKELY:
                return other
    return reading


def _as_stream(text: str) -> BinaryIO:
    return io.BytesIO(f"{text}\n.".encode())  # with a line feed in it, a carriage return counts as no line


def doubts(reading: Reading) -> str:
    """Returns the line that keeps the end of a log from looking healthy, if there is one."""
    rules = table("logs/structure")
    lines = list(filter(None, map(bare, readable_lines(reading.text.end[-_END_BYTES:]))))[-_END_LINES:]
    ends = [number for number, line in enumerate(lines) if reading.patterns.is_success(line)]
    for line in reversed(lines[ends[-1] + 1 :] if ends else lines):
        trouble = not re.search(rules["innocent"], line) and re.search(rules["trouble"], line)
        if trouble and not re.search(rules["harmless"], line[: trouble.start() + 1]):
            return line[:_LONGEST_QUOTE]
    has_progress = ends or any(re.search(rules["progress"], line) for line in lines)
    return "" if has_progress else (lines or ["nothing"])[-1][:_LONGEST_QUOTE]
