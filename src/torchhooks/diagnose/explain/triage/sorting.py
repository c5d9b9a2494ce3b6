"""Sorts the failed tests, compares them with a baseline, and says how to rerun or exclude them."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from ....findings.wording.phrases import abridged
from ....knowledge import table
from ..patterns import LIKELY, Patterns
from .results import Results, TestName

_MOST_NAMED, _MOST_SUITES, _MOST_CAUSES, _LONGEST_CAUSE = 4, 8, 3, 90
_MOST_IN_A_COMMAND = 200


def _names(tests: Iterable[TestName]) -> list[str]:
    return sorted(map(str, tests))


class Triage:
    def __init__(self, results: Results, baseline: Results | None = None) -> None:
        self.results = results
        reasons = {name: _of_the_node(said) for name, said in {**results.failed, **results.crashed}.items()}
        self.by_the_node = {name: reason for name, reason in reasons.items() if reason}
        self.rest = results.failures - set(self.by_the_node)
        self.changes = _compared(results.failures, baseline.failures) if baseline else {}

    def rows(self) -> list[tuple[str, str]]:
        results, patterns = self.results, Patterns()
        own = {name: said for name, said in results.failed.items() if name in self.rest}
        suites = (results.counted | Counter(name.suite for name in results.failed if name.suite)).most_common()
        causes = Counter(filter(None, (_cause(said, patterns) for said in own.values()))).most_common(_MOST_CAUSES)
        allowed = f"; the recipe allows {results.allowance} to fail" if results.allowance is not None else ""
        return [
            ("crashed", abridged([f"{name} ({how})" for name, how in results.crashed.items()], _MOST_SUITES)),
            ("tests", f"{results.total} were run{allowed}" if results.total else ""),
            ("suites", abridged([f"{suite} ({number})" for suite, number in suites], _MOST_SUITES)),
            *(("cause", f"{number} of them: {cause}") for cause, number in causes),
            ("node", ", ".join(f"{number} from {why}" for why, number in Counter(self.by_the_node.values()).items())),
            ("flaky", _listed(results.flaky, "passed on a rerun")),
            *((label, _listed(tests, "") or "none") for label, tests in self.changes.items()),
            ("read", results.reports and f"the JUnit files in {results.reports}"),
        ]

    def as_data(self) -> dict[str, Any]:
        return {
            "crashed": {str(name): how for name, how in self.results.crashed.items()},
            "failed": _names(self.rest - set(self.results.crashed)),
            "node": {str(name): reason for name, reason in self.by_the_node.items()},
            "flaky": _names(self.results.flaky),
            **{label: _names(tests) for label, tests in self.changes.items()},
            "rerun": self.rerun,
            "exclude": self.suites_to_exclude,
        }

    @property
    def suites_to_exclude(self) -> list[str]:
        return [suite for suite, others in self._dropped_with.items() if not others]

    @property
    def _dropped_with(self) -> dict[str, list[str]]:
        """For each suite that failed, the others that run_test.py would drop with it, since it excludes by prefix."""
        results, failed = self.results, sorted({name.suite for name in self.rest if name.suite})
        known = results.suites | {name.suite for name in results.failures}
        for suite in failed if results.folder else ():
            paths = glob.glob(f"{glob.escape(f'{results.folder}/{suite}')}*.py")
            known |= {os.path.relpath(path, results.folder).removesuffix(".py") for path in paths}
        return {
            suite: sorted(other for other in known.difference(failed) if other.startswith(suite)) for suite in failed
        }

    @property
    def rerun(self) -> str:
        """The command that reruns the failures. Each test that crashed gets a process of its own."""
        failures = {name for name in self.results.failures if name.suite}
        whole = {name.suite for name in failures if not name.case or len(failures) > _MOST_IN_A_COMMAND}
        single = {name for name in failures if name.suite not in whole}
        crashed = single.intersection(self.results.crashed)
        groups = filter(None, [_names(single - crashed), *([name] for name in _names(crashed))])
        commands = [["python", "-m", "pytest", *group] for group in groups]
        if whole:
            commands.append(["python", "run_test.py", "--continue-through-error", "-i", *sorted(whole)])
        return "; ".join(map(shlex.join, commands))

    def fix(self) -> str:
        if not (self.results.is_pytorchs and self.rerun):
            return ""
        steps = [f"rerun the failures in {self.results.folder or 'the test directory of the source'}: `{self.rerun}`"]
        if self.by_the_node:
            steps.append("Those that the node explains need a node or a job that has what they lack")
        if self.suites_to_exclude:
            entry = f"excluded_tests[''] += {self.suites_to_exclude!r}"
            steps.append(f"If the rest are harmless, end the easyconfig with `{entry}`, which skips those whole suites")
            steps[-1] += "" if self.results.suites else " and any whose name starts as theirs does"
        for suite, others in self._dropped_with.items():
            if others:
                steps.append(
                    f"Excluding {suite} would drop {abridged(others)} too, so skip its tests with a patch instead"
                )
        return ". ".join(steps)


def _listed(tests: Collection[TestName], saying: str) -> str:
    return f"{len(tests)} {saying}".strip() + f": {abridged(_names(tests), _MOST_NAMED)}" if tests else ""


def _compared(now: set[TestName], before: set[TestName]) -> dict[str, set[TestName]]:
    """Where one run names only a suite, that suite's tests in the other run count as the same."""

    def among(name: TestName, others: set[TestName]) -> bool:
        is_by_suite = not name.case and any(other.suite == name.suite for other in others)
        return name in others or TestName(name.suite) in others or is_by_suite

    same = {name for name in now if among(name, before)}
    return {"new": now - same, "gone": {name for name in before if not among(name, now)}, "same": same}


def _of_the_node(said: str) -> str:
    return next((reason for reason, pattern in table("logs/nodes").items() if re.search(pattern, said)), "")


def _cause(said: str, patterns: Patterns) -> str:
    for row, _, _ in patterns.matches(said, said):
        if row.rank <= LIKELY and "code" in row.keys and not {"near", "then", "during"} & row.keys.keys():
            return str(row.keys["code"])
    # Numbers and the rest of a sentence differ from test to test.
    return re.split(r"[!\[(]|\. |\d", said)[0].strip(" :")[:_LONGEST_CAUSE]
