"""Turns a group of faults into a finding, in the terms of the tool: "shell", "easybuild" or "spack"."""

import os
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from typing import Any

from ...knowledge import messages, table
from ..fault import Fault
from ..grouping import Group, remedies_of
from ..recipe import Recipe
from ..remedy import AddDependency, Advice, Link, Remedy, SetVariable, Together, as_data, kind_of
from ..report import Finding
from ..roles import rule_for
from ..severity import ERROR, WARNING
from ..stored_waivers import covered_by
from ..waivers import Ruling
from .phrases import abridged
from .recipe_code import Additions, is_a_dependency, is_filtered, part_of, pasted_fields
from .templates import fields_of, fill


def additions_of(groups: Iterable[Group], tool: str) -> Additions:
    """Returns what the first choices of these groups' fixes add to an easyconfig."""
    additions: Additions = {}
    for group in groups:
        if tool == "easybuild" and group.lead.severity in (ERROR, WARNING):
            for remedies, faults, recipe in _fixes_by_part(group):
                if remedies:
                    pasted_fields(remedies[0], faults, recipe, tool, additions)
    return additions


def word(group: Group, others: Sequence[Fault], tool: str, additions: Additions) -> Finding:
    """Returns the group's finding. The waiver that it offers must not cover `others`, the other findings' faults."""
    lead, faults = group.lead, group.faults
    words = lead.fault.row
    fixes = _fixes(group)
    extra: dict[str, Any] = {key: lead.fault.facts[key] for key in words.get("keys", ())}
    extra.update(lead.fault.facts.get("keys", {}))
    extra["evidence"] = lead.fault.grade.value
    extra["remedy"] = _remedy_data(fixes[0][0])
    if lead.fault.about:
        rule = rule_for(lead.fault.about)
        extra["role"], extra["role_reason"] = rule.role.value, rule.reason
    if len(fixes) > 1:
        extra["remedies"] = [
            {**_remedy_data(remedies), "files": _files([ruling.fault for ruling in rulings])}
            for remedies, rulings in fixes
        ]
    if lead.fault.is_unchecked:
        extra["unchecked"] = True
    if lead.waiver:
        extra["reason"], extra["covers"] = lead.waiver.reason, covered_by(faults, lead.policy.recipe.prefix)
    elif lead.is_error_if_enforced and lead.policy.can_waive:
        from .waivers import offered_waiver  # a clean audit does not need this import

        extra["waiver"] = offered_waiver(faults, others, tool)
        if tool != "shell" and (package := lead.policy.recipe.part.name):
            extra["site_waiver"] = offered_waiver(faults, others, "shell", package)
        if lead.severity != ERROR:
            extra["would_stop"] = True
    return Finding(
        lead.fault.code,
        lead.severity,
        _summary(faults, tool),
        _fix(group, tool, additions),
        _files(faults),
        _distinct(symbol for fault in faults for symbol in fault.symbols),
        _advice_to_confirm(lead) + _all_details(faults, tool),
        extra,
    )


def _advice_to_confirm(ruling: Ruling) -> tuple[tuple[str, str], ...]:
    fault = ruling.fault
    trial_decides = ruling.severity == WARNING and fault.prevents_loading
    advice = ("check", "add --confirm to really import the packages and load the libraries")
    return (advice,) if trial_decides and ruling.policy.can_confirm else ()


def _values(fault: Fault) -> dict[str, Any]:
    own = {"subject": _subject(fault), "file": fault.file, "library": fault.library}
    return {**own, **fault.cause._asdict(), **fault.facts}


def _file_name(fault: Fault) -> str:
    name = os.path.basename(fault.file)
    return f"{fault.package}'s {name}" if fault.package else name


def _subject(fault: Fault) -> str:
    is_foreign = fault.user_package and not fault.package
    return f"{_file_name(fault)}, which {fault.user_package} loads," if is_foreign else _file_name(fault)


