"""Follows one easyblock through its steps."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option, log_path

from ..auditing.request import Request
from ..building.preflight.sources import ONLY_IN_THE_BUILD
from ..building.preflight.text import render_package
from ..building.stages import Stage
from ..building.supervisor import Supervisor
from ..errors import BuildStopped
from ..findings.report import REPORT_NAME
from ..findings.wording.phrases import plain
from . import recipe
from .environments import build_dependency_roots, future_environment, installed_environment
from .gpus import package_gpus, restore_gpu_templates
from .layers import component_layers, extension_layers, layered, recipe_layers
from .parameters import extensions_of, raw
from .prefix_audit import PrefixAudit
from .record import archive_patches, record_of
from .reporting import add_to_test_report
from .requests import request_for
from .requirements import what_is_lacking
from .resuming import Resumable
from .source_steps import SourceSteps
from .wrapping import as_easybuild_errors, site_settings, wrap


def attach(block: Any, always: bool = False) -> None:
    """Supervises an easyblock. A second call adds nothing, so the hooks and our easyblocks can be used together."""
    owner = getattr(block, "master", block)
    with as_easybuild_errors():
        if not hasattr(owner, "torchhooks"):
            owner.torchhooks = SupervisedInstallation(owner)
        if owner is not block:  # a TorchExtension, in a bundle that may otherwise be out of scope
            owner.torchhooks.adopt_extension(block)
        elif always:
            owner.torchhooks.always = True
            owner.torchhooks.supervisor.record(what_is_lacking())


class SupervisedInstallation:
    def __init__(self, block: Any) -> None:
        self.block, self.always = block, False
        self.layers = recipe_layers(block.cfg)
        self.settings = layered(self.layers)
        self.supervisor = Supervisor(self.settings, "easybuild", self._say)
        self.audit = PrefixAudit(block, self.layers)
        self.sources: list[SourceSteps] = []
        self.extensions: list[SourceSteps] = []
        self._active = self._diagnosed = self._installed = self._foreseen = False
        if self.settings.mode == "off":
            return
        self.resumable = Resumable(block, self._say)
        wrap(block, "run_step", self._reporting_failure)
        wrap(block, "run_step", partial(package_gpus, block.cfg, self.settings))
        wrap(block, "prepare_step", self._prepare)
        wrap(block, "sanity_check_step", self._sanity_check)
        wrap(block, "cleanup_step", self._cleanup)
        if os.path.isdir(block.installdir or "") and not block.dry_run:  # in scope or not
            wrap(block, "permissions_step", self._checking_dependents)

    def _say(self, text: str) -> None:
        # Avoid print_msg: with Rich installed it wraps long lines, and a path or a waiver must stay on one line.
        self.block.log.info("torchhooks: %s", text)
        if not self.block.silent:
            print(f"== torchhooks: {text}", flush=True)

    def _in_scope(self, environment: dict[str, str]) -> bool:
        by_default = recipe.names_torch(self.block.cfg) or recipe.has_torch_loaded(environment)
        return self.always or self.settings.covers(self.block.name, by_default)

    @contextmanager
    def _prepare(self) -> Iterator[None]:
        """Wraps prepare_step. It loads the dependencies, so afterwards we know whether the build is in scope."""
        if self.block.dry_run:
            self._show_forecast()
        yield
        with self.supervisor.own_work(Stage.DEPENDENCIES):
            if self.block.dry_run or not self._in_scope(dict(os.environ)):
                return
            self.audit.search = recipe.roots(os.environ)
            self._activate()
            if build_option("module_only") or self.block.cfg.get("module_only"):
                self._go_on_with_the_installation()
            else:
                self.supervisor.job_started(partial(recipe.job_of, self.block))
                self.supervisor.dependencies_loaded(self._dependencies, uses_torch=not recipe.builds_torch(self.block))

    def _go_on_with_the_installation(self) -> None:
        """A build that was stopped never reached the step that sets its permissions, and --module-only skips it."""
        if self.supervisor.continue_from(self._report_path, self.block.installdir):
            skips = self.block.skip_step
            self.block.skip_step = lambda step, skippable: step != "permissions" and skips(step, skippable)

    @property
    def _report_path(self) -> str:
        return os.path.join(self.block.installdir, log_path(ec=self.block.cfg), REPORT_NAME)

    def _show_forecast(self) -> None:
        from .forecast import foresee
        from .graph import Graph

        block = self.block
        if not self._foreseen and (forecast := foresee(block.cfg, Graph(block.modules_tool), block.initial_environ)):
            self._say(render_package(forecast))
            self._say(ONLY_IN_THE_BUILD)
        self._foreseen = True

    def _begin(self) -> None:
        add_to_test_report(self.block.full_mod_name, self.supervisor)
        self.resumable.begin()
        self.supervisor.kept = self.resumable.kept if self.settings.changes_builds else None

    def _activate(self) -> None:
        block = self.block
        if self._active:  # an iterative build runs prepare_step once per iteration
            return
        self._active = True
        self._begin()
        self.supervisor.record(what_is_lacking())
        wrap(block, "init_ext_instances", self._extensions_created)
        if hasattr(block, "comp_instances"):
            for _, component in block.comp_instances:
                self._add_source(component)
        elif hasattr(block, "comp_cfgs"):  # EasyBuild 4 makes each component only as it installs it
            for cfg in block.comp_cfgs:
                cfg.easyblock = partial(self._make_component, cfg.easyblock)
        else:
            self._add_source(block)

    def _add_source(self, block: Any) -> None:
        layers = self.layers if block is self.block else self.layers + component_layers(block.cfg)
        self.sources.append(SourceSteps(block, layers, self.supervisor))

    def _make_component(self, easyblock: Any, cfg: Any) -> Any:
        cfg.easyblock = easyblock
        component = easyblock(cfg)
        self._add_source(component)
        return component

    def _dependencies(self) -> Request | None:
        try:
            environment = future_environment(self.block)
        except EasyBuildError as error:
            self.supervisor.could_not_check("the dependencies, whose modules do not load yet", error.msg)
            return None
        request = request_for(self.block, recipe.roots(environment), environment, self.settings)
        return replace(request, search=self.audit.search, never_import=())

    @contextmanager
    def _extensions_created(self) -> Iterator[None]:
        yield
        for extension in self.block.ext_instances:
            self.adopt_extension(extension)

    def adopt_extension(self, extension: Any) -> None:
        if hasattr(extension, "torchhooks") or self.block.dry_run or self.settings.mode == "off":
            return
        self._active = True
        self._begin()
        layers = self.layers + extension_layers(self.block.cfg, extension.name)
        steps = extension.torchhooks = SourceSteps(extension, layers, self.supervisor)
        self.extensions.append(steps)
        if steps.settings.gpus != self.settings.gpus:
            stated = next((entry[2] for entry in extensions_of(self.block.cfg) if entry[0] == extension.name), {})
            restore_gpu_templates(extension, {**(raw(self.block.cfg, "exts_default_options") or {}), **stated})
        is_easybuild_5 = hasattr(extension, "install_extension")  # EasyBuild 5 renamed these
        wrap(extension, "pre_install_extension" if is_easybuild_5 else "prerun", self._before_extension)
        wrap(
            extension, "post_install_extension" if is_easybuild_5 else "postrun", partial(self._after_extension, steps)
        )

    @contextmanager
    def _before_extension(self) -> Iterator[None]:
        with self.supervisor.own_work(Stage.INSTALL):
            self.audit.before_extension()
        yield

    @contextmanager
    def _after_extension(self, steps: SourceSteps) -> Iterator[None]:
        yield
        self._installed = True
        files, request = partial(self.audit.files_added_by, steps), partial(self.audit.extension_request, steps)
        self.supervisor.part_installed(self.block.installdir, steps.compilation, files, request, steps.settings)

    @contextmanager
    def _sanity_check(self) -> Iterator[None]:
        """Audits the installation before EasyBuild's own import check, which would fail without saying why."""
        with self._reporting_failure():
            if not self.block.dry_run:
                with self.supervisor.stopwatch.timing(Stage.AUDIT):
                    self._audit_whole()
            yield

    def _audit_whole(self) -> None:
        is_only_check = build_option("sanity_check_only")
        if not (self._active or is_only_check):  # without a prepare step, only the module can tell the scope
            return
        try:
            environment = installed_environment(self.block)
        except EasyBuildError as error:
            if self._in_scope({}) or self._active:
                self.supervisor.could_not_check("the installation, whose module does not load", error.msg)
            return
        if not (self._active or self._in_scope(environment)):
            return
        self._active, self._installed = True, not is_only_check
        self.audit.search = self.audit.search or build_dependency_roots(self.block)
        self.supervisor.all_installed(self.block.installdir, partial(self.audit.final_requests, environment))
        self._save_in_prefix()

    @contextmanager
    def _cleanup(self) -> Iterator[None]:
        """Saves the report and archives the patches after a successful build, even one without a sanity check."""
        if self._active and not (self.block.dry_run or build_option("sanity_check_only")):
            self._installed = True
            self.supervisor.finish()
            self._save_in_prefix()
            archive_patches(self.block, [*self.sources, *self.extensions])
        yield

    @contextmanager
    def _checking_dependents(self) -> Iterator[None]:
        """Warns of the installed torch software that this reinstallation has broken. It never stops the build."""
        yield
        if not self.settings.check("dependents"):
            return
        from ..site.dependents import torch_modules_above, warnings_about

        block, site = self.block, site_settings()
        try:
            path = [*block.modules_tool.mod_paths, block.initial_environ.get("MODULEPATH")]
            environment = {**block.initial_environ, "MODULEPATH": ":".join(filter(None, path))}
            if not (environment.get("LMOD_CMD") or environment.get("MODULES_CMD")):
                variable = "LMOD_CMD" if block.modules_tool.NAME == "Lmod" else "MODULES_CMD"
                environment[variable] = block.modules_tool.cmd
            for text in warnings_about(
                torch_modules_above(block.short_mod_name, block.installdir_mod, environment, site), site, "easybuild"
            ):
                self._say(text)
        except Exception as error:
            self.supervisor.could_not_check("the installed software that depends on this package", error)

    def _save_in_prefix(self) -> None:
        if not self._installed:
            return
        path = self._report_path
        self.supervisor.keep_record(path, self.block.installdir)  # with --skip, an earlier run built some files
        if "cures" not in self.supervisor.extra:
            with suppress(BuildStopped), self.supervisor.own_work(Stage.AUDIT):
                self.supervisor.extra["cures"] = record_of(self.block, [*self.sources, *self.extensions], path)
        self.supervisor.save(path)

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # EasyBuild 5's RunShellCmdError does not derive from Exception
            with suppress(BuildStopped):  # the build's own error must still be shown
                self.supervisor.sources_built(succeeded=False)
            is_new = not self._diagnosed and type(error).__name__ != "StopException"
            if is_new and not self.block.dry_run and (self._active or self._in_scope({})):
                self._diagnosed = True
                if isinstance(error, (KeyboardInterrupt, SystemExit)):
                    self.resumable.after_a_failure(was_told_to_end=True)
                else:
                    self._diagnose()
            raise

    def _diagnose(self) -> None:
        supervisor, log = self.supervisor, self.block.logfile
        supervisor.record_failure(log)
        if supervisor.report.ok:
            self._say("the log shows no error that torchhooks knows; see EasyBuild's message below")
        self._save_in_prefix()
        if command := self.resumable.after_a_failure(was_told_to_end=False):
            supervisor.extra["resume"] = command
        beside_log = f"{os.path.splitext(log)[0]}.{REPORT_NAME}"
        if supervisor.save(beside_log):
            self._say(plain(f"the report is in {beside_log}"))
