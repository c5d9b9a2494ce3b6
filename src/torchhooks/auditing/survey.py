"""Audits several installations, each alone, into one report under the site's policy."""

from __future__ import annotations

import gc
from collections.abc import Mapping

from ..findings import ERROR, WAIVED, WARNING, Finding, one_per_cause
from ..policy import apply_policy, unused_waivers
from ..report import Report
from ..settings import Settings, Waiver
from .auditor import Request, run_audit


def audit_each(requests: Mapping[str, Request], settings: Settings) -> Report:
    """A request's own settings may add waivers to `settings`."""
    if not settings.check("audit"):
        return Report(notes=["nothing was audited: the settings switch the audit off"])
    used: set[Waiver] = set()
    found: dict[tuple[str, str], list[Finding]] = {}
    rows: list[dict[str, object]] = []
    checked = 0
    for label, request in requests.items():
        if rows:
            gc.collect()  # the last tree's symbol tables hang in cycles
        report = run_audit(request)
        findings = apply_policy(report.findings, request.settings, request.tool, used)
        for finding in findings:
            found.setdefault((finding.severity, finding.extra.get("reason", "")), []).append(finding)
        severities = [finding.severity for finding in findings]
        counts = {"errors": ERROR, "warnings": WARNING, "waived": WAIVED}
        codes = sorted({each.code for each in findings if each.severity == ERROR or each.extra.get("would_stop")})
        row = {name: severities.count(severity) for name, severity in counts.items()}
        rows.append({"path": label, "checked": report.checked, **row, "codes": codes})
        checked += report.checked
    findings = [finding for alike in found.values() for finding in one_per_cause(alike)]
    return Report(findings + unused_waivers(settings.waivers, used, settings), checked, extra={"audited": rows})
