"""The CUDA part of a build's plan: variables to set, or the reason to refuse."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..build import Build, normal_name
from ..findings import ERROR, WARNING, Finding, errors_in
from ..knowledge import table
from ..knowledge.fixes import fix
from ..loader.python import Torch
from .archlist import plan_list, validate_list
from .capability import Capability, parse_capabilities, spell
from .support import (
    Support,
    Toolkit,
    find_toolkit,
    installed_torch_support,
    stated_release,
    toolkit_support,
    torch_cmake_support,
    torch_support,
    visible_gpus,
)

ARCH_LIST = "TORCH_CUDA_ARCH_LIST"


@dataclass(frozen=True)
class CudaPlan:
    is_cuda: bool = False
    gpus: Sequence[Capability] = ()
    variables: dict[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


def opts_out(build: Build) -> bool:
    return any((build.variable(name) or "").lower() in values for name, values in table("cuda")["opt_out"].items())


def plan_cuda(build: Build) -> CudaPlan:
    torch = None if build.is_torch else build.torch
    torch_is_cpu_only = torch is not None and torch.version is not None and not torch.cuda
    if build.wants_cuda is False or torch_is_cpu_only or opts_out(build) or not (build.wants_cuda or torch):
        return CudaPlan()
    toolkit = find_toolkit({**build.environment, **build.own}, build.cuda_home)
    if toolkit is None and not build.wants_cuda:
        summary = (
            "this package has CUDA sources and torch has CUDA, but there is no nvcc, so it builds for the CPU alone"
        )
        advice = fix(build.tool, "toolkit", version=torch.cuda or "" if torch else "")
        return CudaPlan(findings=[Finding("cpu-only-build", WARNING, summary, advice)] if build.cuda_sources else [])
    version = stated_release(build.cuda_version, "toolkit")
    toolkit = toolkit or Toolkit(version, toolkit_support(version), build.cuda_home)
    accepted, gpus = _torch_support(build), build.gpus or visible_gpus()
    findings = version_mismatch(torch, toolkit.version, build.tool)
    own = build.variable(ARCH_LIST)
    targets: Sequence[Capability] = ()
    if own and not re.search(r"[$`%]", own):  # what a shell computes cannot be known here
        findings += validate_list(own, gpus, toolkit.support, accepted, build.tool, for_pytorch=build.is_torch)
        if not errors_in(findings) and re.fullmatch(r"([\d.;af ]|\+PTX)+", own):
            targets = parse_capabilities(own)
    elif not own:
        targets, found = plan_list(gpus, toolkit.support, accepted, build.tool)
        findings += found
    variables = {} if errors_in(findings) else _variables(build, targets, toolkit)
    if not build.cuda_sources:  # nothing here can be harmed
        findings = [each.changed(WARNING) for each in findings] if build.tool == "shell" and build.gpus else []
    return CudaPlan(True, gpus, variables, findings)


def _torch_support(build: Build) -> Support:
    if build.is_torch:
        return torch_cmake_support(stated_release(build.version, "torch"))
    if build.torch and build.torch.version:
        return installed_torch_support(build.torch)
    return torch_support(stated_release(build.torch_version, "torch"))


def version_mismatch(torch: Torch | None, nvcc: str | None, tool: str) -> list[Finding]:
    wanted = torch.cuda if torch else None
    if not wanted or not nvcc or wanted.split(".")[0] == nvcc.split(".")[0]:
        return []
    summary = f"nvcc is CUDA {nvcc}, but torch was built with CUDA {wanted}; the major versions must agree"
    return [Finding("cuda-version", ERROR, summary, fix(tool, "toolkit", version=wanted))]


def _variables(build: Build, targets: Sequence[Capability], toolkit: Toolkit) -> dict[str, str]:
    values = {
        "torch": spell(list(targets), ";"),
        "cmake": ";".join(f"{each.number}{each.suffix}{'' if each.ptx else '-real'}" for each in targets),
        "numbers": ";".join(dict.fromkeys(str(each.number) for each in targets)),
        "majors": ";".join(dict.fromkeys(f"{each.major}0" for each in targets)),
        "home": toolkit.home or "",
    }
    templates = {**table("cuda")["variables"], **table("cuda")["packages"].get(normal_name(build.name), {})}
    planned = {name: template.format(**values) for name, template in templates.items()}
    return {name: value for name, value in planned.items() if value and not build.variable(name)}
