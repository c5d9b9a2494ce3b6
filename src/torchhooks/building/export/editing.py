"""Makes small edits to an easyconfig's text. The syntax tree only locates them, so all other text is preserved."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Sequence

WIDTH = 120  # what `eb --check-style` allows
_STEP = 4


def assignments_to(tree: ast.Module, name: str) -> list[ast.stmt]:
    """Returns the top-level statements that assign to `name` or call one of its methods."""

    def changes(node: ast.AST) -> bool:
        if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.value, ast.Name):
            return node.value.id == name and not (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load))
        return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)

    return [statement for statement in tree.body if any(map(changes, ast.walk(statement)))]


def sole_value(tree: ast.Module, name: str) -> ast.expr | None:
    """Returns the value of `name` if exactly one plain assignment sets it, or else None."""
    statements = assignments_to(tree, name)
    only = statements[0] if len(statements) == 1 else None
    return only.value if isinstance(only, ast.Assign) and list(map(type, only.targets)) == [ast.Name] else None


def value_in(mapping: ast.Dict, key: str) -> ast.expr | None:
    pairs = zip(mapping.keys, mapping.values)
    return next((value for name, value in pairs if isinstance(name, ast.Constant) and name.value == key), None)


def has_room(holder: ast.List) -> bool:
    """Whether an item can be added in line with the others, which a list written as `[{` ... `}]` does not allow."""
    return not any(item.lineno == holder.lineno != item.end_lineno for item in holder.elts)


def comment(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, WIDTH - indent, initial_indent="# ", subsequent_indent="# ", break_long_words=False)


def indented(lines: Sequence[str]) -> list[str]:
    return [" " * _STEP + line for line in lines]


class Text:
    """An easyconfig's text. Each edit takes nodes of the current `tree`, and then parses the text again."""

    def __init__(self, text: str) -> None:
        self._set(text if text.endswith("\n") else text + "\n")

    def _set(self, text: str) -> None:
        self.text, self.tree, self._lines = text, ast.parse(text), text.split("\n")

    def _offset(self, line: int | None, column: int | None) -> int:
        assert line and column is not None
        before = self._lines[line - 1].encode()[:column].decode()  # the tree counts bytes
        return sum(len(text) + 1 for text in self._lines[: line - 1]) + len(before)

    def _span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)

    def _splice(self, *changes: tuple[int, int, str]) -> None:
        text = self.text
        for start, end, new in sorted(changes, reverse=True):
            text = text[:start] + new + text[end:]
        self._set(text)

    def indent_of(self, node: ast.expr | ast.stmt) -> int:
        line = self._lines[node.lineno - 1]
        return len(line) - len(line.lstrip())

    def source(self, node: ast.expr) -> str:
        return self.text[slice(*self._span(node))]

    def replace(self, node: ast.expr, new: str) -> None:
        self._splice((*self._span(node), new))

    def remove(self, statement: ast.stmt, note: Sequence[str]) -> None:
        start, end = self._offset(statement.lineno, 0), self.text.index("\n", self._span(statement)[1])
        self._splice((start, end, "\n".join(note)))

    def remove_key(self, mapping: ast.Dict, index: int) -> None:
        key, end = mapping.keys[index], self._span(mapping)[1] - 1
        assert key
        following = mapping.keys[index + 1 : index + 2]
        if following and following[0]:
            self._splice((self._span(key)[0], self._span(following[0])[0], ""))
        else:
            start = len(self.text[: self._span(key)[0]].rstrip())
            self._splice((start, len(self.text[:end].rstrip()), ""))

    def insert_before(self, node: ast.expr | ast.stmt, lines: Sequence[str]) -> None:
        at, margin = self._offset(node.lineno, 0), " " * self.indent_of(node)
        self._splice((at, at, "".join(f"{margin}{line}\n" for line in lines)))

    def insert_after(self, statement: ast.stmt, lines: Sequence[str]) -> None:
        at = self.text.index("\n", self._span(statement)[1]) + 1
        self._splice((at, at, "".join(f"{line}\n" for line in lines)))

    def add_item(self, holder: ast.List | ast.Dict, lines: Sequence[str], index: int | None = None) -> None:
        """Inserts `lines`, which end with a comma. A one-line list or dict is first split into one item per line."""
        if isinstance(holder, ast.List):
            items = [(item, item) for item in holder.elts]
        else:
            items = [(key or value, value) for key, value in zip(holder.keys, holder.values)]
        (start, end), outer = self._span(holder), " " * self.indent_of(holder)
        index = len(items) if index is None else index
        closing_line = self.text.rfind("\n", 0, end) + 1
        if holder.lineno == holder.end_lineno or (index == 0 and items and items[0][0].lineno == holder.lineno):
            old = [self.text[self._span(first)[0] : self._span(last)[1]] + "," for first, last in items]
            body = "".join(f"\n{outer}{line}" for line in indented([*old[:index], *lines, *old[index:]]))
            self._splice((start + 1, end - 1, f"{body}\n{outer}"))
        elif index < len(items):
            self.insert_before(items[index][0], lines)
        else:
            body = "".join(f"{' ' * self._margin_in(holder, items)}{line}\n" for line in lines)
            stands_alone = not self.text[closing_line : end - 1].strip()
            addition = (closing_line, closing_line, body) if stands_alone else (end - 1, end - 1, f"\n{body.rstrip()}")
            self._splice(addition, *self._final_comma(items[-1][1], end) if items else ())

    def _margin_in(self, holder: ast.expr, items: Sequence[tuple[ast.expr, ast.expr]]) -> int:
        if not items:
            return self.indent_of(holder) + _STEP
        first = items[0][0]
        return first.col_offset if first.lineno == holder.lineno else self.indent_of(first)

    def is_in_brackets_of_its_own(self, node: ast.expr) -> bool:
        return self.text[: self._span(node)[0]].rstrip().endswith("(")

    def _final_comma(self, last: ast.expr, end: int) -> list[tuple[int, int, str]]:
        """Returns the edit that adds a missing comma after the last item and any brackets around it."""
        start = at = self._span(last)[1]
        for line in self.text[start : end - 1].split("\n"):
            code = line.partition("#")[0].rstrip()
            if "," in code:
                return []
            at, start = start + len(code) if code.strip() else at, start + len(line) + 1
        return [(at - 1, at, self.text[at - 1] + ",")]
