"""Reads the outcome of each step of a trial from the records that child.py leaves."""

import json
import os
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...host.files import read_text
from ...host.redaction import redacted

_LARGEST = 1 << 26
_MOST_OUTPUT = 4000


class Opening(NamedTuple):
    """A native file that Python was about to load."""

    name: str  # a path, or a name to search for
    is_global: bool
    step: str


@dataclass
class Outcome:
    step: str
    openings: list[Opening] = field(default_factory=list)  # all in its process so far; this step's come last
    mapped: set[str] = field(default_factory=set)  # the real paths that were mapped when the step ended
    errors: list[str] = field(default_factory=list)  # the exception, then those that led to it
    raised_in: str = ""  # the source file
    death: str = ""  # such as SIGSEGV, or "exit status 1"
    output: str = ""  # the start and end of what the step printed before it died
    has_ended: bool = False
    was_prepared: bool = True  # False if the import that should precede the file failed
    lacks_a_package: bool = False  # that import failed because some Python package is not installed

    def has_loaded(self, name: str) -> bool:
        if "/" in name:
            return os.path.realpath(name) in self.mapped
        return any(os.path.basename(path).startswith(name) for path in self.mapped)

    def has_tried(self, path: str) -> bool:
        return any(os.path.realpath(each.name) == os.path.realpath(path) for each in self.openings if "/" in each.name)

    @property
    def worked(self) -> bool:
        return self.has_ended and not (self.errors or self.death)

    @property
    def timed_out(self) -> bool:
        return not (self.has_ended or self.death)

    @property
    def said(self) -> str:
        return "\n".join([*self.errors, self.death, self.output])


def read_outcomes(folder: str, environment: Mapping[str, str]) -> tuple[dict[str, Outcome], bool]:
    """Returns the last outcome of each step, and whether the records account for the whole trial."""
    outcomes: dict[str, Outcome] = {}
    current = imported = Outcome("", has_ended=True)
    in_fork, output_start, is_done = False, 0, False
    for line in read_text(f"{folder}/records", _LARGEST).split("\n")[:-1]:
        event = json.loads(line)
        if "begins" in event:
            current = outcomes[event["begins"]] = Outcome(event["begins"], list(current.openings), set(current.mapped))
            imported, output_start = imported if in_fork else current, event["output"]
        elif "opens" in event:
            current.openings.append(Opening(event["opens"], bool(event["flags"] & os.RTLD_GLOBAL), current.step))
        elif "mapped" in event:
            current.mapped.update(event["mapped"])
            current.errors = [redacted(each, environment) for each in event.get("errors", ())]
            current.has_ended = "ends" in event
            current.raised_in = event.get("source", "")
        elif "first_failed" in event:
            current.was_prepared, current.lacks_a_package = False, event["first_failed"] == "ModuleNotFoundError"
        elif "done" in event:
            is_done = True
        elif "forks" in event:
            in_fork = True
        else:
            # A crash while Python exits counts against the last import.
            if not current.has_ended or (event["status"] and event.get("last") and not current.errors):
                current.death = death_of(event["status"])
                current.output = redacted(_output(folder, output_start, event["output"]), environment)
            current, in_fork = imported, False
    has_timed_out = any(each.timed_out for each in outcomes.values())
    return outcomes, is_done or bool(imported.step and imported.death) or has_timed_out


def death_of(status: int) -> str:
    if os.WIFSIGNALED(status):
        return {each.value: each.name for each in signal.Signals}.get(os.WTERMSIG(status), "a signal")
    return f"exit status {os.WEXITSTATUS(status)}"


def _output(folder: str, start: int, end: int) -> str:
    """Returns the start of a step's output, where a C++ exception is named, and its end."""
    with open(f"{folder}/output", "rb") as file:
        head = os.pread(file.fileno(), max(min(end - start, _MOST_OUTPUT), 0), start)
        rest = max(start + len(head), end - _MOST_OUTPUT)
        tail = os.pread(file.fileno(), max(end - rest, 0), rest)
    if rest > start + len(head):  # half a line might hold half a secret
        head, tail = head[: head.rfind(b"\n") + 1], tail.partition(b"\n")[2]
    return (head + tail).decode(errors="replace")
