"""Answers python/extensions.py: which of the extensions' commands to run first, and which need not run at all."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Mapping
from typing import Any

from ...findings.wording.phrases import count
from ...host.files import read_text
from ..cmake.generated import LARGEST, Compile, split_command
from ..resuming.restoring import restore_for_setuptools
from ..running_build import RunningBuild
from .choice import Hints, choose
from .includes import Scanner
from .rounds import say

_RULES = "rule first\n  command = $line\nrule first_with_headers\n  command = $line\n  depfile = $out.d\n  deps = gcc\n"


def answer(running: RunningBuild, exchange: str, build_temp: str, driver: str) -> None:
    done, record = restore_for_setuptools(running, build_temp, uses_ninja=driver == "ninja")
    lines = _lines_by_object(read_text(f"{exchange}/commands", LARGEST) or "[]") if running.compiles_first else {}
    if driver == "ninja":  # only there does it share its logs with the real build
        lines = {path: found for path, found in lines.items() if found[1] == build_temp}
    commands = {path: Compile(tuple(split_command(line, folder)), folder) for path, (line, folder) in lines.items()}
    roots = [os.getcwd(), *filter(None, [running.build.source])]
    chosen = choose(commands, {}, Scanner(roots), Hints(running.history.failed, running.build.patched))
    facts: dict[str, Any] = {"done": done, "record": record}
    if chosen:
        if driver == "ninja":  # Ninja waits for the last of these, so no job should be without one
            jobs = running.environment.get("MAX_JOBS", "")
            spare = (int(jobs) if jobs.isdigit() else len(os.sched_getaffinity(0))) - len(chosen)
            chosen += [path for path in commands if path not in chosen][: max(spare, 0)]
        say(f"compiling {count(len(chosen), 'source')} first, as the most likely to fail")
        facts["first"] = [shlex.split(lines[path][0]) for path in chosen]
        facts["manifest"] = _RULES + "".join(_statement(commands[path], lines[path][0]) for path in chosen)
    with open(f"{exchange}/answer", "w") as file:
        json.dump(facts, file)


def _lines_by_object(listed: str) -> Mapping[str, tuple[str, str]]:
    """Returns the commands that may run early. Extensions that share a source overwrite each other's object."""
    lines, seen = {}, set()
    for line, folder, is_optional in json.loads(listed):
        command = Compile(tuple(split_command(line, folder)), folder)
        if command.output not in seen and not (is_optional or os.path.exists(command.output)) and command.source:
            lines[command.output] = (line, folder)
        seen.add(command.output)
    return {path: found for path, found in lines.items() if path}


def _statement(command: Compile, line: str) -> str:
    def escaped(path: str) -> str:
        return path.replace("$", "$$").replace(" ", "$ ").replace(":", "$:")

    has_headers = f"{command.output}.d" in command.words
    rule = "first_with_headers" if has_headers else "first"
    return f"build {escaped(command.output)}: {rule} {escaped(command.source)}\n  line = {line.replace('$', '$$')}\n"
