"""Turns faults into a report: it waives, groups and words them. Every command and adapter comes through here."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from .fault import Fault
from .grouping import group
from .report import Finding, Report
from .severity import ERROR, NOTE, SKIPPED
from .stored_waivers import StoredWaivers
from .waiver import Waiver
from .waivers import Policy, Ruling, unused_waiver, waive
from .wording.findings import additions_of, word
from .wording.phrases import abridged


class Judge:
    """Gathers the rulings of one report, which may come in batches and under different policies."""

    def __init__(self, tool: str, stored: StoredWaivers | None = None) -> None:
        """With `stored`, the waivers that installations hold are read once, and not for each batch."""
        self.tool, self._stored = tool, stored
        self._rulings: list[Ruling] = []
        self._used: set[Waiver] = set()

    def rule(self, faults: Iterable[Fault], policy: Policy, shared_cause: Hashable = None) -> list[Ruling]:
        rulings, used = waive(faults, policy, self._stored)
        rulings = [ruling._replace(shared_cause=shared_cause) for ruling in rulings]
        self._rulings += rulings
        self._used |= used
        return rulings

    def rule_on_unused(self, waivers: Iterable[Waiver], policy: Policy) -> list[Ruling]:
        return self.rule(
            [unused_waiver(waiver) for waiver in dict.fromkeys(waivers) if waiver not in self._used], policy
        )

    def findings(self, rulings: Sequence[Ruling] | None = None) -> dict[Hashable, Finding]:
        """Returns the findings for these rulings, or for all so far. One cause has the same key in every batch."""
        everything = group(self._rulings)
        additions = additions_of(everything, self.tool)
        findings = {}
        for alike in everything if rulings is None else group(rulings):
            offers_a_waiver = alike.lead.is_error_if_enforced and alike.lead.policy.can_waive
            rivals = (other for other in everything if other.key != alike.key and not other.lead.waiver)
            others = [fault for other in rivals for fault in other.faults] if offers_a_waiver else []
            findings[alike.key] = word(alike, others, self.tool, additions)
        return findings

    def report(self) -> Report:
        return report_of(self.findings().values())


def report_of(findings: Iterable[Finding]) -> Report:
    """Builds a report. Notes and skipped checks need no action, so each becomes one line."""
    report = Report()
    for finding in findings:
        places = [text for _, text in finding.details] or finding.files
        line = f"{finding.summary} ({abridged(places)})" if places else finding.summary
        if finding.severity == NOTE:
            report.notes.append(line)
        elif finding.severity == SKIPPED:
            report.skipped.append(line)
        else:
            report.findings.append(finding)
    return report


def judge(faults: Iterable[Fault], policy: Policy, tool: str) -> Report:
    single = Judge(tool)
    single.rule(faults, policy)
    return single.report()


def would_stop(faults: Iterable[Fault], policy: Policy) -> bool:
    return any(ruling.severity == ERROR for ruling in waive(faults, policy)[0])
