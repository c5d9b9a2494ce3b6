"""Warns at the start if a GPU build's tests will not get the GPUs that they need."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.remedy import Advice
from ...findings.severity import Grade
from ...host.children import output_of
from ..description import Build
from ..gpu_plan import GpuPlan
from ..rocm import is_for_rocm


class NoGpuForTests(NamedTuple):
    package: str


class SlicesForTests(NamedTuple):
    package: str


class OneGpuForTests(NamedTuple):
    package: str


def _nvidia_devices(environment: Mapping[str, str]) -> list[str]:
    """Returns "GPU" or "MIG" for each device that CUDA will show. nvidia-smi does not read CUDA_VISIBLE_DEVICES."""
    cards = re.split(r"(?m)^GPU \d+:", output_of(["nvidia-smi", "-L"], environment))[1:]
    devices = [kind for card in cards for kind in re.findall(r"(?m)^\s+(MIG) ", card) or ["GPU"]]
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return devices
    named = [name for name in environment["CUDA_VISIBLE_DEVICES"].split(",") if re.match(r"\d+$|GPU-|MIG-", name)]
    return ["MIG" if name.startswith("MIG-") or "GPU" not in devices else "GPU" for name in named][: len(devices)]


def check_test_node(build: Build, plan: GpuPlan) -> list[Fault]:
    if not (build.has_tests and (plan.sources or (build.is_torch and (build.wants_cuda or build.wants_rocm)))):
        return []
    devices = ["GPU"] * 2 * os.path.exists("/dev/kfd") if is_for_rocm(build) else _nvidia_devices(build.environment)
    cause: NoGpuForTests | SlicesForTests | OneGpuForTests
    if not devices:
        cause = NoGpuForTests(build.name)
    elif "MIG" in devices and build.is_torch:
        cause = SlicesForTests(build.name)
    elif len(devices) == 1 and build.is_torch:
        cause = OneGpuForTests(build.name)
    else:
        return []
    return [Fault("job-environment", cause, (Advice(),), grade=Grade.GUESSED)]
