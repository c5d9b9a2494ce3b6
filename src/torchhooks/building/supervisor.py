"""Supervises one installation: judges faults as they are found, shows them, and keeps the report."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from ..auditing.reporting import audit_and_rule
from ..auditing.request import Provenance, Request
from ..diagnose.explain.failure import Scene, causes_in
from ..diagnose.verify.installed import verify_installation
from ..errors import UsageError
from ..findings.fault import Fault, not_checked, our_bug
from ..findings.formats.saving import save
from ..findings.formats.text import render_report, tally
from ..findings.judging import Judge, report_of
from ..findings.report import Finding, Report, errors_in
from ..findings.severity import Occasion
from ..findings.waivers import Policy, Ruling
from ..findings.wording.phrases import count, plain
from ..gpu import left_out
from ..host.files import read_text
from ..host.redaction import redacted
from ..settings.layers import Settings
from .early_checks.dependencies import check_dependencies
from .stages import Stage, Stopwatch


class BuildStopped(Exception):
    """Raised to stop a build. The findings have already been shown, and the message sums them up."""


class Supervisor:
    def __init__(self, settings: Settings, tool: str, say: Callable[[str], None], colour: bool = False) -> None:
        self.settings, self.say, self.colour = settings, say, colour
        self.stopwatch = Stopwatch()
        self._judge = Judge(tool)
        self._shown: set[Hashable] = set()
        self.extra: dict[str, object] = {"mode": settings.mode}  # further keys of the report
        self._checked, self._changes = 0, list[str]()
        self.has_audited = False
        self._left_out: dict[str, list[str]] = {}
        self._exercises: list[dict[str, object]] = []
        self._prefix = "/"

    @property
    def report(self) -> Report:
        extra = {**self.extra, "seconds": self.stopwatch.seconds}
        return replace(self._judge.report(), checked=self._checked, changes=self._changes, extra=extra)

    def record(self, faults: Iterable[Fault], settings: Settings | None = None) -> list[Finding]:
        """Judges the faults, shows the findings that are new, and returns the errors."""
        return self._show(self._judge.rule(faults, (settings or self.settings).policy))

    def record_failure(self, log: str | bytes) -> None:
        """Records why a command has just failed, from its log file or its output. No setting or waiver applies."""
        if not self.report.ok:  # the cause has just been shown
            return
        try:
            with io.BytesIO(log) if isinstance(log, bytes) else open(log, "rb") as stream:
                faults, notes, _ = causes_in(stream, Scene(self.settings, os.environ, is_here=True))
        except Exception as error:  # the build tool's own error must still be shown
            self.could_not_check("the output of the failed command", error)
            return
        self._show(self._judge.rule(faults, Policy(occasion=Occasion.BUILD, can_waive=False)))
        if faults and notes:
            self.say(plain(f"note: {'; '.join(notes)}"))

    def judge(self, faults: Iterable[Fault], settings: Settings | None = None) -> None:
        _stop_for(self.record(faults, settings))

    def _show(self, rulings: Sequence[Ruling]) -> list[Finding]:
        findings = self._judge.findings(rulings)
        new = {(key, each.severity): each for key, each in findings.items() if (key, each.severity) not in self._shown}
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

    def leave_out(self, gpus: Sequence[str], prefix: str, paths: Iterable[str]) -> None:
        """Records that these installed files, or the whole prefix, lack these GPUs on purpose."""
        self._prefix = os.path.realpath(prefix)
        for path in map(self._below_prefix, paths if gpus else ()):
            self._left_out[path] = list(dict.fromkeys([*self._left_out.get(path, ()), *gpus]))
            self.extra[left_out.KEY] = self._left_out

    def keep_record(self, report: str, prefix: str) -> None:
        """Keeps the GPUs that an earlier report of this installation lists as left out."""
        for name, gpus in left_out.read_record(report).items():
            self.leave_out(gpus, prefix, [os.path.join(prefix, name)])

    def continue_from(self, report: str, prefix: str) -> None:
        """Keeps what the report of the original build says was changed in it."""
        self.keep_record(report, prefix)
        with suppress(ValueError, LookupError, TypeError):
            self._changes += filter(None, map(str, json.loads(read_text(report, 1 << 26))["changes"]))

    def _below_prefix(self, path: str) -> str:
        return os.path.relpath(os.path.realpath(path), self._prefix)

    def _gpus_left_out_of(self, path: str) -> list[str]:
        return [*self._left_out.get(".", ()), *self._left_out.get(self._below_prefix(path), ())]

    def could_not_check(self, what: str, said: object) -> None:
        self.record([not_checked("stage", what, said=redacted(str(said)))])

    def check_dependencies(self, request: Request, uses_torch: bool) -> None:
        """Audits the request's paths, which are the prefixes of the run-time dependencies."""
        if not self.settings.check("dependencies"):
            return
        with self.own_work(Stage.DEPENDENCIES):
            self.judge(check_dependencies(request, uses_torch))

    def audit_part(self, request: Request) -> None:
        """Audits the files that one step has just installed."""
        _stop_for(self._show(self._audit(request)[0]))

    def audit_whole(self, requests: Sequence[Request]) -> None:
        """Audits the finished installation. There is one request for each set of files with its own settings."""
        requests = [request for request in requests if request.settings.check("audit")]
        audits = [self._audit(request) for request in requests]
        self._checked = sum(checked for _, checked in audits)
        rulings = [ruling for each, _ in audits for ruling in each]
        waivers = [waiver for request in requests for waiver in request.settings.waivers]
        errors = self._show(rulings)
        if not errors:
            errors = self._show([ruling for request in requests for ruling in self._exercise(request)])
        errors += self._show(self._judge.rule_on_unused(waivers, self.settings.policy))
        self.has_audited = bool(requests)
        if requests:
            self.say(f"{count(self._checked, 'ELF file')} checked: {tally(self.report)}")
        _stop_for(errors)

    def _exercise(self, request: Request) -> list[Ruling]:
        if not (request.settings.check("verify") and request.settings.check("trial")):
            return []
        try:
            faults, rows = verify_installation(
                request if request.is_in_a_build else replace(request, provenance=Provenance.COMPILED)
            )
        except OSError as error:
            faults, rows = [not_checked("stage", "the exercises", said=str(error))], []
        if rows:
            self._exercises += rows
            self.extra["exercises"] = self._exercises
            self.say(f"{sum(row['status'] == 'ok' for row in rows)} of {count(len(rows), 'exercise')} passed")
        return self._judge.rule(faults, request.settings.policy)

    def _audit(self, request: Request) -> tuple[list[Ruling], int]:
        provenance = request.provenance if request.is_in_a_build else Provenance.COMPILED
        request = replace(request, confirm=True, provenance=provenance, left_out=self._gpus_left_out_of)
        return audit_and_rule(request, self._judge)

    def finish(self) -> None:
        """Marks a finished installation as unchecked if it was never audited, so that it does not look clean."""
        if not (self.has_audited or self.report.unchecked):
            self.record([not_checked("switched_off", "the audit of the installation")])

    def save(self, path: str) -> bool:
        """Saves the report and returns whether that worked. A failure only warns, and does not stop the build."""
        try:
            save(self.report, path)
        except UsageError as error:
            self.say(plain(f"warning: {error}"))
            return False
        return True


def _stop_for(errors: Sequence[Finding]) -> None:
    if errors:
        reasons = "; ".join(f"[{finding.code}] {plain(finding.summary)}" for finding in errors[:3])
        raise BuildStopped(f"torchhooks stopped the build: {reasons}")
