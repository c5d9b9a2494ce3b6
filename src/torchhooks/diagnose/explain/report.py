"""The report of `torchhooks explain`, for a log or a paste that may be of any machine, or for JUnit files."""

from __future__ import annotations

import io
import os
import re
from dataclasses import replace
from typing import BinaryIO

from ...errors import UsageError
from ...findings.fault import Fault, not_checked
from ...findings.judging import judge
from ...findings.report import Report
from ...findings.severity import Grade
from ...findings.waivers import Policy
from ...knowledge import table
from ...settings.layers import Settings
from .attempts import Reading
from .excerpt import other_logs
from .failure import LoggedFailure, Scene, faults_of
from .pasted import bare, other_readings, readable_lines, without_hard_wraps
from .patterns import LIKELY
from .triage.junit import read_reports
from .triage.results import Results
from .triage.sorting import Triage

_END_LINES, _END_BYTES = 30, 1 << 14
_LONGEST_QUOTE = 400


def explain(stream: BinaryIO, settings: Settings, baseline: Results | None = None) -> Report:
    reading = _best_reading(stream)
    faults, notes = faults_of(reading, Scene(settings, os.environ, False, baseline))
    if not (faults or reading.damage):
        if doubts := _doubts(reading):
            faults.append(not_checked("unrecognised", shows=doubts))
        else:
            notes.insert(0, "torchhooks recognises no failure in this log, which ends as a healthy one does")
    if baseline and not any(each.code == "test-failure" for each in faults):
        notes += [f"{label}: {text}" for label, text in Triage(reading.tests.results(), baseline).rows() if text]
    return _report(faults, notes)


def explain_reports(path: str, baseline: Results | None = None) -> Report:
    triage = Triage(_reported(path), baseline and replace(baseline, crashed={}))
    notes = ["a suite that crashed leaves no JUnit file, so only the log shows it"]
    if not triage.results.failures:
        return _report([], [*(f"{label}: {text}" for label, text in triage.rows() if text), *notes])
    facts = {"rows": triage.rows(), "advice": triage.fix(), "keys": {"tests": triage.as_data()}}
    return _report(
        [Fault("test-failure", LoggedFailure("PyTorch's tests failed"), facts=facts, grade=Grade.SEEN)], notes
    )


def is_junit(path: str) -> bool:
    return os.path.isdir(path) or path.endswith(".xml")


def read_baseline(path: str) -> Results:
    if is_junit(path):
        return _reported(path)
    with open(path, "rb") as stream:
        reading = Reading(stream)
    results = reading.tests.results()
    if reading.damage or not (results.failures or results.total or not _doubts(reading)):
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


def _best_reading(stream: BinaryIO) -> Reading:
    """Reads a small text again in other forms, if it names no cause as it stands."""
    reading = Reading(stream)
    has_a_fuller_log = any(map(os.path.isfile, other_logs(reading.final_markers)))
    if not reading.text.is_whole or reading.damage or has_a_fuller_log:
        return reading
    paste, failure = reading.text.end.decode(errors="replace"), reading.failure
    if failure and failure.hit and failure.rank <= LIKELY:
        whole = Reading(_as_stream(text)) if (text := without_hard_wraps(paste)) else reading
        is_the_same_kind = whole.failure and whole.failure.hit and whole.failure.hit.row.keys is failure.hit.row.keys
        return whole if is_the_same_kind else reading
    if not reading.survived and (failure or _doubts(reading)):
        for text in dict.fromkeys(other_readings(paste)):
            other = Reading(_as_stream(text), tries_every_line=True)
            if other.failure and other.failure.rank <= LIKELY:
                return other
    return reading


def _as_stream(text: str) -> BinaryIO:
    return io.BytesIO(f"{text}\n.".encode())  # with a line feed in it, a carriage return counts as no line


def _doubts(reading: Reading) -> str:
    """Returns the line that keeps the end of a log from looking healthy, if there is one."""
    rules = table("logs/structure")
    lines = list(filter(None, map(bare, readable_lines(reading.text.end[-_END_BYTES:]))))[-_END_LINES:]
    ends = [number for number, line in enumerate(lines) if reading.patterns.is_success(line)]
    for line in reversed(lines[ends[-1] + 1 :] if ends else lines):
        trouble = not re.search(rules["innocent"], line) and re.search(rules["trouble"], line)
        if trouble and not re.search(rules["harmless"], line[: trouble.start() + 1]):
            return line[:_LONGEST_QUOTE]
    has_progress = ends or any(re.search(rules["progress"], line) for line in lines)
    return "" if has_progress else (lines or ["nothing"])[-1][:_LONGEST_QUOTE]
