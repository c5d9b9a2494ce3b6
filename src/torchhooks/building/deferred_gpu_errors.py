"""Decides whether the plan's faults really stop a build that is about to run the GPU compiler."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence

from ..findings.fault import Fault
from ..gpu.cuda.toolkits import Release, toolkit_accepts
from ..gpu.own_lists import own_lists
from ..host.files import read_text
from ..knowledge import table
from .cmake.generated import LARGEST, Project
from .cuda.arch_list import NoGpuNamed, OwnListRefused
from .cuda.nvcc.command import NvccLine, read_line
from .rocm import NoAmdGpuNamed

NO_LIST = (NoGpuNamed, NoAmdGpuNamed)


def after_rehearsal(
    pending: Sequence[Fault], lines: Sequence[NvccLine], toolkit: Release | None, names_amd_gpus: bool
) -> list[Fault]:
    """Returns the faults that still hold after a dry run of setup.py, which showed that torch accepts the list."""

    def stands(fault: Fault) -> bool:
        if isinstance(fault.cause, NoAmdGpuNamed):
            return not names_amd_gpus
        if isinstance(fault.cause, OwnListRefused):
            return _nvcc_refuses(lines, toolkit)
        return not isinstance(fault.cause, NoGpuNamed)

    return list(filter(stands, pending))


def before_command(pending: Sequence[Fault], words: Sequence[str], toolkit: Release | None) -> list[Fault]:
    """Returns the faults that still hold for a compiler that a build script starts by itself."""
    line = read_line(words, ".", os.environ)
    names_amd_gpus = any("--offload-arch" in word for word in words)
    without_a_list = [fault for fault in pending if isinstance(fault.cause, NoGpuNamed) and line and not line.codes]
    return without_a_list + after_rehearsal(pending, [line] if line else [], toolkit, names_amd_gpus)


def after_configuring(
    pending: Sequence[Fault], project: Project, lines: Sequence[NvccLine], toolkit: Release | None
) -> list[Fault]:
    """Returns the faults that still hold for a CMake project whose nvcc commands are `lines`."""
    cache = read_text(f"{project.build}/CMakeCache.txt", LARGEST)
    uses_hip = "hipcc" in cache or glob.glob(f"{glob.escape(project.build)}/CMakeFiles/*/CMakeHIPCompiler.cmake")
    lists = "|".join([*table("cuda")["list_variables"], *table("rocm")["other_lists"], r"\w*(?:ARCH|CAPABILIT)\w*"])

    def stands(fault: Fault) -> bool:
        if not (uses_hip if fault.code == "rocm-arch" else any(not line.is_optional for line in lines)):
            return False
        if isinstance(fault.cause, NO_LIST):
            return not (re.search(rf"^TORCHHOOKS_GIVEN_({lists}):", cache, re.M) or own_lists(project.source))
        return _nvcc_refuses(lines, toolkit) if isinstance(fault.cause, OwnListRefused) else True

    return list(filter(stands, pending))


def _nvcc_refuses(lines: Sequence[NvccLine], toolkit: Release | None) -> bool:
    accepted = toolkit_accepts("{}.{}".format(*toolkit) if toolkit else None)
    return any(not accepted.accepts(code.target) for line in lines for code in line.codes)
