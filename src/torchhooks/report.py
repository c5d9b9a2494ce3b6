"""A report, its JSON form, and saving it."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import dataclass, field
from typing import Any

from .errors import UsageError
from .findings import ERROR, WAIVED, WARNING, Finding, errors_in

SCHEMA = 1
REPORT_NAME = "torchhooks-report.json"
_ORDER = {ERROR: 0, WARNING: 1, WAIVED: 2}


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    checked: int = 0
    changes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)  # further keys of the JSON form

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
            **self.extra,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)


def save(report: Report, path: str) -> None:
    """Writes all of the file or none of it."""
    partial = f"{path}.{os.getpid()}.partial"
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must not be replaced
            with open(path, "w", encoding="ascii") as file:
                file.write(report.to_json() + "\n")
            return
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        with open(partial, "w", encoding="ascii") as file:
            file.write(report.to_json() + "\n")
            file.flush()
            os.fsync(file.fileno())  # network file systems report a full disk late
        os.replace(partial, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            os.remove(partial)
        raise UsageError(f"cannot write the report to {path}: {error.strerror}") from error
