"""Sees one installation through: plan, early checks, audit, report. The adapters only say when."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from .auditing.auditor import Request, run_audit
from .build import Build
from .cuda.plan import ARCH_LIST, plan_cuda
from .early.dependencies import check_dependencies
from .early.session import Session
from .errors import UsageError
from .findings import Finding, errors_in, our_bug
from .loader.python import Torch, ask_interpreter
from .patching import apply_patch
from .policy import apply_policy, unused_waivers
from .prepare import Plan, prepare
from .render import plain, render_finding
from .report import Report, save
from .settings import Settings, Waiver


class BuildStopped(Exception):
    """The findings have been shown; the message sums them up."""


def find_python(environment: Mapping[str, str], preferred: str | None = None) -> str | None:
    names = [preferred] if preferred else ["python", "python3"]
    return next(filter(None, (shutil.which(name, path=environment.get("PATH")) for name in names)), None)


def find_torch(python: str | None, environment: Mapping[str, str]) -> Torch | None:
    try:
        return Torch.find(ask_interpreter(python, environment).path) if python else None
    except UsageError:
        return None  # the build may not need this Python at all


def _identity(finding: Finding) -> tuple[str, ...]:
    return finding.code, finding.severity, finding.cause or finding.summary, finding.extra.get("reason", "")


class Supervisor:
    def __init__(self, settings: Settings, tool: str, say: Callable[[str], None], colour: bool = False) -> None:
        self.settings, self.tool, self.say, self.colour = settings, tool, say, colour
        self.report = Report(extra={"mode": settings.mode})
        self.used_waivers: set[Waiver] = set()

    def record(self, findings: Iterable[Finding], settings: Settings | None = None) -> list[Finding]:
        """Applies the policy, shows what is new, and returns the errors."""
        judged = apply_policy(findings, settings or self.settings, self.tool, self.used_waivers)
        for finding in Report(judged).worst_first():
            same = [each for each in self.report.findings if _identity(each) == _identity(finding)]
            for earlier in same:
                self.report.findings.remove(earlier)
                finding = replace(finding, sites=tuple(dict.fromkeys(earlier.sites + finding.sites)))
            self.report.findings.append(finding)
            if not same:
                self.say(render_finding(finding, self.colour))
        return errors_in(judged)

    def judge(self, findings: Iterable[Finding], settings: Settings | None = None) -> None:
        self.stop_for(self.record(findings, settings))

    def stop_for(self, errors: Sequence[Finding]) -> None:
        if errors:
            reasons = "; ".join(f"[{finding.code}] {plain(finding.summary)}" for finding in errors[:3])
            raise BuildStopped(f"torchhooks stopped the build: {reasons}")

    @contextmanager
    def own_work(self, activity: str) -> Iterator[None]:
        """A bug of ours is reported as ours."""
        try:
            yield
        except (BuildStopped, UsageError):
            raise
        except Exception as error:
            self.judge([our_bug(error, activity)])

    def note_changes(self, name: str, changes: Iterable[str]) -> None:
        for change in changes:
            self.report.changes.append(f"{name}: {change}" if name else change)
            self.say(plain(self.report.changes[-1]))

    def check_dependencies(
        self,
        direct: Sequence[str],
        search: Sequence[str],
        python: str | None,
        environment: Mapping[str, str],
        uses_torch: bool,
    ) -> None:
        if not self.settings.check("dependencies"):
            return
        with self.own_work("the audit of the dependencies"):
            try:
                self.judge(
                    check_dependencies(direct, search, python, environment, self.settings, self.tool, uses_torch)
                )
            except UsageError as error:
                self.note(f"the dependencies were not audited: {error}")

    def note(self, text: str) -> None:
        self.report.notes.append(text)
        self.say(plain(text))

    def audit(self, request: Request) -> Report:
        """The findings come back unjudged."""
        try:
            return run_audit(request)
        except UsageError as error:
            if request.python is None:
                raise
            self.note(f"auditing without an interpreter: {error}")
            return run_audit(replace(request, python=None))

    def point_out_unused_waivers(self, waivers: Iterable[Waiver]) -> None:
        self.record(unused_waivers(waivers, self.used_waivers, self.settings))

    def save(self, path: str) -> bool:
        """A report that cannot be written does not cost the site its build."""
        try:
            save(self.report, path)
        except UsageError as error:
            self.say(plain(f"warning: {error}"))
            return False
        return True


class Compilation:
    """The part of an installation in which one source tree is configured and compiled."""

    def __init__(self, supervisor: Supervisor, build: Build, settings: Settings) -> None:
        self.supervisor, self.build, self.settings = supervisor, build, settings
        self.variables: dict[str, str] = {}
        self.plan: Plan | None = None
        self.session: Session | None = None

    def start(self) -> None:
        supervisor, build, settings = self.supervisor, self.build, self.settings
        if settings.mode == "off":
            return
        with supervisor.own_work("planning the build"):
            plan = self.plan = prepare(build, settings)
            supervisor.judge(plan.cuda.findings, settings)
            if settings.mode == "warn":
                supervisor.note_changes(build.name, (f"would {change}" for change in plan.describe()))
            else:
                self._carry_out(plan)
            self.session = Session(build, settings)
            self.variables.update(self.session.variables)

    def _carry_out(self, plan: Plan) -> None:
        self.variables.update(plan.variables)
        self.supervisor.note_changes(self.build.name, replace(plan, patches=[]).describe())
        for patch in plan.patches:
            result = apply_patch(patch, self.build.source) if self.build.source else None
            if isinstance(result, Finding):
                self.supervisor.judge([result], self.settings)
            elif result:
                self.supervisor.note_changes(self.build.name, [result])

    def recipe_has_set(self, variables: Mapping[str, str]) -> None:
        """The recipe changed these since the plan was made. Its values win, and are validated."""
        self.variables = {name: value for name, value in self.variables.items() if name not in variables}
        self.build = replace(self.build, own={**self.build.own, **variables})
        if self.plan and self.settings.cure("cuda"):
            cuda = plan_cuda(self.build)
            self.plan = replace(self.plan, cuda=cuda)
            if ARCH_LIST in variables:
                self.supervisor.judge(cuda.findings, self.settings)

    @property
    def expected_cuda_sources(self) -> Sequence[str]:
        """The sources that must have left device code in the installation."""
        return self.build.cuda_sources if self.plan and self.plan.cuda.is_cuda else ()

    def finish(self, succeeded: bool) -> None:
        session, self.session = self.session, None
        if session:
            with self.supervisor.own_work("the early checks"):
                findings, changes = session.finish(succeeded)
                self.supervisor.note_changes(self.build.name, changes)
                self.supervisor.judge(findings, self.settings)
