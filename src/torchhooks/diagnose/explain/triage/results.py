"""What is known about one run of a test suite, whether from its log or from its JUnit files."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class TestName(NamedTuple):
    suite: str  # as run_test.py names it, such as distributed/test_store
    case: str = ""  # Class::test, or nothing for the suite as a whole

    def __str__(self) -> str:
        return f"{self.suite}.py::{self.case}" if self.suite and self.case else self.suite or self.case


@dataclass
class Results:
    failed: dict[TestName, str] = field(default_factory=dict)  # each with what it said
    flaky: set[TestName] = field(default_factory=set)  # these passed when they were run again
    crashed: dict[TestName, str] = field(default_factory=dict)  # a test or a suite, with how it ended
    counted: Counter[str] = field(default_factory=Counter)  # EasyBuild's count of the failures in each suite
    suites: set[str] = field(default_factory=set)  # those that the log shows being started
    total: int = 0
    allowance: int | None = None
    folder: str = ""  # PyTorch's test directory
    reports: str = ""  # the directory of the JUnit files, if they were read
    is_pytorchs: bool = False

    @property
    def failures(self) -> set[TestName]:
        """All that failed for good. A suite stands for its tests where only their number is known."""
        named = {*self.failed, *self.crashed}
        suites = {test.suite for test in named}
        return named | {TestName(suite) for suite in self.counted if suite not in suites}
