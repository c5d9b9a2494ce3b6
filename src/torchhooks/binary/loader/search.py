"""Where the loader looks for a library, in order. See ld.so(8) and glibc's elf/dl-load.c."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...host.files import is_within
from ..elf.dynamic import DF_1_NODEFLIB, ElfFile
from .cpu import cpu_for
from .glibc import Glibc

_TOKEN = re.compile(r"\$(?:\{(ORIGIN|LIB|PLATFORM)\}|(ORIGIN|LIB|PLATFORM)(?!\w))")
_RULE_NAMES = {
    "default": "a default directory",
    "dlopen": "its path",
    "path": "its path",
    "interpreter": "the program header",
}

log = logging.getLogger(__name__)


class Place(NamedTuple):
    """A path, and the rule that leads to it."""

    path: str
    via: str
    owner: str = ""  # the file whose RPATH or RUNPATH it is


@dataclass(eq=False, repr=False)
class Loaded:
    """A file in a process."""

    name: str
    place: Place
    file: ElfFile
    parent: Loaded | None
    stage: str  # "startup", or what loaded it later, such as "import torch"
    origin: str
    glibc: Glibc
    needs: dict[str, Loaded | Absent] = field(default_factory=dict)
    absent: tuple[Absent, ...] = ()  # those of its needs that are not found
    scope: tuple[Loaded, ...] = ()  # where its symbols are looked up

    @property
    def path(self) -> str:
        return self.place.path

    @property
    def search_rule(self) -> str:
        """Describes the search rule that found this copy."""
        _, via, owner = self.place
        return f"from the {via} of {os.path.basename(owner)}" if owner else f"from {_RULE_NAMES.get(via, via)}"


class Absent(NamedTuple):
    """A needed library that did not load. `path` is the unusable file that ended the search, if any."""

    name: str
    path: str = ""
    reason: str = ""


class Search:
    def __init__(self, glibc: Glibc, environment: Mapping[str, str]) -> None:
        self.glibc, self.files, self.environment = glibc, glibc.files, environment
        self._expanded: dict[tuple[str, str], list[str]] = {}
        self._variants: dict[str, list[str]] = {}

    def expand(self, entry: str, origin: str) -> str:
        """Expands one entry of a search path, such as RPATH or RUNPATH, to a path on this host."""
        expanded = _TOKEN.sub(lambda token: self._token(token[1] or token[2], origin), entry)
        if not self.files.root or not entry.startswith("/"):
            return expanded or "."
        inside = self.files.in_image(expanded)
        # As under qemu, a foreign machine's libraries may also lie outside the image.
        foreign = self.glibc.machine != os.uname().machine
        return expanded if foreign and not os.path.exists(self.files.real(inside)) else inside

    def _token(self, name: str, origin: str) -> str:
        if name == "ORIGIN":
            return origin
        return self.glibc.lib_token if name == "LIB" else cpu_for(self.glibc.machine).platform

    def folders(self, path_list: str | None, origin: str) -> list[str]:
        if not path_list:
            return []
        if (path_list, origin) not in self._expanded:
            self._expanded[path_list, origin] = [self.expand(entry, origin) for entry in path_list.split(":")]
        return self._expanded[path_list, origin]

    def run_path(self, loaded: Loaded) -> list[str]:
        return self.folders(loaded.file.runpath or loaded.file.rpath, loaded.origin)

    def library_path(self, origin: str) -> list[str]:
        return self.folders(self.environment.get("LD_LIBRARY_PATH", "").replace(";", ":"), origin)

    def places(self, name: str, requester: Loaded, program: Loaded) -> Iterator[Place]:
        """Yields every place that may hold `name`, in search order."""
        if "/" in name:
            yield Place(self.expand(name, requester.origin), "path")
            return
        if requester.file.runpath is None:
            for owner in dict.fromkeys([*ancestry(requester), program]):
                yield from self._within(self.folders(owner.file.rpath, owner.origin), name, "RPATH", owner.path)
        yield from self._within(self.library_path(program.origin), name, "LD_LIBRARY_PATH")
        yield from self._within(self.folders(requester.file.runpath, requester.origin), name, "RUNPATH", requester.path)
        defaults = not requester.file.flags & DF_1_NODEFLIB
        for path in self.glibc.cached_paths(name):
            if defaults or not any(is_within(path, folder) for folder in self.glibc.default_folders):
                yield Place(path, "ld.so.cache")
        if defaults:
            yield from self._within(self.glibc.default_folders, name, "default")

    def _within(self, folders: list[str], name: str, via: str, owner: str = "") -> Iterator[Place]:
        if folders:
            log.debug("  looking for %s by %s in %s", name, via, folders)
        for folder in folders:
            for variant in self._with_subfolders(folder):
                names = self.files.names(variant)
                if names is None or name in names:
                    absolute = variant if variant[0] == "/" else os.path.join(os.getcwd(), variant)
                    yield Place(os.path.join(absolute, name), via, owner)

    def _with_subfolders(self, folder: str) -> list[str]:
        if folder not in self._variants:
            names = self.files.names(folder) or ()
            present = [f"{folder}/{name}" for name in self.glibc.subfolders if name.partition("/")[0] in names]
            self._variants[folder] = [*present, folder]
        return self._variants[folder]


def ancestry(loaded: Loaded) -> Iterator[Loaded]:
    current: Loaded | None = loaded
    while current:
        yield current
        current = current.parent


def closure(*roots: Loaded) -> list[Loaded]:
    """Returns the roots and everything that they need, breadth first."""
    order, seen = list(roots), set(roots)
    for loaded in order:
        for need in loaded.needs.values():
            if isinstance(need, Loaded) and need not in seen:
                seen.add(need)
                order.append(need)
    return order
