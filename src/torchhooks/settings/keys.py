"""The means to declare a key of the settings once, as a field of Settings."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from typing import Any, NamedTuple

from .rows import Row
from .shape import check_choice


class Key(NamedTuple):
    shape: Any  # see shape.py
    read: Callable[[str, Any], Any]  # takes the key's name and a value of that shape, and validates and converts it
    merge: Callable[[Any, Any], Any]  # takes the value so far and a new layer's
    is_site_wide: bool  # it may not be in a [[package]] table


def key(
    shape: Any,
    default: Any,
    read: Callable[[str, Any], Any] = lambda _, value: value,
    merge: Callable[[Any, Any], Any] = lambda _, new: new,
    is_site_wide: bool = False,
) -> Any:
    """Declares a field of Settings that is also a key of the settings file."""
    return field(default_factory=lambda: default, metadata={"key": Key(shape, read, merge, is_site_wide)})


def choice(choices: tuple[Any, ...], default: Any = None) -> Any:
    def read(name: str, value: object) -> object:
        check_choice(value, choices, name)
        return value

    return key(type(choices[0]), default, read)


def named_rows(shape: Row, check: Callable[[str, Row], None]) -> Any:
    def read(_: str, named: Mapping[str, Row]) -> object:
        for name, row in named.items():
            check(name, row)
        return named

    return key({"*": shape}, {}, read, updated)


def listed_rows(shape: Row, read_row: Callable[[int, Row], object], is_site_wide: bool = False) -> Any:
    def read(_: str, listed: Iterable[Row]) -> object:
        return tuple(read_row(number, row) for number, row in enumerate(listed, start=1))

    return key([shape], (), read, operator.add, is_site_wide)


def updated(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {**old, **new}


def extended(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {name: (*old.get(name, ()), *new.get(name, ())) for name in {**old, **new}}
