"""Chooses the exercises for a stack, runs them, and turns their results into faults and the rows of a report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...binary.loader.files import Files
from ...findings.fault import Fault, not_checked
from ...findings.versions import is_in_range
from ...host.files import is_for_lack_of_space
from ...host.python.distributions import Distributions
from ...host.python.packages import Packages
from .causes import causes_of_failure
from .exercises import Exercise
from .running import CPU, Device, Result, Run, Stack, run_exercises


class Failure(NamedTuple):
    exercise: Exercise
    device: Device
    fault: Fault


class Verification(NamedTuple):
    run: Run
    rows: list[dict[str, Any]]  # one for each exercise and device, as in the JSON report
    failures: list[Failure]
    skipped: list[Fault]  # or unchecked, if none could run
    unimportable: list[str]  # the packages whose import failed

    @property
    def faults(self) -> list[Fault]:
        return [*(failure.fault for failure in self.failures), *self.skipped]


def verify_stack(stack: Stack, exercises: Sequence[Exercise], on_loopback: bool = True) -> Verification:
    outdated = list(_for_other_releases(stack, exercises))
    try:
        run = run_exercises(stack, [exercise for exercise in exercises if exercise not in outdated], on_loopback)
    except OSError as error:
        if not is_for_lack_of_space(error):
            raise
        unchecked = not_checked("no_space", "the exercises", said=error.strerror)
        return Verification(Run(Result(), Result(), []), [], [], [unchecked], [])
    done = Verification(run, [], [], [], ["torch"] if run.torch.status == "failed" else [])
    written_for = [
        (exercise, CPU, Result("skipped", said=f"it is for releases {exercise.versions}")) for exercise in outdated
    ]
    for exercise, device, result in [*run.results, *written_for]:
        if result.in_import and exercise.package not in done.unimportable:
            done.unimportable.append(exercise.package)
        if result.lacks_a_name and exercise.is_shipped:
            result = Result("skipped", said="it is for another release")
        if result.status != "skipped" and {"torch", exercise.package}.intersection(done.unimportable):
            result = Result()
        elif result.status == "skipped":
            done.skipped.append(not_checked("exercise", result.said, exercise=str(exercise)))
        elif result.status != "ok":
            faults = _faults(exercise, result, stack)
            fails = f"{exercise} on {'the CPU' if device == CPU else device.name}"
            done.failures.extend(Failure(exercise, device, replace(fault, fails=fails)) for fault in faults)
            result = replace(result, status="unchecked" if faults[0].is_unchecked else "failed")
        row = {"package": exercise.package, "name": exercise.name, "device": device.name}
        done.rows.append({**row, "status": result.status, "seconds": result.seconds})
    return done


def _faults(exercise: Exercise, result: Result, stack: Stack) -> list[Fault]:
    if result.status == "unchecked":
        return [not_checked("killed", "an exercise", said="it left no result")]
    return causes_of_failure(exercise, result, stack)


def _for_other_releases(stack: Stack, exercises: Iterable[Exercise]) -> Iterator[Exercise]:
    files = Files()
    distributions = Distributions(files, Packages(files))
    for exercise in exercises:
        owner = distributions.owning_package(stack.places[exercise.package]) if exercise.versions else None
        if owner and not is_in_range(owner.version, exercise.versions):
            yield exercise
