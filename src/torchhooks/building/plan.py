"""Works out what to change in a build, or which faults stop it. Planning itself changes nothing."""

import os
from dataclasses import dataclass, replace

from ..findings.fault import Fault
from ..settings.layers import Settings
from .cuda.plan import ARCH_LIST, plan_cuda
from .description import Build
from .early_checks import run_checks
from .gpu_plan import GpuPlan
from .patches import choose_patches
from .rocm import ROCM_ARCH, is_for_rocm, plan_rocm
from .stages import Stage

TARGET_LISTS = (ARCH_LIST, ROCM_ARCH)


@dataclass(frozen=True)
class Plan:
    gpu: GpuPlan
    variables: dict[str, str]
    patches: list[str]
    warnings: list[Fault]  # those that do not concern the GPUs

    def describe(self) -> list[str]:
        return [
            *(f"set {name}={value}" for name, value in self.variables.items()),
            *(f"default CMake's {name} to {value}" for name, value in self.gpu.cmake_cache.items()),
            *(f"apply {os.path.basename(patch)}" for patch in self.patches),
        ]


def plan_gpus(build: Build) -> GpuPlan:
    return plan_rocm(build) if is_for_rocm(build) else plan_cuda(build)


def prepare(build: Build, settings: Settings) -> Plan:
    gpu = plan_gpus(build)
    if not settings.cure("cuda"):
        # The audit still needs to know the GPUs; everything else is left to the recipe.
        gpu = replace(gpu, variables={}, faults=[], cmake_cache={})
    patches = choose_patches(build, settings) if build.tool != "shell" else []
    return Plan(
        gpu,
        gpu.variables,
        patches,
        [*run_checks(Stage.PLAN, settings, build), *run_checks(Stage.NODE, settings, build, gpu)],
    )
