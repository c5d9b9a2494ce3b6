"""A site's report as text."""

from collections import Counter
from dataclasses import replace

from ..report import Finding, Report
from ..wording.phrases import abridged, count, plain
from .text import render_report, tally

_MOST_NAMED = 10
_STATUSES = ("ok", "broken", "unloadable", "unchecked", "skipped")


def render_site(report: Report, colour: bool = False) -> str:
    """Renders the report. With a baseline, only the new findings are shown."""
    has_baseline = "mended" in report.extra
    shown = [_as_new(one) for one in report.findings if one.extra["new"]] if has_baseline else report.findings
    paragraphs = render_report(replace(report, findings=shown), colour)
    if has_baseline:
        known = sum(bool(finding.extra["affects"]) for finding in report.findings) - len(shown)
        mended = plain(abridged(report.extra["mended"], _MOST_NAMED)) or "nothing"
        paragraphs.append(f"Since the baseline: {count(len(shown), 'new cause')}, {known} as before\nMended: {mended}")
        if report.extra["gone"]:
            paragraphs[-1] += f"\nNo longer listed: {plain(abridged(report.extra['gone'], _MOST_NAMED))}"
    if report.extra.get("partitions"):
        paragraphs.append(_against_partitions(report))
    if report.extra["commands"]:
        paragraphs.append("\n  ".join(["Rebuild, in this order:", *map(plain, report.extra["commands"])]))
    return "\n\n".join([*paragraphs, f"{headline(report)}; {tally(report)}"])


def _against_partitions(report: Report) -> str:
    """Returns a table of the modules that were exercised, or that fail in only some of the partitions."""
    rows = [["module", *report.extra["partitions"]]]
    for module in report.extra["modules"]:
        statuses = [module["partitions"].get(name, "-") for name in report.extra["partitions"]]
        if module.get("exercises") or (len(set(statuses)) > 1 and not {"ok", "-"}.issuperset(statuses)):
            rows.append([module["name"], *statuses])
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(plain("  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows)


def _as_new(finding: Finding) -> Finding:
    return replace(finding, details=(("new", abridged(finding.extra["newly_affects"], _MOST_NAMED)), *finding.details))


def headline(report: Report) -> str:
    statuses = Counter(row["status"] for row in report.extra["modules"])
    numbers = [f"{statuses[status]} {status}" for status in _STATUSES if statuses[status]]
    return f"{count(len(report.extra['modules']), 'module')}: {', '.join(numbers)}"
