"""Follows one package through its builder's phases, or audits it as it comes from a build cache."""

from __future__ import annotations

import inspect
import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..auditing.request import Request
from ..building.description import Build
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


def is_supervised(spec: Any) -> bool:
    """Whether TORCHHOOKS_SPACK covers this spec. Broken settings stop only a package that is in scope by default."""
    try:
        settings = load_build_settings()
    except UsageError:
        settings = Settings()
    return not spec.external and specs.is_in_scope(spec, settings)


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


class SupervisedInstallation:
    def __init__(self, package: Any, builder: Any) -> None:
        self.package, self.spec, self.builder = package, package.spec, builder
        named = os.environ.get("TORCHHOOKS_CONFIG")
        self.settings_file = os.path.abspath(named) if named else None  # the phases run in the source directory
        self.supervisor: Supervisor | None = None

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
            supervisor.sources_built(succeeded=False)
            if isinstance(error, Exception) and supervisor.report.ok:
                self._diagnose(supervisor, error)
            raise
        if is_last:
            supervisor.all_installed(str(self.spec.prefix), partial(self._audit_requests, supervisor.settings))
            supervisor.finish()
            supervisor.save(_report_path(self.spec))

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
        """Saves the report and formats its errors. It goes in the stage, as Spack removes a failed prefix."""
        assert self.supervisor
        path = os.path.join(self.package.stage.path, REPORT_NAME)
        return account_of(errors_in(self.supervisor.report.findings), path if self.supervisor.save(path) else None)

    def _start(self) -> None:
        settings = recipe_settings(load_build_settings(self.settings_file), self.package)
        if settings.mode == "off":
            return
        supervisor = self.supervisor = Supervisor(settings, "spack", _say)
        dependencies = partial(specs.dependencies_request, self.spec, settings)
        uses_torch = normal_name(self.spec.name) != "torch"
        supervisor.dependencies_loaded(dependencies, uses_torch, partial(check_externals, self.spec))
        if compilation := supervisor.source_ready(partial(self._describe, settings), settings):
            os.environ.update(compilation.variables)  # the build has a process of its own
            if compilation.session:
                with supervisor.own_work(Stage.PLAN):
                    self._wrap_cmake(compilation.session.wrapper)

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
        )

    def _wrap_cmake(self, path: str) -> None:
        """Replaces the recipe modules' `cmake` global with our wrapper, because Spack calls cmake by its full path."""
        for module in {getattr(cls, "module", None) for cls in type(self.package).__mro__}:
            real: Any = getattr(module, "cmake", None)
            if isinstance(real, from_spack("Executable")) and real.path != path:
                wrapper = from_spack("Executable")(path)
                wrapper.add_default_env("TORCHHOOKS_CMAKE", real.path)
                vars(module)["cmake"] = wrapper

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
