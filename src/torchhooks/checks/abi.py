"""abi-mismatch: the library has a near twin of the symbol, or is another torch release."""

from __future__ import annotations

from collections.abc import Sequence

from ..elf.symbols import Reference
from ..findings import ERROR, Finding
from ..knowledge.fixes import fix
from ..loader.search import Loaded
from .catalog import Exports, without
from .context import Context, Subject, short
from .twins import Twin, find_twins


def claim_twins(context: Context, subject: Subject, loaded: Loaded, references: list[Reference]) -> list[Reference]:
    others = {each.path: each.file for each in loaded.scope if each is not loaded}
    twins = find_twins(references, (Exports(path, file.symbols) for path, file in others.items()))

    def is_evidence(twin: Twin) -> bool:
        if twin.kind != "signature":
            return True
        # Any library may carry a weak copy of an inline function or a template.
        if others[twin.library].symbols.is_weak(twin.symbol.encode()):
            return False
        return subject.must_load or context.families.of_symbol(twin.symbol) is not None

    twins = list(filter(is_evidence, twins))
    report_twins(context, subject, loaded, twins)
    rest = without(references, (twin.reference for twin in twins))
    # Symbols that were renamed or dropped share the cause of their family's twins.
    for twin in {twin.kind: twin for twin in twins if twin.kind != "signature"}.values():
        family = context.families.of_symbol(twin.symbol)
        alike = [each for each in rest if family and context.families.of_symbol(each.text) == family]
        report_twins(context, subject, loaded, [twin._replace(reference=each) for each in alike])
        rest = without(rest, alike)
    return rest


def report_twins(context: Context, subject: Subject, loaded: Loaded, twins: Sequence[Twin]) -> None:
    groups: dict[str, list[Twin]] = {}
    has_abi_cause = next((twin.kind for twin in twins if twin.kind != "signature"), None)
    for twin in sorted(twins, key=lambda twin: twin.kind == "signature"):
        family = context.families.of_symbol(twin.symbol)
        if has_abi_cause:
            cause = has_abi_cause if twin.kind == "signature" else twin.kind
        else:
            cause = family.name if family else twin.library
        groups.setdefault(cause, []).append(twin)
    for cause, group in groups.items():
        lead, references = group[0], [twin.reference for twin in group]
        offer = ("has", f"{lead.readable()}  in {lead.library}")
        if cause == "torch":
            report_other_torch(context, subject, loaded, references, offer)
            continue
        difference, advice = lead.difference()
        summary = f"{short(loaded.path)} does not match {short(lead.library)}: {difference}"
        sites = subject.sites(context, loaded, references)
        context.causes.add(cause, Finding("abi-mismatch", ERROR, summary, advice, sites, (offer,)))


def report_other_torch(
    context: Context, subject: Subject, loaded: Loaded, references: Sequence[Reference], evidence: tuple[str, str]
) -> None:
    summary = f"{short(loaded.path)} was built for another torch release than the one that is loaded"
    sites = subject.sites(context, loaded, references)
    finding = Finding("abi-mismatch", ERROR, summary, fix(context.tool, "rebuild_for_torch"), sites, (evidence,))
    context.causes.add("torch", finding)
