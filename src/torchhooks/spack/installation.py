"""Follows one package through its builder's phases, or audits it as it comes from a build cache."""

from __future__ import annotations

import copy
import inspect
import os
import re
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..auditing.request import Request
from ..building.compilation import Compilation
from ..building.description import Build
from ..building.patches import files_changed_by
from ..building.resuming.command import ResumeCommand
from ..building.stages import Stage
from ..building.supervisor import Supervisor
from ..errors import BuildStopped, UsageError
from ..findings.report import REPORT_NAME, errors_in
from ..findings.wording.phrases import plain
from ..gpu.sources import survey
from ..host.python.distributions import normal_name
from ..host.python.torch import find_torch
from ..settings.layers import Settings, load_build_settings
from . import specs
from .account import account_of
from .api import from_spack, lacking_for_installs, say_what_is_lacking
from .externals import check_externals
from .recipe import recipe_settings, without_inherited_list
from .whole_run import SCRIPT


def is_supervised(spec: Any) -> bool:
    """Whether TORCHHOOKS_SPACK covers this spec. Broken settings stop only a package that is in scope by default."""
    try:
        settings = load_build_settings()
    except UsageError:
        settings = Settings()
    return not spec.external and specs.is_in_scope(spec, settings)


_IS_A_TEST = re.compile(r"test|check")
_SECONDS_FOR_THE_LOG = 0.5  # another process of Spack's writes it


def _say(text: str) -> None:
    print(f"==> torchhooks: {text}", flush=True)


def _report_path(spec: Any) -> str:
    return os.path.join(spec.prefix, ".spack", REPORT_NAME)


def audit_binaries(spec: Any) -> None:
    """Audits a prefix that Spack has just unpacked and relocated, and removes it if it is refused."""
    say_what_is_lacking()
    try:
        settings = recipe_settings(load_build_settings(), spec.package)
        if settings.mode == "off" or lacking_for_installs():
            return
        supervisor = Supervisor(settings, "spack", _say)
        supervisor.continue_from(_report_path(spec), str(spec.prefix))
        supervisor.all_installed(str(spec.prefix), lambda: [specs.audit_request(spec, settings)])
    except (UsageError, BuildStopped) as error:
        shutil.rmtree(spec.prefix, ignore_errors=True)
        if isinstance(error, UsageError):
            raise _refusal(spec, f"torchhooks: {plain(str(error))}") from None
        advice = "torchhooks: these binaries came from a build cache; `spack install --no-cache` builds from source"
        account = account_of(errors_in(supervisor.report.findings), None)
        raise _refusal(spec, str(error), f"{account}\n{advice}") from None
    supervisor.finish()
    supervisor.save(_report_path(spec))


def _refusal(spec: Any, *messages: str) -> Any:
    """Returns Spack's error. The new installer of Spack 1.1 only names the build log, so the reason goes there too."""
    with suppress(Exception):  # any other error would replace the refusal, and let the install go on
        if "spack.new_installer" in sys.modules and from_spack("version").startswith("1.1."):
            spec.package.stage.create()
            with open(spec.package.log_path, "w", encoding="utf-8") as log:
                print(*messages, sep="\n", file=log)
    return from_spack("InstallError")(*messages)


def attach(package: Any) -> None:
    """Supervises a source build. A second call adds nothing, so the mixin and the variable can be used together."""
    say_what_is_lacking()
    if lacking_for_installs():
        return
    builder = from_spack("create_builder")(package)
    if "torchhooks" in vars(builder):
        return
    installation = builder.torchhooks = SupervisedInstallation(package, builder)
    phases = list(builder)
    for phase in phases:
        phase.execute = partial(installation.run_phase, phase.execute, phase is phases[0], phase is phases[-1])
        callbacks = getattr(phase, "run_after", [])
        tests = [index for index, callback in enumerate(callbacks) if _IS_A_TEST.search(callback.__name__)]
        if tests:
            callbacks.insert(tests[0], partial(installation.before_tests, phase is phases[-1]))
    building = next((phase for phase in phases if phase.name == "build"), phases[-1]) if phases else None
    getattr(building, "run_before", []).append(installation.before_building)


