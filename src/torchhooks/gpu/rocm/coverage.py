"""Which GPUs a file's HIP code runs on."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from ...binary.elf.bundles import Bundle, read_bundles
from ...binary.elf.header import Section
from ...binary.elf.source import Source
from ...knowledge import table
from ..interface import Coverage, Gpu, Terms
from .target import AmdTarget, target_in

TERMS = Terms("ROCm", "type", "PYTORCH_ROCM_ARCH", "CMAKE_HIP_ARCHITECTURES")
_CODE, _MOVED_OUT, _REGISTRATION = b".hip_fatbin", b".rocm_kpack_ref", b".hipFatBinSegment"


def read_coverage(
    source: Source, path: str, sections: Sequence[tuple[bytes, Section]], site: Sequence[Gpu]
) -> Coverage | None:
    names = {name for name, _ in sections}
    if names.isdisjoint((_CODE, _MOVED_OUT, _REGISTRATION)):
        return None
    gpus = tuple(gpu for gpu in site if isinstance(gpu, AmdTarget))
    bundles = [] if _MOVED_OUT in names else list(_bundles(source, sections))
    kinds = {tuple(target_in(name) for name in bundle.ids if not name.startswith("host-")) for bundle in bundles}
    if any(None in kind for kind in kinds):
        return Coverage(TERMS, gpus, unchecked="its bundles are of a kind that does not name an AMD GPU")
    unread = [bundle.unread for bundle in bundles if bundle.unread]
    if unread or not any(kinds):
        return Coverage(TERMS, gpus, unchecked=unread[0] if unread else "its device code is stored outside it")
    return _coverage([list(filter(None, kind)) for kind in kinds if kind], gpus, path)._replace(sources=len(bundles))


def _bundles(source: Source, sections: Sequence[tuple[bytes, Section]]) -> Iterator[Bundle]:
    return (bundle for name, section in sections if name == _CODE for bundle in read_bundles(source, section))


def _coverage(lists: Sequence[Sequence[AmdTarget]], gpus: tuple[AmdTarget, ...], path: str) -> Coverage:
    def served(gpu: AmdTarget) -> list[bool]:
        return [any(target.runs_on(gpu) for target in targets) for targets in lists]

    is_optional = os.path.basename(path).startswith(tuple(table("rocm")["for_some_gpus"]))
    return Coverage(
        TERMS,
        gpus,
        uncovered=tuple(gpu for gpu in gpus if not (any(served(gpu)) or is_optional)),
        # xnack is off unless a job sets HSA_XNACK=1.
        partly_covered=tuple(gpu for gpu in gpus if not all(served(gpu._replace(xnack=gpu.xnack or "-")))),
        is_portable=True,
        images=tuple(sorted({str(target) for targets in lists for target in targets})),
    )
