"""What a Python source file imports and loads. It is parsed, never run.

Only a plain statement at the top level counts as certain. Whatever could be a guard is taken for one.
"""

from __future__ import annotations

import ast
import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

UNPARSED = ast.Module([], [])
_LOADERS = ("CDLL", "PyDLL", "LoadLibrary", "load_library", "dlopen")
_IMPORTERS = ("import_module", "__import__")
_LISTERS = ("glob", "iglob", "rglob", "listdir", "iterdir", "scandir", "walk")


class Certainty(IntEnum):
    """How certain it is that a statement runs when its file is imported, and that its failure is not caught."""

    GUARDED = 1  # the failure may be caught
    POSSIBLE = 2  # in a function, or under a condition
    CERTAIN = 3


class Import(NamedTuple):
    module: str  # may start with dots
    names: tuple[str, ...]  # after `from module import`
    certainty: Certainty
    is_deferred: bool  # in a function


@dataclass
class SourceFacts:
    imports: list[Import] = field(default_factory=list)
    strings: set[str] = field(default_factory=set)
    loads: bool = False  # it opens libraries itself
    guards_loads: bool = False  # it opens a library, or imports a computed name, under a guard
    loads_globally: bool = False
    lists_files: bool = False
    is_parsed: bool = True


def last_name(node: ast.AST) -> str:
    """Returns the last part of a name: `CDLL` for both CDLL and ctypes.CDLL."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def parse(text: bytes | str) -> ast.Module:
    """Returns the syntax tree, or UNPARSED if this Python cannot parse the text."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return UNPARSED


def facts_of(text: bytes) -> SourceFacts | None:
    """Returns None if this Python cannot parse the text."""
    tree, reader = parse(text), _Reader()
    reader.read(tree.body, Certainty.CERTAIN, False)
    return None if tree is UNPARSED else reader.facts


def facts_from(python: str | None, text: bytes) -> SourceFacts:
    """Has another interpreter parse the text. If that fails too, the file may do anything that a loader can."""
    import pickle
    import tempfile

    from ..children import Child

    home = os.path.abspath(f"{__file__}/../../../..")
    program = (
        f"import pickle, sys; sys.path.append({home!a}); from torchhooks.host.python.source import facts_of; "
        "sys.stdout.buffer.write(pickle.dumps(facts_of(sys.stdin.buffer.read()), 4))"
    )
    with suppress(OSError, pickle.PickleError, EOFError), tempfile.TemporaryFile() as source:
        source.write(text)
        source.seek(0)
        command = [python, "-I", "-S", "-B", "-c", program] if python else []
        facts = command and pickle.loads(Child(command, None, stdin=source).finish(60).output)
        if isinstance(facts, SourceFacts):
            return facts
    return SourceFacts(loads=True, guards_loads=True, loads_globally=True, lists_files=True, is_parsed=False)


class _Reader:
    def __init__(self) -> None:
        self.facts = SourceFacts()

    def read(self, block: Iterable[ast.AST], certainty: Certainty, deferred: bool) -> None:
        for node in block:
            if isinstance(node, ast.Import):
                self.facts.imports += [Import(alias.name, (), certainty, deferred) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = tuple(alias.name for alias in node.names)
                self.facts.imports.append(Import("." * node.level + (node.module or ""), names, certainty, deferred))
            elif isinstance(node, ast.If):
                self._if(node, certainty, deferred)
            elif isinstance(node, (ast.stmt, ast.ExceptHandler)) and hasattr(node, "body"):
                self._compound(node, certainty, deferred)
            elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # a docstring says nothing
                self._expressions(node, certainty, deferred)

    def _compound(self, node: ast.AST, certainty: Certainty, deferred: bool) -> None:
        possible = min(certainty, Certainty.POSSIBLE)
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            self.read(node.body, Certainty.GUARDED if node.decorator_list else possible, True)
        elif isinstance(node, ast.Try):
            self.read(node.body, Certainty.GUARDED if any(map(_swallows, node.handlers)) else certainty, deferred)
            self.read([*node.handlers, *node.orelse, *node.finalbody], possible, deferred)
        elif isinstance(node, (ast.With, ast.AsyncWith)):  # any context manager may swallow an exception
            self.read(ast.iter_child_nodes(node), Certainty.GUARDED, deferred)
        else:
            self.read(ast.iter_child_nodes(node), possible, deferred)

    def _if(self, node: ast.If, certainty: Certainty, deferred: bool) -> None:
        test = node.test
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or) and last_name(test.values[0]) == "__package__":
            self.read(node.body, certainty, deferred)  # SWIG's wrappers import their module so
            return
        branches: list[ast.stmt] = [node]
        while len(branches) == 1 and isinstance(branch := branches[0], ast.If):  # elif can outgrow Python's stack
            if last_name(branch.test) != "TYPE_CHECKING":
                self.read([branch.test, *branch.body], min(certainty, Certainty.POSSIBLE), deferred)
            branches = branch.orelse
        self.read(branches, min(certainty, Certainty.POSSIBLE), deferred)

    def _expressions(self, statement: ast.AST, certainty: Certainty, deferred: bool) -> None:
        facts = self.facts
        for node in ast.walk(statement):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                facts.strings.add(node.value)
            elif isinstance(node, (ast.Name, ast.Attribute)):
                facts.loads_globally |= last_name(node) == "RTLD_GLOBAL"
            elif isinstance(node, ast.Call):
                name = last_name(node.func)
                facts.loads |= name in _LOADERS
                facts.guards_loads |= name in _LOADERS + _IMPORTERS and certainty is Certainty.GUARDED
                facts.lists_files |= name in _LISTERS
                if name in _IMPORTERS and node.args and isinstance(node.args[0], ast.Constant):
                    facts.imports.append(
                        Import(str(node.args[0].value), (), min(certainty, Certainty.POSSIBLE), deferred)
                    )


def _swallows(handler: ast.ExceptHandler) -> bool:
    """Whether the handler may hide a failed load. One that always raises or exits only rewords the failure."""
    is_for_absence = handler.type is not None and last_name(handler.type) == "ModuleNotFoundError"
    return not (is_for_absence or _always_fails(handler.body))


def _always_fails(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_fails(last.body) and _always_fails(last.orelse)
    exits = isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) and last_name(last.value.func) == "exit"
    return exits or isinstance(last, ast.Raise)
