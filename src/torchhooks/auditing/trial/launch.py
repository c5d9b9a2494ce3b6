"""Starts a program of ours, confined, in the user's Python. The trial and `verify` both do that.

The program gets a scratch directory. It reads plan.json there, and appends a line of JSON to `records` for each event.
"""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ...host.children import Child
from ...host.files import read_text
from .confinement import confinement

SECONDS_BETWEEN_LOOKS = 0.01


@contextmanager
def scratch_directory(purpose: str) -> Iterator[str]:
    directory = tempfile.TemporaryDirectory(prefix=f"torchhooks-{purpose}-")
    try:
        yield os.path.realpath(directory.name)
    finally:
        with suppress(OSError):
            directory.cleanup()


def launch(
    python: str,
    program: str,
    plan: Mapping[str, Any],
    scratch: str,
    environment: Mapping[str, str],
    cwd: str = "",
) -> Child:
    """Starts the file `program`, which cannot write below plan["read_only"]. Its errors go to `scratch`/output."""
    with open(f"{scratch}/plan.json", "w") as file, open(f"{scratch}/records", "w"):
        json.dump(plan, file)
    with open(f"{scratch}/output", "ab") as output:
        return Child(
            [python, "-B", "-c", read_text(program), scratch],
            environment,
            may_start_daemons=True,
            prepare=confinement(plan["read_only"], scratch),
            cwd=cwd or scratch,
            stdout=subprocess.DEVNULL,
            stderr=output,
        )


class Records:
    """Follows the records while the program writes them."""

    def __init__(self, scratch: str) -> None:
        self.events: list[dict[str, Any]] = []
        self._path, self._position = f"{scratch}/records", 0

    def read_new(self) -> list[dict[str, Any]]:
        """Returns the events since the last call, and adds them to `events`."""
        known = len(self.events)
        # A package may empty its TMPDIR, and a full disk cuts a line short. The steps then have no result.
        with suppress(FileNotFoundError, ValueError), open(self._path, "rb") as file:
            file.seek(self._position)
            for line in file.read().split(b"\n")[:-1]:
                self.events.append(json.loads(line))
                self._position += len(line) + 1
        return self.events[known:]