class SupervisedInstallation:
    def __init__(self, package: Any, builder: Any) -> None:
        self.package, self.spec, self.builder = package, package.spec, builder
        named = os.environ.get("TORCHHOOKS_CONFIG")
        self.settings_file = os.path.abspath(named) if named else None  # the phases run in the source directory
        self.supervisor: Supervisor | None = None
        self.compilation: Compilation | None = None

    def run_phase(self, execute: Callable[[], None], is_first: bool, is_last: bool) -> None:
        try:
            if is_first:
                self._start()
            if self.supervisor:
                self._supervise(self.supervisor, execute, is_last)
            else:
                execute()
            if is_last:
                self._archive_extended_recipes()
        except UsageError as error:
            raise from_spack("InstallError")(f"torchhooks: {plain(str(error))}") from None
        except BuildStopped as stop:
            raise from_spack("InstallError")(str(stop), self._account()) from None

    def _supervise(self, supervisor: Supervisor, execute: Callable[[], None], is_last: bool) -> None:
        try:
            execute()
        except BaseException as error:
            if type(error).__name__ == "StopPhase":  # spack install --until
                self._leave_nothing_to_resume(supervisor)
            elif isinstance(error, Exception) and supervisor.kept:
                supervisor.kept.mark_as_ended()
            supervisor.sources_built(succeeded=False)
            if isinstance(error, Exception) and supervisor.report.ok:
                self._diagnose(supervisor, error)
                supervisor.save(self._report_in_the_stage)
            raise
        if is_last:
            supervisor.all_installed(str(self.spec.prefix), partial(self._audit_requests, supervisor.settings))
            supervisor.finish()
            self._leave_nothing_to_resume(supervisor)
            supervisor.save(_report_path(self.spec))

    def _leave_nothing_to_resume(self, supervisor: Supervisor) -> None:
        supervisor.extra.pop("resume", None)
        if supervisor.kept:
            supervisor.kept.remove()

    def before_building(self, _builder: Any) -> None:
        if self.compilation:
            self.compilation.before_building(f"{self.package.content_hash()} {self.spec.variants}")

    def before_tests(self, is_installed: bool, _builder: Any) -> None:
        if self.supervisor and self.compilation and self.package.run_tests:
            installed = str(self.spec.prefix) if is_installed else ""
            self.supervisor.before_tests(self.compilation, installed, partial(self._request_before_tests, is_installed))

    def _request_before_tests(self, is_installed: bool, paths: Sequence[str]) -> Request:
        assert self.compilation
        settings = self.compilation.settings
        if is_installed:
            return specs.audit_request(self.spec, settings)
        request = specs.dependencies_request(self.spec, settings)
        return replace(request, paths=paths, gpus=specs.gpus_of(self.spec, settings), package=self.spec.name)

    @property
    def _report_in_the_stage(self) -> str:
        """Spack removes the prefix of a failed install."""
        return os.path.join(self.package.stage.path, REPORT_NAME)

    def _diagnose(self, supervisor: Supervisor, error: Any) -> None:
        """Adds a known cause to the log and to Spack's error, while the build's environment can be looked at."""
        sys.stdout.flush()
        time.sleep(_SECONDS_FOR_THE_LOG)
        # The old installer keeps a log for each phase, and joins them only afterwards.
        path = [self.package.log_path, *getattr(self.package, "phase_log_files", ())][-1]
        supervisor.record_failure(path)
        if errors := errors_in(supervisor.report.findings):
            error.message = f"{account_of(errors, None)}\n{error.message}"

    def _account(self) -> str:
        """Saves the report and formats its errors."""
        assert self.supervisor
        path = self._report_in_the_stage
        if self.supervisor.kept:
            self.supervisor.kept.mark_as_ended()
        return account_of(errors_in(self.supervisor.report.findings), path if self.supervisor.save(path) else None)

    def _start(self) -> None:
        settings = recipe_settings(load_build_settings(self.settings_file), self.package)
        if settings.mode == "off":
            return
        supervisor = self.supervisor = Supervisor(settings, "spack", _say)
        with supervisor.own_work(Stage.START):
            self._make_resumable(supervisor)
        supervisor.job_started(partial(specs.job_of, self.spec, bool(self.package.run_tests)))
        dependencies = partial(specs.dependencies_request, self.spec, settings)
        uses_torch = normal_name(self.spec.name) != "torch"
        supervisor.dependencies_loaded(dependencies, uses_torch, partial(check_externals, self.spec))
        compilation = self.compilation = supervisor.source_ready(partial(self._describe, settings), settings)
        if compilation:
            os.environ.update(compilation.variables)  # the build has a process of its own
            if compilation.session:
                with supervisor.own_work(Stage.PLAN):
                    for tool in ("cmake", "ninja"):
                        self._wrap(tool, compilation.session.wrapper(tool))

    def _make_resumable(self, supervisor: Supervisor) -> None:
        if not os.environ.get(SCRIPT):
            return
        command, kept = ResumeCommand(os.environ[SCRIPT]), specs.kept_of(self.spec)
        command.note("started", self.spec.name)
        supervisor.extra["resume"] = str(command)
        if kept is None or not supervisor.settings.changes_builds:
            return
        if not command.is_resumed:
            kept.remove()
        kept.begin()
        supervisor.kept = kept
        with suppress(OSError), open(f"{kept.home}/script", "w", errors="surrogateescape") as script:
            script.write(command.path)
        own, first = self.spec.dag_hash(7), kept.tree.rpartition("-")[2][:7]
        if command.is_resumed and own != first and own in (name := getattr(self.builder, "build_dirname", "")):
            type(self.builder).build_dirname = name.replace(own, first)  # it builds in the stage of an earlier hash

    def _describe(self, settings: Settings) -> Build:
        spec, source = self.spec, self.package.stage.source_path
        own = specs.own_build_variables(self.builder).group_by_name()
        build = specs.stated_build(spec, settings, without_inherited_list(os.environ, own))
        return replace(
            build,
            source=source,
            build_folders=[self.package.stage.path, source],
            torch=find_torch(specs.python_of(spec), os.environ),
            survey=survey(source),
            patched=files_changed_by(patch.path for patch in spec.patches if getattr(patch, "path", None)),
            has_tests=bool(self.package.run_tests),
        )

    def _wrap(self, tool: str, path: str) -> None:
        """Replaces a global of the recipe's modules with our wrapper, because Spack calls a tool by its full path."""
        for module in {getattr(cls, "module", None) for cls in type(self.package).__mro__}:
            real: Any = getattr(module, tool, None)
            if isinstance(real, from_spack("Executable")) and real.path != path and os.path.exists(path):
                wrapper = vars(module)[tool] = copy.deepcopy(real)
                wrapper.exe[0] = path
                wrapper.add_default_env("TORCHHOOKS_WRAPPED", real.path)

    def _audit_requests(self, settings: Settings) -> list[Request]:
        if not settings.check("audit"):
            return []
        return [replace(specs.audit_request(self.spec, settings), build_folders=[self.package.stage.path])]

    def _archive_extended_recipes(self) -> None:
        """Copies the recipes that an overlay package extends, because Spack archives only the overlay's own file."""
        for cls in type(self.package).__mro__[1:]:
            if self.spec.namespace == "torchhooks" and cls.__name__ == type(self.package).__name__:
                folder = os.path.join(self.spec.prefix, ".spack/torchhooks-recipes", vars(cls)["__module__"])
                os.makedirs(folder, exist_ok=True)
                shutil.copyfile(inspect.getfile(cls), f"{folder}/package.py")
