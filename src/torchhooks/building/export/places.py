"""Edits one source's parameters in an easyconfig, either at the top level or in exts_list or components."""

from __future__ import annotations

import ast
import pprint
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from .editing import WIDTH, Text, assignments_to, comment, has_room, indented, sole_value, value_in

_LISTS = {"extension": ("exts_list", "exts_default_options"), "component": ("components", "default_component_specs")}
_VALUE_WIDTH = WIDTH - 24  # the width left for a value at the indentation of an extension's options


class Place(Protocol):
    def add_to_list(self, key: str, item: object, index: int, reason: str) -> None: ...

    def put_in_front(self, key: str, commands: Sequence[str], reason: str) -> None: ...


def place_of(text: Text, record: Mapping[str, Any]) -> Place:
    if record["kind"] == "package":
        return _TopLevel(text, record["values"])
    entries = sole_value(text.tree, _LISTS[record["kind"]][0])
    if isinstance(entries, ast.List) and len(entries.elts) == record["of"]:
        entry = entries.elts[record["index"]]
        if isinstance(entry, ast.Tuple) and (len(entry.elts) == 2 or isinstance(entry.elts[-1], ast.Dict)):
            return _LiteralEntry(text, record)
    return _ComputedEntry(text, record)


def _item(value: object) -> list[str]:
    if isinstance(value, dict) and len(repr(value)) > _VALUE_WIDTH:  # a checksum, in EasyBuild's own layout
        ((name, checksum),) = value.items()
        return [f"{{{name!r}:", f" {checksum!r}}},"]
    return (pprint.pformat(value, width=_VALUE_WIDTH) + ",").split("\n")


def _strings(parts: Sequence[str], width: int = _VALUE_WIDTH - 12) -> list[str]:
    """Splits the text into string literals that fit `width`, and that Python concatenates again."""
    options: dict[str, Any] = {"drop_whitespace": False, "replace_whitespace": False, "expand_tabs": False}
    return [repr(piece) for part in parts for piece in textwrap.wrap(part, width, **options)]


class _TopLevel:
    def __init__(self, text: Text, values: Mapping[str, Any]) -> None:
        self.text, self.values = text, values

    def _add_statement(self, key: str, lines: Sequence[str]) -> None:
        tree = self.text.tree
        neighbours = {"patches": ["sources"], "checksums": ["patches", "sources"]}.get(key, ["dependencies"])
        anchors = next(filter(None, (assignments_to(tree, name) for name in [key, *neighbours])), tree.body)
        is_apart = key not in ("patches", "checksums") and not assignments_to(tree, key)
        self.text.insert_after(anchors[-1], ["", *lines] if is_apart else lines)

    def add_to_list(self, key: str, item: object, index: int, reason: str) -> None:
        lines, value = [*comment(reason, 16), *_item(item)], sole_value(self.text.tree, key)
        if isinstance(value, ast.List) and has_room(value):
            self.text.add_item(value, lines, index)
        else:
            opening = f"{key}[{index}:{index}] = [" if assignments_to(self.text.tree, key) else f"{key} = ["
            self._add_statement(key, [opening, *indented(lines), "]"])

    def put_in_front(self, key: str, commands: Sequence[str], reason: str) -> None:
        lines = [f"{key} = (", *indented(_strings(commands)), ")"]
        if isinstance(self.values[key], list):  # an iterative build
            lines = [f"{key} = [(", *lines[1:-1], f") + local_each for local_each in {key}]"]
        elif assignments_to(self.text.tree, key):
            lines[-1] += f" + {key}"
        self._add_statement(key, [*comment(reason, 0), *lines])


