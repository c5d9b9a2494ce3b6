"""Plans a build for NVIDIA GPUs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.remedy import UseToolkit
from ...findings.severity import Grade
from ...gpu.cuda.capability import Capability, parse_capabilities
from ...gpu.cuda.toolkits import (
    AcceptedCapabilities,
    Toolkit,
    find_toolkit,
    installed_torch_accepts,
    stated_release,
    toolkit_accepts,
    torch_accepts,
    torch_cmake_accepts,
    visible_gpus,
)
from ...gpu.left_out import left_out
from ...gpu.vendors import spell
from ...host.python.torch import Torch
from ...knowledge import table
from ..cmake.suffixes import accepted_suffixes
from ..description import Build
from ..gpu_plan import GpuPlan, filled, gpus_matter
from ..kernel_detection import needs_gpu_variables
from .arch_list import plan_list, validate_list
from .host_compiler import check_host_compiler
from .packages import PackageRules, rules_for

ARCH_LIST = "TORCH_CUDA_ARCH_LIST"


class NoNvcc(NamedTuple):
    pass


class PackageLacksGpus(NamedTuple):
    package: str
    builds: str
    gpus: str


class OtherToolkitMajor(NamedTuple):
    nvcc: str
    wanted: str


def plan_cuda(build: Build) -> GpuPlan:
    torch = None if build.is_torch else build.torch
    if not _is_for_cuda(build, torch):
        return GpuPlan()
    rules = rules_for(build)
    sources = [path for path in rules.kernel_sources(build) if path.endswith(".cu")]
    toolkit = find_toolkit({**build.environment, **build.own}, build.cuda_home)
    if toolkit is None and not build.wants_cuda:
        remedy = UseToolkit(torch.cuda or "" if torch else "")
        fault = Fault("cpu-only-build", NoNvcc(), (remedy,), grade=Grade.GUESSED)
        return GpuPlan(faults=[fault] if sources else [])
    version = stated_release(build.cuda_version, "toolkit")
    return _plan(build, rules, toolkit or Toolkit(version, toolkit_accepts(version), build.cuda_home), sources)


def _is_for_cuda(build: Build, torch: Torch | None) -> bool:
    if build.wants_cuda is False or (torch and torch.version is not None and not torch.cuda):
        return False
    return bool(build.wants_cuda or torch) and needs_gpu_variables(build, table("cuda")["opt_out"])


def _plan(build: Build, rules: PackageRules, toolkit: Toolkit, sources: Sequence[str]) -> GpuPlan:
    named = [gpu for gpu in build.gpus if isinstance(gpu, Capability)]
    wanted = named or visible_gpus()
    gpus = [gpu for gpu in wanted if rules.can_serve(gpu, toolkit.accepted.release)] or wanted
    targets, faults = _targets(build, rules, toolkit, gpus)
    faults += version_mismatch(None if build.is_torch else build.torch, toolkit.version)
    if sources or build.is_torch:
        faults += check_host_compiler(build, toolkit)
        faults += _unserved(rules, wanted, toolkit)
    values = {**_list_values(build, rules, targets), "home": toolkit.home or ""}
    # With no GPU to build for, a switch such as FORCE_CUDA could only turn a build that works into one that fails.
    has_gpus = bool(wanted or build.variable(ARCH_LIST))
    variables = _variables(build, rules, values) if has_gpus else {}
    return GpuPlan(
        runs_nvcc=True,
        gpus=gpus,
        variables=variables,
        faults=faults if gpus_matter(build, sources, named) else [],
        cmake_cache=filled(rules.cmake_cache, values),
        toolkit=toolkit.accepted.release,
        sources=sources,
        has_own_switches=bool(rules.variables),
        will_compile=build.is_recipe_of_torch,
    )


def _targets(
    build: Build, rules: PackageRules, toolkit: Toolkit, gpus: Sequence[Capability]
) -> tuple[Sequence[Capability], list[Fault]]:
    # A package with a fixed set of cubins writes nvcc's flags itself, so torch never reads the list.
    reader = toolkit.accepted if rules.builds else _torch_accepts(build)
    own = build.variable(ARCH_LIST)
    if not own:
        return plan_list(gpus, toolkit.accepted, reader, rules.accepted)
    if re.search(r"[$`%]", own):  # a value that the shell computes cannot be validated
        return (), []
    faults = validate_list(own, gpus, toolkit.accepted, reader, _is_read_by_cmake(build), build.is_torch)
    is_plain = not any(fault.is_failure for fault in faults) and re.fullmatch(r"([\d.;af ]|\+PTX)+", own)
    return parse_capabilities(own) if is_plain else (), faults


def _unserved(rules: PackageRules, wanted: Sequence[Capability], toolkit: Toolkit) -> list[Fault]:
    lacking = [gpu.plain for gpu in wanted if not rules.can_serve(gpu, toolkit.accepted.release)]
    can = f"only for {spell(parse_capabilities(rules.builds))}" if rules.builds else f"for {rules.floor} and later"
    if not lacking:
        return []
    if len(lacking) == len(wanted):
        return [Fault("cuda-arch", PackageLacksGpus(rules.title, can, spell(lacking)), grade=Grade.GUESSED)]
    return [left_out(lacking, f"{rules.title} builds {can}")]


def _is_read_by_cmake(build: Build) -> bool:
    """Whether torch's CMake reads the list, whose grammar differs from cpp_extension's."""
    survey = build.survey
    return build.is_torch or (survey.mentions(r"find_package\s*\(\s*Torch\b") and not survey.mentions("CUDAExtension"))


def _torch_accepts(build: Build) -> AcceptedCapabilities:
    if _is_read_by_cmake(build):
        return torch_cmake_accepts(stated_release(build.version if build.is_torch else build.torch_release, "torch"))
    if build.torch and build.torch.version:
        return installed_torch_accepts(build.torch)
    return torch_accepts(stated_release(build.torch_version, "torch"))


def version_mismatch(torch: Torch | None, nvcc: str | None) -> list[Fault]:
    wanted = torch.cuda if torch else None
    if not wanted or not nvcc or wanted.split(".")[0] == nvcc.split(".")[0]:
        return []
    return [Fault("cuda-version", OtherToolkitMajor(nvcc, wanted), (UseToolkit(wanted),))]


def _list_values(build: Build, rules: PackageRules, targets: Sequence[Capability]) -> dict[str, str]:
    """Returns the values for the templates in knowledge/cuda.toml."""
    suffixes = accepted_suffixes(build.environment, build.cmake) if any(target.suffix for target in targets) else ""
    for_cmake = parse_capabilities([gpu if gpu.suffix in suffixes else gpu._replace(suffix="") for gpu in targets])
    return {
        "torch": spell(list(targets), ";"),
        "cmake": ";".join(f"{target.number}{target.suffix}{'' if target.ptx else '-real'}" for target in for_cmake),
        "numbers": ";".join(map(str, rules.numbers(targets))),
        "majors": ";".join(dict.fromkeys(f"{target.major}0" for target in targets)),
    }


def _variables(build: Build, rules: PackageRules, values: Mapping[str, str]) -> dict[str, str]:
    planned = filled({**table("cuda")["variables"], **rules.variables}, values)
    return {
        name: value for name, value in planned.items() if not build.variable(name) or _is_misspelt(name, build, rules)
    }


def _is_misspelt(name: str, build: Build, rules: PackageRules) -> bool:
    """Whether a switch is set to a word such as "True", which the package reads as off because it expects "1"."""
    if name in build.own or build.environment.get(name, "").lower() not in ("true", "on", "yes"):
        return False
    setup = build.survey.scripts.get("setup.py", "")
    return name in rules.needs_one or bool(re.search(rf"""\b{name}["'][^\n)]*\)\s*==\s*["']1["']""", setup))
