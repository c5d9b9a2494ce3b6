"""Finds the version pins that the installed distributions break."""

from collections.abc import Iterator
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from ...host.python.distributions import Distribution, Distributions
from .probe import Python


class BrokenPin(NamedTuple):
    holder: Distribution
    wanted: str
    found: Distribution


def broken_pins(start: Distribution, distributions: Distributions, python: Python) -> Iterator[BrokenPin]:
    """Yields the broken pins of this distribution and of all its dependencies, nearest first."""
    holders = [start]
    for holder in holders:
        for requirement in holder.requirements(python.version):
            found = distributions.first_named(requirement.name, python.path)
            if found and found not in holders:
                holders.append(found)
            if found and not _accepts(requirement, found.version):
                yield BrokenPin(holder, f"{requirement.name}{requirement.specifier}", found)


def _accepts(requirement: Requirement, version: str) -> bool:
    """Also tries the base version, because a torch built from a release's source calls itself 2.1.2a0+git..."""
    try:
        return any(requirement.specifier.contains(each, True) for each in (version, Version(version).base_version))
    except InvalidVersion:
        return True
