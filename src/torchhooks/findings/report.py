"""Findings and reports, as programs get them. report.schema.json describes their JSON form."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .severity import ERROR, WAIVED, WARNING

SCHEMA = 1
REPORT_NAME = "torchhooks-report.json"
_ORDER = {ERROR: 0, WARNING: 1, WAIVED: 2}


@dataclass(frozen=True)
class Finding:
    """One cause, every place where it shows, and its fix in the terms of the tool at hand."""

    code: str
    severity: str
    summary: str
    fix: str
    files: list[str] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    details: tuple[tuple[str, str], ...] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)  # further keys of the JSON form

    @property
    def message(self) -> str:
        return "; ".join([self.summary, *(f"{label} {text}" for label, text in self.details)])

    @property
    def is_unchecked(self) -> bool:
        return "unchecked" in self.extra and self.severity != WAIVED

    def with_keys(self, **keys: Any) -> Finding:
        return replace(self, extra={**self.extra, **keys})

    def to_dict(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
            "files": self.files,
            "symbols": self.symbols,
            "message": self.message,
            "fix": self.fix,
            **self.extra,
        }


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == ERROR]


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    checked: int = 0
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)  # further keys of the JSON form
    skipped: list[str] = field(default_factory=list)  # each says what was left out, and why

    @property
    def unchecked(self) -> int:
        """The number of findings that say that something could not be checked."""
        return sum(finding.is_unchecked for finding in self.findings)

    @property
    def ok(self) -> bool:
        return not errors_in(self.findings)

    def worst_first(self) -> list[Finding]:
        return sorted(self.findings, key=lambda finding: _ORDER[finding.severity])

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "checked": self.checked,
            "findings": [finding.to_dict() for finding in self.worst_first()],
            "changes": self.changes,
            "notes": self.notes,
            "unchecked": self.unchecked,
            "skipped": self.skipped,
            **self.extra,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)
