"""What a Python source file imports and loads. It is parsed, never run."""

from __future__ import annotations

import ast
import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from .conditions import is_true, last_name

UNPARSED = ast.Module([], [])
_LOADERS = ("CDLL", "PyDLL", "LoadLibrary", "load_library", "dlopen")
_LISTERS = ("glob", "iglob", "rglob", "listdir", "iterdir", "scandir", "walk")
_CATCH_FAILED_LOADS = ("ImportError", "OSError", "Exception", "BaseException")


class Certainty(IntEnum):
    """How certain it is that a statement runs when its file is imported, and that its failure is not caught."""

    GUARDED = 1  # the failure is caught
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
    certain_strings: set[str] = field(default_factory=set)  # those in statements that certainly run
    loads: bool = False  # it opens libraries itself
    guards_loads: bool = False
    loads_globally: bool = False
    lists_files: bool = False
    is_parsed: bool = True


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
    reader = _Reader(parse(text))
    reader.read_all()
    return None if reader.tree is UNPARSED else reader.facts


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
    def __init__(self, tree: ast.Module) -> None:
        self.tree, self.facts = tree, SourceFacts()
        self._functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        self._called: dict[str, Certainty] = {}  # the functions that are called while the file is imported

    def read_all(self) -> None:
        top_level = [node for node in self.tree.body if not isinstance(node, ast.FunctionDef)]
        self._block(top_level, Certainty.CERTAIN, False)
        for name, function in self._functions.items():
            if name not in self._called:
                self._block(function.body, Certainty.POSSIBLE, True)

    def _block(self, block: Iterable[ast.AST], certainty: Certainty, deferred: bool) -> None:
        for node in block:
            self._statement(node, certainty, deferred)
            may_return = certainty is Certainty.CERTAIN and isinstance(node, (ast.If, ast.Try))
            if may_return and any(isinstance(each, ast.Return) for each in ast.walk(node)):
                certainty = Certainty.POSSIBLE

    def _statement(self, node: ast.AST, certainty: Certainty, deferred: bool) -> None:
        possible, imports = min(certainty, Certainty.POSSIBLE), self.facts.imports
        if isinstance(node, ast.Import):
            imports += [Import(alias.name, (), certainty, deferred) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = tuple(alias.name for alias in node.names)
            imports.append(Import("." * node.level + (node.module or ""), names, certainty, deferred))
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            self._block(node.body, possible, True)
        elif isinstance(node, ast.If):
            self._if(node, certainty, deferred)
        elif isinstance(node, ast.Try):
            self._block(node.body, Certainty.GUARDED if any(map(_swallows, node.handlers)) else certainty, deferred)
            self._block([*node.handlers, *node.orelse], possible, deferred)
            self._block(node.finalbody, certainty, deferred)
        elif isinstance(node, (ast.With, ast.ClassDef)):
            guarded = isinstance(node, ast.With) and any(_suppresses(item.context_expr) for item in node.items)
            self._block(node.body, Certainty.GUARDED if guarded else certainty, deferred)
        elif not isinstance(node, ast.expr) and (hasattr(node, "body") or hasattr(node, "cases")):
            self._block(ast.iter_child_nodes(node), possible, deferred)  # a loop, a handler or a match
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):  # a docstring says nothing
            self._expressions(node, certainty, deferred)

    def _if(self, node: ast.If, certainty: Certainty, deferred: bool) -> None:
        while True:  # a loop, since a chain of elif can be longer than Python's stack is deep
            holds = is_true(node.test)
            self._expressions(node.test, certainty, deferred)
            if holds is None:
                certainty = min(certainty, Certainty.POSSIBLE)
            if holds is not False:
                self._block(node.body, certainty, deferred)
            rest = [] if holds else node.orelse
            if not (len(rest) == 1 and isinstance(rest[0], ast.If)):
                return self._block(rest, certainty, deferred)
            node = rest[0]

    def _expressions(self, statement: ast.AST, certainty: Certainty, deferred: bool) -> None:
        for node in ast.walk(statement):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.facts.strings.add(node.value)
                if certainty is Certainty.CERTAIN:
                    self.facts.certain_strings.add(node.value)
            elif isinstance(node, (ast.Name, ast.Attribute)):
                self.facts.loads_globally |= last_name(node) == "RTLD_GLOBAL"
            elif isinstance(node, ast.Call):
                self._call(node, certainty, deferred)

    def _call(self, call: ast.Call, certainty: Certainty, deferred: bool) -> None:
        facts, name, first = self.facts, last_name(call.func), call.args[0] if call.args else None
        facts.loads |= name in _LOADERS
        facts.guards_loads |= name in _LOADERS and certainty is Certainty.GUARDED
        facts.lists_files |= name in _LISTERS
        if name in ("import_module", "__import__") and isinstance(first, ast.Constant):
            facts.imports.append(Import(str(first.value), (), certainty, deferred))
        is_local = isinstance(call.func, ast.Name) and name in self._functions
        if is_local and not deferred and self._called.get(name, 0) < certainty:
            self._called[name] = certainty
            self._block(self._functions[name].body, certainty, False)


def _catches(kinds: ast.expr | None) -> bool:
    if isinstance(kinds, ast.Tuple):
        return any(map(_catches, kinds.elts))
    return kinds is None or last_name(kinds) in _CATCH_FAILED_LOADS


def _swallows(handler: ast.ExceptHandler) -> bool:
    """Whether the handler hides a failed load. One that always raises or exits only rewords the failure."""
    return _catches(handler.type) and not _always_fails(handler.body)


def _always_fails(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_fails(last.body) and _always_fails(last.orelse)
    exits = isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) and last_name(last.value.func) == "exit"
    return exits or isinstance(last, ast.Raise)


def _suppresses(manager: ast.expr) -> bool:
    return isinstance(manager, ast.Call) and last_name(manager.func) == "suppress" and any(map(_catches, manager.args))
