"""The process that a running build starts for each early check. It saves its faults in the session's directory."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress

from ..findings.fault import Fault, our_bug
from ..findings.judging import judge, would_stop
from ..findings.report import errors_in
from ..findings.wording.phrases import plain
from ..host.files import read_stream
from ..settings.layers import Settings
from .cmake.generated import Project, project_around, read_project
from .cmake.goals import Goals, of_cmake_build, of_running_build
from .cuda.nvcc.verdict import Expectation, check_lines, is_the_package
from .deferred_gpu_errors import after_configuring, after_rehearsal, before_command
from .description import Build

STOP, INTERRUPTED = 3, 130
# The functions of cpp_extension that refuse a build, and the code under which the plan foresees that.
_TORCH_CHECKS = {
    "_get_cuda_arch_flags": "cuda-arch",
    "_get_rocm_arch_flags": "rocm-arch",
    "_check_cuda_version": "cuda-version",
}


def check_configured(folder: str, settings: Settings, environment: Mapping[str, str]) -> list[Fault]:
    """Checks the imported targets and nvcc commands of each build directory configured since the last call."""
    from .early_checks.links.misdirected import check_imported_targets

    faults: list[Fault] = []
    for name in os.listdir(f"{folder}/configured"):
        record = f"{folder}/checked-{name}"
        try:
            os.replace(f"{folder}/configured/{name}", record)
        except FileNotFoundError:
            continue  # a parallel check took it
        project = read_project(record)
        with suppress(FileNotFoundError):
            os.remove(_passed_goals_file(folder, project))
        if settings.check("link_lines"):
            faults += check_imported_targets(project, settings, environment)
        faults += _check_cmake_nvcc(folder, project, settings, environment, is_fresh=True)
    return faults


def _read_description(folder: str) -> tuple[Build, Settings, Expectation]:
    with open(f"{folder}/build.pickle", "rb") as file:
        build, settings, expected = pickle.load(file)
    return build, settings, expected


def _check_cmake_nvcc(
    folder: str, project: Project, settings: Settings, environment: Mapping[str, str], is_fresh: bool
) -> list[Fault]:
    """Checks the nvcc commands once per configure run, or every time if they stop the build."""
    build, _, expected = _read_description(folder)
    mark = f"{_passed_goals_file(folder, project)}-nvcc"
    if not (expected.gpus or expected.pending) or (os.path.exists(mark) and not is_fresh):
        return []
    from .cuda.nvcc.projects import of_cmake

    lines = of_cmake(project, environment)
    faults = check_lines(lines, build, expected, folder) if lines else []
    if lines is None or is_the_package(lines, build):
        faults += after_configuring(expected.pending, project, lines.lines if lines else (), expected.toolkit)
    if not would_stop(faults, settings.policy):
        open(mark, "w").close()
    return faults


def _check_setup_py(folder: str, record: str, build: Build, expected: Expectation) -> list[Fault]:
    from .cuda.nvcc.projects import of_setup_py

    with open(record) as file:
        facts = json.load(file)
    if "failed_in" in facts:
        codes = {_TORCH_CHECKS.get(function) for function in facts["failed_in"]}
        return [fault for fault in expected.pending if fault.code in codes]
    lines = of_setup_py(facts)
    names_amd_gpus = any("--offload-arch" in command for command, _ in facts["commands"])
    faults = check_lines(lines, build, expected, folder)
    return faults + after_rehearsal(expected.pending, lines.lines, expected.toolkit, names_amd_gpus)


def check_unbuilt(folder: str, settings: Settings, environment: Mapping[str, str]) -> list[Fault]:
    """Returns warnings about the link lines in build directories that were configured but never built."""
    from .early_checks.links.before_compile import check_project

    projects = map(read_project, glob.glob(f"{glob.escape(folder)}/checked-*") if settings.check("link_lines") else ())
    unbuilt = [project for project in projects if not os.path.exists(_passed_goals_file(folder, project))]
    return [fault for project in unbuilt for fault in check_project(project, Goals(), settings, environment)]


def check_refused(folder: str, settings: Settings, environment: Mapping[str, str]) -> list[Fault]:
    """Finds the missing library that made Ninja refuse to start, before our link-line check could run."""
    from .early_checks.links.before_compile import check_project

    words = read_stream(f"{folder}/ninja-build").split("\0")[:-1]
    if len(words) < 3:
        return []
    start, _, build, *arguments = words
    project = project_around(os.path.join(start, build))
    if project is None or not settings.check("link_lines") or os.path.exists(_passed_goals_file(folder, project)):
        return []
    faults = check_project(project, of_cmake_build(arguments, project.build), settings, environment)
    return [fault for fault in faults if fault.code == "missing-library"]


def _passed_goals_file(folder: str, project: Project) -> str:
    """Returns the path of the file that lists the goals for which the project's link lines have passed."""
    return f"{folder}/passed-{hashlib.sha256(os.fsencode(project.build)).hexdigest()}"


def _check_build(
    folder: str, project: Project | None, goals: Goals, settings: Settings, environment: Mapping[str, str]
) -> list[Fault]:
    faults = check_configured(folder, settings, environment)
    if project and not would_stop(faults, settings.policy):  # an earlier command may have configured it
        faults += _check_cmake_nvcc(folder, project, settings, environment, is_fresh=False)
    if project is None or not settings.check("link_lines"):
        return faults
    with open(_passed_goals_file(folder, project), "a+") as passed:
        passed.seek(0)
        if ascii(goals) not in passed.read().splitlines() and not would_stop(faults, settings.policy):
            from .early_checks.links.before_compile import check_project

            faults += check_project(project, goals, settings, environment)
            if not would_stop(faults, settings.policy):
                print(ascii(goals), file=passed)
    return faults


def main(folder: str, task: str, *arguments: str) -> int:
    try:
        return _run(folder, task, *arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        sys.exit(f"torchhooks: cannot use {folder}: {error.strerror}")


def _run(folder: str, task: str, *arguments: str) -> int:
    build, settings, expected = _read_description(folder)
    environment = {**os.environ, "LD_LIBRARY_PATH": os.environ.get("TORCHHOOKS_LIBRARY_PATH", "")}
    environment["LD_PRELOAD"] = os.environ.get("TORCHHOOKS_PRELOAD", "")
    try:
        if task == "after-link":
            from .early_checks.links.after_link import check_library

            faults = check_library(arguments[0], arguments[1:], build, settings, environment)
        elif task == "setup-py":
            faults = _check_setup_py(folder, arguments[0], build, expected)
        elif task == "gpu-compiler":
            faults = before_command(expected.pending, read_stream(arguments[0]).split(), expected.toolkit)
        elif task == "link-lines":
            faults = _check_build(folder, project_around("."), of_running_build(), settings, environment)
        else:
            if arguments and not os.listdir(f"{folder}/configured"):
                with open(f"{folder}/skipped", "a", errors="surrogateescape") as skipped:
                    skipped.write(arguments[0] + "\n")
            faults = check_configured(folder, settings, environment)
    except Exception as error:
        faults = [our_bug(error, f"the {task} check")]
    if not faults:
        return 0
    name = os.urandom(8).hex()
    with open(f"{folder}/{name}", "wb") as found:
        pickle.dump(faults, found)
    os.rename(found.name, f"{folder}/found-{name}")  # a full disk must not leave half a file under that name
    errors = errors_in(judge(faults, settings.policy, build.tool).findings)
    for finding in errors:
        print(f"torchhooks stops the build: {plain(finding.summary)}", file=sys.stderr)
    return STOP if errors else 0
