"""Runs `torchhooks verify` in a user's shell or job."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...errors import UsageError
from ...findings.fault import Fault, not_checked
from ...findings.judging import judge
from ...findings.report import Report
from ...findings.waivers import Policy
from ...settings.layers import Settings
from ..doctor.caches import stale_locks
from ..doctor.examination import examine, extensions_of, importable
from ..doctor.probe import CannotStart, Python, probe
from .causes import why_no_gpu
from .device_code import device_code_faults
from .exercises import ACROSS_RANKS, Exercise, known_exercises
from .running import Stack
from .verification import Verification, verify_stack


class Choice(NamedTuple):
    packages: Sequence[str] = ()
    skip: Sequence[str] = ()  # globs for exercises, or "gpu"
    python: str | None = None


class Verified(NamedTuple):
    report: Report
    stack: Stack | None = None  # None if the packages cannot even be imported


def verify(choice: Choice, environment: Mapping[str, str], settings: Settings) -> Verified:
    names = list(dict.fromkeys(name.partition(".")[0] for name in map(importable, choice.packages)))
    known = [exercise for exercise in known_exercises(settings) if not exercise.only_if_used]
    _check_globs(choice.skip, [*known, Exercise(ACROSS_RANKS, "torch", "")])
    candidates = names or list(dict.fromkeys(exercise.package for exercise in known))
    try:
        python = probe(choice.python, ["torch", *candidates], environment, settings.trial_seconds)
    except CannotStart:
        return Verified(examine(names or ["torch"], choice.python, environment, settings))
    packages = [name for name in candidates if python.places[name]]
    absent = [name for name in names if name not in packages] if names or packages else ["torch"]
    if absent:
        return Verified(replace(examine(absent, choice.python, environment, settings), extra={"exercises": []}))
    here = [os.getcwd()] if os.getcwd() in python.path else []
    stack = Stack(python.command, environment, settings, python.places, here)
    exercises, faults = _chosen(known, packages, choice.skip)
    done = verify_stack(stack, exercises)
    if done.run.gpus and not names:  # the driver can judge extensions that have no exercise
        others = _other_extensions(stack, python, packages)
        stack, packages = replace(stack, places={**stack.places, **others}), [*packages, *others]
    faults += done.faults + _of_the_gpus(stack, packages, done, "gpu" not in choice.skip)
    if "torch:compile-extension" in map(str, exercises):
        faults += stale_locks(environment, stack.places["torch"])
    return Verified(_report(faults, done, stack), None if "torch" in done.unimportable else stack)


def _check_globs(skip: Sequence[str], known: Sequence[Exercise]) -> None:
    for glob in skip:
        if glob != "gpu" and not any(exercise.matches([glob]) for exercise in known):
            raise UsageError(f"--skip {glob} matches no exercise; give a name that verify prints, a glob, or gpu")


def _other_extensions(stack: Stack, python: Python, packages: Sequence[str]) -> dict[str, str]:
    names = [name for name in extensions_of(python, stack.environment, stack.settings)[0] if name not in packages]
    return probe(python.command, names, stack.environment, stack.settings.trial_seconds).places


def _chosen(
    known: Sequence[Exercise], packages: Sequence[str], skip: Sequence[str]
) -> tuple[list[Exercise], list[Fault]]:
    own = [exercise for exercise in known if exercise.package in packages]
    unknown = [name for name in packages if all(exercise.package != name for exercise in own)]
    exercises = [exercise for exercise in own if not exercise.matches(skip)]
    exercises += [Exercise("import", name, "", devices=["cpu"]) for name in unknown]
    if "gpu" in skip:
        exercises = [exercise._replace(devices=["cpu"] if "cpu" in exercise.devices else []) for exercise in exercises]
    left_out = [str(exercise) for exercise in own if exercise.matches(skip)]
    skipped = [not_checked("exercise", "--skip leaves them out", exercise=name) for name in left_out]
    return exercises, skipped + [not_checked("no_exercise", name) for name in unknown]


def _of_the_gpus(stack: Stack, packages: Sequence[str], done: Verification, are_wanted: bool) -> list[Fault]:
    run = done.run
    if not are_wanted:
        return [not_checked("switched_off", "all use of GPUs")]
    faults = device_code_faults(stack, packages, run.models)
    if run.back_end and not run.gpus:
        faults += why_no_gpu(run.gpu_start, stack) or [not_checked("no_gpu_to_use")]
    return faults


def _report(faults: Sequence[Fault], done: Verification, stack: Stack) -> Report:
    # Waivers and switches are for builds. Here somebody has asked whether the software works.
    report = judge(faults, Policy(can_waive=False), "shell")
    if done.unimportable:
        diagnosis = examine(done.unimportable, stack.python, stack.environment, stack.settings)
        unexplained = [
            not_checked("stage", f"the exercises of {name}", said="its import failed once")
            for name in done.unimportable
        ]
        report.findings += (
            judge(unexplained, stack.settings.policy._replace(can_waive=False), "shell") if diagnosis.ok else diagnosis
        ).findings
    version = done.run.torch.answer["version"] if done.run.torch.answer else ""
    about = {
        "host": os.uname().nodename,
        "python": stack.python,
        "torch": f"{version} in {os.path.dirname(stack.places['torch'])}" if version else "",
        "gpus": ", ".join(f"{gpu.name} ({gpu.target})" for gpu in done.run.models),
    }
    return replace(report, extra={"exercises": done.rows, "stack": about})
