"""Checks that a project's nvcc commands compile code for each of the site's GPUs.

They are judged together, because kernels for one special GPU are fine where general ones serve the others.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....findings.fault import Fault
from ....findings.remedy import Advice
from ....gpu.cuda.capability import Capability
from ....gpu.cuda.toolkits import Release
from ....gpu.left_out import left_out
from ....gpu.own_lists import own_lists
from ....gpu.sources import survey
from ....gpu.vendors import spell
from ....settings.layers import Settings
from ...description import Build
from ...gpu_plan import GpuPlan
from .command import NvccLine
from .kernels import has_kernels, may_have_kernels
from .origin import chosen_list, passes_itself

CODE = "missing-device-code"


class Expectation(NamedTuple):
    """What the plan asked of the build."""

    gpus: tuple[Capability, ...] = ()  # empty if the check is off
    toolkit: Release | None = None
    variables: Mapping[str, str] = {}
    may_stop: bool = False
    pending: Sequence[Fault] = ()  # the plan's faults that wait for the GPU compiler to run


def expectation(build: Build, settings: Settings, plan: GpuPlan) -> Expectation:
    if not settings.check(CODE):
        return Expectation(variables=plan.variables, pending=plan.pending)
    # A waiver names installed files, which only the audit can match.
    is_excused = build.excuses_device_code or any(waiver.code == CODE for waiver in settings.waivers)
    was_planned = plan.runs_nvcc and settings.cure("cuda")
    refused = [name for fault in plan.pending for name in fault.facts.get("unserved", ())]
    planned = [gpu for gpu in build.gpus if gpu in plan.gpus or not plan.gpus]
    gpus = tuple(gpu for gpu in planned if isinstance(gpu, Capability) and str(gpu.plain) not in refused)
    return Expectation(gpus, plan.toolkit, plan.variables, was_planned and not is_excused, plan.pending)


class NvccLines(NamedTuple):
    root: str  # the project's source directory
    lines: Sequence[NvccLine]
    environment: Mapping[str, str]  # as it was when the project's build started
    definitions: Mapping[str, str] = {}  # on cmake's command line
    is_complete: bool = True  # False if the project's custom steps may compile more, or with other flags


class ListIgnored(NamedTuple):
    gpus: str


class ListMayBeIgnored(NamedTuple):
    gpus: str


class ListChosen(NamedTuple):
    variable: str
    gpus: str


def is_the_package(project: NvccLines, build: Build) -> bool:
    """Whether these are the package's own commands, and not a compiler test or a dependency built along the way."""
    ours = {os.path.basename(path) for path in build.device_sources}
    return not ours or any(
        os.path.basename(line.source) in ours or _is_generated(line, build) for line in project.lines
    )


def check_lines(project: NvccLines, build: Build, expected: Expectation, session: str) -> list[Fault]:
    if not is_the_package(project, build):
        return []
    too_old: list[Capability] = []
    lacking: dict[tuple[str, bool], list[Capability]] = {}
    culprits: dict[NvccLine, None] = {}
    for gpu in dict.fromkeys(named.plain for named in expected.gpus):
        without, is_certain = _left_out(project, build, gpu, expected.toolkit, f"{session}/served-{gpu}")
        if without:
            built = {code.target.number for line in without for code in line.codes}
            chooser = chosen_list(_user_variables(project, expected), built, gpu)
            if not chooser and gpu.number < min(built) and _serves_another(without, expected):
                too_old.append(gpu)
                continue
            lacking.setdefault((chooser, is_certain and expected.may_stop and not chooser), []).append(gpu)
            culprits.update(dict.fromkeys(without))
    # If the recipe sets its own TORCH_CUDA_ARCH_LIST, the plan has already warned about it.
    warned = "TORCH_CUDA_ARCH_LIST" if build.variable("TORCH_CUDA_ARCH_LIST") else None
    faults = [left_out(too_old, "the project's own list starts at a later GPU")] if too_old else []
    return faults + [
        _fault(project.root, list(culprits), gpus, chooser, is_certain)
        for (chooser, is_certain), gpus in lacking.items()
        if chooser != warned
    ]


def _serves_another(lines: Sequence[NvccLine], expected: Expectation) -> bool:
    return any(all(line.serves(gpu, expected.toolkit) for line in lines) for gpu in expected.gpus)


def _is_generated(line: NvccLine, build: Build) -> bool:
    """Whether the source was generated in the tree, and so did not exist when the plan was made."""
    return "generated" in line.source and line.source.startswith(f"{build.source}/")


def _left_out(
    project: NvccLines, build: Build, gpu: Capability, toolkit: Release | None, served_mark: str
) -> tuple[list[NvccLine], bool]:
    """Returns the commands to report for this GPU, and whether the GPU is certain to get no code at all."""
    root, was_served = project.root, os.path.exists(served_mark)  # by an earlier project of this build
    serving = [line for line in project.lines if line.serves(gpu, toolkit)]
    if any(not line.is_optional and may_have_kernels(line, root) for line in serving):
        open(served_mark, "w").close()
    without = _lines_without(project, gpu, toolkit)
    if was_served or not without:
        return [], False
    portable = [line for line in without if any(not code.target.suffix for code in line.codes)]
    if serving := [line for line in serving if may_have_kernels(line, root)]:
        return (portable if len(portable) > sum(not line.is_optional for line in serving) else []), False
    is_whole = project.is_complete and _is_whole_package(project, build, bool(portable))
    return without, is_whole and any(has_kernels(line, root) for line in without)


def _lines_without(project: NvccLines, gpu: Capability, toolkit: Release | None) -> list[NvccLine]:
    lines = (line for line in project.lines if not line.is_optional and not line.serves(gpu, toolkit))
    return [line for line in lines if may_have_kernels(line, project.root)]


def _is_whole_package(project: NvccLines, build: Build, is_portable: bool) -> bool:
    """Whether these commands cover the package. Otherwise a later step may build the general kernels."""
    seen = {os.path.basename(line.source) for line in project.lines}
    others = [
        path
        for path in build.device_sources or survey(project.root).device_sources
        if os.path.basename(path) not in seen
    ]
    unseen = [path for path in others if may_have_kernels(NvccLine(path, frozenset()), project.root)]
    is_subproject = bool(build.source) and os.path.realpath(project.root) != os.path.realpath(build.source or "")
    return not unseen or (is_portable and not is_subproject and len(unseen) < len(seen))


def _user_variables(project: NvccLines, expected: Expectation) -> dict[str, str]:
    defined = {name: text for name, text in project.definitions.items() if not passes_itself(project.root, name, text)}
    theirs = {name: value for name, value in project.environment.items() if value != expected.variables.get(name)}
    return {**theirs, **defined}


def _fault(root: str, lines: Sequence[NvccLine], unserved: list[Capability], chooser: str, is_certain: bool) -> Fault:
    gpus = spell(unserved)
    codes = sorted({code for line in lines for code in line.codes})
    facts = {"codes": tuple(map(str, codes)), "sources": tuple(os.path.relpath(line.source, root) for line in lines)}
    facts["unserved"] = tuple(map(str, unserved))
    if chooser:
        return Fault(CODE, ListChosen(chooser, gpus), facts=facts)
    places = own_lists(root, {code.target.number for code in codes})
    return Fault(
        CODE,
        ListIgnored(gpus) if is_certain else ListMayBeIgnored(gpus),
        (Advice("patch" if places else "search", rebuilds=True),),
        file=os.path.join(root, places[0].rpartition(":")[0]) if places else lines[0].source,
        facts={**facts, "places": tuple(places)},
    )
