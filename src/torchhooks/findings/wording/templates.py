"""Fills the templates of knowledge/checks.toml, messages/ and remedies.toml.

A template is a format string, or a list of them from which those with an empty field drop out.
"""

import os
import shlex
import string
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Union

from ...binary.elf.mangling import demangle
from ..remedy import PackageName
from .phrases import abridged

Template = Union[str, Sequence[str]]

# What may follow the colon of a field. These apply to each item of a list, which is then abridged ...
_EACH: dict[str, Callable[[str], str]] = {
    "": str,
    "name": os.path.basename,
    "folder": os.path.dirname,
    "shell": shlex.quote,
    "lib": "lib{}".format,
    "demangled": lru_cache(maxsize=1024)(lambda symbol: demangle([symbol])[symbol]),
}
# ... and these to a whole list, which the user will paste.
_WHOLE: dict[str, Callable[[Sequence[str]], str]] = {
    "commas": ",".join,
    "words": shlex.join,
    "numbers": lambda items: ",".join(items).replace(".", ""),
    "path": lambda items: shlex.quote(":".join(items)),
    "list": lambda items: repr(list(items)),
    "flags": lambda items: shlex.join(f"-l{item}" for item in items),
}


class _Formatter(string.Formatter):
    def __init__(self, tool: str) -> None:
        self.tool = tool

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, PackageName):
            return str(value._asdict().get(self.tool) or value.name)
        items = [str(item) for item in value] if isinstance(value, (tuple, list)) else [str(value)]
        if format_spec in _WHOLE:
            return _WHOLE[format_spec](items)
        return abridged([_EACH[format_spec](item) for item in items])


def fields_of(template: Template) -> list[str]:
    parts = [template] if isinstance(template, str) else template
    return [name for part in parts for _, name, _, _ in string.Formatter().parse(part) if name]


def fill(template: Template, values: Mapping[str, Any], tool: str) -> str:
    if not isinstance(template, str):
        template = "".join(part for part in template if all(_is_given(values.get(name)) for name in fields_of(part)))
    return _Formatter(tool).vformat(template, (), values)


def _is_given(value: object) -> bool:
    return value not in (None, "", (), [])
