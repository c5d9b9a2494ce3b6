"""Checks that nvcc accepts the build's host compiler."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.severity import Grade
from ...gpu.cuda.toolkits import Toolkit, release_of
from ...host.children import output_of
from ...knowledge import table
from ..description import Build

_CHOSEN_COMPILER = r"allow-unsupported-compiler|ccbin|compiler-bindir|CUDA_HOST_COMPILER|CUDAHOSTCXX"
_REFUSAL = re.compile(r"#error -- (unsupported \w+ version![^!]*!|unsupported \w+ version![^.]*)")
_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


class HostCompilerRefused(NamedTuple):
    toolkit: str


def check_host_compiler(build: Build, toolkit: Toolkit) -> list[Fault]:
    """Asks nvcc where it and the compiler are installed, and knowledge/cuda.toml otherwise."""
    stated = " ".join([build.options, *build.own, *build.own.values()])
    if re.search(_CHOSEN_COMPILER, stated) or build.variable("CUDAHOSTCXX") or build.survey.mentions(_CHOSEN_COMPILER):
        return []
    newest, nvcc = _newest_gcc(toolkit), f"{toolkit.home}/bin/nvcc"
    cause = HostCompilerRefused(toolkit.accepted.name)
    if build.has_toolchain and os.path.isfile(nvcc):
        environment = tuple((name, value) for name in _VARIABLES if (value := build.variable(name)))
        # cpp_extension hands $CC to nvcc, and CMake does not. A build is in danger only if both ways fail.
        refusals = [_refusal(nvcc, compiler, environment) for compiler in {None, build.variable("CC")}]
        facts = {"said": refusals[0], "newest": newest}
        return [Fault("toolchain-too-old", cause, facts=facts, grade=Grade.SEEN)] if all(refusals) else []
    major = re.match(r"\d+", build.gcc_version or "")
    if major and newest and int(major[0]) > newest:
        facts = {"gcc": build.gcc_version, "newest": newest}
        return [Fault("toolchain-too-old", cause, facts=facts, grade=Grade.GUESSED)]
    return []


@cache
def _refusal(nvcc: str, compiler: str | None, environment: tuple[tuple[str, str], ...]) -> str:
    command = [nvcc, *(["-ccbin", compiler] if compiler else []), "-E", "-x", "cu", os.devnull, "-o", os.devnull]
    found = _REFUSAL.search(output_of(command, dict(environment)))
    return found[1] if found else ""


def _newest_gcc(toolkit: Toolkit) -> int | None:
    rows = {release_of(release, "CUDA"): major for release, major in table("cuda")["newest_gcc"].items()}
    release = toolkit.accepted.release
    if release is None or not min(rows) <= release <= max(rows):
        return None
    return int(rows[max(listed for listed in rows if listed <= release)])
