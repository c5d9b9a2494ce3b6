"""Describes one package's build in the same terms for EasyBuild, Spack and the shell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..gpu.interface import Gpu
from ..gpu.sources import Survey
from ..host.python.distributions import normal_name
from ..host.python.torch import Torch

SYSTEM_PREFIXES = ("", "/", "/usr", "/usr/local")


class Job(NamedTuple):
    """Where one package will be built, and with how many jobs."""

    name: str
    build_folder: str
    temporary_folder: str
    prefix: str
    jobs: int
    has_tests: bool
    environment: Mapping[str, str]
    is_resumed: bool = False


@dataclass(frozen=True)
class Build:
    name: str
    version: str
    tool: str  # "shell", "easybuild" or "spack"
    environment: Mapping[str, str]
    source: str | None = None  # the unpacked source, where patches may be applied
    build_folders: Sequence[str] = ()
    prefixes: Sequence[str] = ()  # of the dependencies, build dependencies included
    dependencies: Sequence[str] = ()  # the dependencies' names
    own: Mapping[str, str] = field(default_factory=dict)  # variables that the recipe sets on its command lines
    torch: Torch | None = None
    torch_version: str | None = None  # used if torch is not installed
    gpus: Sequence[Gpu] = ()
    wants_cuda: bool | None = None  # if None, the installed torch decides
    cuda_home: str | None = None
    cuda_version: str | None = None  # used if nvcc is not installed
    wants_rocm: bool | None = None  # if None, the installed torch decides
    rocm_home: str | None = None
    survey: Survey = field(default_factory=Survey)
    options: str = ""  # what the recipe adds to the end of its build commands
    site_gpus: Sequence[Gpu] = ()  # more than `gpus` if this package has a list of its own
    gcc_version: str | None = None  # used if the toolchain or nvcc is not installed
    has_toolchain: bool = True  # False in a forecast that cannot run the build's own compiler
    cmake: str | None = None  # set if the build does not use the cmake on PATH
    excuses_device_code: bool = False  # the recipe lists files that need not have code for every GPU
    patched: Sequence[str] = ()  # the ends of the paths of the files that the recipe's patches change
    has_tests: bool = False  # they will run in this build

    @property
    def is_torch(self) -> bool:
        return normal_name(self.name) == "torch"

    @property
    def is_recipe_of_torch(self) -> bool:
        """Whether this surely compiles torch. A command that `run` is given in torch's source tree may not."""
        return self.is_torch and self.tool != "shell"

    @property
    def device_sources(self) -> Sequence[str]:
        return self.survey.device_sources

    @property
    def torch_release(self) -> str | None:
        return (self.torch and self.torch.version) or self.torch_version

    def variable(self, name: str) -> str | None:
        return self.own.get(name, self.environment.get(name))
