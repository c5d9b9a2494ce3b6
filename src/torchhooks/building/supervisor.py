"""Takes one installation through its stages.

An adapter calls the methods below, in their order, as the build gets there. It passes functions that describe the
build, so that a description is timed, is guarded against our own bugs, and is not made for a check that is off.
The stages between `source_ready` and `sources_built` are reached inside the build, by helper.py.
"""

from __future__ import annotations

import io
import json
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from ..auditing.auditor import find_faults
from ..auditing.reporting import audit_and_rule
from ..auditing.request import Provenance, Request
from ..binary.loader.files import Files
from ..diagnose.explain.failure import Scene, causes_in
from ..diagnose.verify.installed import verify_installation
from ..findings.fault import Fault, not_checked
from ..findings.formats.text import tally
from ..findings.severity import ERROR
from ..findings.waivers import Ruling, waive
from ..findings.wording.phrases import count, plain
from ..gpu import left_out
from ..host.files import bytes_below, read_text
from ..settings.layers import Settings
from .before_tests import lay_out, where_it_lies
from .compilation import Compilation, with_expectations
from .compiling.tried import with_tried_fix
from .description import Build, Job
from .early_checks import run_checks
from .early_checks.dependencies import imported_by
from .reporter import Reporter, stop_for
from .resuming.kept import Kept
from .session import NoRoom
from .stages import Stage

SECONDS_FOR_SOURCES = 300  # that the start of a run may take to download, unpack and patch


