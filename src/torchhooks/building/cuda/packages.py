"""What one release of a package does with the architecture list, from knowledge/cuda.toml."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from packaging.version import Version

from ...gpu.cuda.capability import Capability, parse_capabilities
from ...gpu.cuda.toolkits import AcceptedCapabilities, Release
from ...knowledge import table
from ..description import Build
from ..kernel_detection import table_name


@dataclass(frozen=True)
class PackageRules:
    """One row of [packages] in knowledge/cuda.toml, which explains each field."""

    title: str
    variables: Mapping[str, str] = field(default_factory=dict)
    cmake_cache: Mapping[str, str] = field(default_factory=dict)
    parses: str = ""
    builds: str = ""
    floor: str = ""
    instead: Mapping[str, str] = field(default_factory=dict)
    compiles_if: str = ""
    not_switches: Sequence[str] = ()
    compiles_with_option: str = ""
    needs_one: Sequence[str] = ()

    @property
    def accepted(self) -> AcceptedCapabilities | None:
        return AcceptedCapabilities(self.title, pattern=self.parses) if self.parses else None

    def numbers(self, targets: Sequence[Capability]) -> list[int]:
        names = [self.instead.get(str(target.plain), str(target.plain)) for target in targets]
        return [target.number for target in parse_capabilities(names)]

    def kernel_sources(self, build: Build) -> Sequence[str]:
        """Returns the kernel sources that this build compiles. Some packages leave that until run time."""
        is_asked = self.compiles_with_option and re.search(self.compiles_with_option, build.options)
        is_switched_on = any(
            fnmatchcase(name, self.compiles_if) and name not in self.not_switches and value.strip() not in ("", "0")
            for name, value in {**build.environment, **build.own}.items()
        )
        return build.device_sources if is_asked or is_switched_on or not self.compiles_if else ()

    def can_serve(self, gpu: Capability, toolkit: Release | None) -> bool:
        cubins = parse_capabilities(self.builds)
        is_above_the_floor = not self.floor or gpu.plain >= parse_capabilities(self.floor)[0]
        return is_above_the_floor and (not cubins or any(cubin.runs_on(gpu.plain, False, toolkit) for cubin in cubins))


def rules_for(build: Build) -> PackageRules:
    """Returns the rules for the build's package. A version such as `main` counts as the newest."""
    row: dict[str, Any] = dict(table("cuda")["packages"].get(table_name(build), {}))
    number = re.match(r"v?(\d+(\.\d+)*)", build.version)
    for since, changes in row.pop("since", {}).items():
        if number is None or Version(number[1]) >= Version(since):
            row.update(changes)
    return PackageRules(f"{build.name} {build.version}".strip(), **row)
