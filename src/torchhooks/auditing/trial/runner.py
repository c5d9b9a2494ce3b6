"""Runs trials side by side, each in a process of its own and under a time limit."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ...findings.fault import Fault, not_checked
from ...host.children import Child
from ...host.files import read_text
from ...host.redaction import redacted
from .confinement import confined_environment, outermost
from .launch import SECONDS_BETWEEN_LOOKS, Records, launch, scratch_directory
from .outcome import Outcome, read_outcomes

_MOST_AT_ONCE = 8
_PROGRAM = os.path.join(os.path.dirname(__file__), "child.py")

log = logging.getLogger(__name__)


class Step(NamedTuple):
    path: str  # the file to load
    first: str = ""  # a module to import first; its failure is ignored
    module: str = ""  # the file's own module name, to import after loading it


class Trial(NamedTuple):
    python: str
    folders: tuple[str, ...]  # directories to add to sys.path
    imports: tuple[str, ...]  # in order, until one fails
    then: tuple[tuple[Step, ...], ...] = ()  # each tuple runs in a fresh fork, made after the imports
    last: tuple[str, ...] = ()  # imports after those, each of which is tried even if an earlier one fails
    directory: str = ""  # if given, the trial runs there and with the user's own caches, as the user's Python would

    @property
    def is_empty(self) -> bool:
        return not (self.imports or any(self.then))


class _Running(NamedTuple):
    trial: Trial
    child: Child
    scratch: str
    records: Records

    def end(self) -> None:
        if self.trial.directory:  # a build in the user's cache must remove its lock, or the next import would hang
            self.child.interrupt()
        self.child.end()


class Runner:
    def __init__(self, environment: Mapping[str, str], read_only: Sequence[str], seconds: float) -> None:
        """`seconds` is the limit for one step."""
        self.environment, self.seconds = environment, seconds
        self.read_only = outermost(read_only)
        self.gaps: list[Fault] = []  # the trials that could not be run to their end, or not be confined

    def run(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, dict[str, Outcome]]]:
        yield from ((trial, {}) for trial in trials if trial.is_empty)
        waiting, running = [trial for trial in reversed(trials) if not trial.is_empty], list[_Running]()
        at_once = min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE)
        with ExitStack() as cleanup:  # whatever interrupts this ends them all
            while waiting or running:
                while waiting and len(running) < at_once:
                    trial = waiting.pop()
                    try:
                        running.append(self._start(trial, cleanup))
                    except OSError as error:
                        self.gaps.append(not_checked("trial_failed", f"{trial.python} could not be started: {error}"))
                        yield trial, {}
                time.sleep(SECONDS_BETWEEN_LOOKS)
                for started in list(filter(self._is_over, running)):
                    running.remove(started)
                    yield started.trial, self._collect(started)

    def _start(self, trial: Trial, cleanup: ExitStack) -> _Running:
        scratch = cleanup.enter_context(scratch_directory("trial"))
        environment = self.environment if trial.directory else confined_environment(self.environment, scratch)
        plan = {**trial._asdict(), "read_only": self.read_only}
        child = cleanup.enter_context(launch(trial.python, _PROGRAM, plan, scratch, environment, trial.directory))
        child.allow(self.seconds)
        started = _Running(trial, child, scratch, Records(scratch))
        cleanup.callback(started.end)
        return started

    def _is_over(self, started: _Running) -> bool:
        if any("begins" in event for event in started.records.read_new()):
            started.child.allow(self.seconds)
        return started.child.is_over

    def _collect(self, started: _Running) -> dict[str, Outcome]:
        trial, child, scratch, records = started
        status = child.status
        records.read_new()  # before the end: what an interruption records is not the step's own outcome
        started.end()
        outcomes, is_whole = read_outcomes(records.events, status, scratch, self.environment)
        if os.path.exists(f"{scratch}/unconfined"):
            self.gaps.append(not_checked("unconfined"))
        if not is_whole:
            said = redacted(read_text(f"{scratch}/output"), self.environment).strip().splitlines()
            reason = "it ran out of time" if status is None else said[-1] if said else "it gave no answer"
            self.gaps.append(not_checked("trial_failed", f"{trial.python}: {reason}"))
        for step, outcome in outcomes.items():
            log.debug("trial of %s: %s", step, "it works" if outcome.worked else outcome.said.strip() or "out of time")
        return outcomes
