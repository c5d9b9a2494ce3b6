"""One installation of a site, whichever tool describes it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..host.files import is_within
from ..host.module_tools.tool import entries
from ..host.python.distributions import spellings
from ..settings.layers import Settings

Progress = Callable[[str, int, int], None]

# The only variables that the plain audit sees. They key its cache, so no other variable can make an entry stale.
_FOR_THE_AUDIT = re.compile(
    r"LD_\w+|(PYTHON)?PATH|EBPYTHONPREFIXES|GLIBC_TUNABLES|LOADEDMODULES|TORCH_USE_RTLD_GLOBAL"
    r"|\w+_TENSILE_LIBPATH|PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"
)


class Refusal(NamedTuple):
    """Why the module tool refuses to load a module."""

    said: str
    file: str
    absent: str = ""  # a module that it loads, and that does not exist


class Module(NamedTuple):
    name: str
    roots: tuple[str, ...] = ()  # the directories that hold the module's own files
    environment: Mapping[str, str] = {}
    dependencies: tuple[str, ...] = ()  # direct or not
    is_selected: bool = True  # False if it is listed only because a selected module needs it
    refusal: Refusal | None = None
    recipe: tuple[str, str] | None = None  # a command that rebuilds such modules, and its argument for this one
    may_be_absent: tuple[str, ...] = ()
    module_file: str = ""
    skipped_because: str = ""  # if set, the site withholds this module on purpose
    is_external: bool = False  # a Spack external, which may be blamed but is not audited
    unchecked_because: str = ""  # if set, its load could not be tried, or it stands for modules that cannot be listed
    # Where it was loaded in Slurm partitions: those that have it, each with the environment that it gives there.
    partitions: Mapping[str, Mapping[str, str]] = {}

    def owns(self, path: str) -> bool:
        return any(is_within(path, root) for root in self.roots)

    def own_entries(self, *variables: str) -> list[str]:
        found = (os.path.normpath(entry) for name in variables for entry in entries(self.environment, name))
        return list(dict.fromkeys(filter(self.owns, found)))

    @property
    def library_folders(self) -> list[str]:
        usual = [f"{root}/{name}" for root in self.roots for name in ("lib", "lib64")]
        return list(dict.fromkeys([*self.own_entries("LD_LIBRARY_PATH", "LIBRARY_PATH"), *usual]))

    @property
    def names_and_version(self) -> list[tuple[str, str]]:
        """The spellings by which a waiver may name this module, each with its version."""
        name, _, version = self.name.split()[-1].rpartition("@" if "@" in self.name else "/")
        return [(spelling, re.split("[-/]", version)[0]) for spelling in spellings(os.path.basename(name or version))]

    def is_named(self, name: str) -> bool:
        """Whether a library, program or package of this name is what the module is about."""
        own = re.split(r"[/@]", self.name.split()[-1])
        return bare_name(name) in map(bare_name, own[:-1] or own)


def bare_name(name: str) -> str:
    return re.sub(r"^(lib|py)|[\W_]", "", name.lower())


def for_the_audit(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if _FOR_THE_AUDIT.fullmatch(name)}


class Options(NamedTuple):
    settings: Settings  # with the GPUs and the driver
    confirm: bool = False
    root: str | None = None
    python: str | None = None
    search: Sequence[str] = ()
    build_folders: Sequence[str] = ()
    removed: Sequence[str] = ()  # directories that are taken not to exist
    verify: bool = False
    partitions: Sequence[str] = ()
