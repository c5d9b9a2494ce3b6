"""Applies a site's waivers to faults. That comes before grouping, so a waiver touches only what it names."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..binary.elf.mangling import demangle
from .fault import Fault
from .recipe import Recipe
from .severity import ERROR, NOTE, SKIPPED, WAIVED, Occasion
from .stored_waivers import StoredWaivers
from .waiver import Waiver

log = logging.getLogger(__name__)


class Policy(NamedTuple):
    """What the site, the recipe and the command have decided about how faults are treated."""

    waivers: tuple[Waiver, ...] = ()
    switched_off: frozenset[str] = frozenset()  # codes
    occasion: Occasion = Occasion.COMMAND
    can_waive: bool = True  # False for a failure that has already happened
    can_confirm: bool = False  # the command has --confirm, and it was not given
    recipe: Recipe = Recipe()
    heeds_stored_waivers: bool = False  # those with which the faulty files were installed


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
        """Whether this is an error, or would be one in fail mode."""
        return self.waiver is None and (self.fault.is_failure or self.severity == ERROR)


def waive(
    faults: Iterable[Fault], policy: Policy, stored: StoredWaivers | None = None
) -> tuple[list[Ruling], set[Waiver]]:
    """Returns the rulings, and the waivers that matched. A waiver of some symbols splits their fault in two."""
    faults = [fault for fault in faults if fault.code not in policy.switched_off]
    by_symbol = {waiver.code for waiver in policy.waivers if waiver.symbols}
    readable = demangle(name for fault in faults if fault.code in by_symbol for name in fault.symbols)
    used = {waiver for waiver in policy.waivers if any(waiver.covered(fault, readable) is not None for fault in faults)}
    stored, rulings = stored or StoredWaivers(), list[Ruling]()
    for fault in faults:
        waivers = policy.waivers + (stored.around(fault) if policy.heeds_stored_waivers else ())
        rulings += _rulings(fault, waivers, policy, readable)
    return rulings, used


def _rulings(fault: Fault, waivers: Sequence[Waiver], policy: Policy, readable: Mapping[str, str]) -> Iterator[Ruling]:
    for waiver in waivers:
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
