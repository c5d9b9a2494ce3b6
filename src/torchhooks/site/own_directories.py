"""Finds the directories that hold a module's own files, from what loading it adds to the environment."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Mapping

from ..building.description import SYSTEM_PREFIXES
from ..host.files import is_within
from .module import bare_name

_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "PYTHONPATH", "EBPYTHONPREFIXES", "CMAKE_PREFIX_PATH")
_NAMES_A_PREFIX = re.compile(r".+(ROOT|_HOME|_PREFIX|_DIR)")
_BELOW_A_PREFIX = re.compile(r"/(s?bin|lib(64)?(/python[\d.]*/(site|dist)-packages|/\w+-linux-gnu)?)$")

Mention = tuple[str, str]  # a kind of variable, and a directory


def mentions(changes: Mapping[str, str | None]) -> tuple[Mention, ...]:
    found = []
    for name, value in changes.items():
        kind = "root" if name.startswith("EBROOT") else "path" if name in _SEARCH_PATHS else "other"
        if kind != "other" or _NAMES_A_PREFIX.fullmatch(name):
            folders = (folder for folder in (value or "").split(":") if folder.startswith("/"))
            found += [(kind, sys.intern(os.path.normpath(folder))) for folder in folders]
    return tuple(dict.fromkeys(found))


def own_folders(name: str, own: Collection[Mention], in_the_base: Collection[Mention]) -> tuple[str, ...]:
    """Picks the module's own directories from `own`, which omits its dependencies' but may name other software's."""

    roots, named, on_paths = list[str](), list[str](), list[str]()
    for kind, folder in own:
        prefix = _BELOW_A_PREFIX.sub("", folder)
        if prefix in SYSTEM_PREFIXES:
            continue
        is_software = kind != "other" or os.path.isdir(f"{prefix}/bin") or os.path.isdir(f"{prefix}/lib")
        if is_software and _is_named_after(name, prefix):
            named.append(prefix)
        if kind != "other" and (kind, folder) not in in_the_base:
            (roots if kind == "root" else on_paths).append(folder)
    # A prefix of another name may be shared, as /apps is for /apps/bin, so only the directories themselves count.
    found = dict.fromkeys(roots or named or on_paths)
    return tuple(folder for folder in found if not any(is_within(folder, top) for top in found if top != folder))


def _is_named_after(module: str, prefix: str) -> bool:
    package = bare_name(os.path.basename(os.path.dirname(module)) or module)
    return any(bare_name(part).startswith(package) for part in prefix.split("/")[-3:])
