"""Groups faults by cause. Every fault stays in its group, so no evidence is lost."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from .fault import Fault
from .remedy import Remedy
from .severity import NOTE, Grade
from .waivers import Ruling

_STRENGTH = list(Grade)


class Group(NamedTuple):
    key: Hashable
    rulings: tuple[Ruling, ...]  # errors first, and among those the best evidence

    @property
    def lead(self) -> Ruling:
        return self.rulings[0]

    @property
    def faults(self) -> list[Fault]:
        return [ruling.fault for ruling in self.rulings]


def group(rulings: Iterable[Ruling]) -> list[Group]:
    alike: dict[tuple[Any, ...], list[Ruling]] = {}
    for ruling in rulings:
        fault, reason = ruling.fault, ruling.waiver.reason if ruling.waiver else None
        # The key includes the class, because NamedTuples of different classes can compare equal.
        cause = ruling.shared_cause or (fault.code, type(fault.cause), fault.cause)
        alike.setdefault((cause, reason, ruling.severity == NOTE, ruling.policy.occasion), []).append(ruling)
    return [Group(key, tuple(sorted(members, key=_weight))) for key, members in alike.items()]


def _weight(ruling: Ruling) -> tuple[bool, int]:
    return not ruling.is_error_if_enforced, _STRENGTH.index(ruling.fault.grade)


def remedies_of(rulings: Iterable[Ruling]) -> list[tuple[tuple[Remedy, ...], list[Ruling]]]:
    """Returns each distinct fix with the rulings that it is for. Fixes that differ only in their lists are merged."""
    alike: dict[tuple[Any, ...], list[Ruling]] = {}
    for ruling in rulings:
        alike.setdefault(tuple(map(_without_lists, ruling.fault.remedies)), []).append(ruling)
    return [(tuple(map(_added_up, zip(*(member.fault.remedies for member in same)))), same) for same in alike.values()]


def _without_lists(remedy: Remedy) -> tuple[Any, ...]:
    return type(remedy), tuple(value for value in remedy if type(value) is not tuple)


def _added_up(remedies: tuple[Remedy, ...]) -> Remedy:
    def total(values: tuple[Any, ...]) -> Any:
        if type(values[0]) is not tuple:
            return values[0]
        return tuple(dict.fromkeys(item for value in values for item in value))

    return type(remedies[0])(*map(total, zip(*remedies)))
