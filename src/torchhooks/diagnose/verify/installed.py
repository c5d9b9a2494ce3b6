"""Runs the exercises of the packages in one installation, for a build or for `site`."""

import glob
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ...auditing.request import Request
from ...errors import UsageError
from ...findings.fault import Fault, not_checked
from ...findings.remedy import Advice
from ...findings.severity import Grade
from ...host.python.distributions import normal_name
from ..doctor.probe import CannotStart, probe
from .causes import LOADER_CODES, was_given_a_gpu, why_no_gpu
from .device_code import device_code_faults
from .exercises import Exercise, known_exercises
from .running import CPU, Stack
from .verification import Failure, Verification, verify_stack

_STOPS_A_BUILD = ("crash", "missing-device-code", *LOADER_CODES)


class UnusedDependency(NamedTuple):
    package: str
    dependency: str


def verify_installation(request: Request) -> tuple[list[Fault], list[dict[str, Any]]]:
    """Returns the faults and the report's rows. A failed import is left out, since the trial has already judged it."""
    exercises, own = _own_exercises(request)
    if not (exercises and request.python):
        return [], []
    folders = sorted(set(map(os.path.dirname, own.values())))
    try:
        torch = probe(request.python, ["torch"], request.environment, request.settings.trial_seconds).places["torch"]
    except (CannotStart, UsageError):
        return [not_checked("stage", "the exercises", said=f"{request.python} does not start")], []
    settings = replace(request.settings, cuda_cc=(), amdgpu=()) if not request.gpus else request.settings
    places = {"torch": torch, **own}
    stack = Stack(request.python, request.environment, settings, places, folders, request.paths)
    done = verify_stack(stack, exercises)
    faults = [fault for failure in done.failures for fault in _weighed(failure, request)] + done.skipped
    faults += [not_checked("exercise", "the import fails on this node", exercise=name) for name in done.unimportable]
    if done.run.back_end and not done.run.gpus:
        must_start = was_given_a_gpu(stack) and not request.is_in_a_build
        why = [replace(fault, file=torch) for fault in why_no_gpu(done.run.gpu_start, stack)] if must_start else []
        faults += why or [not_checked("no_gpu_to_use")]
    if done.run.gpus and not request.is_in_a_build:
        faults += _refused_by_the_driver(stack, list(own), done)
    return faults, [row for row in done.rows if not {"torch", row["package"]} & {*done.unimportable}]


def _own_exercises(request: Request) -> tuple[list[Exercise], dict[str, str]]:
    """Returns the exercises, and where each of their packages is."""
    tops = [glob.escape(path) for path in request.paths]
    folders = [folder for top in tops for folder in glob.glob(f"{top}/lib*/python*/*-packages")]
    ruled_out = set(map(normal_name, request.never_import))
    dependencies = request.settings.recipe.dependency_names
    exercises, places = [], {}
    for exercise in known_exercises(request.settings):
        names = [glob.escape(f"{folder}/{exercise.package}") for folder in folders]
        found = [path for name in names for end in ("", ".py", ".*so") for path in glob.glob(name + end)]
        is_wanted = ruled_out.isdisjoint(["*", normal_name(exercise.package)])
        if (
            found
            and is_wanted
            and _is_selected(found[0], request)
            and (exercise.used_among(dependencies) or not exercise.only_if_used)
        ):
            exercises.append(exercise)
            places[exercise.package] = found[0]
    return exercises, places


def _is_selected(place: str, request: Request) -> bool:
    """Whether the request covers the package. An extension with settings of its own has a request of its own."""
    binaries = glob.iglob(f"{glob.escape(place)}/**/*.so", recursive=True)
    return request.only is None or request.only(next(binaries, place))


def _weighed(failure: Failure, request: Request) -> Iterator[Fault]:
    """Yields the fault as an error only if it is the software's own, and not that of this node's job or compilers."""
    exercise, device, fault = failure
    if fault.code == "missing-feature":
        if dependency := exercise.used_among(request.settings.recipe.dependency_names):
            cause, facts = UnusedDependency(exercise.package, dependency), {"advice": fault.facts.get("advice", "")}
            yield Fault(fault.code, cause, (Advice(),), fault.file, facts=facts, grade=Grade.SEEN, fails=fault.fails)
        else:
            yield not_checked("exercise", "the package was built without that feature", exercise=str(exercise))
    elif request.is_in_a_build:
        stops = fault.code in _STOPS_A_BUILD and device == CPU and not exercise.compiles
        yield fault if stops else fault.as_a_risk()
    elif fault.code == "disk-full":  # all of its caches are in TMPDIR
        yield not_checked("no_space", f"the exercise {exercise}", said="")
    else:
        is_the_nodes = fault.code in ("run-time-compiler", "job-environment")
        yield fault.as_a_risk() if is_the_nodes else fault


def _refused_by_the_driver(stack: Stack, packages: list[str], done: Verification) -> list[Fault]:
    return [fault for fault in device_code_faults(stack, packages, done.run.models) if fault.grade is Grade.SEEN]
