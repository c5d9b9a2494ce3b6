"""Finds the capabilities that a CUDA toolkit or torch accepts, from the installed copy or else from our tables."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from packaging.version import InvalidVersion, Version

from ...errors import UsageError
from ...host.children import output_of
from ...host.files import read_text
from ...host.python.torch import Torch
from ...knowledge import table
from .capability import Capability, parse_capabilities

Release = tuple[int, int]


def release_of(text: str, what: str) -> Release:
    try:
        version = Version(text)
    except InvalidVersion:
        raise UsageError(f"{text!r} is not a version of {what}") from None
    return version.major, version.minor


def stated_release(text: str | None, kind: str) -> str | None:
    """Returns the numeric start of a version, or None for `main` or a release older than the table `kind` covers."""
    found = re.match(r"\d+(\.\d+)?", text or "")
    oldest = release_of(next(iter(table("cuda")[kind])), kind)
    return found[0] if found and release_of(found[0], kind) >= oldest else None


@dataclass(frozen=True)
class AcceptedCapabilities:
    name: str  # "CUDA 12.1"
    known: frozenset[Capability] = frozenset()
    dropped: frozenset[Capability] = frozenset()
    pattern: str = ""  # matches capabilities that are accepted although not in `known`
    release: Release | None = None

    def accepts(self, capability: Capability) -> bool:
        target = capability.target
        if target in self.known:
            return True
        return bool(self.pattern and not self.has_dropped(target) and re.fullmatch(self.pattern, str(target)))

    def has_dropped(self, capability: Capability) -> bool:
        plain = capability.plain
        return plain not in self.known and (plain in self.dropped or plain < min(self.known, default=plain))


def _from_table(kind: str, product: str, version: str | None, beyond: str) -> AcceptedCapabilities:
    """An unknown version, or one newer than the table, also accepts whatever matches the pattern `beyond`."""
    if not version:
        return AcceptedCapabilities(product, pattern=beyond)
    release = release_of(version, product)
    rows = {release_of(key, product): row for key, row in table("cuda")[kind].items()}
    if release < min(rows):
        raise UsageError(f"{product} {version} is older than any that torchhooks knows")
    known: set[Capability] = set()
    dropped: set[Capability] = set()
    for _, row in sorted(item for item in rows.items() if item[0] <= release):
        dropped.update(parse_capabilities(row.get("drop", "")))
        known = known.union(parse_capabilities(row["add"])) - dropped
    pattern = beyond if release > max(rows) else ""
    name = f"{product} {release[0]}.{release[1]}"
    return AcceptedCapabilities(name, frozenset(known), frozenset(dropped), pattern, release)


def toolkit_accepts(version: str | None) -> AcceptedCapabilities:
    return _from_table("toolkit", "CUDA", version, r"\d+\.\d[af]?")


def torch_accepts(version: str | None) -> AcceptedCapabilities:
    return _from_table("torch", "torch", version, r"\d+\.\da?")


def torch_cmake_accepts(version: str | None) -> AcceptedCapabilities:
    """Returns the capabilities that PyTorch's CMake accepts when PyTorch itself is built."""
    rows = sorted((release_of(key, "torch"), pattern) for key, pattern in table("cuda")["torch_cmake"].items())
    release = release_of(version, "torch") if version else rows[-1][0]
    patterns = [pattern for since, pattern in rows if since <= release] or [rows[0][1]]
    return AcceptedCapabilities(f"the CMake of PyTorch {release[0]}.{release[1]}", pattern=patterns[-1])


def installed_torch_accepts(torch: Torch) -> AcceptedCapabilities:
    tabled = torch_accepts(stated_release(torch.version, "torch"))
    listed = re.search(r"supported_arches\s*=\s*\[([^\]]+)\]", read_text(f"{torch.folder}/utils/cpp_extension.py"))
    names = re.findall(r"\d+\.\d[af]?", listed[1]) if listed else []
    return AcceptedCapabilities(tabled.name, frozenset(parse_capabilities(names))) if names else tabled


@dataclass(frozen=True)
class Toolkit:
    version: str | None
    accepted: AcceptedCapabilities
    home: str | None = None


def find_toolkit(environment: Mapping[str, str], home: str | None = None) -> Toolkit | None:
    """Finds nvcc where torch would look. `home` is the CUDA dependency's prefix, which rules out nvcc on PATH."""
    homes = [folder for folder in (environment.get("CUDA_HOME"), home, environment.get("CUDA_PATH")) if folder]
    for folder in homes:
        if toolkit := _ask_nvcc(f"{folder}/bin/nvcc", folder):
            return toolkit
    if home:
        return None
    nvcc = shutil.which("nvcc", path=environment.get("PATH", "")) or "/usr/local/cuda/bin/nvcc"
    return _ask_nvcc(nvcc, os.path.dirname(os.path.dirname(os.path.realpath(nvcc))))


@cache
def _ask_nvcc(nvcc: str, home: str) -> Toolkit | None:
    release = re.search(r"release (\d+\.\d+)", output_of([nvcc, "--version"]))
    if release is None:
        return None
    tabled = toolkit_accepts(stated_release(release[1], "toolkit"))
    allowed = output_of([nvcc, "--help"]).partition("--gpu-code")[2].partition("Allowed values")[2]
    names = re.findall(r"'sm_(\d+[af]?)'", allowed)
    accepted = replace(tabled, known=frozenset(parse_capabilities(names)), pattern="") if names else tabled
    return Toolkit(release[1], accepted, home)


def visible_gpus(chosen: str | None = None) -> tuple[Capability, ...]:
    """`chosen` is a value of CUDA_VISIBLE_DEVICES, which nvidia-smi does not read by itself."""
    command = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    answer = "" if chosen == "" else output_of([*command, f"--id={chosen}"] if chosen else command)
    return parse_capabilities(re.findall(r"^\d+\.\d$", answer, re.M))
