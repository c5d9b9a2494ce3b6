"""The report of `torchhooks verify` as text."""

from collections import Counter

from ..report import Report
from ..wording.phrases import count, plain
from .text import render_report, tally

_STATUSES = ("ok", "failed", "unchecked")


def render_verification(report: Report, colour: bool = False) -> str:
    rows, ranks = report.extra.get("exercises", []), report.extra.get("ranks", [])
    about = [f"{name}: {value}" for name, value in report.extra.get("stack", {}).items() if value]
    if ranks:
        about = [f"{count(len(ranks), 'rank')} on {count(len({rank['host'] for rank in ranks}), 'host')}"]
    names: dict[tuple[str, str, str], list[str]] = {}
    for status in _STATUSES:
        for row in (row for row in rows if row["status"] == status):
            names.setdefault((status, row["package"], row["device"]), []).append(row["name"])
    table = [f"{status:<9} {package} on {device}: {', '.join(own)}" for (status, package, device), own in names.items()]
    statuses = Counter(row["status"] for row in rows)
    closing = f"{statuses['ok']} of {count(len(rows) - statuses['skipped'], 'exercise')} passed: {tally(report)}"
    blocks = ["\n".join(map(plain, lines)) for lines in (about, table)]
    return "\n\n".join(filter(None, [*blocks, *render_report(report, colour), closing]))
