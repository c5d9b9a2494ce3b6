"""TORCH_CUDA_ARCH_LIST: planning one, and validating a recipe's own."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..errors import UsageError
from ..findings import ERROR, WARNING, Finding
from ..knowledge import table
from ..knowledge.fixes import fix, set_gpus
from .capability import Capability, parse_capabilities, spell
from .support import Support, toolkit_support

_NAMED = re.compile(r"native|[A-Z][a-z]+(\+T[a-z]+)?(\+PTX)?")  # these differ between releases; torch judges them
_WITH_VIRTUAL = re.compile(r"\(\d+\.\d\)")


def plan_list(
    gpus: Sequence[Capability], toolkit: Support, torch: Support, tool: str
) -> tuple[tuple[Capability, ...], list[Finding]]:
    """The list is empty if any finding is an error."""
    if not gpus:
        return (), [Finding("cuda-arch", ERROR, "no CUDA capability is set, and no GPU is visible", set_gpus(tool))]
    planned, findings = [], []
    for gpu in gpus:
        refuser = next((each for each in (toolkit, torch) if not each.accepts(gpu)), None)
        if refuser is None:
            planned.append(gpu)
        elif toolkit.has_dropped(gpu):
            summary = f"{toolkit.name} no longer supports capability {gpu.plain}"
            findings.append(Finding("cuda-arch", ERROR, summary, _toolkit_fix(gpu, tool)))
        elif toolkit.accepts(gpu.plain) and torch.accepts(gpu.plain):
            planned.append(gpu._replace(suffix=""))
            summary = f"{refuser.name} does not accept {gpu.target}, so {gpu.plain} is built instead"
            findings.append(Finding("cuda-arch", WARNING, summary, f"ask for {gpu.plain}"))
        else:
            fallback = _fallback(gpu, toolkit, torch)
            advice = _toolkit_fix(gpu, tool) if refuser is toolkit else "use a newer torch for native code"
            summary = f"{refuser.name} does not know capability {gpu.plain}"
            if fallback:
                planned.append(fallback)
                summary += f", so that GPU gets {fallback}, which the driver compiles at first use"
            findings.append(Finding("cuda-arch", WARNING if fallback else ERROR, summary, advice))
    if any(finding.severity == ERROR for finding in findings):
        return (), findings
    *lower, highest = parse_capabilities(planned)
    return (*lower, highest._replace(ptx=True)), findings


def _fallback(gpu: Capability, toolkit: Support, torch: Support) -> Capability | None:
    usable = [
        each
        for each in toolkit.known | torch.known
        if each <= gpu.plain
        and not each.suffix
        and not each.is_jetson
        and toolkit.accepts(each)
        and torch.accepts(each)
    ]
    return max(usable)._replace(ptx=True) if usable else None


def _toolkit_fix(gpu: Capability, tool: str) -> str:
    releases = list(table("cuda")["toolkit"])
    able = [release for release in releases if toolkit_support(release).accepts(gpu.plain)]
    leave_out = f"leave {gpu.plain} out of the capabilities"
    if not able:
        return leave_out
    later = releases[releases.index(able[-1]) + 1 :]
    span = f"older than {later[0]}" if later else f"{able[0]} or later"
    version = (able[-1] if later else f"{able[0]}:") if tool == "spack" else span
    return f"{fix(tool, 'toolkit', version=version)}, with a torch built for it; or {leave_out}"


def validate_list(
    value: str, gpus: Sequence[Capability], toolkit: Support, torch: Support, tool: str, for_pytorch: bool
) -> list[Finding]:
    """PyTorch's own list goes to CMake, which skips empty entries and knows the form 8.6(8.0)."""
    targets: list[Capability] = []
    words = (
        _WITH_VIRTUAL.sub("", value).replace(";", " ").split() if for_pytorch else value.replace(" ", ";").split(";")
    )
    problem = ""
    for word in (word for word in words if not _NAMED.fullmatch(word)):
        try:
            parsed = parse_capabilities(word)
        except UsageError:
            parsed = ()
        if spell(parsed) != word or len(parsed) != 1:
            problem = f"{torch.name} cannot parse {word!r}" if word else f"{torch.name} rejects an empty entry"
        elif refuser := next((each for each in (toolkit, torch) if not each.accepts(parsed[0])), None):
            problem = f"{refuser.name} does not accept {word}"
        targets += parsed
    own = f"TORCH_CUDA_ARCH_LIST is set to {value!r}"
    if problem:
        better = plan_list(targets or gpus, toolkit, torch, tool)[0]
        advice = "leave it unset, so that torchhooks plans it"
        if for_pytorch:  # its recipes derive the list from the site's setting
            advice = set_gpus(tool, spell([each.target for each in better], ",") or "8.0,9.0")
        advice = f"set it to {spell(better, ';')!r}, or {advice}" if better else advice
        return [Finding("cuda-arch", ERROR, f"{own}, but {problem}", advice)]
    uncovered = [gpu.plain for gpu in gpus if not any(each.runs_on(gpu.plain, each.ptx) for each in targets)]
    if uncovered and len(targets) == len(words):
        summary = f"{own}, which has nothing for GPUs of capability {spell(uncovered)}"
        return [Finding("cuda-arch", WARNING, summary, "add them, or leave it unset so that torchhooks plans it")]
    return []
