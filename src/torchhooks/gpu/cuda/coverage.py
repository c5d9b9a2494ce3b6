"""Which GPUs a file's CUDA code runs on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...binary.elf.fatbin import Container, Image, has_kernels, read_containers, toolkit_of
from ...binary.elf.header import Section
from ...binary.elf.source import Source
from ..interface import Coverage, Gpu, Terms
from .capability import Capability
from .driver import ptx_floor

TERMS = Terms("CUDA", "capability", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS")
_MOST_SPECIAL_CONTAINERS = 8

_NO_PTX = (0, 0)

Targets = frozenset[tuple[Capability, bool]]  # pairs of a capability and whether its code is PTX


def _targets(images: Sequence[Image]) -> Targets:
    return frozenset((Capability(*divmod(image.number, 10), image.suffix), image.kind == "ptx") for image in images)


def _covers(targets: Targets, gpu: Capability, toolkit: tuple[int, int] | None) -> bool:
    return any(target.runs_on(gpu.plain, as_ptx, toolkit) for target, as_ptx in targets)


def _general(containers: Sequence[Container]) -> list[Targets]:
    """Returns the architecture sets of the general code, leaving out the few kernels for one special architecture."""
    counts = Counter(_targets(container.images) for container in containers)

    def width(targets: Targets) -> int:
        return len({target.plain for target, _ in targets})

    def is_portable(targets: Targets) -> bool:
        return any(not target.suffix for target, _ in targets)

    main = max(counts, key=lambda each: (is_portable(each), counts[each], width(each)))

    def is_special(targets: Targets) -> bool:
        if targets == main or width(targets) > 1:
            return False
        if is_portable(main) and not is_portable(targets):
            return True
        return counts[targets] <= counts[main] and (
            width(main) > 1 or counts[targets] < min(counts[main], _MOST_SPECIAL_CONTAINERS)
        )

    return [targets for targets in counts if not is_special(targets)]


def read_coverage(
    source: Source, _path: str, sections: Sequence[tuple[bytes, Section]], site: Sequence[Gpu]
) -> Coverage | None:
    gpus = [gpu for gpu in site if isinstance(gpu, Capability)]
    found = read_containers(source, sections)
    # Relocatable code has been linked into the other containers, where there are any.
    containers = [each for each in found if not each.relocatable] or found
    # The driver can also link their PTX for a newer GPU, and that PTX is nowhere else.
    separate = [each for each in found if each.relocatable]
    if separate and all(any(image.kind == "ptx" for image in each.images) for each in separate):
        ptx = tuple(image for image in separate[0].images if image.kind == "ptx")
        containers = [each if each.relocatable else each._replace(images=each.images + ptx) for each in containers]
    containers = [container for container in containers if not gpus or has_kernels(source, container)]
    if not containers:
        return Coverage(TERMS) if found else None
    for_jetson = any(gpu.is_jetson for gpu in gpus)  # only the rule for Jetson GPUs depends on the CUDA release
    toolkit = toolkit_of(source, min(containers, key=_size)) if for_jetson else None
    general = _general(containers)
    kinds = {_targets(each.images): each.images for each in containers}
    images = [image for targets in general for image in kinds[targets]]
    # For each GPU, take the commonest set that runs on it: a stray source with only PTX is never called there.
    counts = Counter(_targets(each.images) for each in containers)
    main = {gpu.plain: max(general, key=lambda each: (_covers(each, gpu, toolkit), counts[each])) for gpu in gpus}
    needed = {gpu: _ptx_needed(kinds[targets], gpu, toolkit) for gpu, targets in main.items()}
    built = {target for targets in general for target, _ in targets}
    is_special = any(target.suffix for target in built)
    portable = {targets: count for targets, count in counts.items() if any(not each.suffix for each, _ in targets)}
    lacking = {gpu.plain: sum(n for each, n in portable.items() if not _covers(each, gpu, toolkit)) for gpu in gpus}
    return Coverage(
        TERMS,
        tuple(gpu.target for gpu in gpus),
        uncovered=tuple(gpu.plain for gpu in gpus if not any(_covers(each, gpu, toolkit) for each in general)),
        partly_covered=tuple(gpu.plain for gpu in gpus if not all(_covers(each, gpu, toolkit) for each in general)),
        not_meant_for=tuple(gpu.plain for gpu in gpus if is_special or all(gpu.plain < each.plain for each in built)),
        is_portable=any(not target.suffix for target in built),
        images=tuple(dict.fromkeys(map(str, sorted(images, key=lambda image: image[:3])))),
        sources=len(containers),
        portable_sources=sum(portable.values()),
        lacking_sources={gpu: count for gpu, count in lacking.items() if count},
        ptx_needed={gpu: version for gpu, version in needed.items() if version != _NO_PTX},
    )


def driver_needs(path: str) -> tuple[str, bool]:
    """Returns the major CUDA release that made a file's device code, if that shows, and whether it has zstd code."""
    with Source(path) as source:
        containers = [each for each in read_containers(source) if each.images]
        toolkit = toolkit_of(source, min(containers, key=_size)) if containers else None
    images = [image for each in containers for image in each.images]
    isa = max((image.version for image in images if image.kind == "ptx"), default=_NO_PTX)
    major = str(toolkit[0]) if toolkit else ptx_floor(isa)[0].partition(".")[0]
    return major, any(image.codec == "zstd" for image in images)


def _size(container: Container) -> int:
    return sum(image.size for image in container.images)


def _ptx_needed(images: Sequence[Image], gpu: Capability, toolkit: tuple[int, int] | None) -> tuple[int, int]:
    """Returns the PTX version that the driver must compile: none if a cubin runs, else the latest usable image's."""
    usable = [image for image in images if _covers(_targets([image]), gpu, toolkit)]
    if not usable or any(image.kind == "cubin" for image in usable):
        return _NO_PTX
    return max(usable, key=lambda image: image.number).version
