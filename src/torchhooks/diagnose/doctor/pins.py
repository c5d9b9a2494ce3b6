"""Finds the version pins that the installed distributions break."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.remedy import Advice, InstallOwn
from ...host.python.distributions import Distribution, Distributions, is_met
from .probe import Python

_MOST_PINS = 4


class PinNotMet(NamedTuple):
    holder: str
    wanted: str
    found: str


def pin_faults(
    start: Distribution | None, faulty_files: Sequence[str], distributions: Distributions, python: Python
) -> Iterator[Fault]:
    """Yields a few broken pins of `start` and its dependencies: first its own and those of the faulty files' owners."""
    suspects = [start, *map(distributions.owning_package, faulty_files)]
    pins = sorted(_broken_pins(start, distributions, python), key=lambda pin: pin[0] not in suspects) if start else []
    for holder, wanted, found in pins[:_MOST_PINS]:
        rows = [("has", f"{one.name} {one.version} in {os.path.dirname(one.folder)}") for one in (holder, found)]
        cause = PinNotMet(f"{holder.name} {holder.version}", wanted, f"{found.name} {found.version}")
        yield Fault(
            "version-conflict", cause, (Advice(), InstallOwn(wanted)), facts={"rows": rows, "name": holder.name}
        )


def _broken_pins(
    start: Distribution, distributions: Distributions, python: Python
) -> Iterator[tuple[Distribution, str, Distribution]]:
    """Yields who holds each broken pin, what it asks for and what is installed, nearest to `start` first."""
    holders = [start]
    for holder in holders:
        for requirement in holder.requirements(python.version):
            found = distributions.first_named(requirement.name, python.path)
            if found and found not in holders:
                holders.append(found)
            if found and not is_met(requirement, found.version):
                yield holder, f"{requirement.name}{requirement.specifier}", found
