"""Collects the results of tests from the lines that pytest, unittest, PyTorch's run_test.py and EasyBuild print."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from itertools import takewhile

from ..pasted import bare
from ..scan import Line
from .junit import read_reports
from .results import Results, TestName

ANCHORS = (
    b"FAILED",
    b"FAIL: ",
    b"ERROR: ",
    b" failed",
    b"(out of ",
    b"RERUN",
    b"exit code",
    b"xml file",
    b"allows up",
    b" ... [",
)
_SUITE_STARTS = re.compile(r"Running (?P<suite>[\w/.-]+)(?: \d+/\d+)? \.\.\. \[")
_MOST_TESTS = 20_000
_NAME = r"(?:test/)?(?P<suite>[\w/.-]+)\.py::(?P<case>[^\s,\]\[]+(?:\[\S*?\])?)"
_PYTEST = re.compile(rf"(?:FAILED|ERROR) (?:\[[\d.]+s\] )?{_NAME}(?: - (?P<why>.*))?")
_RERUN = re.compile(rf"{_NAME}.* \(?RERUN")
_UNITTEST = re.compile(r"(?:FAIL|ERROR): (?P<test>test\w*) \((?:\w+\.)*?(?P<class>\w+)(?:\.(?P=test))?\)")
_SUITE_FAILS = re.compile(r"(?P<suite>[\w/.-]+)(?: \d+/\d+)? failed!(?: Received signal: (?P<signal>\w+))?")
_PROCESS_ENDS = re.compile(r"Got exit code (?:(?P<late>124)|-\d+ \((?P<signal>\w+)\)|-?\d+)")
_EXCEPTION = re.compile(r"(?:E +)?(?:[\w.]+\.)?(\w*(?:Error|Exception)\b.*)")
# These match EasyBuild's own count of the failures, and the list of suites below it.
_REPORT = re.compile(r"(?:\d+ test failures?, \d+ test errors?|Detected \d+ failed tests) \(out of (?P<total>\d+)\)")
_COUNTED = re.compile(r"(?P<suite>[\w/.-]+)(?: \d+/\d+)? \((?P<summary>.*?)\)(?: \(at .*)?$")
_UNCOUNTED = re.compile(r"\+ (?P<suite>[\w/.-]+)")
_COUNT = re.compile(r"(\d+) (?:failed|errors?)\b|(?<!expected )(?:failures|errors)=(\d+)")
_ALLOWANCE = re.compile(r"EasyBuild allows up to (\d+)|Too many failed tests .* maximum allowed is (\d+)")


class LoggedTests:
    def __init__(self) -> None:
        self._results = Results()
        self._without_suite: dict[str, str] = {}  # unittest does not name the file; run_test.py does, afterwards
        self._failed_suites: dict[str, str] = {}  # each with the last exception before its end
        self._last_death = self._junit_file = ""
        self.last_line: Line | None = None  # in which run_test.py reports a suite's failure

    def take(self, line: Line) -> None:
        results, text = self._results, line.bare
        if found := _REPORT.search(text):
            self._take_report(line, int(found["total"]))
        if found := _ALLOWANCE.search(text):
            results.allowance = int(found[1] or found[2])
        elif found := _SUITE_FAILS.match(text):
            self._end_suite(found["suite"], found["signal"], line)
        elif found := _SUITE_STARTS.match(text):
            results.suites.add(found["suite"])
        elif found := _PROCESS_ENDS.match(text):
            self._last_death = "it ran out of time" if found["late"] else found["signal"] or ""
        elif found := re.search(r"generated xml file: (/\S+\.xml)", text):
            self._junit_file = found[1]
        elif text.startswith("The following tests failed"):
            self._take_list(text)
        elif len(results.failed) + len(results.flaky) + len(self._without_suite) < _MOST_TESTS:
            self._take_test(line)

    def _take_test(self, line: Line) -> None:
        if found := _PYTEST.match(line.bare):
            name, why = TestName(found["suite"], found["case"]), found["why"] or ""
            if not why or why.endswith("..."):
                why = _exception_of(name, line) or why
            self._results.failed[name] = why or self._results.failed.get(name, "")
        elif found := _RERUN.match(line.bare):
            self._results.flaky.add(TestName(found["suite"], found["case"]))
        elif found := _UNITTEST.match(line.bare):
            own = takewhile(lambda text: not text.startswith("====="), map(bare, line.after))
            self._without_suite[f"{found['class']}::{found['test']}"] = _first_exception(own)

    def _take_list(self, text: str) -> None:
        results = self._results
        for name in (TestName(*found) for found in re.findall(_NAME, text)):
            if "consistently" not in text:
                results.failed.pop(name, None)
                results.flaky.add(name)
            elif name not in results.failed:  # it never got as far as pytest's summary
                results.crashed[name] = self._last_death or "it ended the process"

    def _end_suite(self, suite: str, signal: str | None, line: Line) -> None:
        self._results.is_pytorchs, self.last_line = True, line
        self._results.failed.update({TestName(suite, case): why for case, why in self._without_suite.items()})
        self._without_suite.clear()
        self._failed_suites.setdefault(suite, _first_exception(map(bare, line.before[:-12:-1])))
        if signal:
            self._results.crashed[TestName(suite)] = signal

    def _take_report(self, line: Line, total: int) -> None:
        results = self._results
        results.total, results.is_pytorchs = total, True
        for text in takewhile(lambda text: not text.startswith("== "), map(bare, line.after)):
            if found := _UNCOUNTED.match(text):
                self._failed_suites.setdefault(found["suite"], "")
            elif found := _COUNTED.match(text):
                suite = re.sub(r"^dist-[\w-]+/", "", found["suite"])
                if number := sum(int(one or other) for one, other in _COUNT.findall(found["summary"])):
                    results.counted[suite] = max(number, results.counted[suite])
                elif signal := re.search(r"SIG\w+", found["summary"]):
                    results.crashed[TestName(suite)] = signal[0]
                else:
                    self._failed_suites.setdefault(suite, "")

    def results(self) -> Results:
        """Reads the JUnit files too, if the last one that the log names still exists. Its name is unique to the run."""
        results = self._results
        results.failed.update({TestName("", case): why for case, why in self._without_suite.items()})
        folder, name, _ = self._junit_file.partition("/test-reports/")
        results.folder = folder if name else ""
        if name and os.path.isfile(self._junit_file):
            reported = read_reports(f"{folder}/test-reports")
            results.failed = {test: why for test, why in results.failed.items() if test not in reported.flaky}
            results.failed.update(reported.failed)
            results.flaky |= reported.flaky
            results.total, results.reports = results.total or reported.total, reported.reports
        results.flaky -= {*results.failed, *results.crashed}
        known = {test.suite for test in results.failures}
        for suite, why in self._failed_suites.items():
            if suite not in known:
                results.crashed[TestName(suite)] = f"not counted: {why}" if why else "not counted"
        return results


def _first_exception(lines: Iterable[str]) -> str:
    return next((found[1] for found in map(_EXCEPTION.match, lines) if found), "")


def _exception_of(name: TestName, summary: Line) -> str:
    """Finds the whole message in the test's traceback, since pytest cuts it short in its summary."""
    heading = f" {name.case.replace('::', '.')} "
    _, found, section = summary.bare_before.rpartition(f"_{heading}_")
    if not found and not summary.bare_before.rstrip("= ").endswith("short test summary info"):
        return ""
    own = re.split(r"(?m)^_+ \S+ _+$", section)[0 if found else -1]
    return _first_exception(reversed(own.split("\n")))
