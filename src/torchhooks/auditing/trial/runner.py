"""Runs trials side by side, each in a process of its own and under a time limit."""

from __future__ import annotations

import json
import logging
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from ...findings.fault import Fault, not_checked
from ...host.files import read_text
from ...host.redaction import redacted
from .confinement import confined_environment, confinement, outermost
from .outcome import Outcome, read_outcomes

_MOST_AT_ONCE = 8
_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_END = 0.01, 2.0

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


class Runner:
    def __init__(self, environment: Mapping[str, str], read_only: Sequence[str], seconds: float) -> None:
        """`seconds` is the limit for one step."""
        self.environment, self.seconds = environment, seconds
        self.read_only = outermost(read_only)
        self.gaps: list[Fault] = []  # the trials that could not be run to their end, or not be confined

    def run(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, dict[str, Outcome]]]:
        yield from ((trial, {}) for trial in trials if trial.is_empty)
        waiting, running = [trial for trial in reversed(trials) if not trial.is_empty], list[_Child]()
        at_once = min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE)
        with ExitStack() as children:  # whatever interrupts this ends them all
            while waiting or running:
                while waiting and len(running) < at_once:
                    trial = waiting.pop()
                    try:
                        running.append(children.enter_context(_Child(trial, self)))
                    except (OSError, subprocess.SubprocessError) as error:
                        self.gaps.append(not_checked("trial_failed", f"{trial.python} could not be started: {error}"))
                        yield trial, {}
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                for child in [each for each in running if each.is_over()]:
                    running.remove(child)
                    yield child.trial, self._collect(child)

    def _collect(self, child: _Child) -> dict[str, Outcome]:
        is_late = child.is_late
        if is_late:  # what an interruption then records is not the step's own outcome
            outcomes, is_whole = read_outcomes(child.folder, self.environment)
        child.end()
        if not is_late:
            outcomes, is_whole = read_outcomes(child.folder, self.environment)
        for outcome in (each for each in outcomes.values() if each.timed_out and not is_late):
            outcome.death = "SIGKILL"  # it was killed together with the process that would have recorded that
        if os.path.exists(f"{child.folder}/unconfined"):
            self.gaps.append(not_checked("unconfined"))
        if not is_whole:
            said = redacted(read_text(f"{child.folder}/output"), self.environment).strip().splitlines()
            reason = "it ran out of time" if is_late else said[-1] if said else "it gave no answer"
            self.gaps.append(not_checked("trial_failed", f"{child.trial.python}: {reason}"))
        for step, outcome in outcomes.items():
            log.debug("trial of %s: %s", step, "it works" if outcome.worked else outcome.said.strip() or "out of time")
        return outcomes


class _Child:
    def __init__(self, trial: Trial, runner: Runner) -> None:
        self.trial, self.seconds = trial, runner.seconds
        self._scratch = tempfile.TemporaryDirectory(prefix="torchhooks-trial-")
        self.folder = self._scratch.name
        program = read_text(os.path.join(os.path.dirname(__file__), "child.py"))
        try:
            with open(f"{self.folder}/plan.json", "w") as plan, open(f"{self.folder}/records", "w"):
                json.dump({**trial._asdict(), "read_only": runner.read_only}, plan)
            with open(f"{self.folder}/output", "ab") as output:
                self._process = subprocess.Popen(
                    [trial.python, "-B", "-c", program, self.folder],
                    env=runner.environment
                    if trial.directory
                    else confined_environment(runner.environment, self.folder),
                    cwd=trial.directory or self.folder,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=output,
                    start_new_session=True,
                    preexec_fn=confinement(runner.read_only, self.folder),
                )
        except BaseException:
            self._scratch.cleanup()
            raise
        self._read, self._deadline = 0, time.monotonic() + self.seconds

    def is_over(self) -> bool:
        with open(f"{self.folder}/records", "rb") as records:
            records.seek(self._read)
            new = records.read()
        self._read += len(new)
        if b'{"begins"' in new:
            self._deadline = time.monotonic() + self.seconds
        return self._process.poll() is not None or self.is_late

    @property
    def is_late(self) -> bool:
        return self._process.poll() is None and time.monotonic() > self._deadline

    def end(self) -> None:
        assert self._process.stdin
        if self._process.stdin.closed:
            return
        if self.trial.directory and self._process.poll() is None:
            self._interrupt()
        self._process.stdin.close()  # this tells the child to end every process that it has started
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _interrupt(self) -> None:
        """Gives a build in the user's cache the chance to remove its lock, on which the next import would hang."""
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(self._process.pid, signal.SIGINT)
            self._process.wait(_SECONDS_TO_END)

    def __enter__(self) -> _Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
        with suppress(OSError):
            self._scratch.cleanup()
