"""Finds the release of a cuDNN library, which neither its soname nor its symbols show."""

from __future__ import annotations

import os
import re

from ...binary.loader.files import Files
from ...host.files import read_text
from ...host.python.distributions import Distribution, Distributions

Release = tuple[int, ...]

_IN_A_FILE_NAME = re.compile(r"\.so\.(\d+\.\d+\.\d+)")
_IN_THE_HEADER = re.compile(r"^#define CUDNN_(?:MAJOR|MINOR|PATCHLEVEL) +(\d+)", re.M)
_MOST_GROWTH_BY_PATCHELF = 1 << 17


def parse_release(text: str) -> Release:
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def release_of(files: Files, distributions: Distributions, path: str) -> Release:
    """Returns the release from the real file name, the header beside it or the wheel's metadata, or else ()."""
    real = files.real(path)
    if named := _IN_A_FILE_NAME.search(os.path.basename(real)):
        return parse_release(named[1])
    prefix = os.path.dirname(os.path.dirname(real))
    in_header = _IN_THE_HEADER.findall(read_text(f"{prefix}/include/cudnn_version.h"))
    if len(in_header) == 3:
        return tuple(map(int, in_header))
    wheel = _wheel_of(distributions, real)
    return parse_release(wheel.version) if wheel else ()


def was_replaced(files: Files, distributions: Distributions, path: str) -> bool:
    """Whether the file differs in size from the one that its wheel installed, by more than patchelf would add."""
    real = files.real(path)
    wheel = _wheel_of(distributions, real)
    recorded = wheel.recorded_size(real) if wheel else None
    return recorded is not None and abs(os.path.getsize(real) - recorded) > _MOST_GROWTH_BY_PATCHELF


def _wheel_of(distributions: Distributions, real: str) -> Distribution | None:
    wheels = distributions.in_folder(real.partition("/nvidia/cudnn/")[0])
    return next((wheel for wheel in wheels if wheel.name.startswith("nvidia_cudnn") and wheel.installed(real)), None)
