"""Plans a value for TORCH_CUDA_ARCH_LIST, or validates the value that a recipe sets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...errors import UsageError
from ...findings.fault import Fault
from ...findings.remedy import Advice, Remedy, SetGpus, UseToolkit
from ...findings.severity import Grade
from ...gpu.cuda.capability import Capability, parse_capabilities
from ...gpu.cuda.toolkits import AcceptedCapabilities, toolkit_accepts
from ...gpu.vendors import spell
from ...knowledge import table

_NAMED = re.compile(r"native|[A-Z][a-z]+(\+T[a-z]+)?(\+PTX)?")  # names such as Ampere vary by release
_WITH_VIRTUAL = re.compile(r"\(\d+\.\d\)")


class NoGpuNamed(NamedTuple):
    pass


class GpuDropped(NamedTuple):
    toolkit: str
    gpu: str


class SuffixRefused(NamedTuple):
    refuser: str
    target: str
    gpu: str


class GpuUnknown(NamedTuple):
    refuser: str
    gpu: str
    fallback: str


class GpuRenamed(NamedTuple):
    old: str
    new: str
    toolkit: str
    built: str


class ListTooLong(NamedTuple):
    architectures: int


class OwnListRefused(NamedTuple):
    value: str


class OwnListTooShort(NamedTuple):
    value: str
    gpus: str


def plan_list(
    gpus: Sequence[Capability],
    toolkit: AcceptedCapabilities,
    torch: AcceptedCapabilities,
    package: AcceptedCapabilities | None = None,
) -> tuple[tuple[Capability, ...], list[Fault]]:
    """Returns the capabilities to build for and any faults. A GPU that cannot be served is not in the list."""
    planned, faults = [], []
    acceptors = (toolkit, torch, *filter(None, [package]))
    if not gpus:
        return (), [Fault("cuda-arch", NoGpuNamed(), (_example(acceptors),))]
    for gpu in gpus:
        other, facts = gpu.other_name, {"unserved": [str(gpu.plain)]}
        if other and not toolkit.accepts(gpu.plain) and toolkit.accepts(other.plain):
            old, new = map(str, sorted([gpu.plain, other.plain]))
            faults.append(Fault("cuda-arch", GpuRenamed(old, new, toolkit.name, str(other.plain))))
            gpu = other
        refuser, name = next((tool for tool in acceptors if not tool.accepts(gpu)), None), str(gpu.plain)
        if refuser is None:
            planned.append(gpu)
        elif toolkit.has_dropped(gpu):
            faults.append(Fault("cuda-arch", GpuDropped(toolkit.name, name), _other_toolkit(gpu), facts=facts))
        elif all(tool.accepts(gpu.plain) for tool in acceptors):
            planned.append(gpu._replace(suffix=""))
            faults.append(Fault("cuda-arch", SuffixRefused(refuser.name, str(gpu.target), name)))
        else:
            fallback = _fallback(gpu, acceptors)
            planned += [fallback] if fallback else []
            cause = GpuUnknown(refuser.name, name, str(fallback or ""))
            remedies = _remedies(gpu, refuser, toolkit, torch)
            faults.append(Fault("cuda-arch", cause, remedies, facts={} if fallback else facts))
    if not planned:
        return (), faults
    *lower, highest = parse_capabilities(planned)
    return (*lower, highest._replace(ptx=True)), faults + _too_long([*lower, highest], toolkit)


def _remedies(
    gpu: Capability, refuser: AcceptedCapabilities, toolkit: AcceptedCapabilities, torch: AcceptedCapabilities
) -> tuple[Remedy, ...]:
    if refuser is torch and gpu.other_name and torch.accepts(gpu.other_name.plain):
        return _other_toolkit(gpu.other_name)  # this torch knows the GPU only by its other number
    if refuser is torch and torch.has_dropped(gpu):
        return (Advice("leave_out"),)
    if refuser is toolkit:
        return _other_toolkit(gpu)
    return (Advice("advice" if refuser is torch else "newer"),)


def _example(acceptors: Sequence[AcceptedCapabilities]) -> SetGpus:
    """Returns a fix that names GPUs which all the tools accept."""
    usual = parse_capabilities(SetGpus().capabilities)
    accepted = [gpu for gpu in usual if all(tool.accepts(gpu) for tool in acceptors)]
    return SetGpus(tuple(str(gpu.target) for gpu in accepted or [_fallback(usual[0], acceptors) or usual[0]]))


def _too_long(targets: Sequence[Capability], toolkit: AcceptedCapabilities) -> list[Fault]:
    if len(targets) <= table("cuda")["most_architectures"]:
        return []
    older = {gpu: [target for target in targets if target.plain < gpu.plain] for gpu in targets}
    spare = [gpu for gpu in targets if any(target.runs_on(gpu, False, toolkit.release) for target in older[gpu])]
    return [Fault("link-too-large", ListTooLong(len(targets)), facts={"spare": spell(spare)}, grade=Grade.GUESSED)]


def _fallback(gpu: Capability, acceptors: Sequence[AcceptedCapabilities]) -> Capability | None:
    known = [target for tool in acceptors for target in tool.known if not target.suffix and not target.is_jetson]
    usable = [target for target in known if target <= gpu.plain and all(tool.accepts(target) for tool in acceptors)]
    return max(usable)._replace(ptx=True) if usable else None


def _other_toolkit(gpu: Capability) -> tuple[Remedy, ...]:
    releases = list(table("cuda")["toolkit"])
    supporting = [release for release in releases if toolkit_accepts(release).accepts(gpu.plain)]
    if not supporting:
        return (Advice("leave_out"),)
    later = releases[releases.index(supporting[-1]) + 1 :]
    toolkit = UseToolkit(older_than=later[0], at_most=supporting[-1]) if later else UseToolkit(at_least=supporting[0])
    return toolkit, Advice("leave_out")


def validate_list(
    value: str,
    gpus: Sequence[Capability],
    toolkit: AcceptedCapabilities,
    torch: AcceptedCapabilities,
    for_cmake: bool,
    for_pytorch: bool,
) -> list[Fault]:
    """Checks a recipe's own list. Torch's CMake, unlike cpp_extension, allows empty entries and 8.6(8.0)."""
    words = _WITH_VIRTUAL.sub("", value).replace(";", " ").split() if for_cmake else value.replace(" ", ";").split(";")
    targets, problem = _parse_list(words, toolkit, torch)
    if problem:
        better = plan_list(targets or gpus, toolkit, torch)[0]
        site_wide = SetGpus(tuple(str(target.target) for target in better)) if better else _example((toolkit, torch))
        # PyTorch's recipes derive the list from the site's setting.
        remedies: list[Remedy] = [*([Advice("set")] if better else []), site_wide if for_pytorch else Advice()]
        facts = {**problem, "better": spell(better, ";")}
        facts["unserved"] = [str(gpu.plain) for gpu in gpus if not toolkit.accepts(gpu.plain)]
        return [Fault("cuda-arch", OwnListRefused(value), tuple(remedies), facts=facts)]
    plain = (gpu.plain for gpu in gpus)
    uncovered = [gpu for gpu in plain if not any(code.runs_on(gpu, code.ptx, toolkit.release) for code in targets)]
    if uncovered and len(targets) == len(words):
        return [Fault("cuda-arch", OwnListTooShort(value, spell(uncovered)))]
    return _too_long(parse_capabilities(targets), toolkit)


def _parse_list(
    words: Sequence[str], toolkit: AcceptedCapabilities, torch: AcceptedCapabilities
) -> tuple[list[Capability], dict[str, Any]]:
    """Returns the capabilities among the words, and the facts about the last word that is refused."""
    targets, problem = list[Capability](), dict[str, Any]()
    for position, word in enumerate(words, start=1):
        if _NAMED.fullmatch(word):
            continue
        try:
            parsed = parse_capabilities(word)
        except UsageError:
            parsed = ()
        if spell(parsed) != word or len(parsed) != 1:
            problem = {"refuser": torch.name, "unparsed": word, "empty_at": "" if word else position}
        elif refuser := next((tool for tool in (toolkit, torch) if not tool.accepts(parsed[0])), None):
            problem = {"refuser": refuser.name, "unknown": word}
            if parsed[0].other_name and refuser.accepts(parsed[0].other_name):
                problem["other_name"] = str(parsed[0].other_name.target)
        targets += parsed
    return targets, problem
