"""One interface to all GPU vendors, so that checks, adapters and outputs need not tell them apart."""

from collections.abc import Mapping, Sequence

from ..binary.elf.header import named_sections
from ..binary.elf.source import Source
from .cuda import coverage as cuda
from .cuda.capability import parse_capabilities
from .cuda.driver import parse_driver as parse_driver  # only NVIDIA's driver has a setting
from .interface import Coverage, Gpu, Vendor
from .rocm import coverage as rocm
from .rocm.kernel_files import kernel_files
from .rocm.target import parse_targets

VENDORS = (
    Vendor(cuda.TERMS, "cuda_cc", parse_capabilities, "cudart", "cuda", ".cu", cuda.read_coverage),
    Vendor(rocm.TERMS, "amdgpu", parse_targets, "amdhip64", "hip", ".hip", rocm.read_coverage, kernel_files),
)


def parse_gpus(setting: str, value: object) -> tuple[Gpu, ...]:
    return next(vendor for vendor in VENDORS if vendor.setting == setting).parse(value)


def visible_gpus(environment: Mapping[str, str]) -> tuple[Gpu, ...]:
    """Returns the NVIDIA GPUs that this environment can use."""
    from .cuda import toolkits  # an audit starts faster without it

    return toolkits.visible_gpus(environment.get("CUDA_VISIBLE_DEVICES"))


def read_coverage(path: str, gpus: Sequence[Gpu]) -> Coverage:
    """Raises OSError or ElfError. If a file has both vendors' code, the code for the site's GPUs is reported."""
    with Source(path) as source:
        sections = list(named_sections(source))
        found = [code for vendor in VENDORS if (code := vendor.read_coverage(source, path, sections, gpus))]
    return max(found, key=lambda coverage: (len(coverage.uncovered), len(coverage.gpus)), default=Coverage())


def vendor_of_source(path: str) -> Vendor:
    return next(vendor for vendor in VENDORS if path.endswith(vendor.source_suffix))


def spell(gpus: Sequence[Gpu], separator: str = ", ") -> str:
    return separator.join(map(str, gpus))
