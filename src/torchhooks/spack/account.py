"""Formats the errors that stopped an install so that Spack shows them in full. This module does not need Spack.

The new installer shows only excerpts of a failed build's log: six lines on each side of one that holds ": error".
"""

from __future__ import annotations

from collections.abc import Iterable

from ..findings.formats.text import render_finding
from ..findings.report import Finding
from ..findings.wording.phrases import plain

_LINES_BETWEEN_MARKS = 12


def account_of(errors: Iterable[Finding], report: str | None) -> str:
    lines = []
    for finding in errors:
        heading, *rows = render_finding(finding).split("\n")
        lines.append(f"torchhooks: {heading}")
        for index, row in enumerate(rows):
            if index and index % _LINES_BETWEEN_MARKS == 0:
                lines.append(f"torchhooks: error[{finding.code}], continued:")
            lines.append(row)
    lines += [f"torchhooks: error report: {plain(report)}"] if report else []
    return "\n".join(lines)
