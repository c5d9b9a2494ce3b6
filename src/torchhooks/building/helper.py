"""The process that a running build starts at a stage. It saves the faults that it finds in the session's directory."""

from __future__ import annotations

import glob
import importlib
import os
import pickle
import sys
from collections.abc import Sequence

from ..findings.fault import Fault, our_bug
from ..findings.report import Finding, errors_in
from ..findings.wording.phrases import plain
from ..host.files import read_stream
from .cmake.generated import Project, project_around, read_project
from .cmake.goals import Goals, of_cmake_build, of_running_build
from .early_checks import run_checks
from .running_build import RunningBuild
from .stages import Stage

STOP, INTERRUPTED = 3, 130
# At these stages the helper has work to do, and no check.
_TASKS = {
    Stage.COMPILE_FIRST: ".compiling.order.plan_next_round",
    Stage.EXTENSIONS: ".compiling.with_setuptools.answer",
    Stage.SUITES: ".resuming.suites.answer",
    Stage.FAILURE: ".compiling.fixes.try_fixes",
}


def main(folder: str, stage: str, *arguments: str) -> int:
    try:
        return _run(folder, Stage(stage), arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        sys.exit(f"torchhooks: cannot use {folder}: {error.strerror}")


def _run(folder: str, stage: Stage, arguments: Sequence[str]) -> int:
    with open(f"{folder}/build.pickle", "rb") as file:
        running: RunningBuild = pickle.load(file)
    theirs = {f"LD_{name}": os.environ.get(f"TORCHHOOKS_{name}", "") for name in ("LIBRARY_PATH", "PRELOAD")}
    try:
        faults = _check(running._replace(environment={**os.environ, **theirs}), stage, arguments)
    except Exception as error:
        faults = [our_bug(error, f"the {stage.value} check")]
    if not faults:
        return 0
    name = os.urandom(8).hex()
    with open(f"{folder}/{name}", "wb") as found:
        pickle.dump(faults, found)
    os.rename(found.name, f"{folder}/found-{name}")  # a full disk must not leave half a file under that name
    errors = _errors(faults, running)
    for finding in errors:
        print(f"torchhooks stops the build: {plain(finding.summary)}", file=sys.stderr)
        with open(f"{folder}/stopped", "a") as stopped:
            print(finding.code, file=stopped)
    return STOP if errors else 0


def _errors(faults: list[Fault], running: RunningBuild) -> list[Finding]:
    if not faults:
        return []
    from ..findings.judging import judge  # a helper that finds nothing starts faster without it

    return errors_in(judge(faults, running.settings.policy, running.build.tool).findings)


def _check(running: RunningBuild, stage: Stage, arguments: Sequence[str]) -> list[Fault]:
    if stage in _TASKS:
        module, _, function = _TASKS[stage].rpartition(".")
        getattr(importlib.import_module(module, __package__), function)(running, *arguments)
        return []
    if stage is Stage.LINK_LINES:
        return _check_before_compiling(running)
    if stage is not Stage.CONFIGURE:
        return run_checks(stage, running.settings, running, *arguments)
    if not os.listdir(f"{running.folder}/configured"):  # this cmake did not take the injection
        with open(f"{running.folder}/skipped", "a", errors="surrogateescape") as skipped:
            print(arguments[0], file=skipped)
    return check_configured(running)


def check_configured(running: RunningBuild) -> list[Fault]:
    """Checks each build directory that has been configured since the last call."""
    faults: list[Fault] = []
    for name in os.listdir(f"{running.folder}/configured"):
        record = f"{running.folder}/checked-{name}"
        try:
            os.replace(f"{running.folder}/configured/{name}", record)
        except FileNotFoundError:
            continue  # a parallel check took it
        project = read_project(record)
        for passed in glob.glob(running.passed_file(project, "*")):
            os.remove(passed)
        faults += run_checks(Stage.CONFIGURE, running.settings, running, project)
    return faults


def _check_before_compiling(running: RunningBuild) -> list[Fault]:
    """Checks a project once for each set of goals. A CMake that bypassed our wrapper has its configure checks now."""
    project, goals, settings = project_around("."), of_running_build(), running.settings
    faults = check_configured(running)
    if project is None:
        return faults
    with open(running.passed_file(project, "goals"), "a+") as passed:
        passed.seek(0)
        if ascii(goals) not in passed.read().splitlines() and not _errors(faults, running):
            faults += run_checks(Stage.LINK_LINES, settings, running, project, goals)
            if not _errors(faults, running):
                print(ascii(goals), file=passed)
    return faults


def _check_if_never_built(running: RunningBuild, project: Project, goals: Goals) -> list[Fault]:
    was_built = os.path.exists(running.passed_file(project, "goals"))
    return [] if was_built else run_checks(Stage.LINK_LINES, running.settings, running, project, goals)


def check_unbuilt(running: RunningBuild) -> list[Fault]:
    """Returns warnings about the link lines in build directories that were configured but never built."""
    return [fault for project in running.projects() for fault in _check_if_never_built(running, project, Goals())]


def check_refused(running: RunningBuild) -> list[Fault]:
    """Finds the missing library that made Ninja refuse to start, before our link-line check could run."""
    words = read_stream(f"{running.folder}/ninja-build").split("\0")[:-1]
    if len(words) < 3:
        return []
    start, _, build, *arguments = words
    project = project_around(os.path.join(start, build))
    faults = _check_if_never_built(running, project, of_cmake_build(arguments, project.build)) if project else []
    return [fault for fault in faults if fault.code == "missing-library"]
