"""Which GPUs a file's CUDA code runs on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from ...binary.elf.fatbin import Container, Image, has_kernels, read_containers, toolkit_of
from ...binary.elf.header import Section
from ...binary.elf.source import Source
from ..interface import Coverage, Gpu, Terms
from .capability import Capability
from .driver import ptx_floor

TERMS = Terms("CUDA", "capability", "TORCH_CUDA_ARCH_LIST", "CUDAARCHS")
_MOST_SPECIAL_CONTAINERS = 8

Targets = frozenset[tuple[Capability, bool]]  # pairs of a capability and whether its code is PTX


def _targets(images: Sequence[Image]) -> Targets:
    return frozenset((Capability(*divmod(image.number, 10), image.suffix), image.kind == "ptx") for image in images)


def _covers(targets: Targets, gpu: Capability, toolkit: tuple[int, int] | None) -> bool:
    return any(target.runs_on(gpu.plain, as_ptx, toolkit) for target, as_ptx in targets)


def _is_portable(targets: Targets) -> bool:
    return any(not target.suffix for target, _ in targets)


def _general(counts: Counter[Targets]) -> list[Targets]:
    """Returns the architecture sets of the general code, leaving out the few kernels for one special architecture."""

    def width(targets: Targets) -> int:
        return len({target.plain for target, _ in targets})

    main = max(counts, key=lambda targets: (_is_portable(targets), counts[targets], width(targets)))

    def is_special(targets: Targets) -> bool:
        if targets == main or width(targets) > 1:
            return False
        if _is_portable(main) and not _is_portable(targets):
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
    containers = [container for container in _as_linked(found) if not gpus or has_kernels(source, container)]
    if not containers:
        return Coverage(TERMS) if found else None
    for_jetson = any(gpu.is_jetson for gpu in gpus)  # only the rule for Jetson GPUs depends on the CUDA release
    return _coverage(containers, gpus, toolkit_of(source, min(containers, key=_size)) if for_jetson else None)


def _as_linked(containers: list[Container]) -> list[Container]:
    """Drops relocatable code that has been linked into the other containers, and adds its PTX to theirs."""
    separate = [container for container in containers if container.relocatable]
    linked = [container for container in containers if not container.relocatable]
    # The driver can link that PTX for a newer GPU, if every source has some.
    ptx = [tuple(image for image in container.images if image.kind == "ptx") for container in separate]
    if ptx and all(ptx):
        linked = [container._replace(images=container.images + ptx[0]) for container in linked]
    return linked or separate


def _coverage(containers: Sequence[Container], gpus: Sequence[Capability], toolkit: tuple[int, int] | None) -> Coverage:
    counts = Counter(_targets(container.images) for container in containers)
    images = {_targets(container.images): container.images for container in containers}
    general, portable = _general(counts), list(filter(_is_portable, counts))
    uncovered, partly_covered, not_meant_for = [], [], []
    lacking: dict[Gpu, int] = {}
    ptx_needed: dict[Gpu, tuple[int, int]] = {}
    built = frozenset().union(*general)
    for gpu in (gpu.plain for gpu in gpus):
        running = [targets for targets in general if _covers(targets, gpu, toolkit)]
        if not running:
            uncovered.append(gpu)
        # The commonest set that runs on it counts: a stray source with only PTX is never called there.
        elif version := _ptx_needed(images[max(running, key=counts.__getitem__)], gpu, toolkit):
            ptx_needed[gpu] = version
        if running != general:
            partly_covered.append(gpu)
        if any(target.suffix for target, _ in built) or all(gpu < target.plain for target, _ in built):
            not_meant_for.append(gpu)
        if count := sum(counts[targets] for targets in portable if not _covers(targets, gpu, toolkit)):
            lacking[gpu] = count
    return Coverage(
        TERMS,
        tuple(gpu.target for gpu in gpus),
        tuple(uncovered),
        tuple(partly_covered),
        tuple(not_meant_for),
        is_portable=_is_portable(built),
        images=tuple(dict.fromkeys(map(str, sorted(chain.from_iterable(map(images.__getitem__, general)))))),
        sources=len(containers),
        portable_sources=sum(map(counts.__getitem__, portable)),
        lacking_sources=lacking,
        ptx_needed=ptx_needed,
    )


def driver_needs(path: str) -> tuple[str, bool]:
    """Returns the major CUDA release that made a file's device code, if that shows, and whether it has zstd code."""
    with Source(path) as source:
        containers = [container for container in read_containers(source) if container.images]
        toolkit = toolkit_of(source, min(containers, key=_size)) if containers else None
    images = [image for container in containers for image in container.images]
    isa = max((image.version for image in images if image.kind == "ptx"), default=(0, 0))
    major = str(toolkit[0]) if toolkit else ptx_floor(isa)[0].partition(".")[0]
    return major, any(image.codec == "zstd" for image in images)


def _size(container: Container) -> int:
    return sum(image.size for image in container.images)


def _ptx_needed(images: Sequence[Image], gpu: Capability, toolkit: tuple[int, int] | None) -> tuple[int, int] | None:
    """Returns the PTX version that the driver must compile: none if a cubin runs, else the latest usable image's."""
    usable = [image for image in images if _covers(_targets([image]), gpu, toolkit)]
    if not usable or any(image.kind == "cubin" for image in usable):
        return None
    return max(usable, key=lambda image: image.number).version
