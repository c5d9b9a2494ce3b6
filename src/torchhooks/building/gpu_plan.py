"""A build's GPU plan, for either vendor: the variables to set, and the faults that may stop the build."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..findings.fault import Fault
from ..gpu.interface import Gpu
from .description import Build


@dataclass(frozen=True)
class GpuPlan:
    runs_nvcc: bool = False
    gpus: Sequence[Gpu] = ()  # those that the build is for
    variables: dict[str, str] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)  # as they hold if the build compiles device code
    cmake_cache: dict[str, str] = field(default_factory=dict)
    toolkit: tuple[int, int] | None = None
    sources: Sequence[str] = ()  # the CUDA or HIP sources that this build is expected to compile
    has_own_switches: bool = False  # the package reads variables that others do not
    will_compile: bool = False  # True only for PyTorch itself; for others, the running build tells

    @property
    def pending(self) -> list[Fault]:
        """The faults that stop the build when it is about to run the GPU compiler, and not before."""
        return [] if self.will_compile else [fault for fault in self.faults if fault.is_failure]

    @property
    def faults_at_start(self) -> list[Fault]:
        return [fault.as_a_risk() if fault in self.pending else fault for fault in self.faults]


def gpus_matter(build: Build, sources: Sequence[str], named: Sequence[Gpu]) -> bool:
    """Whether a fault in the list of GPUs is worth reporting. `run` may build sources that it has not seen."""
    return bool(sources or build.is_torch or (named and build.tool == "shell"))


def filled(templates: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, template in templates.items() if (value := template.format(**values))}
