"""The report of `torchhooks explain`, for a log or a paste that may be of any machine, or for JUnit files."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import BinaryIO

from ...errors import UsageError
from ...findings.fault import Fault, not_checked
from ...findings.judging import judge
from ...findings.report import Report
from ...findings.severity import Grade
from ...findings.waivers import Policy
from ...settings.layers import Settings
from .attempts import Reading
from .best_reading import doubts
from .failure import LoggedFailure, Scene, causes_in
from .triage.junit import read_reports
from .triage.results import Results
from .triage.sorting import Triage


def explain(stream: BinaryIO, settings: Settings, baseline: Results | None = None) -> Report:
    faults, notes, reading = causes_in(stream, Scene(settings, os.environ, is_here=False, baseline=baseline))
    if not (faults or reading.damage):
        if line := doubts(reading):
            faults.append(not_checked("unrecognised", shows=line))
        else:
            notes.insert(0, "torchhooks recognises no failure in this log, which ends as a healthy one does")
    if baseline and not any(fault.code == "test-failure" for fault in faults):
        notes += [f"{label}: {text}" for label, text in Triage(reading.tests.results(), baseline).rows() if text]
    return _report(faults, notes)


def explain_reports(path: str, baseline: Results | None = None) -> Report:
    triage = Triage(_reported(path), baseline and replace(baseline, crashed={}))
    notes = ["a suite that crashed leaves no JUnit file, so only the log shows it"]
    if not triage.results.failures:
        return _report([], [*(f"{label}: {text}" for label, text in triage.rows() if text), *notes])
    facts = {"rows": triage.rows(), "advice": triage.fix(), "keys": {"tests": triage.as_data()}}
    fault = Fault("test-failure", LoggedFailure("PyTorch's tests failed"), facts=facts, grade=Grade.SEEN)
    return _report([fault], notes)


def is_junit(path: str) -> bool:
    return os.path.isdir(path) or path.endswith(".xml")


def read_baseline(path: str) -> Results:
    if is_junit(path):
        return _reported(path)
    with open(path, "rb") as stream:
        reading = Reading(stream)
    results = reading.tests.results()
    if reading.damage or not (results.failures or results.total or not doubts(reading)):
        raise UsageError(f"the baseline {path} is not a whole log of a test step")
    return results


def _reported(path: str) -> Results:
    results = read_reports(path)
    if not results.total:
        raise UsageError(f"{path} holds no JUnit results; give a log, or PyTorch's test/test-reports directory")
    return results


def _report(faults: list[Fault], notes: list[str]) -> Report:
    report = judge(faults, Policy(can_waive=False), "shell")
    return replace(report, notes=report.notes + notes)
