"""Which of NVIDIA's wheels a torch release opens by path, read from the functions in its __init__.py that do it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..files import read_text
from .source import last_name, parse

# Parsing the whole file would take a tenth of an audit.
_FUNCTIONS = re.compile(r"^def (?:_preload_cuda_deps|_load_global_deps)\(.*\n(?:(?:[\s)#].*)?\n)*", re.M)


class WheelLibrary(NamedTuple):
    package: str  # the directory below nvidia/
    pattern: str
    is_required: bool = True  # torch stops preloading if a required one is absent


class Preloads(NamedTuple):
    after_failure: tuple[WheelLibrary, ...] = ()  # if libtorch_global_deps does not load
    after_success: tuple[WheelLibrary, ...] = ()
    success_needs: str = ""  # `after_success` applies only if the path of a loaded library contains this


def read_preloads(torch_folder: str) -> Preloads:
    tree = parse("".join(_FUNCTIONS.findall(read_text(f"{torch_folder}/__init__.py"))))
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    loader = functions.get("_load_global_deps")
    attempts = [node for node in loader.body if isinstance(node, ast.Try)] if loader else []
    if not attempts:
        return Preloads()
    listed = [functions["_preload_cuda_deps"]] if "_preload_cuda_deps" in functions else []
    markers = [
        str(node.left.value)
        for node in _in_order(attempts[-1].body)
        if isinstance(node, ast.Compare) and isinstance(node.left, ast.Constant)
    ]
    after_failure, after_success = (
        tuple(_opened(block, listed)) for block in (attempts[-1].handlers, attempts[-1].body)
    )
    return Preloads(after_failure, after_success, "".join(markers[:1]))


def _in_order(block: Iterable[ast.AST]) -> list[ast.expr]:
    nodes = (node for statement in block for node in ast.walk(statement) if isinstance(node, ast.expr))
    return sorted(nodes, key=lambda node: (node.lineno, node.col_offset))


def _opened(block: Iterable[ast.AST], listed: list[ast.FunctionDef]) -> Iterator[WheelLibrary]:
    for node in _in_order(block):
        is_required = not any(keyword.arg == "required" for keyword in getattr(node, "keywords", ()))
        rows: list[list[ast.expr | None]] = []
        if isinstance(node, ast.Dict):
            rows = [list(pair) for pair in zip(node.keys, node.values)]
        elif isinstance(node, (ast.Tuple, ast.Call)):
            rows = [list(node.elts if isinstance(node, ast.Tuple) else node.args)]
        for row in rows:
            words = [value.value for value in row if isinstance(value, ast.Constant) and isinstance(value.value, str)]
            if len(words) > 1 and ".so" in words[-1]:
                yield WheelLibrary(words[0], words[-1], is_required)
        if isinstance(node, ast.Call) and last_name(node.func) == "_preload_cuda_deps" and len(node.args) < 2:
            yield from (
                library._replace(is_required=library.is_required and is_required) for library in _opened(listed, [])
            )
