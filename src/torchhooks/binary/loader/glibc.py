"""One particular ld.so, with the directories, cache path and release that were compiled into it."""

from __future__ import annotations

import itertools
import os
import re
from functools import cached_property

from ...host.files import is_within, read_bytes, read_text
from .cache import read_cache
from .cpu import cpu_for
from .files import Files

STANDARD_LOADERS = {
    "x86_64": "/lib64/ld-linux-x86-64.so.2",
    "aarch64": "/lib/ld-linux-aarch64.so.1",
    "ppc64le": "/lib64/ld64.so.2",
}
_LARGEST, _LONGEST_LIST = 1 << 24, 1024
_LAST_WITH_LEGACY_FOLDERS = (2, 36)
_OWN_LIBRARY = re.compile(r"(ld(-linux.*|64)|lib(c|m|mvec|dl|rt|pthread|util|resolv))\.so\.\d")


def is_glibc(soname: str) -> bool:
    return bool(_OWN_LIBRARY.fullmatch(soname))


class Glibc:
    def __init__(self, files: Files, path: str, machine: str, sysroot: str | None = None) -> None:
        self.files, self.path, self.machine, self._sysroot = files, path, machine, sysroot
        self._ranked: dict[str, list[str]] = {}
        self._image = read_bytes(files.openable(path), _LARGEST)
        release = re.search(rb"release version (\d+)\.(\d+)", self._image)
        # Some releases abort when a versioned symbol is found in its own library, built without any versions.
        self.aborts_on_unversioned = b"version->filename == NULL" in self._image
        # Upstream has the glibc-hwcaps directories since 2.33, and RHEL 8 has them in its 2.28.
        self._has_hwcaps = b"glibc-hwcaps" in self._image
        # ld.so has named its release since 2.33.
        self.release = (int(release[1]), int(release[2])) if release else (2, 32)

    @cached_property
    def _compiled_in_folders(self) -> list[str]:
        ends = [found.start() for found in re.finditer(rb"/\0/", self._image)]  # narrows down the slow search below
        near = b"\1".join(self._image[max(end - _LONGEST_LIST, 0) : end + _LONGEST_LIST] for end in ends)
        runs = re.findall(rb"(?:/[ -~]*lib[ -~]*/\0)+", near or self._image)
        folders = max(runs, key=len, default=b"/lib64/\0/usr/lib64/\0/lib/\0/usr/lib/\0")
        return [os.fsdecode(folder).rstrip("/") for folder in folders.split(b"\0") if folder]

    @cached_property
    def default_folders(self) -> list[str]:
        folders, sysroot = self._compiled_in_folders, self._sysroot
        if sysroot and not is_within(folders[0], sysroot):  # this loader was not configured for the sysroot
            extra = [sysroot + folder for folder in dict.fromkeys([*folders, "/lib64", "/usr/lib64"])]
            folders = [*extra, *folders]
        return [self.files.in_image(folder) for folder in folders]

    @cached_property
    def lib_token(self) -> str:
        """The value of $LIB: the last component of the first default directory, or the last two on Debian."""
        parts = self._compiled_in_folders[0].split("/")
        return "/".join(parts[-2:]) if "-linux-" in parts[-1] else parts[-1]

    def _configuration(self, name: str) -> str:
        found = re.search(rb"\0(/[!-~]*/%s)\0" % re.escape(name.encode()), self._image)
        return self.files.openable(self.files.in_image(os.fsdecode(found[1]) if found else f"/etc/{name}"))

    @cached_property
    def cache(self) -> dict[str, list[str]]:
        return read_cache(self._configuration("ld.so.cache"), self.machine)

    @cached_property
    def preloads(self) -> list[str]:
        return re.sub(r"#.*", "", read_text(self._configuration("ld.so.preload"))).replace(":", " ").split()

    @cached_property
    def subfolders(self) -> list[str]:
        """The subdirectories that the loader tries before each directory itself, best first."""
        cpu = cpu_for(self.machine)
        found = [f"glibc-hwcaps/{level}" for level in cpu.levels if self._has_hwcaps]
        if self.release <= _LAST_WITH_LEGACY_FOLDERS:
            choices = itertools.product(*((name, "") for name in ("tls", cpu.platform, *cpu.legacy)))
            found += ["/".join(filter(None, choice)) for choice in choices if any(choice)]
        return list(dict.fromkeys(found))

    def cached_paths(self, name: str) -> list[str]:
        def rank(path: str) -> int:
            folder = os.path.dirname(path)
            ranks = (index for index, subfolder in enumerate(self.subfolders) if folder.endswith("/" + subfolder))
            return next(ranks, -1 if "/glibc-hwcaps/" in path else len(self.subfolders))

        if name in self._ranked:
            return self._ranked[name]
        usable = [path for path in self.cache.get(name, ()) if rank(path) >= 0]
        return self._ranked.setdefault(name, [self.files.in_image(path) for path in sorted(usable, key=rank)[:1]])
