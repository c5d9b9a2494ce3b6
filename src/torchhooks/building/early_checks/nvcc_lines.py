"""Checks a build's GPU compiler commands before the first one runs, and raises the plan's faults that still stand."""

import json
import os

from ...findings.fault import Fault
from ...findings.judging import would_stop
from ...host.files import read_stream
from ..cmake.generated import Project
from ..cuda.nvcc.projects import of_cmake, of_setup_py
from ..cuda.nvcc.verdict import check_lines, is_the_package
from ..deferred_gpu_errors import after_configuring, after_rehearsal, before_command
from ..running_build import RunningBuild

# The functions of cpp_extension that refuse a build, and the code under which the plan foresees that.
_TORCH_CHECKS = {
    "_get_cuda_arch_flags": "cuda-arch",
    "_get_rocm_arch_flags": "rocm-arch",
    "_check_cuda_version": "cuda-version",
}


def check_cmake(running: RunningBuild, project: Project, _goals: object = None) -> list[Fault]:
    """Checks the commands once per configure run, or every time if they stop the build."""
    expected, passed = running.expected, running.passed_file(project, "nvcc")
    if not (expected.gpus or expected.pending) or os.path.exists(passed):
        return []
    lines = of_cmake(project, running.environment)
    faults = check_lines(lines, running.build, expected, running.folder) if lines else []
    if lines is None or is_the_package(lines, running.build):
        faults += after_configuring(expected.pending, project, lines.lines if lines else (), expected.toolkit)
    if not would_stop(faults, running.settings.policy):
        open(passed, "w").close()
    return faults


def check_setup_py(running: RunningBuild, record: str) -> list[Fault]:
    expected, facts = running.expected, json.loads(read_stream(record))
    if "failed_in" in facts:
        codes = {_TORCH_CHECKS.get(function) for function in facts["failed_in"]}
        return [fault for fault in expected.pending if fault.code in codes]
    lines = of_setup_py(facts)
    names_amd_gpus = any("--offload-arch" in command for command, _ in facts["commands"])
    faults = check_lines(lines, running.build, expected, running.folder)
    return faults + after_rehearsal(expected.pending, lines.lines, expected.toolkit, names_amd_gpus)


def check_command(running: RunningBuild, record: str) -> list[Fault]:
    return before_command(running.expected.pending, read_stream(record).split(), running.expected.toolkit)
