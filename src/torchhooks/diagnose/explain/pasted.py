"""Undoes what terminals, CI systems, trackers and people do to the lines of a log."""

from __future__ import annotations

import html
import re
from collections.abc import Callable, Iterator

from ...host.redaction import redacted

# This also matches codes whose escape character was spelt out or lost.
_TERMINAL_CODE = re.compile(
    r"(?:\x1b|\^\[|[\ufffd\u241b]|\\x1b|\\u001b|\\033)(?:\[[0-?]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))|\[[\d;]+m(?:\[K)?|\[m\[K"
)
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_PREFIXES = (
    rf"\[?(?:(?:\d{{4}}[-/]\d\d[-/]\d\d|[A-Z][a-z]{{2}} +\d\d?)[T ])?{_CLOCK}\]?:?",
    r"#\d+ \d+\.\d+|\d+\.\d+(?= )|\[ *\d+\.\d+\]",  # Docker, and seconds since the start
    r"\[rank\d+\]:|\d+:(?= )",  # torchrun and srun
    r"\(\w+ pid=\d+\)(?: ERROR [\d: -]+\[?\S+\])?",  # vLLM and Ray
    r">> \d+|>(?!>>)|\d+(?=    )",  # Spack's excerpt, and quoting
    r"E(?=   )",  # pytest
    r"-+> ?\d+|[│┃]",  # a notebook's arrow, and the boxes of rich and uv
    r"\[default\d+\]:|\[\d+,\d+\]<std\w+>:",  # torchrun --tee and mpirun --tag-output
)
_PREFIX = re.compile(rf"(?:\s*(?:{'|'.join(_PREFIXES)})(?:(?=\s|$)|(?<=[\]>]:)))*\s*")
_BOLD = re.compile(r"(?<!\S)\*\*([^*\s][^*]*)\*\*(?!\*)")  # Markdown's
_NO_QUOTES = str.maketrans("", "", "'\"`\u2018\u2019\u201c\u201d\u00b4")
_LINE_END = re.compile(r"\r*\n|\r")
_MESSAGE_STARTS = re.compile(
    r'(?<!\S)(?=Traceback \(|File "|[\w.]*(Error|Exception|Warning): |FAILED: |ERROR: |CMake Error'
    r"|g?make(\[\d+\])?: |ninja: |^-- |^=+>? "
    r"|\S+:\d+:\d+: |compilation terminated|During handling|The above exception|\[\d+/\d+\]|-{20}|note: |hint: |\$ )"
)
# A tool that draws to the edge knows the width, and wraps its own lines.
_FILLS_THE_WIDTH = re.compile(r"([=_*#!-]{3}|%\]|\s\s)$")
_NARROWEST, _FEW_LINES = 60, 4


def readable(line: str) -> str:
    """Returns the line as the tool printed it, without colours, time stamps or other prefixes."""
    line = _TERMINAL_CODE.sub("", html.unescape(line) if ";" in line else line).lstrip("\ufeff")
    line = _BOLD.sub(r"\1", line) if "**" in line else line
    prefix = _PREFIX.match(line)
    return line[prefix.end() if prefix else 0 :].rstrip()


def bare(line: str) -> str:
    """Returns the line as patterns see it: without quotes or repeated spaces, which seldom survive pasting."""
    return " ".join(line.translate(_NO_QUOTES).split())


def other_readings(paste: str) -> Iterator[str]:
    """Yields what a small paste may have been before it was wrapped, joined or cut. Each keeps the line numbers."""
    paste = _LINE_END.sub("\n", paste)
    lines = paste.split("\n")
    yield paste
    yield _unwrapped(lines)
    yield _joined(lines, " ", lambda line, after: len(line) >= _NARROWEST // 2 and not _MESSAGE_STARTS.match(after))
    if sum(map(bool, lines)) <= _FEW_LINES:
        yield _MESSAGE_STARTS.sub("\r", paste.replace("\\n", "\r"))
        for lead in ("RuntimeError: ", "AttributeError: ", "ImportError: ", "error: ", "ERROR: "):
            yield "\n".join(lead + line.strip() for line in lines if line.strip())


def without_hard_wraps(paste: str) -> str | None:
    """Rejoins a paste that a terminal has clearly cut at its width, which may be in the middle of a name."""
    lines = _LINE_END.split(paste)
    width = max(map(len, lines))
    full = {line for line in lines if len(line) == width}
    if any(map(_FILLS_THE_WIDTH.search, full)):
        return None
    return _unwrapped(lines) if len(full) >= (2 if width % 20 == 0 else 4) else None


def _unwrapped(lines: list[str]) -> str:
    width = max(map(len, lines))
    return _joined(lines, "", lambda line, after: _NARROWEST <= len(line) == width and not _MESSAGE_STARTS.match(after))


def _joined(lines: list[str], glue: str, goes_on: Callable[[str, str], bool]) -> str:
    joined, start = [""] * len(lines), 0
    for number, line in enumerate(lines):
        if number and line.strip() and goes_on(lines[number - 1], readable(line)):
            joined[start] += glue + (readable(line) if glue else line)
        else:
            joined[number], start = line, number
    return "\n".join(joined)


def readable_lines(data: bytes) -> list[str]:
    return [readable(line) for line in _LINE_END.split(redacted(data.decode(errors="replace")))]
