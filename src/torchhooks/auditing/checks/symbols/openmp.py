"""underlinked: a file was compiled for one OpenMP runtime and links another, as clang's objects with GCC's libgomp."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ....binary.elf.symbols import Reference
from ....binary.loader.search import Loaded, closure
from ....findings.fault import Fault
from ....findings.remedy import Advice
from ....host.files import read_text
from ...installation.families import Families, by_soname

_CACHED_PATH = re.compile(r"^(?!TORCHHOOKS_)(\w+):(?:FILEPATH|STRING|UNINITIALIZED)=(/[^;\n]+)$", re.M)
_PYTORCHS_VARIABLE = "OpenMP_libomp_LIBRARY"  # its FindOpenMP.cmake takes libgomp if it finds no libomp


class WrongOpenMP(NamedTuple):
    needed: str
    linked: str


def openmp_references(families: Families, references: Iterable[Reference]) -> list[Reference]:
    return [reference for reference in references if families.openmp_runtimes([reference.text])]


def linked_runtimes(families: Families, loaded: Loaded) -> list[Loaded]:
    return [library for library in closure(loaded) if library is not loaded and families.is_openmp(library.name)]


def serving(families: Families, references: Sequence[Reference], paths: Iterable[str]) -> Iterable[str]:
    """Keeps the runtimes that are of a kind to define all the references, since a process should have only one."""
    runtimes = families.openmp_runtimes([reference.text for reference in references])
    return (path for path in paths if families.of_library(path) in runtimes)


def has_wrong_runtime(families: Families, loaded: Loaded, references: Sequence[Reference]) -> bool:
    linked = [library.name for library in linked_runtimes(families, loaded)]
    return bool(linked) and not any(serving(families, references, linked))


def wrong_runtime(
    families: Families, loaded: Loaded, references: Sequence[Reference], providers: Iterable[str], build_folder: str
) -> Fault:
    """Returns the fault of a file that has the wrong runtime. CMake's cache is sought in and above `build_folder`."""
    symbols = tuple(reference.text for reference in references)
    needed, linked = families.openmp_runtimes(symbols)[0], linked_runtimes(families, loaded)[0]
    wanted = by_soname(next(iter(providers), ""))
    variables = _variables_that_hold(linked.name, families, build_folder)
    if not variables and families.is_torch(loaded.path):
        variables = [_PYTORCHS_VARIABLE]
    folder = os.path.dirname(os.path.realpath(wanted))
    is_found_by_search = wanted and variables == [_PYTORCHS_VARIABLE] and os.path.exists(f"{folder}/libomp.so")
    facts = {
        "wanted": wanted,
        "absent": "" if wanted else f"lib{needed.libraries[0]}",
        "variables": variables,
        "options": shlex.join(f"-D{name}={wanted}" for name in variables) if wanted else "",
        "folder": folder if is_found_by_search else "",
        "loaded": linked.path,
    }
    remedy = Advice("cmake" if variables else "advice", rebuilds=True)
    cause = WrongOpenMP(needed.name, os.path.basename(linked.name))
    return Fault("underlinked", cause, (remedy,), loaded.path, symbols, needed.name, facts)


def _variables_that_hold(runtime: str, families: Families, folder: str) -> list[str]:
    caches = (read_text(f"{above}/CMakeCache.txt", 1 << 24) for above in (folder, *Path(folder).parents))
    entries = _CACHED_PATH.findall(next(filter(None, caches), ""))
    return [name for name, path in entries if families.of_library(path) is families.of_library(runtime)]
