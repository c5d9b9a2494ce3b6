"""Checks the torch that a build will use against the pins in its source's metadata."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.parser import HeaderParser
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from ...findings.fault import Fault
from ...findings.severity import Grade
from ...findings.versions import is_in_range
from ...knowledge import parse_toml
from ..description import Build

_STATES_TORCH = re.compile(r"""(?:^|["'])torch\s*(?:[<>=~!"']|$).*""", re.M)


class TorchPinBroken(NamedTuple):
    package: str
    pin: str
    torch: str


def check_pins(build: Build) -> list[Fault]:
    # A torch that was built from a release's source calls itself 2.1.2a0+git...
    release = re.match(r"\d+(\.\d+)+", build.torch_release or "")
    if release is None or build.is_torch:
        return []
    pins = [pin for pin in _torch_pins(build) if not is_in_range(release[0], pin)]
    package = f"{build.name} {build.version}".strip()
    return [Fault("version-conflict", TorchPinBroken(package, pin, release[0]), grade=Grade.GUESSED) for pin in pins]


def _torch_pins(build: Build) -> Iterator[str]:
    """Yields the ranges that hold without any extra. One that a patch has taken out of the source does not count."""
    metadata = build.survey.metadata
    written = [text for name, text in metadata.items() if not _is_generated(name)]
    lines = _STATES_TORCH.findall("\n".join([*written, build.survey.scripts.get("setup.py", "")]))
    for text in dict.fromkeys(_requirements(metadata)):
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            applies = requirement.name.lower() == "torch" and requirement.specifier and requirement.marker is None
            is_still_there = all(any(clause.version in line for line in lines) for clause in requirement.specifier)
            if applies and (is_still_there or not lines):
                yield str(requirement.specifier)


def _is_generated(name: str) -> bool:
    return name.endswith(("PKG-INFO", "METADATA", "requires.txt"))


def _requirements(metadata: Mapping[str, str]) -> list[str]:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return list(map(str, parse_toml(metadata["pyproject.toml"])["project"]["dependencies"]))
    found: list[str] = []
    for name in filter(_is_generated, metadata):
        if name.endswith("requires.txt"):  # older setuptools; the extras follow in [sections]
            found = found or f"\n{metadata[name]}".partition("\n[")[0].split("\n")
        else:
            found = HeaderParser().parsestr(metadata[name]).get_all("Requires-Dist") or found
    return found
