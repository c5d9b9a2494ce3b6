"""abi-mismatch: an extension was built for a GPU back end that the installed torch lacks."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...binary.loader.search import Loaded
from ...findings.fault import Fault
from ...findings.remedy import Advice, RebuildForTorch
from ...gpu.vendors import VENDORS
from ...host.python.process import IMPORT_TORCH
from ...host.python.torch import Torch
from ..installation.families import link_name
from ..installation.installation import Installation
from ..installation.subject import Subject, absent_needs

_BACK_END_LIBRARY = re.compile(r"lib(?:torch|c10)_(cuda|hip|xpu)(?:_\w+)?\.so")
_NAMES = {"cuda": "CUDA", "hip": "ROCm", "xpu": "XPU"}


class OtherBackEnd(NamedTuple):
    ours: str
    theirs: str


def other_back_end(installation: Installation, subject: Subject) -> Fault | None:
    for loaded in subject.objects:
        absent = [need.name for need in absent_needs(loaded)]
        c10 = subject.process.named("libc10.so") if absent else None
        if c10 and c10.stage == IMPORT_TORCH and loaded.stage != IMPORT_TORCH:
            has = _back_ends(installation, c10)
            wanted = [found[1] for found in map(_BACK_END_LIBRARY.fullmatch, absent) if found]
            if has and c10 in loaded.needs.values():  # a linker may have kept only the runtime
                wanted += _back_ends_of_runtimes(absent)
            if wanted and wanted[0] not in has:
                cause = OtherBackEnd(_NAMES[wanted[0]], _NAMES[has[0]] if has else "the CPU")
                return Fault("abi-mismatch", cause, (RebuildForTorch(), Advice()), loaded.path, library="torch")
    return None


def _back_ends_of_runtimes(libraries: list[str]) -> list[str]:
    return [vendor.back_end for vendor in VENDORS if vendor.runtime in map(link_name, libraries)]


def _back_ends(installation: Installation, c10: Loaded) -> list[str]:
    folder = os.path.dirname(c10.path)
    found = filter(None, map(_BACK_END_LIBRARY.fullmatch, sorted(installation.files.names(folder) or ())))
    # version.py counts too: a GPU torch that has lost these libraries is a different fault.
    return [match[1] for match in found] or Torch(os.path.dirname(folder)).back_ends


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    if fault := other_back_end(installation, subject):
        yield fault
