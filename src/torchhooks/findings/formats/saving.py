"""Saves a report to a file."""

from __future__ import annotations

import contextlib
import os
import shutil

from ...errors import UsageError
from ..report import Report


def save(report: Report, path: str) -> None:
    """Writes all of the file or none of it. A symbolic link stays, and its target gets the report."""
    target, text = os.path.realpath(path), report.to_json() + "\n"
    partial = f"{target}.{os.getpid()}.partial"
    try:
        if path.startswith(("/dev/std", "/dev/fd/")) or (os.path.exists(path) and not os.path.isfile(path)):
            with open(path, "a", encoding="ascii") as file:  # a stream or a device must not be replaced
                file.write(text)
            return
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(partial, "w", encoding="ascii") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())  # network file systems report a full disk late
        os.replace(partial, target)
    except OSError as error:
        raise UsageError(f"cannot write the report to {path}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            os.remove(partial)


def save_and_print(report: Report, path: str | None, text: str) -> None:
    """Prints the text even if the report cannot be saved, and saves the report even if printing fails."""
    try:
        if path:
            save(report, path)
    finally:
        print(text)
