"""The file system as the loader sees it. Each file is opened once and each directory listed once."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

from ...host.files import is_within, note_failed_read
from ..elf.dynamic import ElfFile, read_elf
from ..elf.header import read_header
from ..elf.source import ElfError, NotElfError, Source, TooLargeError
from ..elf.symbols import KnownReferences

_MOST_LINKS = 40
_SYSTEM_DIRECTORIES = ("/usr", "/lib", "/lib64", "/bin", "/sbin", "/etc")

Parsed = TypeVar("Parsed")


class Unusable(NamedTuple):
    """A file that exists, but that this loader cannot load."""

    kind: str  # "denied", "too-large", "foreign" (another machine's), "not-loadable", "not-elf" or "damaged"
    reason: str


class ParseCache:
    """Caches parsed files by identity or content rather than by path, so that audits can share the cache."""

    def __init__(self) -> None:
        self.files: dict[tuple[int, ...], ElfFile | Unusable] = {}
        self.references: KnownReferences = {}
        self.size = 0  # roughly, in bytes
        self._others: dict[Hashable, Any] = {}

    def parsed(self, key: Hashable, size: int, parse: Callable[[], Parsed]) -> Parsed:
        if key not in self._others:
            self._others[key] = parse()
            self.size += size
        found: Parsed = self._others[key]
        return found


class Files:
    """Reads files by their paths on this host. `root` is where another system's image is mounted."""

    def __init__(
        self,
        root: str | None = None,
        parse_cache: ParseCache | None = None,
        beside_the_image: Sequence[str] = (),
        removed: Sequence[str] = (),  # directories that are taken not to exist
    ) -> None:
        """If `beside_the_image` names directories, those and all but the system directories come from this host."""
        self.parse_cache, self._beside = parse_cache or ParseCache(), beside_the_image
        self.root = os.path.realpath(root) if root and os.path.realpath(root) != "/" else None
        self._removed = [os.path.realpath(folder) for folder in removed]
        self._by_path: dict[str, ElfFile | Unusable | None] = {}
        self._listings: dict[str, frozenset[str] | None] = {}

    def in_image(self, path: str) -> str:
        """Translates a path on the audited system to a path on this host."""
        if self.root is None or not path.startswith("/") or is_within(path, self.root):
            return path
        is_system_path = any(is_within(path, folder) for folder in _SYSTEM_DIRECTORIES)
        if self._beside and (not is_system_path or any(is_within(path, folder) for folder in self._beside)):
            return path
        return self.root + path

    def real(self, path: str) -> str:
        """Like realpath, but an absolute link inside the image stays inside it."""
        if self.root is None or not is_within(path, self.root):
            return os.path.realpath(path)
        done, links = self.root, 0
        todo = path[len(self.root) :].split("/")
        while todo and links < _MOST_LINKS:
            part = todo.pop(0)
            if part == "..":
                done = done if done == self.root else os.path.dirname(done)
            elif part not in ("", "."):
                try:
                    target = os.readlink(f"{done}/{part}")
                except OSError:
                    done = f"{done}/{part}"
                    continue
                links += 1
                todo[:0] = target.split("/")
                done = self.root if target.startswith("/") else done
        return done if not todo else os.path.join(self.root, "too-many-links")

    def openable(self, path: str) -> str:
        return self.real(path) if self.root else path

    def names(self, folder: str) -> frozenset[str] | None:
        """Returns the names in a directory, or None if permission to list it is denied."""
        if folder not in self._listings:
            if self._is_removed(folder):
                return frozenset()
            try:
                self._listings[folder] = frozenset(os.listdir(self.openable(folder)))
            except PermissionError:
                self._listings[folder] = None
            except OSError:
                self._listings[folder] = frozenset()
        return self._listings[folder]

    def read(self, path: str) -> ElfFile | Unusable | None:
        """Returns the parsed file, or None if it does not exist. Links to one file give the same object."""
        if path not in self._by_path:
            self._by_path[path] = self._read(path)
        return self._by_path[path]

    def elf(self, path: str) -> ElfFile | None:
        file = self.read(path)
        return file if isinstance(file, ElfFile) else None

    def _is_removed(self, path: str) -> bool:
        return any(is_within(os.path.realpath(path), folder) for folder in self._removed)

    def _read(self, path: str) -> ElfFile | Unusable | None:
        if self._removed and self._is_removed(path):
            return None
        try:
            with Source(self.openable(path)) as source:
                if source.identity not in self.parse_cache.files:
                    file = read_elf(source, self.parse_cache.references)
                    self.parse_cache.size += file.symbols.size if file else 0
                    self.parse_cache.files[source.identity] = file or Unusable(
                        "not-loadable" if read_header(source) else "foreign",
                        "it is no program or shared library for a supported machine",
                    )
                return self.parse_cache.files[source.identity]
        except NotElfError as error:
            return Unusable("not-elf", str(error))
        except ElfError as error:
            return Unusable("too-large" if isinstance(error, TooLargeError) else "damaged", str(error))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            kind = "not-elf" if error.errno in (errno.ELOOP, errno.ENXIO, errno.ENAMETOOLONG) else "denied"
            return Unusable(kind, note_failed_read(path, error))
