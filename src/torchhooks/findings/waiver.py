"""One waiver, and what it covers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from .fault import Fault
from .versions import is_in_range


class Waiver(NamedTuple):
    """A waiver from the settings. Each tuple holds globs, of which one must match; an empty tuple matches all."""

    code: str
    reason: str
    files: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    versions: str = ""

    def is_for(self, owners: Iterable[tuple[str, str]]) -> bool:
        return any(
            _matches(self.packages, name) and (not self.versions or is_in_range(version, self.versions))
            for name, version in owners
        )

    def covered(self, fault: Fault, readable: Mapping[str, str]) -> tuple[str, ...] | None:
        """Returns the fault's symbols that this waiver covers, or None if it does not apply at all."""
        paths = (fault.file, fault.user, os.path.basename(fault.file), os.path.basename(fault.user))
        libraries = (fault.library, *map(os.path.basename, fault.facts.get("providers", ())))
        if self.code != fault.code or not _matches(self.files, *paths) or not _matches(self.libraries, *libraries):
            return None
        if self.packages and not self.is_for(fault.owners):
            return None
        if not self.symbols:
            return fault.symbols
        return tuple(name for name in fault.symbols if _matches(self.symbols, name, readable.get(name, ""))) or None


def _matches(patterns: Sequence[str], *names: str) -> bool:
    return not patterns or any(
        name == pattern or fnmatchcase(name, pattern) for name in names if name for pattern in patterns
    )
