"""Runs a failed command again with each likely remedy, on a copy of its output. Nothing is applied to the build."""

from __future__ import annotations

import os
import pickle
import re
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple

from ...findings.remedy import Remedy
from ...host.children import Child
from ...host.files import read_bytes
from ...host.redaction import redacted
from ..running_build import RunningBuild
from .changes import Change, Surroundings, changed, changes_for
from .failures import Failure, failures_in
from .memory import ran_out_of_memory, without_colours

_MOST_SECONDS = 180
_MOST_CHANGES = 3  # one remedy may bring the next error to light
_MOST_TRIES = 12
_LONGEST_ERROR = 160
_ERROR = re.compile(r"^.*(?:error\b|fatal|undefined (?:reference|symbol)|cannot find -l).*", re.M)
_SIDE_OUTPUT = re.compile(r"-Wl,--?(Map|dependency-file|out-implib)[=,].*")


class Trial(NamedTuple):
    """What came of trying to mend one failed command."""

    said: str  # by the command as it stood
    others: Sequence[str]  # by the commands that failed beside it
    remedy: Remedy | None
    useless: Sequence[tuple[Change, str]]  # the changes that did not mend it, each with any error that came next


def try_fixes(running: RunningBuild) -> None:
    """Tries to mend the first command that has failed, and leaves the result in the session's directory."""
    failures = [failure for failure in failures_in(running.folder) if os.path.isdir(failure.command.folder)]
    earlier = trial_in(running.folder)
    if not (failures and failures[0].command.output and _ERROR.search(failures[0].said)) or ran_out_of_memory(
        1, failures[0].said
    ):
        return
    said = [redacted(failure.said, failure.environment) for failure in failures]
    if earlier and earlier.said == said[0]:
        return
    with tempfile.TemporaryDirectory(prefix="torchhooks-") as scratch:
        trier = _Trier(Surroundings(running, failures[0]), scratch)
        changes = trier.mend(failures[0], [])
    remedy = trier.surroundings.remedy_for(changes) if changes else None
    with open(f"{running.folder}/tried.new", "wb") as file:
        pickle.dump(Trial(said[0], said[1:], remedy, [] if changes else trier.useless), file)
    os.replace(file.name, f"{running.folder}/tried")


def trial_in(session: str) -> Trial | None:
    saved = read_bytes(f"{session}/tried", 1 << 28)
    return pickle.loads(saved) if saved else None


class _Trier:
    def __init__(self, surroundings: Surroundings, scratch: str) -> None:
        self.surroundings, self.scratch = surroundings, scratch
        self.useless: list[tuple[Change, str]] = []
        self._deadline, self._tries = time.monotonic() + _MOST_SECONDS, 0

    def mend(self, failure: Failure, made: Sequence[Change]) -> Sequence[Change]:
        """Returns the changes with which the command succeeds, or none."""
        for change in changes_for(failure, self.surroundings, self._run):
            if change in made:
                continue
            after = changed(failure, change)
            status, said = self._run(after)
            if status == 0:
                # A command that fails only now and then would make any remedy look right.
                return [*made, change] if self._run(self.surroundings.failure)[0] else []
            if status is None:
                break
            has_moved_on = _first_error(failure.said) not in said and not after._replace(said=said).refuses_a_flag
            has_moved_on |= change.only_removes and change.removed not in said
            goes_deeper = has_moved_on and len(made) + 1 < _MOST_CHANGES
            if goes_deeper and (changes := self.mend(after._replace(said=said), [*made, change])):
                return changes
            if not made:
                then = redacted(_first_error(said).rpartition("/")[2], failure.environment)[:_LONGEST_ERROR]
                self.useless.append((change, then if has_moved_on else ""))
        return []

    def _run(self, failure: Failure) -> tuple[int | None, str]:
        self._tries += 1
        seconds = self._deadline - time.monotonic()
        if seconds <= 0 or self._tries > _MOST_TRIES:
            return None, ""
        command = failure.command
        output = f"{self.scratch}/{os.path.basename(command.output)}"
        places = {"-o": output, "-MF": f"{output}.d", "--dependency-output": f"{output}.d"}
        pairs = zip(("", *command.words), command.words)
        words = [places.get(before, word) for before, word in pairs if not _SIDE_OUTPUT.fullmatch(word)]
        try:
            environment = {**failure.environment, "TORCHHOOKS_SESSION": ""}
            finished = Child(words, environment, cwd=command.folder).finish(seconds)
        except OSError:
            return None, ""
        return finished.status, without_colours(os.fsdecode(finished.errors + finished.output))


def _first_error(said: str) -> str:
    found = _ERROR.search(said)
    return found[0] if found else said
