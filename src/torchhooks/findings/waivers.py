"""Applies a site's waivers to faults. That comes before grouping, so a waiver touches only what it names."""

from __future__ import annotations

import logging
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from ..binary.elf.mangling import demangle
from .fault import Fault
from .recipe import Recipe
from .severity import ERROR, NOTE, SKIPPED, WAIVED, Occasion
from .versions import is_in_range

log = logging.getLogger(__name__)


class Waiver(NamedTuple):
    """A waiver from the settings. Each tuple holds globs, of which one must match; an empty tuple matches all."""

    code: str
    reason: str
    files: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    versions: str = ""

    def is_for(self, owners: Iterable[tuple[str, str]]) -> bool:
        return any(
            _matches(self.packages, name) and (not self.versions or is_in_range(version, self.versions))
            for name, version in owners
        )

    def covered(self, fault: Fault, readable: Mapping[str, str]) -> tuple[str, ...] | None:
        """Returns the fault's symbols that this waiver covers, or None if it does not apply at all."""
        paths = (fault.file, fault.user, os.path.basename(fault.file), os.path.basename(fault.user))
        libraries = (fault.library, *map(os.path.basename, fault.facts.get("providers", ())))
        if self.code != fault.code or not _matches(self.files, *paths) or not _matches(self.libraries, *libraries):
            return None
        if self.packages and not self.is_for(fault.owners):
            return None
        if not self.symbols:
            return fault.symbols
        return tuple(name for name in fault.symbols if _matches(self.symbols, name, readable.get(name, ""))) or None


def _matches(patterns: Sequence[str], *names: str) -> bool:
    return not patterns or any(
        name == pattern or fnmatchcase(name, pattern) for name in names if name for pattern in patterns
    )


class Policy(NamedTuple):
    """What the site, the recipe and the command have decided about how faults are treated."""

    waivers: tuple[Waiver, ...] = ()
    switched_off: frozenset[str] = frozenset()  # codes
    occasion: Occasion = Occasion.COMMAND
    can_waive: bool = True  # False for a failure that has already happened
    can_confirm: bool = False  # the command has --confirm, and it was not given
    recipe: Recipe = Recipe()


class Ruling(NamedTuple):
    fault: Fault
    policy: Policy
    waiver: Waiver | None = None
    shared_cause: Hashable = None  # if set, the fault is grouped by this and not by its own cause

    @property
    def severity(self) -> str:
        severity = self.fault.severity_on(self.policy.occasion)
        return WAIVED if self.waiver and severity not in (NOTE, SKIPPED) else severity

    @property
    def is_error_if_enforced(self) -> bool:
        """Whether this is an error, or would be one without warn mode."""
        return self.waiver is None and (self.fault.is_failure or self.severity == ERROR)


def waive(faults: Iterable[Fault], policy: Policy) -> tuple[list[Ruling], set[Waiver]]:
    """Returns the rulings, and the waivers that matched. A waiver of some symbols splits their fault in two."""
    faults = [fault for fault in faults if fault.code not in policy.switched_off]
    by_symbol = {waiver.code for waiver in policy.waivers if waiver.symbols}
    readable = demangle(name for fault in faults if fault.code in by_symbol for name in fault.symbols)
    used = {waiver for waiver in policy.waivers if any(waiver.covered(fault, readable) is not None for fault in faults)}
    return [ruling for fault in faults for ruling in _rulings(fault, policy, readable)], used


def _rulings(fault: Fault, policy: Policy, readable: Mapping[str, str]) -> Iterator[Ruling]:
    for waiver in policy.waivers:
        covered = waiver.covered(fault, readable)
        if covered is None:
            continue
        log.debug("%s in %s is waived: %s", fault.code, fault.file, waiver.reason)
        yield Ruling(replace(fault, symbols=covered), policy, waiver)
        gone = set(covered)
        fault = replace(fault, symbols=tuple(name for name in fault.symbols if name not in gone))
        if not fault.symbols:
            return
    yield Ruling(fault, policy)


class UnusedWaiver(NamedTuple):
    """A waiver in the settings matched no fault."""


def unused_waiver(waiver: Waiver) -> Fault:
    spelt = " ".join([waiver.code, *waiver.files, *waiver.libraries, *waiver.symbols])
    return Fault("unused-waiver", UnusedWaiver(), facts={"spelt": spelt, "reason": waiver.reason})