def _summary(faults: Sequence[Fault], tool: str) -> str:
    lead = faults[0]
    template = lead.row["summary"]
    summary = fill(template, _values(lead), tool)
    packages = _distinct(fault.package or fault.user_package for fault in faults)
    further = [name for name in packages if name != (lead.package or lead.user_package)]
    if further and "subject" in fields_of(template):
        summary += f" (also in {abridged(further)})"
    return f"{messages()['consequences'][lead.consequence]}: {summary}" if lead.consequence else summary


def _all_details(faults: Sequence[Fault], tool: str) -> tuple[tuple[str, str], ...]:
    failing = _distinct(fault.fails for fault in faults)
    rows = [("fails", "; ".join(failing))] if failing else []
    return tuple(dict.fromkeys([*rows, *(row for fault in faults for row in _details(fault, tool))]))


def _details(fault: Fault, tool: str) -> list[tuple[str, str]]:
    values = _values(fault)
    rows = [(label, fill(parts, values, tool)) for label, *parts in fault.row.get("details", ())]
    return [(label, text) for label, text in (*rows, *fault.facts.get("rows", ())) if text]


def _fixes(group: Group) -> list[tuple[tuple[Remedy, ...], list[Ruling]]]:
    # Where a warning shares an error's cause, the error's remedy is the one to follow.
    return remedies_of(ruling for ruling in group.rulings if ruling.severity == group.lead.severity)


def _fixes_by_part(group: Group) -> Iterator[tuple[list[Remedy], list[Fault], Recipe]]:
    """Yields the remedies, best first, for the faults of each package or extension."""
    for remedies, rulings in _fixes(group):
        by_part: dict[str, list[Ruling]] = {}
        for ruling in rulings:
            by_part.setdefault(part_of(ruling.fault, ruling.policy.recipe).name, []).append(ruling)
        for alike in by_part.values():
            recipe = alike[0].policy.recipe
            # A variable that no module may set is the last resort.
            ranked = sorted(
                remedies, key=lambda remedy: isinstance(remedy, SetVariable) and is_filtered(remedy, recipe)
            )
            yield ranked, [member.fault for member in alike], recipe


def _fix(group: Group, tool: str, additions: Additions) -> str:
    faults_by_fix: dict[str, list[Fault]] = {}
    for remedies, faults, recipe in _fixes_by_part(group):
        choices = (_remedy_words(remedy, faults, recipe, tool, deepcopy(additions)) for remedy in remedies)
        faults_by_fix.setdefault("; or ".join(filter(None, choices)), []).extend(faults)
    if len(faults_by_fix) == 1:
        return next(iter(faults_by_fix))
    return ". ".join(
        f"For {abridged(_distinct(map(_file_name, faults)))}: {text}" for text, faults in faults_by_fix.items()
    )


def _remedy_words(remedy: Remedy, faults: Sequence[Fault], recipe: Recipe, tool: str, additions: Additions) -> str:
    if isinstance(remedy, Advice):
        return fill(faults[0].row.get(remedy.topic, ""), _values(faults[0]), tool)
    if isinstance(remedy, Together):
        return "; and ".join(_remedy_words(part, faults, recipe, tool, additions) for part in remedy.parts)
    wordings = table("remedies")[kind_of(remedy)]
    template = wordings["filtered"] if is_filtered(remedy, recipe) else wordings.get(tool, wordings["shell"])
    if isinstance(remedy, AddDependency) and remedy.package and is_a_dependency(remedy.package, recipe, tool):
        template = wordings["present"]
    if isinstance(remedy, Link) and not remedy.libraries:
        template = wordings["unnamed"]
    pasted = {} if tool == "shell" else pasted_fields(remedy, faults, recipe, tool, additions)
    return fill(template, {**remedy._asdict(), **pasted}, tool)


def _remedy_data(remedies: Sequence[Remedy]) -> dict[str, Any]:
    best, *rest = map(as_data, remedies)
    return {**best, "alternatives": rest} if rest else best


def _files(faults: Sequence[Fault]) -> list[str]:
    return _distinct([*(fault.file for fault in faults), *(fault.user for fault in faults)])


def _distinct(items: Iterable[str]) -> list[str]:
    return [item for item in dict.fromkeys(items) if item]
