"""Compares the tree of an earlier attempt with the new one, and moves files from the one to the other."""

from __future__ import annotations

import filecmp
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from ...binary.elf.header import read_header, read_sections
from ...binary.elf.source import ElfError, NotElfError, Source
from ...host.files import is_within, read_bytes, read_stream
from ..cmake.generated import HEADERS
from .conditions import Conditions
from .kept import Kept

# With their old dates, these would make CMake configure again.
_MADE_BY_CMAKE = (
    *("/Makefile", "/Makefile2", "/Makefile.cmake", ".ninja", "/cmake.check_cache", "/cmake.verify_globs"),
    *("/CMakeCache.txt", "/cmake_install.cmake", "/CTestTestfile.cmake", "/DependInfo.cmake"),
    "/CMakeDirectoryInformation.cmake",
)


def files_below(top: str) -> Iterator[str]:
    for folder, children, names in os.walk(top):
        children[:] = [child for child in children if child not in (".git", "__pycache__")]
        yield from (f"{folder}/{name}" for name in names)


def is_whole(path: str) -> bool:
    """Whether an object or a library was written to its end, which a killed compiler or linker has not done."""
    try:
        with Source(path) as source:
            header = read_header(source)
            return header is None or bool(read_sections(source, header, 0))
    except NotElfError:
        return any(read_bytes(path, 4))
    except (OSError, ElfError):
        return False


def _settle(kept: Kept, paths: Iterable[str]) -> None:
    with open(f"{kept.now}/settled", "a", errors="surrogateescape") as file:
        file.writelines(f"{path}\0" for path in paths)


class EarlierTree:
    def __init__(self, kept: Kept, attempt: str, folder: str, before: Conditions, now: Conditions) -> None:
        self._own_folder = f"{folder}/"
        self.kept, self.attempt, self.before, self.now = kept, attempt, before, now
        self.changed: list[str] = []
        self.added: list[str] = []

    @classmethod
    def claim(cls, kept: Kept | None, subject: str, now: Conditions) -> EarlierTree | None:
        """Notes a build directory's conditions for the next attempt.

        The first time, it returns the earlier attempt if that is of use.
        """
        if kept is None or not os.path.isdir(kept.now):
            return None
        if noted := kept.read_note(kept.now, subject):
            if Conditions(*noted)[::2] != now[::2]:  # its objects are now of two kinds
                kept.write_note(subject, now._replace(compiling=""))
            return None
        kept.write_note(subject, now)
        _settle(kept, [f"{subject}/"])
        attempt = kept.latest_with(subject)
        if attempt is None:
            return None
        noted = kept.read_note(attempt, subject)
        os.remove(kept.note_path(attempt, subject))
        return cls(kept, attempt, subject, Conditions(*noted), now) if noted and noted[0] == now.compiling else None

    @property
    def was_killed(self) -> bool:
        return not os.path.exists(f"{self.attempt}/ended")

    def old(self, path: str) -> str:
        """Returns where the earlier attempt has a path of the new tree. It has no path outside that."""
        inside = path.removeprefix(self.kept.tree) if is_within(path, self.kept.tree) else "/\n"
        return f"{self.attempt}/tree{inside}"

    def new(self, old: str) -> str:
        return self.kept.tree + old.removeprefix(f"{self.attempt}/tree")

    def give_back_dates(self) -> None:
        """Gives each unchanged file its earlier date, and makes each changed one newer than all that was built."""
        began = os.stat(f"{self.kept.now}/began").st_mtime_ns
        # The dates of what an earlier build of this attempt has made or got back are in its tool's records.
        settled = set(read_stream(f"{self.kept.now}/settled").split("\0"))
        folders = tuple(path for path in settled if path.endswith("/") and not self._own_folder.startswith(path))
        for path in files_below(self.kept.tree):
            if path in settled or (path.startswith(folders)):
                continue
            with suppress(OSError):  # a file that cannot be read is no input
                status, old = os.lstat(path), self.old(path)
                if not stat.S_ISREG(status.st_mode):
                    continue
                if os.path.isfile(old) and filecmp.cmp(old, path, shallow=False):
                    if not path.endswith(_MADE_BY_CMAKE):
                        os.utime(path, ns=(status.st_atime_ns, os.stat(old).st_mtime_ns))
                    continue
                (self.changed if os.path.exists(old) else self.added).append(path)
                if status.st_mtime_ns < began:  # an archive gives its own dates
                    os.utime(path, ns=(status.st_atime_ns, began))

    def may_hide(self) -> set[str]:
        """Returns the names of the headers that are new in the tree or in a directory that the compiler searches."""
        before, now = self.before.include_folders, self.now.include_folders
        is_reordered = [folder for folder in before if folder in now] != [folder for folder in now if folder in before]
        folders = {*before, *now} if is_reordered else set(before) ^ set(now)
        below = {os.path.relpath(path, folder) for folder in folders for path in files_below(folder)}
        return below | {os.path.basename(path) for path in self.added if path.endswith(HEADERS)}

    def move_back(self, paths: Sequence[str]) -> int:
        """Moves those files into the new tree that the earlier one has, and returns their number."""
        present = [path for path in dict.fromkeys(paths) if os.path.lexists(self.old(path))]
        for path in present:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(self.old(path), path)
        _settle(self.kept, present)
        return len(present)
