"""Audits installations and judges their faults, for `torchhooks audit`, the Python interface and the builds."""

import gc
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import UsageError
from ..findings.fault import Fault, our_bug
from ..findings.grouping import group
from ..findings.judging import Judge
from ..findings.report import Report
from ..findings.severity import ERROR, WAIVED, WARNING
from ..findings.waivers import Ruling
from ..settings.layers import Settings
from .auditor import find_faults
from .request import Request


class Verdict(NamedTuple):
    rulings: list[Ruling]
    checked: int


def audit_and_rule(request: Request, judge: Judge) -> Verdict:
    """Audits the request's files, and rules on their faults under the request's own settings."""
    try:
        faults, installation, _ = find_faults(request)
        checked = len(installation.audited)
    except UsageError:
        raise
    except Exception as error:
        faults, checked = [our_bug(error, "the audit")], 0
    policy = request.settings.policy._replace(can_confirm=not (request.confirm or request.root))
    return Verdict(judge.rule(faults, policy), checked)


def report_on(requests: Mapping[str, Request], settings: Settings, tool: str, known: Iterable[Fault] = ()) -> Report:
    """Audits several installations separately. A request's own settings may add waivers to `settings`."""
    judge, rows = Judge(tool), list[dict[str, Any]]()
    judge.rule(known, settings.policy)
    for label, request in requests.items():
        if rows:
            gc.collect()  # the last tree's symbol tables are in reference cycles
        rows.append(_row(label, audit_and_rule(request, judge)))
    judge.rule_on_unused(settings.waivers, settings.policy)
    return replace(judge.report(), checked=sum(row["checked"] for row in rows), extra={"audited": rows})


def _row(label: str, verdict: Verdict) -> dict[str, Any]:
    leads = [alike.lead for alike in group(verdict.rulings)]
    severities = [lead.severity for lead in leads]
    return {
        "path": label,
        "checked": verdict.checked,
        "errors": severities.count(ERROR),
        "warnings": severities.count(WARNING),
        "waived": severities.count(WAIVED),
        "unchecked": sum(lead.fault.is_unchecked and not lead.waiver for lead in leads),
        "codes": sorted({lead.fault.code for lead in leads if lead.is_error_if_enforced}),
    }
