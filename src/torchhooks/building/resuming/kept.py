"""The trees of a package's earlier attempts, which lie beside its build directory.

DIRECTORY.torchhooks/now/       notes on the attempt in DIRECTORY
DIRECTORY.torchhooks/1/         notes on an earlier attempt
DIRECTORY.torchhooks/1/tree/    and its build directory
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from contextlib import suppress
from typing import Any, NamedTuple

from ...host.files import read_text

SUFFIX = ".torchhooks"


class Kept(NamedTuple):
    tree: str  # the directory in which the tool unpacks and builds

    @property
    def home(self) -> str:
        return self.tree + SUFFIX

    @property
    def now(self) -> str:
        return f"{self.home}/now"

    def earlier(self) -> list[str]:
        """Returns the directories of the earlier attempts, the latest first."""
        numbers = filter(str.isdigit, os.listdir(self.home) if os.path.isdir(self.home) else ())
        return [f"{self.home}/{number}" for number in sorted(numbers, key=int, reverse=True)]

    def set_aside(self) -> None:
        """Moves the last attempt out of the way, before the tool removes it."""
        if os.path.isdir(self.now):
            if os.path.isdir(self.tree) and not os.path.exists(f"{self.now}/tree"):
                os.rename(self.tree, f"{self.now}/tree")
            latest = max((int(os.path.basename(folder)) for folder in self.earlier()), default=0)
            os.rename(self.now, f"{self.home}/{latest + 1}")
        for folder in self.earlier():
            if not (os.path.isdir(f"{folder}/tree") and any(name.endswith(".json") for name in os.listdir(folder))):
                shutil.rmtree(folder, ignore_errors=True)

    def begin(self) -> None:
        shutil.rmtree(self.now, ignore_errors=True)
        with suppress(OSError):  # without the notes, the next attempt compiles everything
            os.makedirs(self.now)
            open(f"{self.now}/began", "w").close()

    def mark_as_ended(self) -> None:
        """Says that no process was killed, so that no file is half written."""
        with suppress(OSError):
            open(f"{self.now}/ended", "w").close()

    def remove(self) -> None:
        shutil.rmtree(self.home, ignore_errors=True)

    def note_path(self, attempt: str, subject: str) -> str:
        return f"{attempt}/{hashlib.sha256(os.fsencode(subject)).hexdigest()[:16]}.json"

    def read_note(self, attempt: str, subject: str) -> Any:
        with suppress(ValueError):
            return json.loads(read_text(self.note_path(attempt, subject), 1 << 28))
        return None

    def write_note(self, subject: str, facts: object) -> None:
        path = self.note_path(self.now, subject)
        with open(f"{path}.new", "w") as file:
            json.dump(facts, file)
        os.replace(file.name, path)

    def latest_with(self, subject: str) -> str | None:
        return next((folder for folder in self.earlier() if os.path.exists(self.note_path(folder, subject))), None)
