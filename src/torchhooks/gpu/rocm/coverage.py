"""Which GPUs a file's HIP code runs on."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ...binary.elf.bundles import read_bundles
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
    in_file = [section for name, section in sections if name == _CODE and _MOVED_OUT not in names]
    bundles = [bundle for section in in_file for bundle in read_bundles(source, section)]
    kinds = {tuple(target_in(each) for each in bundle.ids if not each.startswith("host-")) for bundle in bundles}
    unchecked = next((bundle.unread for bundle in bundles if bundle.unread), "")
    if any(None in kind for kind in kinds):
        unchecked = "its bundles are of a kind that does not name an AMD GPU"
    if unchecked or not any(kinds):
        return Coverage(TERMS, gpus, unchecked=unchecked or "its device code is stored outside it")
    lists = [[target for target in kind if target] for kind in kinds if kind]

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
        sources=len(bundles),
    )
