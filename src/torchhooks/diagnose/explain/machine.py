"""Looks at the machine that a log is of: for files that a build missed, and for limits, mounts and compilers."""

from __future__ import annotations

import glob
import os
import re
import resource
import shutil
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...auditing.installation.installation import module_of
from ...host.children import output_of
from ...host.files import read_text
from ...host.module_tools.directories import ModuleFolder
from ...host.module_tools.tool import entries

_NAMES_A_PREFIX = re.compile(r"EBROOT\w+|\w+_(HOME|ROOT|PREFIX|PATH|DIR)|VIRTUAL_ENV")
_BELOW_A_PREFIX = {
    "header": ("include", "targets/*/include", "include/cccl", "extras/CUPTI/include"),
    "library": ("lib", "lib64", "targets/*/lib", "extras/CUPTI/lib64"),
    "command": ("bin",),
}
_SYSTEM = ("/", "/usr", "/usr/local")  # compilers search these by themselves
_PATH = re.compile(r"""(?<![\w$}/.])/[^\s"':;,(){}\[\]]+""")
_NVIDIA_WHEELS = "lib*/python*/*-packages/nvidia/*"
_SECONDS_FOR_MODULES = 10
_MOST_FOUND = 3


class Found(NamedTuple):
    folder: str  # the directory to add to a search path
    module: str = ""
    is_loaded: bool = True


class Machine:
    def __init__(self, environment: Mapping[str, str], mentioned: Sequence[str] = ()) -> None:
        """`mentioned` has paths from the log, which lead to the Python environment that was running."""
        self.environment, self.mentioned = environment, mentioned

    def find(self, kind: str, name: str) -> list[Found]:
        """Searches the environment's prefixes and the `nvidia` wheels, and then the modules that are not loaded."""
        folders = dict.fromkeys(folder for prefix in self._prefixes() for folder in _holding(prefix, kind, name))
        found = [Found(folder, module_of(f"{folder}/{name}", self.environment)) for folder in folders]
        return (found or list(self._in_other_modules(kind, name)))[:_MOST_FOUND]

    def _prefixes(self) -> list[str]:
        environment = self.environment
        named = [path for name in environment if _NAMES_A_PREFIX.fullmatch(name) for path in entries(environment, name)]
        searched = [*entries(environment, "PATH"), *entries(environment, "LD_LIBRARY_PATH")]
        above = [os.path.dirname(folder.rstrip("/")) for folder in searched]
        pythons = [found[1] for path in self.mentioned if (found := re.match(r"(.*)/lib(64)?/python", path))]
        prefixes = [path for path in dict.fromkeys([*pythons, *named, *above]) if os.path.isabs(path)]
        wheels = [path for prefix in prefixes for path in glob.glob(f"{glob.escape(prefix)}/{_NVIDIA_WHEELS}")]
        unique = {os.path.realpath(path): path for path in reversed([*prefixes, *wheels])}
        return [path for real, path in reversed(unique.items()) if real not in _SYSTEM]

    def _in_other_modules(self, kind: str, name: str) -> Iterator[Found]:
        deadline, loaded = time.monotonic() + _SECONDS_FOR_MODULES, entries(self.environment, "LOADEDMODULES")
        for top in entries(self.environment, "MODULEPATH"):
            for module, file in reversed(ModuleFolder(top, "LMOD_CMD" in self.environment).modules.items()):
                if time.monotonic() > deadline:
                    return
                paths = dict.fromkeys(_PATH.findall(read_text(file)))
                prefixes = [re.sub(r"/(bin|lib|lib64|include)/?$", "", path) or "/" for path in paths]
                folders = (one for prefix in prefixes if prefix not in _SYSTEM for one in _holding(prefix, kind, name))
                if folder := next(folders, ""):
                    yield Found(folder, module, module in loaded)

    def has_on(self, variable: str, folder: str) -> bool:
        return os.path.realpath(folder) in map(os.path.realpath, entries(self.environment, variable))

    def is_noexec(self, path: str) -> bool:
        with suppress(OSError, ValueError):
            return bool(os.statvfs(path).f_flag & os.ST_NOEXEC)
        return False

    def observation(self, name: str) -> str:
        """Describes the part of this machine that a pattern's key `look` names, such as its compilers."""
        if name == "compilers":
            return "; ".join(self._compilers())
        if name == "nvcc":
            found = self.find("command", "nvcc")
            homes = [os.path.dirname(place.folder) for place in found if place.is_loaded]
            return f"nvcc is in {', '.join(homes or [place.module for place in found])}" if found else ""
        if name == "interfaces":
            return f"this node has {', '.join(name for _, name in socket.if_nameindex())}"
        if name == "locked_memory":
            limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
            return f"ulimit -l is {limit // 1024} here" if limit >= 0 else ""
        if name == "shared_memory" and os.path.isdir("/dev/shm"):
            space = shutil.disk_usage("/dev/shm")
            return f"/dev/shm has {space.free >> 20} of {space.total >> 20} MB free here"
        return ""

    def _compilers(self) -> Iterator[str]:
        """Asks the compilers that the environment names. No program that a log names is ever run."""
        home = self.environment.get("CUDA_HOME")
        for name in (self.environment.get("CXX") or "c++", f"{home}/bin/nvcc" if home else "nvcc"):
            path = shutil.which(name.rpartition(" ")[2], path=self.environment.get("PATH", ""))
            said = output_of([path, "--version"], self.environment) if path else ""
            version = re.search(r"release (\d+\.\d+)", said) or re.search(r"(?:\) |version )(\d+\.\d+[\d.]*)", said)
            if version:
                yield f"{path} is {version[1]}"


def _holding(prefix: str, kind: str, name: str) -> Iterator[str]:
    folders = (path for below in _BELOW_A_PREFIX[kind] for path in glob.glob(f"{glob.escape(prefix)}/{below}"))
    yield from [folder for folder in folders if os.path.isfile(f"{folder}/{name}")][:1]


def machine_of(text: str, environment: Mapping[str, str], is_certain: bool) -> Machine | None:
    """Returns this machine if the log is known to be of it, or names files of its own that exist here."""
    paths = list(dict.fromkeys(_PATH.findall(text)))[-200:]
    common = ("/usr/", "/lib", "/bin/", "/dev/", "/proc/", "/etc/", "/sys/", "/sbin/")
    here = [path for path in paths if not path.startswith(common) and path.count("/") > 2 and os.path.exists(path)]
    return Machine(environment, here) if is_certain or here else None
