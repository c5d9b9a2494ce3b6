"""The doctor's report as text, short enough for a ticket."""

from collections.abc import Mapping
from typing import Any

from ..report import Report
from ..wording.phrases import abridged, plain
from .text import render_report, tally

_MOST_FOLDERS = 8


def render_diagnosis(report: Report, colour: bool = False) -> str:
    python, imports = report.extra.get("python"), report.extra.get("imports", [])
    folders = report.extra.get("libraries", [])
    rows = [_whereabouts(row) for row in ([{"name": "python", **python}] if python else []) + imports]
    rows += [f"{abridged(row['names'], 2)}: {row['folder']}, from {row['from']}" for row in folders[:_MOST_FOLDERS]]
    if len(folders) > _MOST_FOLDERS:
        rows.append(f"and libraries from {len(folders) - _MOST_FOLDERS} more directories, which the JSON report lists")
    tried = [row for row in imports if row["works"] is not None]
    verdicts = [f"import {row['name']} {'works' if row['works'] else 'fails'}" for row in tried]
    if tried and report.ok and any(row["name"] == "torch" for row in imports):
        verdicts.append("If a later use fails, torchhooks verify tries operators, compilers, workers and collectives.")
    paragraphs = ["\n".join(map(plain, rows)), *render_report(report, colour), "\n".join([*verdicts, tally(report)])]
    return "\n\n".join(filter(None, paragraphs))


def _whereabouts(row: Mapping[str, Any]) -> str:
    name = f"{row['name']} {row['version']}".strip()
    return f"{name}: {row['path'] or 'not found'}" + (f", from {row['from']}" if row["from"] else "")
