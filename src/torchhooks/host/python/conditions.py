"""Evaluates the `if` conditions whose outcome is known for any import on Linux, without running anything."""

from __future__ import annotations

import ast

_VALUES: dict[str, object] = {
    "TYPE_CHECKING": False,
    "MYPY": False,
    "__package__": True,
    "sys.platform": "linux",
    "os.name": "posix",
    "platform.system()": "Linux",
}


def last_name(node: ast.AST) -> str:
    """Returns the last part of a name: `CDLL` for both CDLL and ctypes.CDLL."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def is_true(test: ast.expr) -> bool | None:
    """Returns the condition's value, or None if it cannot be known."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner = is_true(test.operand)
        return None if inner is None else not inner
    if isinstance(test, ast.BoolOp):
        decisive, outcomes = isinstance(test.op, ast.Or), [is_true(value) for value in test.values]
        return decisive if decisive in outcomes else None if None in outcomes else not decisive
    if isinstance(test, ast.Compare) and len(test.ops) == 1 and isinstance(test.ops[0], (ast.Eq, ast.NotEq)):
        left, right = _value(test.left), _value(test.comparators[0])
        if last_name(test.left) == "__name__" and right == "__main__":
            return isinstance(test.ops[0], ast.NotEq)
        is_known = isinstance(left, str) and isinstance(right, str)
        return (left == right) == isinstance(test.ops[0], ast.Eq) if is_known else None
    if isinstance(test, ast.Call) and isinstance(test.func, ast.Attribute) and test.func.attr == "startswith":
        text, start = _value(test.func.value), _value(test.args[0]) if test.args else None
        return text.startswith(start) if isinstance(text, str) and isinstance(start, str) else None
    value = _value(test)
    return None if value is None else bool(value)


def _value(node: ast.expr) -> object:
    if isinstance(node, ast.Constant):
        return node.value
    call = "()" if isinstance(node, ast.Call) else ""
    named = node.func if isinstance(node, ast.Call) else node
    owner = last_name(named.value) if isinstance(named, ast.Attribute) else ""
    return _VALUES.get(f"{owner}.{last_name(named)}{call}", _VALUES.get(last_name(node)))
