"""Shows progress on one line of the terminal, once the work has taken more than a second."""

from __future__ import annotations

import sys
import time

_QUIET_SECONDS, _SECONDS_BETWEEN_UPDATES = 1.0, 0.1
_CLEAR_LINE = "\r\x1b[K"


class ProgressLine:
    def __init__(self, noun: str, is_shown: bool) -> None:
        self._noun, self._has_printed = noun, False
        self._due = time.monotonic() + _QUIET_SECONDS if is_shown else float("inf")

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() >= self._due:
            self._due, self._has_printed = time.monotonic() + _SECONDS_BETWEEN_UPDATES, True
            print(f"{_CLEAR_LINE}{stage}: {done} of {total} {self._noun}", end="", file=sys.stderr, flush=True)

    def __enter__(self) -> ProgressLine:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_printed:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
