"""What goes into an object or a library, but shows in no command line, so that make and Ninja miss a change."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...host.files import read_bytes, read_stream

_OF_COMPILERS = re.compile(
    r"NVCC_\w+|HIPCC_\w+|CCC_OVERRIDE_OPTIONS|GCC_EXEC_PREFIX|COMPILER_PATH|SOURCE_DATE_EPOCH|(OMPI|MPICH|I_MPI)_(CC|CXX|FC)"
    r"|SPACK_(CC|CXX|FC|F77|TARGET_ARGS\w*|(ALWAYS_)?(C|CXX|CPP|F)FLAGS|COMPILER_FLAGS_\w+|DEBUG_FLAGS)"
)
_OF_LINKERS = re.compile(r"LIBRARY_PATH|LD_RUN_PATH|SPACK_(\w*(LINK_DIRS|RPATH\w*)|LDFLAGS|LDLIBS|DTAGS\w+)")
_INCLUDE_PATHS = re.compile(r"CPATH|C(PLUS)?_INCLUDE_PATH|SPACK_\w*INCLUDE_DIRS")
_OF_A_PLAIN_BUILD = re.compile(r"\w*FLAGS|CC|CXX|FC|LIBS|EBROOT\w+|TORCH_CUDA_ARCH_LIST|FORCE_CUDA")
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran", "nvcc", "hipcc", "icx", "icpx", "as")
_FOR_THIS_PROCESSOR = re.compile(r"=native|-xHost")


class Conditions(NamedTuple):
    """Digests, since a variable may hold a secret."""

    compiling: str
    linking: str
    include_folders: Sequence[str]
    rest: str  # whatever else this kind of build does not track


def digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


def variables_of_a_plain_build(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, value in _matching(_OF_A_PLAIN_BUILD, environment)
        if name not in ("MAKEFLAGS", "MFLAGS")
    ]


def conditions_of(environment: Mapping[str, str], commands: str, rest: object = "") -> Conditions:
    """`commands` is any text that has the build's compiler flags."""
    hidden, compilers = _matching(_OF_COMPILERS, environment), list(_compilers(environment))
    is_native = _FOR_THIS_PROCESSOR.search(f"{commands}{hidden}{variables_of_a_plain_build(environment)}")
    features = re.search(r"^(flags|Features)\s*:.*", read_stream("/proc/cpuinfo", 1 << 16), re.M) if is_native else None
    wrappers = [read_bytes(path) for path in compilers if _is_easybuilds(path)]  # they add the run paths
    real = [
        (os.path.realpath(path), os.path.getsize(path), os.path.getmtime(path))
        for path in compilers
        if not _is_easybuilds(path)
    ]
    return Conditions(
        digest(hidden, sorted(set(real)), features and features[0]),
        digest(_matching(_OF_LINKERS, environment), wrappers),
        [folder for _, value in _matching(_INCLUDE_PATHS, environment) for folder in value.split(":") if folder],
        digest(rest),
    )


def _matching(names: re.Pattern[str], environment: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted((name, value) for name, value in environment.items() if names.fullmatch(name))


def _is_easybuilds(path: str) -> bool:
    return "/rpath_wrappers/" in path


def _compilers(environment: Mapping[str, str]) -> Iterable[str]:
    """Yields each compiler on PATH, and not only the first of a name, which may be a wrapper around the next."""
    named = [
        word for name in ("CC", "CXX", "CUDACXX", "SPACK_CC", "SPACK_CXX") for word in environment.get(name, "").split()
    ]
    folders = dict.fromkeys(environment.get("PATH", "").split(":"))
    paths = (os.path.join(folder, name) for folder in folders for name in (*_COMPILERS, *named))
    return filter(os.path.isfile, dict.fromkeys(paths))
