"""Findings as text for a person."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from ...binary.elf.mangling import demangle
from ..report import Finding, Report
from ..severity import ERROR, WAIVED, WARNING
from ..wording.phrases import abridged, count, plain

_COLOURS = {ERROR: "1;31", WARNING: "1;33", WAIVED: "2"}
_MOST_SYMBOLS = 3
_MOST_DETAILS = 10
_LONGEST_SYMBOL = 160
_LONGEST_DETAIL = 450


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most * 2 // 3]} ... {text[-most // 3 :]}"


def render_finding(finding: Finding, colour: bool = False) -> str:
    rows = [("file" if len(finding.files) == 1 else "files", abridged(finding.files))] if finding.files else []
    symbols = finding.symbols
    for index, name in enumerate(demangle(symbols[:_MOST_SYMBOLS]).values()):
        rows.append(("" if index else "needs", _shortened(name, _LONGEST_SYMBOL)))
    if len(symbols) > _MOST_SYMBOLS:
        rows.append(("", f"and {len(symbols) - _MOST_SYMBOLS} more"))
    most = len(finding.details) if "tests" in finding.extra else _MOST_DETAILS  # a triage has abridged its own
    rows += [(label, _shortened(text, _LONGEST_DETAIL)) for label, text in finding.details[:most]]
    if len(finding.details) > most:
        rows.append(("", f"and {len(finding.details) - most} more in the JSON report"))
    rows.append(("reason", finding.extra["reason"]) if finding.severity == WAIVED else ("fix", finding.fix))
    if "site_waiver" in finding.extra:
        rows.append(("site", f"to waive it and leave the recipe alone, {finding.extra['site_waiver']}"))
    if "waiver" in finding.extra:
        rows.append(("waive", finding.extra["waiver"]))
    if finding.extra.get("would_stop"):
        rows.append(("note", 'mode = "fail" would make this an error'))
    label = f"{finding.severity}[{finding.code}]"
    if colour:
        label = f"\x1b[{_COLOURS[finding.severity]}m{label}\x1b[0m"
    return "\n".join([f"{label}: {plain(finding.summary)}", *(f"  {name:<7} {plain(text)}" for name, text in rows)])


def tally(report: Report) -> str:
    """Returns the counts for the last line. Unchecked findings also count as errors, or in a build as warnings."""
    severities = [finding.severity for finding in report.findings]
    counts = [count(severities.count(ERROR), "error"), count(severities.count(WARNING), "warning")]
    others = {"waived": severities.count(WAIVED), "unchecked": report.unchecked, "skipped": len(report.skipped)}
    return ", ".join(counts + [f"{number} {name}" for name, number in others.items() if number or name == "unchecked"])


def _summary_table(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = ("checked", "errors", "warnings", "waived", "unchecked")
    lines = ["  ".join(f"{name:>9}" for name in columns) + "  path"]
    for row in rows:
        codes = f"  ({', '.join(row['codes'])})" if row["codes"] else ""
        lines.append("  ".join(f"{row[name]:>9}" for name in columns) + f"  {plain(row['path'])}{codes}")
    return "\n".join(lines)


def render_audit(report: Report, colour: bool = False) -> str:
    rows = report.extra.get("audited", ())
    table = [_summary_table(rows)] if len(rows) > 1 else []
    closing = f"{count(report.checked, 'ELF file')} checked: {tally(report)}"
    return "\n\n".join([*render_report(report, colour), *table, closing])


def render_report(report: Report, colour: bool = False) -> list[str]:
    """Returns the paragraphs of a report, without a closing line."""
    findings = [render_finding(finding, colour=colour) for finding in report.worst_first()]
    lines = [*(f"skipped: {text}" for text in report.skipped), *(f"note: {text}" for text in report.notes)]
    return findings + list(map(plain, lines))
