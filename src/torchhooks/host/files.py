"""Paths, and the reading of small files that may be absent."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def folders_above(path: str) -> list[str]:
    """Returns the parent directories of `path`, nearest first and without the root."""
    return [path[:end] for end in range(len(path) - 1, 0, -1) if path[end] == "/"]


def bytes_below(top: str) -> int:
    total = 0
    for folder, _, names in os.walk(top):
        for name in names:
            with suppress(OSError):
                total += os.lstat(f"{folder}/{name}").st_size
    return total


def name_matches(name: str, glob: str) -> bool:
    """Matches like fnmatchcase, but avoids compiling the glob if the name differs before the first star."""
    start, star, end = glob.partition("*")
    if "[" in start or "?" in start:
        return fnmatchcase(name, glob)
    if not star or not name.startswith(start):
        return name == glob
    return not end or fnmatchcase(name, glob)


_failure_records: list[dict[str, str]] = []


@contextmanager
def failed_reads() -> Iterator[dict[str, str]]:
    """Collects the existing files that cannot be read in the block, with reasons, so that none passes as empty."""
    _failure_records.append({})
    try:
        yield _failure_records[-1]
    finally:
        _failure_records.pop()


def note_failed_read(path: str, error: OSError) -> str:
    """Records the failure for `failed_reads`, and returns its reason in words."""
    reason = (error.strerror or "").lower()
    if _failure_records and os.path.isfile(path):
        _failure_records[-1][path] = reason
    return reason


def read_bytes(path: str, most: int = 1 << 20) -> bytes:
    """Returns the start of a regular file, or nothing if there is none that can be read."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # opening a pipe or a device could block
            return b""
        with open(path, "rb") as file:
            return file.read(min(most, status.st_size))
    except OSError as error:
        note_failed_read(path, error)
        return b""


def read_stream(path: str, most: int = -1) -> str:
    """Returns the text of a file that states no size, as those in /proc do, or nothing if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(most))
    except OSError:
        return ""


def is_for_lack_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def read_text(path: str, most: int = 1 << 20) -> str:
    return read_bytes(path, most).decode(errors="replace")
