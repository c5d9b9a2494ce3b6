"""The interface that each GPU vendor's code implements, and the types that it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Union

from ..binary.elf.header import Section
from ..binary.elf.source import Source
from ..binary.loader.files import Files
from .cuda.capability import Capability
from .rocm.target import AmdTarget

Gpu = Union[Capability, AmdTarget]


class Terms(NamedTuple):
    """One vendor's terminology, for use in findings."""

    platform: str  # CUDA
    gpu_noun: str  # as in "GPUs of capability 8.0"
    variable: str  # the variable from which torch extensions take their GPU targets
    cmake_variable: str


class Coverage(NamedTuple):
    """Which GPUs a file's device code runs on."""

    terms: Terms | None = None  # None for a file without device code
    gpus: tuple[Gpu, ...] = ()  # the site's GPUs from this vendor
    uncovered: tuple[Gpu, ...] = ()  # none of the general code runs on these
    partly_covered: tuple[Gpu, ...] = ()
    not_meant_for: tuple[Gpu, ...] = ()  # the file's targets show that it is meant only for other GPUs
    is_portable: bool = False  # some of its general code is not tied to one special GPU
    images: tuple[str, ...] = ()  # the architectures of the general code, such as sm_80
    sources: int = 0  # the number of source files with kernels
    ptx_needed: Mapping[Gpu, tuple[int, int]] = {}  # the PTX version, for each GPU that gets only PTX
    portable_sources: int = 0  # those of them that are not tied to one special GPU
    lacking_sources: Mapping[Gpu, int] = {}  # how many of the portable ones have no code for each GPU
    unchecked: str = ""  # why the device code could not be read


class KernelFiles(NamedTuple):
    """The directory in which a library keeps code for each GPU."""

    folder: str
    lacking: tuple[Gpu, ...]
    found: tuple[str, ...]
    is_required: bool
    terms: Terms


class Vendor(NamedTuple):
    terms: Terms
    setting: str  # the settings key that names this vendor's GPUs
    parse: Callable[[object], tuple[Gpu, ...]]
    runtime: str  # the link name of its runtime library
    back_end: str  # as in libtorch_cuda.so
    source_suffix: str
    # Both get all of the site's GPUs and ignore other vendors'. The first returns None if the file has no such code.
    read_coverage: Callable[[Source, str, Sequence[tuple[bytes, Section]], Sequence[Gpu]], Coverage | None]
    kernel_files: Callable[[Files, str, Mapping[str, str], Sequence[Gpu]], Iterable[KernelFiles]] = lambda *_: ()
