"""The files in which rocBLAS and hipBLASLt keep their kernels for each processor."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from ...binary.loader.files import Files
from ...knowledge import table
from ..interface import Gpu, KernelFiles
from .coverage import TERMS
from .target import AmdTarget, target_in


def kernel_files(files: Files, path: str, environment: Mapping[str, str], site: Sequence[Gpu]) -> Iterator[KernelFiles]:
    """Yields the library's kernel directory, if it has one. The library may have been built without kernel files."""
    gpus = [gpu for gpu in site if isinstance(gpu, AmdTarget)]
    name = os.path.basename(path).removeprefix("lib").partition(".so")[0]
    row = table("rocm")["kernel_files"].get(name)
    if not (row and gpus):
        return
    for folder in _folders(files, path, name, environment.get(row["variable"])):
        if found := _targets_in(files, folder):
            lacking = tuple(gpu for gpu in gpus if not any(target.runs_on(gpu) for target in found))
            yield KernelFiles(folder, lacking, tuple(sorted(map(str, found))), row["required"], TERMS)
            return


def _folders(files: Files, path: str, name: str, stated: str | None) -> Iterator[str]:
    if stated:
        yield files.in_image(stated)
        return
    for home in dict.fromkeys([os.path.dirname(path), os.path.dirname(files.real(path))]):
        versions = sorted(files.names(f"{home}/{name}") or (), reverse=True)
        yield from (f"{home}/{name}/library", *(f"{home}/{name}/{version}/library" for version in versions))


def _targets_in(files: Files, folder: str) -> set[AmdTarget]:
    """Returns the targets that have files here. If any has a lazy-loading index, only those with an index count."""
    names: list[str] = []
    for name in files.names(folder) or ():
        names += (files.names(f"{folder}/{name}") or ()) if name.startswith("gfx") else [name]
    indexes = [name for name in names if name.startswith("TensileLibrary_lazy_")]
    return {target for name in indexes or names if (target := target_in(name.replace("-xnack", ":xnack")))}
