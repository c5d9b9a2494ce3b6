"""Checks that a value has the right types and keys, and says what is wrong with it.

A shape is a type, a list of one shape, or a dict of shapes in which the key "*" stands for any name.
"""

import reprlib
from collections.abc import Container, Iterable, Mapping
from typing import Any

from ..errors import UsageError

GLOBS = (str, [str])  # one, or a list
_KIND_NAMES = {str: "text in quotes", int: "a whole number", bool: "true or false"}


def _nearest(word: str, choices: Iterable[str]) -> str:
    import difflib

    choices = list(choices)
    close = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.5)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(choices)}"


def check_choice(value: object, choices: Iterable[object], where: str) -> None:
    if value not in choices:
        raise UsageError(f"{where} cannot be {value!r}; {_nearest(str(value), map(str, choices))}")


def check_shape(value: object, shape: Any, where: str, top_keys: Container[str] = ()) -> None:
    if shape is GLOBS:
        check_shape(value, GLOBS[isinstance(value, (list, tuple))], where)
    elif isinstance(shape, dict):
        _check_table(value, shape, where, top_keys)
    elif isinstance(shape, list):
        if not isinstance(value, (list, tuple)):
            hint = f"; write [[{where}]], with two brackets" if isinstance(shape[0], dict) else ""
            raise UsageError(f"{where} must be a list, not {reprlib.repr(value)}{hint}")
        for inner in value:
            check_shape(inner, shape[0], where, top_keys)
    elif shape is object:
        items = value if isinstance(value, (list, tuple)) else [value]
        if any(isinstance(item, (list, tuple, Mapping)) for item in items):
            raise UsageError(f"{where} must be a plain value or a list of them, not {reprlib.repr(value)}")
    elif type(value) is not shape:
        raise UsageError(f"{where} must be {_KIND_NAMES[shape]}, not {reprlib.repr(value)}")


def _check_table(value: object, shape: Mapping[str, Any], where: str, top_keys: Container[str]) -> None:
    if not isinstance(value, Mapping):
        raise UsageError(f"{where or 'the settings'} must be a table of keys and values, not {reprlib.repr(value)}")
    for key, inner in value.items():
        path = f"{where}.{key}" if where else str(key)
        if not isinstance(key, str) or (key not in shape and "*" not in shape):
            misplaced = "it belongs at the top, above the first [table]" if key in top_keys else ""
            raise UsageError(f"unknown key {path!r}; {misplaced or _nearest(str(key), shape)}")
        check_shape(inner, shape.get(key, shape.get("*")), path, top_keys)
