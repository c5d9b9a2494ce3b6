"""Reads the outcome of each step of a trial from the records that child.py leaves."""

from __future__ import annotations

import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...host.redaction import redacted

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
        return os.path.realpath(path) in (os.path.realpath(name) for name, *_ in self.openings if "/" in name)

    @property
    def worked(self) -> bool:
        return self.has_ended and not (self.errors or self.death)

    @property
    def timed_out(self) -> bool:
        return not (self.has_ended or self.death)

    @property
    def said(self) -> str:
        return "\n".join([*self.errors, self.death, self.output])


def read_outcomes(
    events: Sequence[dict[str, Any]], status: int | None, folder: str, environment: Mapping[str, str]
) -> tuple[dict[str, Outcome], bool]:
    """Returns the last outcome of each step, and whether the records account for the whole trial.

    `status` is that of the trial's Python, or None if it is still running.
    """
    if status is not None:
        events = [*events, {"status": status, "last": True}]
    outcomes: dict[str, Outcome] = {}
    current = imported = Outcome("", has_ended=True)
    in_fork, output_start, is_done = False, 0, False
    for event in events:
        if "begins" in event:
            current = outcomes[event["begins"]] = Outcome(event["begins"], list(current.openings), set(current.mapped))
            imported, output_start = imported if in_fork else current, event["output"]
        elif "opens" in event:
            current.openings.append(Opening(event["opens"], bool(event["flags"] & os.RTLD_GLOBAL), current.step))
        elif "ends" in event:
            current.mapped.update(event["mapped"])
            current.errors = [redacted(error, environment) for error in event["errors"]]
            current.has_ended, current.raised_in = True, event["source"]
        elif "mapped" in event:  # it may come after the step's end, from a thread or an exit handler
            current.mapped.update(event["mapped"])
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
                current.output = redacted(_output(folder, output_start, event.get("output")), environment)
            current, in_fork = imported, False
    has_timed_out = any(outcome.timed_out for outcome in outcomes.values())
    return outcomes, is_done or bool(imported.step and imported.death) or has_timed_out


def death_of(status: int) -> str:
    """Puts an exit status into words. A negative one stands for a signal."""
    if status < 0:
        return {number.value: number.name for number in signal.Signals}.get(-status, "a signal")
    return f"exit status {status}"


def _output(folder: str, start: int, end: int | None) -> str:
    """Returns the start of a step's output, where a C++ exception is named, and its end."""
    with open(f"{folder}/output", "rb") as file:
        end = file.seek(0, os.SEEK_END) if end is None else end
        head = os.pread(file.fileno(), max(min(end - start, _MOST_OUTPUT), 0), start)
        rest = max(start + len(head), end - _MOST_OUTPUT)
        tail = os.pread(file.fileno(), max(end - rest, 0), rest)
    if rest > start + len(head):  # half a line might hold half a secret
        head, tail = head[: head.rfind(b"\n") + 1], tail.partition(b"\n")[2]
    return (head + tail).decode(errors="replace")
