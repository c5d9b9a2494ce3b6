"""Judges a build's faults as they are found, shows them, and keeps the report."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..errors import BuildStopped, UsageError
from ..findings.fault import Fault, not_checked, our_bug
from ..findings.formats.saving import save
from ..findings.formats.text import render_report
from ..findings.judging import Judge, report_of
from ..findings.report import Finding, Report, errors_in
from ..findings.severity import Occasion
from ..findings.waivers import Policy, Ruling
from ..findings.wording.phrases import plain
from ..host.redaction import redacted
from ..settings.layers import Settings
from .history import Histories
from .stages import Stage, Stopwatch


class Reporter:
    def __init__(self, settings: Settings, tool: str, say: Callable[[str], None], colour: bool = False) -> None:
        self.settings, self.say, self.colour = settings, say, colour
        self.stopwatch, self.histories = Stopwatch(), Histories()
        self._judge = Judge(tool)
        self._shown: set[Hashable] = set()
        self.extra: dict[str, object] = {"mode": settings.mode}  # further keys of the report
        self._checked, self._changes = 0, list[str]()

    @property
    def report(self) -> Report:
        extra = {**self.extra, "seconds": self.stopwatch.seconds}
        return replace(self._judge.report(), checked=self._checked, changes=self._changes, extra=extra)

    def record(self, faults: Iterable[Fault], settings: Settings | None = None) -> list[Finding]:
        """Judges the faults, shows the findings that are new, and returns the errors."""
        return self._show(self._judge.rule(faults, (settings or self.settings).policy))

    def record_causes(self, faults: Iterable[Fault], settings: Settings) -> None:
        """Records why the build has failed. It has failed in any mode, and no waiver would change that."""
        self._show(self._judge.rule(faults, Policy(occasion=Occasion.BUILD, can_waive=False, recipe=settings.recipe)))

    def judge(self, faults: Iterable[Fault], settings: Settings | None = None) -> None:
        stop_for(self.record(faults, settings))

    def _show(self, rulings: Sequence[Ruling]) -> list[Finding]:
        findings = self._judge.findings(rulings)
        keyed = {(key, finding.severity): finding for key, finding in findings.items()}
        new = {key: finding for key, finding in keyed.items() if key not in self._shown}
        self._shown.update(new)
        for paragraph in render_report(report_of(new.values()), self.colour):
            self.say(paragraph)
        return errors_in(findings.values())

    @contextmanager
    def own_work(self, stage: Stage) -> Iterator[None]:
        """Times the block, and reports an unexpected exception in it as a bug in torchhooks."""
        try:
            with self.stopwatch.timing(stage):
                yield
        except (BuildStopped, UsageError):
            raise
        except Exception as error:
            self.judge([our_bug(error, f"the {stage.value} stage")])

    def note_changes(self, name: str, changes: Iterable[str]) -> None:
        for change in changes:
            self._changes.append(f"{name}: {change}" if name else change)
            self.say(plain(self._changes[-1]))

    def could_not_check(self, what: str, said: object) -> None:
        self.record([not_checked("stage", what, said=redacted(str(said)))])

    def save(self, path: str) -> bool:
        """Saves the report and returns whether that worked. A failure only warns, and does not stop the build."""
        try:
            save(self.report, path)
        except UsageError as error:
            self.say(plain(f"warning: {error}"))
            return False
        return True


def stop_for(errors: Sequence[Finding]) -> None:
    if errors:
        reasons = "; ".join(f"[{finding.code}] {plain(finding.summary)}" for finding in errors[:3])
        raise BuildStopped(f"torchhooks stopped the build: {reasons}")
