"""What the site makes of findings: checks switched off, waivers and warn mode."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial

from .elf.mangling import demangle
from .findings import ERROR, WAIVED, WARNING, Finding, Site
from .render import waiver_for
from .settings import Settings, Waiver


def apply_policy(findings: Iterable[Finding], settings: Settings, tool: str, used: set[Waiver]) -> list[Finding]:
    """A waiver covers only the files and symbols that it names; the rest of a finding stands."""
    result = []
    for finding in findings:
        if not settings.check(finding.code):
            continue
        rest: Finding | None = finding
        for waiver in settings.waivers:
            if waiver.code != finding.code:
                continue
            covers = partial(_covers, waiver, demangle(finding.symbols) if waiver.symbol else {})
            if finding.split(covers)[0]:
                used.add(waiver)
            if rest:
                waived, rest = rest.split(covers)
                if waived:
                    result.append(waived.changed(WAIVED, reason=waiver.reason))
        if rest and rest.severity == ERROR:
            rest = rest.changed(ERROR, waiver=waiver_for(rest, tool))
            if settings.mode == "warn":
                rest = rest.changed(WARNING, would_stop=True)
        if rest:
            result.append(rest)
    return result


def _covers(waiver: Waiver, readable: Mapping[str, str], site: Site) -> bool:
    def matches(pattern: str, *names: str) -> bool:
        return not pattern or any(name == pattern or fnmatchcase(name, pattern) for name in names if name)

    files = (site.file, site.user, os.path.basename(site.file), os.path.basename(site.user))
    return matches(waiver.file, *files) and matches(waiver.symbol, site.symbol, readable.get(site.symbol, ""))


def unused_waivers(waivers: Iterable[Waiver], used: set[Waiver], settings: Settings) -> list[Finding]:
    unused = [waiver for waiver in dict.fromkeys(waivers) if waiver not in used]
    if not unused or not settings.check("unused-waiver"):
        return []
    details = tuple(
        ("waiver", " ".join(filter(None, (waiver.code, waiver.file, waiver.symbol, f"({waiver.reason})"))))
        for waiver in unused
    )
    summary = "a waiver matches nothing here" if len(unused) == 1 else f"{len(unused)} waivers match nothing here"
    advice = "correct or remove it, or move it to the recipe that needs it"
    return [Finding("unused-waiver", WARNING, summary, advice, details=details)]
