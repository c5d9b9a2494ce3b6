"""Finds why an exercise failed: from how its process ended, from what it printed, and from the audit."""

from __future__ import annotations

import glob
import os
import re
from dataclasses import replace
from typing import NamedTuple

from ...auditing.auditor import find_faults
from ...auditing.request import Request
from ...auditing.trial.explanation import PROGRAM_FAULTS, OtherProcessor
from ...findings.fault import Fault, not_checked
from ...findings.severity import Grade, Role
from ..doctor.causes import from_the_message
from .exercises import Exercise
from .running import Result, Stack

LOADER_CODES = (
    *("missing-library", "shadowed-library", "library-too-old", "unreadable-file"),
    *("undefined-symbol", "underlinked", "abi-mismatch"),
)
_ENDED_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT", "SIGALRM", "SIGXCPU", "SIGXFSZ")
_STARVED = re.compile("Resource temporarily unavailable|Cannot allocate memory|bad_alloc|No space left on device")
_LONGEST_QUOTE = 300


class ExerciseFails(NamedTuple):
    exercise: str
    said: str


class ExerciseCrashes(NamedTuple):
    exercise: str
    death: str


class GpuOutOfReach(NamedTuple):
    said: str


def causes_of_failure(exercise: Exercise, result: Result, stack: Stack) -> list[Fault]:
    place, step = stack.places[exercise.package], f"the exercise {exercise}"
    if result.is_late:
        frames = re.findall(r'File "(.*)", line (\d+) in (.*)', result.output)
        waits = "{2}, at {0}:{1}".format(*frames[0]) if frames else ""
        return [not_checked("exercise_hangs", step, place, seconds=exercise.seconds(stack.settings), waits=waits)]
    is_starved = result.death and _STARVED.search(result.output)
    if result.death in _ENDED_FROM_OUTSIDE or is_starved:
        return [not_checked("killed", step, place, said=_last_words(result) or result.death)]
    if result.death == "SIGILL":
        facts = {"step": step, "sign": "it dies of SIGILL, an illegal instruction", "said": ""}
        return [Fault("crash", OtherProcessor(place), file=place, facts=facts, grade=Grade.SEEN)]
    told = []
    if result.death not in PROGRAM_FAULTS:
        told = from_the_message(result.output, stack.settings, stack.environment, stack.places["torch"])
    if told and told[0].code in (*LOADER_CODES, "missing-feature"):
        told = _from_the_audit(place, result, stack) or told
    if told := [fault for fault in told if fault.code != "crash"]:
        return [replace(fault, file=fault.file or place) for fault in told]
    if result.death.startswith("SIG"):
        cause = ExerciseCrashes(str(exercise), result.death)
        return [Fault("crash", cause, file=place, facts={"said": _last_words(result)}, grade=Grade.SEEN)]
    said = " ".join((result.said or f"{result.death} {_last_words(result)}").split())[:_LONGEST_QUOTE]
    return [Fault("exercise-failed", ExerciseFails(str(exercise), said), file=place, grade=Grade.SEEN)]


def _last_words(result: Result) -> str:
    lines = result.output.partition("Fatal Python error")[0].strip().splitlines()
    return "; ".join(line.strip()[:_LONGEST_QUOTE] for line in lines[-2:])


def _from_the_audit(place: str, result: Result, stack: Stack) -> list[Fault]:
    """Returns the package's loader faults whose file or library the failure mentions."""

    def is_mentioned(fault: Fault) -> bool:
        stems = (re.match(r"(?:lib)?([a-zA-Z]*)", os.path.basename(path)) for path in (fault.file, fault.library))
        names = [stem[1] for stem in stems if stem and len(stem[1]) > 2]
        return any(re.search(rf"(?i)(?<![a-z])(lib)?{name}(?![a-z])", result.said or result.output) for name in names)

    faults = find_faults(Request([place], stack.environment, stack.settings, stack.python)).faults
    found = [fault for fault in faults if fault.code in LOADER_CODES and fault.role is not Role.OPTIONAL]
    return [replace(fault.as_the_cause(), consequence="") for fault in filter(is_mentioned, found)]


def was_given_a_gpu(stack: Stack) -> bool:
    """Slurm lists a job's GPUs only if it knows their device files, but it always counts them."""
    count = stack.environment.get("SLURM_GPUS_ON_NODE", "0")
    return count not in ("", "0") or any(map(stack.environment.get, ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")))


def why_no_gpu(start: Result, stack: Stack) -> list[Fault]:
    """Returns faults only where a GPU is present or was asked for. A login node without one is as it should be."""
    if not (was_given_a_gpu(stack) or glob.glob("/dev/nvidia[0-9]*") or os.path.exists("/dev/kfd")):
        return []
    names = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    facts = {"variables": [f"{name}={stack.environment[name]!r}" for name in names if name in stack.environment]}
    said = " ".join((start.said or start.death).split())[:_LONGEST_QUOTE]
    told = from_the_message(start.output, stack.settings, stack.environment)
    own = Fault("job-environment", GpuOutOfReach(said), facts=facts, grade=Grade.SEEN)
    return [fault for fault in told if fault.code in ("cuda-stub", "driver-too-old")] or [own]
