"""Finds the glibc-hwcaps levels and the $PLATFORM that the loader uses on a processor."""

import os
import re
from functools import cache
from typing import NamedTuple

from ...host.files import read_stream

_X86_LEVELS = {
    "x86-64-v2": "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
_FIRST_POWER_LEVEL = 9


class Cpu(NamedTuple):
    platform: str
    levels: tuple[str, ...] = ()  # best first
    legacy: tuple[str, ...] = ()  # searched until glibc 2.37


@cache
def _host_info() -> str:
    return read_stream("/proc/cpuinfo", 8192)


def is_intel() -> bool:
    return "GenuineIntel" in _host_info()


@cache
def cpu_for(machine: str) -> Cpu:
    """Returns this host's processor, or the baseline processor if `machine` is another architecture."""
    info = _host_info() if machine == os.uname().machine else ""
    if machine == "ppc64le":
        found = re.search(r"POWER(\d+)", info)
        generation = int(found[1]) if found else 8
        levels = [f"power{number}" for number in range(generation, _FIRST_POWER_LEVEL - 1, -1)]
        return Cpu(f"power{generation}", tuple(levels))
    if machine != "x86_64":
        return Cpu(machine)
    flags, levels = set(info.split()), []
    for level, needed in _X86_LEVELS.items():
        if not flags.issuperset(needed.split()):
            break
        levels.insert(0, level)
    intel = "GenuineIntel" in flags
    return Cpu(
        "haswell" if intel and "x86-64-v3" in levels else machine,
        tuple(levels),
        ("avx512_1", machine) if intel and "x86-64-v4" in levels else (machine,),
    )