def _peak_memory() -> int:
    """Returns the bytes of the largest process that has run below this one."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024


class Supervisor(Reporter):
    def __init__(self, settings: Settings, tool: str, say: Callable[[str], None], colour: bool = False) -> None:
        super().__init__(settings, tool, say, colour)
        self._unaudited: dict[object, Compilation] = {}  # of a source that is built again, the last build counts
        self._has_audited = False
        self._earlier_device_sources: list[str] = []
        self._of_dependencies: list[Fault] = []
        self._left_out: dict[str, list[str]] = {}
        self._exercises: list[dict[str, object]] = []
        self._prefix = "/"
        self._compilations: list[Compilation] = []
        self._job: Job | None = None
        self._started, self._peak_before = time.monotonic(), _peak_memory()
        self.kept: Kept | None = None  # set by an adapter whose builds can be resumed

    def run_started(self, sources: Iterable[tuple[list[Fault], Settings]], jobs: Sequence[Job]) -> None:
        """Judges what an adapter finds in the sources of a whole run, and stops only when all are named."""
        errors = []
        with self.own_work(Stage.START):
            for faults, settings in sources:
                errors += self.record(faults, settings)
            if len(jobs) > 1:  # one build alone is checked at its own start
                errors += self.record(run_checks(Stage.START, self.settings, jobs, self.histories))
        stop_for(errors)

    def job_started(self, describe: Callable[[], Job]) -> None:
        with self.own_work(Stage.START):
            self._job = describe()
            self.judge(run_checks(Stage.START, self.settings, [self._job], self.histories))

    def dependencies_loaded(
        self, describe: Callable[[], Request | None], uses_torch: bool, check_declared: Callable[[], list[Fault]] = list
    ) -> None:
        """The request's paths are the prefixes of the run-time dependencies. The tool's own check goes first."""
        if not self.settings.check("dependencies"):
            return
        with self.own_work(Stage.DEPENDENCIES):
            self.judge(check_declared())
            if request := describe():
                self._of_dependencies = run_checks(Stage.DEPENDENCIES, self.settings, request, uses_torch)
                self.judge(self._of_dependencies)

    def source_ready(self, describe: Callable[[], Build], settings: Settings) -> Compilation | None:
        """Plans and cures one source. The adapter runs its commands with the result's variables."""
        compilation = None
        with self.own_work(Stage.PLAN):
            compilation = Compilation(self, describe(), settings)
            self._unaudited[compilation.key] = compilation
            self._compilations.append(compilation)
            self.judge(imported_by(compilation.build, self._of_dependencies), settings)
            try:
                compilation.start(self.kept)
            except NoRoom as error:  # our own trouble must not keep a build from working
                self.could_not_check("the build while it runs, nor cure its CMake projects", error)
        return compilation

    def before_tests(
        self, compilation: Compilation | None, installed: str, describe: Callable[[Sequence[str]], Request]
    ) -> None:
        """Audits what has been built, and stops for what is certain to fail. Warnings wait for the final audit.

        `installed` is a prefix that has the package, or nothing if the files are still in the build directory.
        """
        if not (compilation and compilation.session and compilation.settings.check("audit")):
            return
        build = compilation.build
        with self.own_work(Stage.BEFORE_TESTS), tempfile.TemporaryDirectory(dir=build.build_folders[0]) as scratch:
            projects = [project.build for project in compilation.session.running.projects()]
            if not (paths := [installed] if installed else lay_out(build.source, projects, scratch)):
                return
            request = where_it_lies(describe(paths), is_torchs_installation=bool(installed) and build.is_torch)
            request = with_expectations(request, [compilation]) if installed else request
            request = replace(
                request, confirm=True, provenance=Provenance.COMPILED, left_out=lambda _: compilation.left_out
            )
            faults = [fault for fault in find_faults(request).faults if fault.is_failure]
            rulings = waive(faults, request.settings.policy)[0]
            self.judge([ruling.fault for ruling in rulings if not ruling.waiver], request.settings)

    def sources_built(self, succeeded: bool, only: Compilation | None = None) -> None:
        """Collects what was found inside the build, for one source or for all whose commands were still running."""
        with ExitStack() as stack:  # one that stops the build must not keep the others from cleaning up
            for compilation in [only] if only else reversed(self._unaudited.values()):
                stack.callback(compilation.finish, succeeded)

    def part_installed(
        self,
        prefix: str,
        compilation: Compilation | None,
        list_files: Callable[[], Iterable[str]],
        describe: Callable[[], Request],
        settings: Settings,
    ) -> None:
        """Audits the files that one extension has just installed."""
        compilations = [compilation] if compilation else []
        if compilation:
            self._unaudited.pop(compilation.key, None)
            compilation.finish(succeeded=True)
        with self.own_work(Stage.INSTALL):
            binaries = sorted(filter(Files().elf, list_files()))
            self._leave_out(compilation.left_out if compilation else (), prefix, binaries)
            if binaries and settings.check("audit"):
                stop_for(self._show(self._audit(with_expectations(describe(), compilations))[0]))

    def all_installed(self, prefix: str, describe: Callable[[], list[Request]]) -> None:
        """Audits the installation. Any requests after the first are for files that have settings of their own."""
        self.sources_built(succeeded=True)
        compilations = list(self._unaudited.values())
        with self.own_work(Stage.AUDIT):
            for compilation in compilations:
                self._leave_out(compilation.left_out, prefix, [prefix])
            if requests := describe():
                self._audit_whole([self._expecting(requests[0], compilations), *requests[1:]])

    def finish(self) -> None:
        """Marks a finished installation as unchecked if it was never audited, so that it does not look clean."""
        if not (self._has_audited or self.report.unchecked):
            self.record([not_checked("switched_off", "the audit of the installation")])
        if self._job and self.settings.check("resources"):
            self._remember(self._job)

    def _remember(self, job: Job) -> None:
        facts: dict[str, Any] = {"install_bytes": bytes_below(job.prefix)}
        if not job.is_resumed:
            seconds = time.monotonic() - self._started
            facts.update(
                build_bytes=bytes_below(job.build_folder), seconds=seconds, jobs=job.jobs, had_tests=job.has_tests
            )
            if _peak_memory() > self._peak_before:  # otherwise it is that of an earlier build of this run
                facts["peak_memory"] = _peak_memory()
        self.histories.update(job.name, **facts)

    def record_failure(self, log: str | bytes) -> None:
        """Records why a command has just failed, from its log file or its output. No setting or waiver applies."""
        if not self.report.ok:  # the cause has just been shown
            return
        try:
            stream = io.BytesIO(log) if isinstance(log, bytes) else open(log, "rb")  # noqa: SIM115
            with self.stopwatch.timing(Stage.FAILURE), stream:
                faults, notes, _ = causes_in(stream, self._scene)
                trial = next((last.trial for last in self._compilations[-1:]), None)
                faults = with_tried_fix(faults, trial, self._scene) if trial else faults
        except Exception as error:  # the build tool's own error must still be shown
            self.could_not_check("the output of the failed command", error)
            return
        self.record_causes(faults, self._compilations[-1].settings if self._compilations else self.settings)
        if faults and notes:
            self.say(plain(f"note: {'; '.join(notes)}"))

    @property
    def _scene(self) -> Scene:
        return Scene(self.settings, os.environ, is_here=True)

    def keep_record(self, report: str, prefix: str) -> None:
        """Keeps the GPUs that an earlier report of this installation lists as left out."""
        for name, gpus in left_out.read_record(report).items():
            self._leave_out(gpus, prefix, [os.path.join(prefix, name)])

    def continue_from(self, report: str, prefix: str) -> bool:
        """Keeps what an earlier run changed and expected in this installation. Returns whether an error stopped it."""
        self.keep_record(report, prefix)
        with suppress(ValueError, LookupError, TypeError):
            earlier = json.loads(read_text(report, 1 << 26))
            self._changes += filter(None, map(str, earlier["changes"]))
            self._earlier_device_sources = list(earlier.get("device_sources", ()))
            return any(finding["severity"] == ERROR for finding in earlier["findings"])
        return False

    def _expecting(self, request: Request, compilations: Sequence[Compilation]) -> Request:
        """Tells the audit which GPU sources must have left device code, and records them for a later run."""
        if not compilations and self._earlier_device_sources:
            request = replace(request, device_sources=self._earlier_device_sources)
        else:
            request = with_expectations(request, compilations)
        if request.device_sources and not request.may_skip_kernels:
            self.extra["device_sources"] = list(request.device_sources)
        return request

    def _leave_out(self, gpus: Sequence[str], prefix: str, paths: Iterable[str]) -> None:
        """Records that these installed files, or the whole prefix, lack these GPUs on purpose."""
        self._prefix = os.path.realpath(prefix)
        if not gpus:
            return
        for path in map(self._below_prefix, paths):
            self._left_out[path] = list(dict.fromkeys([*self._left_out.get(path, ()), *gpus]))
            self.extra[left_out.KEY] = self._left_out

    def _below_prefix(self, path: str) -> str:
        return os.path.relpath(os.path.realpath(path), self._prefix)

    def _gpus_left_out_of(self, path: str) -> list[str]:
        return [*self._left_out.get(".", ()), *self._left_out.get(self._below_prefix(path), ())]

    def _audit_whole(self, requests: Sequence[Request]) -> None:
        requests = [request for request in requests if request.settings.check("audit")]
        audits = [self._audit(request) for request in requests]
        self._checked = sum(checked for _, checked in audits)
        rulings = [ruling for found, _ in audits for ruling in found]
        waivers = [waiver for request in requests for waiver in request.settings.waivers]
        errors = self._show(rulings)
        if not errors:
            errors = self._show([ruling for request in requests for ruling in self._exercise(request)])
        errors += self._show(self._judge.rule_on_unused(waivers, self.settings.policy))
        self._has_audited = bool(requests)
        if requests:
            self.say(f"{count(self._checked, 'ELF file')} checked: {tally(self.report)}")
        stop_for(errors)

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
