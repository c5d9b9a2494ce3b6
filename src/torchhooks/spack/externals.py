"""Compares externals with what packages.yaml declares of them. Spack itself believes the declaration."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..binary.elf.source import ElfError
from ..binary.loader.files import Files
from ..building.description import SYSTEM_PREFIXES
from ..findings.fault import Fault, not_checked
from ..gpu.vendors import VENDORS, parse_gpus, read_coverage, spell
from ..host.python.torch import Torch
from .recipe import first_named

_VARIANTS = {"cuda": ("cuda", "cuda_arch"), "hip": ("rocm", "amdgpu_target")}  # by torch's back end


class ExternalIsGone(NamedTuple):
    external: str
    prefix: str


class ExternalLacksBackEnd(NamedTuple):
    external: str
    variant: str


class ExternalDiffers(NamedTuple):
    external: str
    declared: str
    found: str


def _site_folders(spec: Any) -> list[str]:
    prefix = str(spec.prefix)
    return [prefix, *sorted(glob.glob(f"{glob.escape(prefix)}/lib*/python*/*-packages"))]


def paths_of(spec: Any) -> list[str]:
    """Returns what to audit for an external. In a prefix such as /usr, that is only the package's own files."""
    if str(spec.prefix).rstrip("/") not in SYSTEM_PREFIXES:
        return [str(spec.prefix)]
    name = glob.escape(spec.name.removeprefix("py-"))
    patterns = [f"{glob.escape(folder)}/{name.replace('-', '_')}" for folder in _site_folders(spec)[1:]]
    patterns += [f"{spec.prefix}/{part}" for part in (f"lib*/lib{name}.so", f"lib/*-gnu/lib{name}.so", f"bin/{name}")]
    return [path for pattern in patterns for path in glob.glob(pattern)]


def check_externals(spec: Any) -> list[Fault]:
    """Checks the spec, if it is an external, and the externals that it links or runs with."""
    externals = [node for node in spec.traverse(deptype=("link", "run")) if node.external]
    return [fault for external in externals for fault in _check(external, spec)]


def _check(external: Any, user: Any) -> Iterator[Fault]:
    name, prefix = external.format("{name}@{version}"), str(external.prefix)
    if not os.path.exists(prefix):
        yield Fault("missing-installation", ExternalIsGone(name, prefix), file=prefix)
    elif external.name == "py-torch":
        torch = Torch.find(_site_folders(external), Files())
        if torch and torch.version:
            yield from _check_torch(torch, external, user, name)
        else:
            yield not_checked("stage", f"the external {name}", said=f"there is no torch below {prefix}")


def _check_torch(torch: Torch, external: Any, user: Any, name: str) -> Iterator[Fault]:
    release, declared = re.match(r"\d+(\.\d+)*", torch.version or ""), str(external.version)
    parts = zip(declared.split("."), release[0].split(".")) if release and declared[0].isdigit() else ()
    if any(ours != theirs for ours, theirs in parts):
        cause = ExternalDiffers(name, f"as version {declared}", f"torch {torch.version}")
        yield Fault("version-conflict", cause, file=torch.folder)
    for vendor in VENDORS:
        switch, targets = _VARIANTS[vendor.back_end]
        if external.satisfies(f"+{switch}") and vendor.back_end not in torch.back_ends:
            # A package that is not built for the GPU works all the same.
            is_only_a_risk = not user.satisfies(f"+{switch}")
            yield Fault(
                "cpu-only-build", ExternalLacksBackEnd(name, switch), file=torch.folder, is_only_a_risk=is_only_a_risk
            )
        elif vendor.back_end in torch.back_ends and targets in external.variants:
            gpus = parse_gpus(vendor.setting, first_named(external.variants[targets].value))
            library = f"{torch.folder}/lib/libtorch_{vendor.back_end}.so"
            try:
                lacking = read_coverage(library, gpus).uncovered if gpus else ()
            except (OSError, ElfError):
                continue  # the audit of the dependencies reports that
            if lacking:
                cause = ExternalDiffers(
                    name, f"with {targets}={spell(gpus, ',')}", f"a torch without code for {spell(lacking)}"
                )
                yield Fault("missing-device-code", cause, file=library)
