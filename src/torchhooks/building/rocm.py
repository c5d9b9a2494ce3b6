"""Plans a build for AMD GPUs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..errors import UsageError
from ..findings.fault import Fault
from ..findings.remedy import SetAmdGpus
from ..findings.severity import Grade
from ..findings.versions import is_in_range
from ..gpu.left_out import left_out
from ..gpu.rocm.compiler import find_compiler, refusal, visible_gpus
from ..gpu.rocm.target import AmdTarget, as_one_list, parse_targets
from ..gpu.vendors import spell
from ..knowledge import table
from .cuda.packages import rules_for
from .description import SYSTEM_PREFIXES, Build
from .gpu_plan import GpuPlan, filled, gpus_matter
from .kernel_detection import needs_gpu_variables, table_name

ROCM_ARCH = "PYTORCH_ROCM_ARCH"


class NoAmdGpuNamed(NamedTuple):
    pass


class TargetsRefused(NamedTuple):
    targets: str


class OwnTargetsTooFew(NamedTuple):
    gpus: str


def is_for_rocm(build: Build) -> bool:
    """Whether this is a ROCm build. An extension uses the same GPU vendor as its torch."""
    if build.torch and build.torch.version and not build.is_torch:
        return bool(build.torch.hip)
    return bool(build.wants_rocm and not build.wants_cuda)


def plan_rocm(build: Build) -> GpuPlan:
    data, name = table("rocm"), table_name(build)
    if build.wants_rocm is False or not needs_gpu_variables(build, data["opt_out"]):
        return GpuPlan()
    switches = data["packages"].get(name, {})
    sources = rules_for(build).kernel_sources(build)
    named = [gpu for gpu in build.gpus if isinstance(gpu, AmdTarget)]
    wanted, own, only = named or list(visible_gpus()), build.variable(ROCM_ARCH), _allowed_targets(name, build.version)
    gpus = [gpu for gpu in wanted if gpu.processor in only] or wanted
    targets = _own_targets(own) if own else as_one_list(gpus)
    compiler = find_compiler({**build.environment, **build.own}, build.rocm_home)
    faults = list(_target_faults(build, compiler, targets, gpus)) if gpus_matter(build, sources, named) else []
    if sources and (lacking := [gpu for gpu in wanted if gpu not in gpus]):
        faults.append(left_out(lacking, f"{build.name} builds only for {', '.join(only)}"))
    values = _values(targets, faults, compiler)
    return GpuPlan(
        gpus=gpus,
        variables=_variables(build, switches, values, wanted),
        faults=faults,
        cmake_cache=filled(data["cmake_cache"], values) if sources else {},
        # Many packages with .cu files have no HIP port, and rightly build for the CPU.
        sources=[path for path in sources if compiler and path.endswith(".hip")],
        has_own_switches=bool(switches or sources),
        will_compile=build.is_recipe_of_torch,
    )


def _allowed_targets(name: str, version: str) -> Sequence[str]:
    """Returns the only targets that this release builds for, or none if it takes any."""
    rows: Mapping[str, Sequence[str]] = table("rocm")["only_for"].get(name, {"": ()})
    return next((row for versions, row in rows.items() if is_in_range(version, versions)), [*rows.values()][-1])


def _variables(
    build: Build, switches: Mapping[str, str], values: Mapping[str, str], wanted: Sequence[AmdTarget]
) -> dict[str, str]:
    if not (wanted or build.variable(ROCM_ARCH) or _has_another_list(build)):
        return {}
    planned = filled({**table("rocm")["variables"], **switches}, values)
    return {name: value for name, value in planned.items() if not build.variable(name)}


def _own_targets(own: str) -> Sequence[AmdTarget]:
    """Parses the recipe's own list. Returns no targets for a shell expression, or for a word such as `native`."""
    with suppress(UsageError):
        return parse_targets(own)
    return ()


def _target_faults(
    build: Build, compiler: str | None, targets: Sequence[AmdTarget], gpus: Sequence[AmdTarget]
) -> Iterator[Fault]:
    own = build.variable(ROCM_ARCH)
    if not (own or targets or _has_another_list(build)):
        yield Fault("rocm-arch", NoAmdGpuNamed(), (SetAmdGpus(),))
    if compiler and targets and (said := refusal(compiler, targets, build.environment)):
        refused = [target for target in targets if f"'{target}'" in said] or targets
        unserved = list(map(str, refused))
        facts = {"compiler": compiler, "said": said, "variable": ROCM_ARCH if own else "", "unserved": unserved}
        yield Fault("rocm-arch", TargetsRefused(spell(refused)), facts=facts, grade=Grade.SEEN)
    if own and targets and (lacking := [gpu for gpu in gpus if not any(target.runs_on(gpu) for target in targets)]):
        yield Fault("missing-device-code", OwnTargetsTooFew(spell(lacking)), facts={"value": own})


def _has_another_list(build: Build) -> bool:
    """Whether the recipe names its GPUs in a variable other than PYTORCH_ROCM_ARCH."""
    return any(map(build.variable, table("rocm")["other_lists"]))


def _values(targets: Sequence[AmdTarget], faults: Sequence[Fault], compiler: str | None) -> dict[str, str]:
    """Returns the values for the templates in knowledge/rocm.toml, without the targets that a fault refuses."""
    refused = [name for fault in faults if fault.is_failure for name in fault.facts.get("unserved", ())]
    targets = [target for target in targets if str(target) not in refused]
    home = os.path.dirname(os.path.dirname(compiler or ""))
    has_headers = home not in SYSTEM_PREFIXES and os.path.isdir(f"{home}/include/hip")
    return {
        "semicolons": spell(targets, ";"),
        "commas": spell(targets, ","),
        "spaces": spell(targets, " "),
        "processors": ";".join(dict.fromkeys(target.processor for target in targets)),
        "home": home if has_headers else "",
    }
