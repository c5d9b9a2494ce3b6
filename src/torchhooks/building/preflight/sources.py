"""Predicts what the supervisor would do, with the same plan and the same checks, but starts no build."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...auditing.request import Request
from ...findings.fault import Fault, not_checked
from ...findings.judging import judge
from ...findings.report import errors_in
from ...findings.severity import WAIVED
from ...findings.wording.phrases import abridged
from ...gpu.own_lists import OWN_LIST
from ...gpu.sources import Survey
from ...host.python.distributions import normal_name
from ...host.redaction import redacted
from ...knowledge import table
from ...settings.layers import Settings
from ..cmake.injection import target_rows
from ..cuda.arch_list import OwnListRefused
from ..cuda.packages import rules_for
from ..deferred_gpu_errors import NO_LIST
from ..description import Build
from ..early_checks import run_checks
from ..early_checks.downloads import expected_download
from ..kernel_detection import always_compiles, has_chosen_parts, is_known_to_have_kernels
from ..patches import apply_patch, has_library
from ..plan import Plan, prepare
from ..stages import Stage
from .forecast import Forecast

ONLY_IN_THE_BUILD = "link lines, compile commands and the installed files are checked only in the build itself"
_ASSUMED_SOURCES = ("kernels.cu",)


def foresee_source(build: Build, settings: Settings, lacking: str = "", of_patches: Sequence[Fault] = ()) -> Forecast:
    """Forecasts one source. `build.source` is a scratch copy or None; `lacking` says why it could not be read."""
    if settings.mode == "off":
        return Forecast(build.name, build.version)
    if lacking and not build.survey.scripts and is_known_to_have_kernels(build):
        build = replace(build, survey=Survey(_ASSUMED_SOURCES))
    plan = prepare(build, settings)
    certain = [fault for fault in plan.gpu.faults if fault not in plan.gpu.pending]
    likely = [fault for fault in plan.gpu.pending if not lacking and _will_meet(fault, build, plan)]
    findings = judge([*of_patches, *certain, *likely, *plan.warnings], settings.policy, build.tool).findings
    possible = judge([fault for fault in plan.gpu.pending if fault not in likely], settings.policy, build.tool).findings
    unknown = [
        f"whether it compiles GPU kernels, in which case it is stopped: [{stop.code}] {stop.summary}; {stop.fix}"
        for stop in possible
        if stop.severity != WAIVED
    ]
    if errors_in(findings):
        return Forecast(build.name, build.version, findings=findings)
    if (
        plan.gpu.runs_nvcc
        and plan.gpu.sources
        and plan.gpu.gpus
        and _has_own_list(build)
        and not rules_for(build).builds
    ):
        unknown.append("whether the list of GPUs in its own build files serves the site's")
    return _with_cures(Forecast(build.name, build.version, (), findings, unknown), build, settings, plan, lacking)


def _with_cures(forecast: Forecast, build: Build, settings: Settings, plan: Plan, lacking: str) -> Forecast:
    findings, unknown = list(forecast.findings), list(forecast.unknown)
    changes = replace(plan, patches=[], variables={}).describe()
    for patch in plan.patches:
        result = apply_patch(patch, build.source) if build.source else None
        if isinstance(result, Fault):
            findings += judge([result], settings.policy, build.tool).findings
        elif result:
            changes.append(f"apply {os.path.basename(patch)}")
        else:
            unknown.append(f"whether it needs {os.path.basename(patch)}")
    if settings.cxx_standard:
        changes.append(f"compile every CMake target as C++{settings.cxx_standard} or later")
    unknown += filter(None, [*_cmake_cures(build, settings), lacking])
    return Forecast(build.name, build.version, changes, findings, unknown, plan.variables)


def _has_own_list(build: Build) -> bool:
    return build.survey.mentions(OWN_LIST.pattern)


def _will_meet(fault: Fault, build: Build, plan: Plan) -> bool:
    """Whether the source shows that the build will run the GPU compiler, and then meet this fault."""
    if isinstance(fault.cause, (*NO_LIST, OwnListRefused)) and _has_own_list(build):
        return False
    is_forced = (build.variable("FORCE_CUDA") or plan.variables.get("FORCE_CUDA")) == "1"
    is_switched_on = is_known_to_have_kernels(build) or (is_forced and build.survey.mentions("FORCE_CUDA"))
    is_asked = is_switched_on and bool(plan.gpu.gpus) and not (has_chosen_parts(build) or expected_download(build))
    return bool(build.device_sources) and (is_asked or always_compiles(build))


def _cmake_cures(build: Build, settings: Settings) -> Iterator[str]:
    """Yields the CMake cures that may apply. Only CMake can tell whether a project defines a name that it links."""
    if build.survey.scripts or build.source:
        text = "".join(text for path, text in build.survey.scripts.items() if path.endswith((".txt", ".cmake")))
        names = [name for name in target_rows(settings) if name in text]
    else:
        names = [*table("libraries")["bare_links"].get(normal_name(build.name), ())]
    names = [name for name in names if has_library(build, target_rows(settings)[name]["library"])]
    if names and settings.cure("cmake_targets"):
        yield f"whether CMake links {abridged(names, 6)} by a bare name, which would then get a real target"
    if "gloo" in names and settings.cure("gloo"):
        yield "whether its gloo target points at libgloo_cuda, which would be cured"


def foresee_dependencies(request: Request, tool: str, uses_torch: bool, absent: Sequence[str]) -> Forecast:
    """Audits the installed run-time dependencies, which are the request's paths. `absent` names the others."""
    settings = request.settings
    if not settings.check("dependencies"):
        return Forecast()
    unknown = [f"whether {abridged(absent)} will load once installed"] if absent else []
    faults = run_checks(Stage.DEPENDENCIES, settings, request, uses_torch) if request.paths else []
    return Forecast(findings=judge(faults, settings.policy, tool).findings, unknown=unknown)


def unchecked_dependencies(said: object, settings: Settings, tool: str) -> Forecast:
    fault = not_checked("stage", "the dependencies, whose modules do not load", said=redacted(str(said)))
    return Forecast(findings=judge([fault], settings.policy, tool).findings)