class _LiteralEntry:
    def __init__(self, text: Text, record: Mapping[str, Any]) -> None:
        self.text, self.record = text, record
        self.list_name, self.defaults_name = _LISTS[record["kind"]]

    def _options(self) -> ast.Dict:
        entries: Any = sole_value(self.text.tree, self.list_name)
        entry = entries.elts[self.record["index"]]
        if len(entry.elts) == 2:
            self.text.replace(entry.elts[1], self.text.source(entry.elts[1]) + ", {}")
            return self._options()
        options: ast.Dict = entry.elts[2]
        return options

    def _add_key(self, lines: Sequence[str]) -> None:
        self.text.add_item(self._options(), lines)

    def _value(self, key: str) -> ast.expr | None:
        """Returns an option's value, first moving it to its own line so that a comment can go above it."""
        options = self._options()
        if value_in(options, key) and options.lineno == options.end_lineno:
            self.text.add_item(options, [])
        return value_in(self._options(), key)

    def add_to_list(self, key: str, item: object, index: int, reason: str) -> None:
        lines, value = [*comment(reason, 24), *_item(item)], self._value(key)
        if isinstance(value, ast.List) and has_room(value):
            self.text.add_item(value, lines, index)
        elif value:
            margin = " " * self.text.indent_of(value)
            added = "".join(f"\n{margin}{line}" for line in indented(lines))
            self.text.replace(value, f"{self.text.source(value)} + [{added}\n{margin}]")
        else:
            inherited = [line for old in self.record["values"][key] for line in _item(old)]
            self._add_key([f"{key!r}: [", *indented([*inherited, *lines]), "],"])

    def put_in_front(self, key: str, commands: Sequence[str], reason: str) -> None:
        value = self._value(key)
        if value and self.text.is_in_brackets_of_its_own(value) and not isinstance(value, (ast.IfExp, ast.BoolOp)):
            margin = "\n" + " " * value.col_offset  # the lines of the old value stay aligned
            lines = _strings(commands, WIDTH - value.col_offset - 8)
            self.text.replace(value, f"{margin.join(lines)} +{margin}{self.text.source(value)}")
            self.text.insert_before(value, comment(reason, self.text.indent_of(value)))
            return
        if value:
            margin, old = " " * self.text.indent_of(value), self.text.source(value)
            old = f"({old})" if isinstance(value, (ast.IfExp, ast.BoolOp)) else old
            body = "".join(f"\n{margin}{line}" for line in indented([*comment(reason, 12), *_strings(commands)]))
            self.text.replace(value, f"({body}\n{margin}) + {old}")
            return
        inherited, lines, closing = self.record["values"][key], _strings(commands), "),"
        defaults, options = sole_value(self.text.tree, self.defaults_name), self._options()
        if isinstance(defaults, ast.Dict) and value_in(defaults, key) and defaults.lineno < options.lineno:
            closing = f") + {self.defaults_name}[{key!r}],"
        else:
            lines += _strings([inherited or ""])
        self._add_key([*comment(reason, 8), f"{key!r}: (", *indented(lines), closing])


class _ComputedEntry:
    """Edits an entry that the recipe computes. Its options may be shared, so a later statement sets a changed copy."""

    def __init__(self, text: Text, record: Mapping[str, Any]) -> None:
        self.text, self.values = text, dict(record["values"])
        self.list_name = _LISTS[record["kind"]][0]
        self.entry = f"{self.list_name}[{record['index']}]"

    def _set(self, key: str, opening: str, body: Sequence[str], closing: str, reason: str) -> None:
        first = f"{self.entry} = tuple({self.entry}[:2]) + (dict(*{self.entry}[2:], {key}={opening}"
        lines = [*comment(reason, 0), first, *indented(body), f"{closing}),)"]
        self.text.insert_after(assignments_to(self.text.tree, self.list_name)[-1], lines)

    def add_to_list(self, key: str, item: object, index: int, reason: str) -> None:
        items = self.values[key] = [*self.values[key][:index], item, *self.values[key][index:]]
        self._set(key, "[", [line for entry in items for line in _item(entry)], "]", reason)

    def put_in_front(self, key: str, commands: Sequence[str], reason: str) -> None:
        self._set(key, "(", _strings([*commands, self.values[key] or ""]), ")", reason)
