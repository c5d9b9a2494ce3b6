"""Library families: which symbols and which file names belong together."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from ...binary.elf.mangling import qualified_name
from ...binary.loader.files import Files
from ...findings.remedy import Link, PackageName
from ...knowledge import table

COMPILER_RUNTIMES = ("gcc_s", "stdc++", "gfortran", "gomp")


@cache
def link_name(path: str) -> str:
    """Returns the name that follows -l: `re2` for /x/libre2.so.11, libre2.a or libre2-1a2b3c4d.so."""
    name = os.path.basename(path).removeprefix("lib")
    name = name.removesuffix(".a").partition(".so")[0]
    stem, separator, tag = name.replace(".", "-").rpartition("-")
    is_wheel_tag = separator and len(tag) == 8 and all(digit in "0123456789abcdef" for digit in tag)
    return name[: len(stem)] if is_wheel_tag else name


def by_soname(path: str) -> str:
    """Returns the library's path under its own name, if `path` is an alias, as libiomp5.so may be of libomp.so.5."""
    file = Files().elf(path)
    if not (file and file.soname) or link_name(file.soname) == link_name(path):
        return path
    real = os.path.realpath(path)
    named = (os.path.join(os.path.dirname(place), file.soname) for place in (path, real))
    return next((other for other in named if os.path.realpath(other) == real), path)


@dataclass(frozen=True)
class Family:
    name: str
    libraries: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    cmake_target: str = ""
    package: Mapping[str, str] = field(default_factory=dict, compare=False)
    split: bool = False
    loaded_by_torch: bool = False
    only_beside: tuple[str, ...] = ()  # its symbols are another family's, unless one of these libraries is loaded
    is_openmp: bool = False

    def has_library(self, path: str) -> bool:
        name = link_name(path)
        return any(fnmatchcase(name, pattern) for pattern in self.libraries)

    def has_name(self, name: str, is_cxx: bool) -> bool:
        if is_cxx:
            return any(name.startswith(namespace + "::") for namespace in self.namespaces)
        # cudaMalloc is CUDA's; cuda_helper is somebody's own.
        return any(
            name.startswith(prefix) and (prefix.endswith("_") or name[len(prefix) :][:1].isupper())
            for prefix in self.prefixes
        )

    @property
    def is_torch(self) -> bool:
        return self.name == "torch"

    def link(self, names: tuple[str, ...] = ()) -> Link:
        """Without `names`, this links the family's main library. A family such as abseil has none."""
        main = tuple(name for name in self.libraries[:1] if not glob.has_magic(name))
        return Link(names or main, self.package_name, self.cmake_target)

    def has_main_library(self, paths: Iterable[str]) -> bool:
        return any(fnmatchcase(link_name(path), main) for path in paths for main in self.libraries[:1])

    @property
    def package_name(self) -> PackageName:
        return PackageName(self.name, self.package.get("easybuild", ""), self.package.get("spack", self.name.lower()))


class Families:
    """The site's families, then the built-in ones."""

    def __init__(self, site: Mapping[str, Mapping[str, Any]]) -> None:
        rows = {**site, **{name: row for name, row in table("families").items() if name not in site}}
        self.by_name = {
            name: Family(name, **{key: tuple(v) if isinstance(v, list) else v for key, v in row.items()})  # type: ignore[arg-type]
            for name, row in rows.items()
        }
        self._by_path: dict[str, Family | None] = {}  # each search for a symbol asks about all the system's libraries

    @property
    def all(self) -> Iterable[Family]:
        return self.by_name.values()

    def of_symbol(self, symbol: str, beside: Iterable[str] = ()) -> Family | None:
        """Finds the family of a mangled or demangled symbol. `beside` names the libraries in the symbol's process.

        OpenMP's symbols belong to no one family; `openmp_runtimes` tells which ones define them.
        """
        parts = qualified_name(symbol)
        name = "::".join(parts) if parts else symbol.rpartition(" for ")[2]
        found = (family for family in self.all if family.has_name(name, "::" in name) and not family.is_openmp)
        for family in found:
            if not family.only_beside or set(map(link_name, beside)) & set(family.only_beside):
                return family
        return None

    def openmp_runtimes(self, symbols: Collection[str] = ()) -> list[Family]:
        """Returns the OpenMP runtimes that define all of these symbols."""
        runtimes = (family for family in self.all if family.is_openmp)
        return [family for family in runtimes if all(family.has_name(symbol, False) for symbol in symbols)]

    def is_openmp(self, path: str) -> bool:
        family = self.of_library(path)
        return bool(family and family.is_openmp)

    def is_torch(self, path: str) -> bool:
        family = self.of_library(path)
        return bool(family and family.is_torch)

    def of_library(self, path: str) -> Family | None:
        if path not in self._by_path:
            self._by_path[path] = next((family for family in self.all if family.has_library(path)), None)
        return self._by_path[path]
