"""The stage of an installation in which one source tree is configured and compiled."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ..auditing.request import Request
from ..errors import BuildStopped
from ..findings.fault import Fault
from ..findings.waivers import waive
from ..findings.wording.phrases import count
from ..gpu.left_out import GpusLeftOut
from ..host import limits
from ..settings.layers import Settings
from .compiling.failures import failures_in
from .compiling.fixes import Trial, trial_in, try_fixes
from .compiling.memory import most_jobs
from .description import Build
from .early_checks import run_checks
from .kernel_detection import depends_on_a_visible_gpu, has_chosen_parts
from .patches import apply_patch, files_changed_by
from .plan import TARGET_LISTS, Plan, plan_gpus, prepare
from .reporter import Reporter
from .resuming.kept import Kept
from .resuming.restoring import restore_for_a_plain_build
from .running_build import RunningBuild
from .session import Session
from .stages import Stage


@dataclass
class Cures:
    """The changes that were really made to one source tree's build."""

    variables: dict[str, str] = field(default_factory=dict)
    patches: list[str] = field(default_factory=list)
    cmake_cache: dict[str, str] = field(default_factory=dict)
    cmake: dict[str, list[list[str]]] = field(default_factory=dict)  # the steps for each project's source directory


def with_expectations(request: Request, compilations: Sequence[Compilation]) -> Request:
    """Tells the audit of the files that these compilations installed what it should find."""
    with_kernels = [compilation for compilation in compilations if compilation.expected_device_sources]
    sources = {compilation.build.source for compilation in compilations if compilation.build.device_sources}
    return replace(
        request,
        device_sources=[path for compilation in with_kernels for path in compilation.expected_device_sources],
        may_skip_kernels=all(compilation.may_skip_kernels for compilation in with_kernels),
        source=sources.pop() if len(sources) == 1 else None,
    )


class Compilation:
    def __init__(self, reporter: Reporter, build: Build, settings: Settings) -> None:
        self.reporter, self.build, self.settings = reporter, build, settings
        self._name_for_memory = build.name or f"in {os.getcwd()}"  # one command's limit must not slow down others
        self.key = (build.name, build.version, build.source)
        self.variables: dict[str, str] = {}
        self.cures = Cures()
        self.plan: Plan | None = None
        self.session: Session | None = None
        self.trial: Trial | None = None  # of fixes for the command that failed
        self.left_out: list[str] = []  # the site's GPUs that this build does without on purpose

    def start(self, kept: Kept | None) -> None:
        build, settings = self.build, self.settings
        if settings.mode == "off":
            return
        plan = self.plan = prepare(build, settings)
        self._judge([*plan.gpu.faults_at_start, *plan.warnings])
        planned = {str(gpu.plain) for gpu in build.gpus}
        self.left_out += [str(gpu.plain) for gpu in build.site_gpus if planned and str(gpu.plain) not in planned]
        if settings.mode == "warn":
            self.reporter.note_changes(build.name, (f"would {change}" for change in plan.describe()))
        else:
            self._carry_out(plan)
        build = replace(build, patched=[*build.patched, *files_changed_by(self.cures.patches)])
        histories = self.reporter.histories
        history = histories.of(self._name_for_memory)._replace(failed=histories.of(build.name).failed)
        self.session = Session(build, settings, plan.gpu, history, kept if settings.changes_builds else None)
        if limit := most_jobs(self.session.folder):
            self.reporter.say(
                f"at most {count(limit, 'compiler')} will run at once, since more ran out of memory before"
            )
        self.variables.update(self.session.variables)

    def _judge(self, faults: Sequence[Fault]) -> None:
        """Judges the faults, and notes the GPUs that are left out on purpose, so that the audit does not miss them."""
        for ruling in waive(faults, self.settings.policy)[0]:
            if ruling.waiver or isinstance(ruling.fault.cause, GpusLeftOut):
                self.left_out += ruling.fault.facts.get("unserved", ())
        self.reporter.judge(faults, self.settings)

    def _carry_out(self, plan: Plan) -> None:
        self.variables.update(plan.variables)
        self.cures.variables, self.cures.cmake_cache = dict(plan.variables), dict(plan.gpu.cmake_cache)
        self.reporter.note_changes(self.build.name, replace(plan, patches=[]).describe())
        for patch in plan.patches:
            result = apply_patch(patch, self.build.source) if self.build.source else None
            if isinstance(result, Fault):
                self.reporter.judge([result], self.settings)
            elif result:
                self.cures.patches.append(patch)
                self.reporter.note_changes(self.build.name, [result])

    def recipe_has_set(self, variables: Mapping[str, str]) -> None:
        """Takes over variables that the recipe changed after planning. The recipe's values win, and are validated."""
        self.variables = {name: value for name, value in self.variables.items() if name not in variables}
        self.cures.variables = {name: value for name, value in self.cures.variables.items() if name not in variables}
        self.build = replace(self.build, own={**self.build.own, **variables})
        if self.plan and self.settings.cure("cuda"):
            gpu = plan_gpus(self.build)
            self.plan = replace(self.plan, gpu=gpu)
            if self.session:
                self.session.describe(self.build, gpu)
            if any(name in variables for name in TARGET_LISTS):
                self._judge(gpu.faults_at_start)

    @property
    def expected_device_sources(self) -> Sequence[str]:
        """The sources that should have left device code in the installation."""
        is_chosen = has_chosen_parts(self.build) and not self.build.is_torch
        return self.plan.gpu.sources if self.plan and not is_chosen else ()

    @property
    def may_skip_kernels(self) -> bool:
        """Whether a result without device code may be what the recipe or the site wants."""
        is_asked = bool(self.build.gpus) and (self.build.is_torch or depends_on_a_visible_gpu(self.build))
        return not is_asked

    def before_building(self, commands: str) -> None:
        """`commands` is the recipe's own text for configuring and building."""
        if self.session and self.session.kept:
            with self.reporter.own_work(Stage.COMPILE_FIRST):
                restore_for_a_plain_build(self.session.running._replace(environment=dict(os.environ)), commands)

    def _learn_from(self, running: RunningBuild, succeeded: bool) -> None:
        histories, name = self.reporter.histories, self.build.name
        if running.lines("killed"):
            histories.update(self._name_for_memory, most_jobs=most_jobs(running.folder), memory_then=limits.memory())
        if succeeded:
            return
        tops = [*running.project_sources(), self.build.source or "/"]
        sources = filter(None, (failure.command.source for failure in failures_in(running.folder)))
        histories.update(
            name, [min((path.removeprefix(f"{top}/") for top in tops), key=len).lstrip("/") for path in sources]
        )
        if not running.lines("stopped"):
            self.reporter.record_causes(run_checks(Stage.FAILURE, self.settings, running), self.settings)
            try_fixes(running)
            self.trial = trial_in(running.folder)

    def finish(self, succeeded: bool) -> None:
        session, self.session = self.session, None
        if session:
            with suppress(BuildStopped), self.reporter.own_work(Stage.AFTER_BUILD if succeeded else Stage.FAILURE):
                self._learn_from(session.running, succeeded)
            with self.reporter.own_work(Stage.AFTER_BUILD):
                for stage, seconds in session.times():
                    self.reporter.stopwatch.add(stage, seconds)
                self.cures.cmake = session.cmake_steps(with_idle_projects=bool(self.cures.cmake_cache))
                faults, changes = session.finish(succeeded)
                self.reporter.note_changes(self.build.name, changes)
                self._judge(faults)
