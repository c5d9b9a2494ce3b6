"""Runs the site's module tool, and reads its answer. The answer is Python, which is parsed and never executed."""

from __future__ import annotations

import ast
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..children import Child
from ..python.source import parse
from ..redaction import redacted

_LONGEST_COMPLAINT = 1 << 20


class Answer(NamedTuple):
    changes: dict[str, str | None]  # None unsets a variable
    complaint: str = ""
    is_refusal: bool = False
    timed_out: bool = False

    def applied_to(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in {**environment, **self.changes}.items() if value is not None}


class ModuleTool(NamedTuple):
    command: str
    is_lmod: bool

    @classmethod
    def find(cls, environment: Mapping[str, str]) -> ModuleTool | None:
        """Finds the tool as the shell's `module` function does."""
        if environment.get("LMOD_CMD"):
            return cls(environment["LMOD_CMD"], is_lmod=True)
        home = environment.get("MODULESHOME")  # Modules 3.2 and 4.0 set only this
        older = [f"{home}/{name}" for name in ("libexec/modulecmd.tcl", "bin/modulecmd")] if home else []
        command = environment.get("MODULES_CMD") or next(filter(os.path.isfile, older), "")
        return cls(command, is_lmod=False) if command else None

    def start(self, words: Sequence[str], environment: Mapping[str, str], **options: Any) -> Child:
        return Child([self.command, "python", *words], environment, **options)

    def ask(self, words: Sequence[str], environment: Mapping[str, str], seconds: float) -> Answer:
        return answer_of(self.start(words, environment).finish(seconds), environment)


def answer_of(finished: tuple[int | None, bytes, bytes], environment: Mapping[str, str]) -> Answer:
    status, output, errors = finished
    if status is None:
        return Answer({}, is_refusal=True, timed_out=True)
    answer = _parse_answer(output, errors[:_LONGEST_COMPLAINT])
    return Answer(answer.changes, redacted(answer.complaint, environment), answer.is_refusal or status != 0)


def _parse_answer(output: bytes, errors: bytes) -> Answer:
    """Parses line by line, since a module file may print anything. Environment Modules exits with 0 when it refuses."""
    changes: dict[str, str | None] = {}
    is_refusal = False
    for line in output.split(b"\n"):
        is_refusal |= line.startswith(b"_mlstatus = False")
        if b"os.environ" not in line:
            continue
        # A byte of a path that is not UTF-8 becomes the escape for what os.fsdecode makes of it.
        for statement in parse(os.fsdecode(line).encode(errors="backslashreplace")).body:
            if isinstance(statement, (ast.Assign, ast.Delete)) and isinstance(statement.targets[0], ast.Subscript):
                with suppress(ValueError):
                    value = str(ast.literal_eval(statement.value)) if isinstance(statement, ast.Assign) else None
                    changes[str(ast.literal_eval(statement.targets[0].slice))] = value
    return Answer(changes, errors.decode(errors="replace"), is_refusal)


def entries(environment: Mapping[str, str], name: str) -> list[str]:
    return [entry for entry in environment.get(name, "").split(":") if entry]
