"""Checks every package of a run of `eb` before the first is built, and leaves out what a resumed run has finished."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from easybuild.framework.easyblock import get_easyblock_instance
from easybuild.framework.easyconfig.easyconfig import EasyConfig
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option, build_path
from easybuild.tools.environment import restore_env
from easybuild.tools.filetools import mkdir
from easybuild.tools.modules import modules_tool

from ..building.description import Build, Job
from ..building.early_checks.source_tree import needed_submodules
from ..building.resuming import advice
from ..building.supervisor import SECONDS_FOR_SOURCES, Supervisor
from ..errors import BuildStopped
from ..findings.fault import Fault, not_checked
from ..gpu.sources import survey
from ..host.redaction import redacted
from ..settings.layers import Settings
from . import recipe
from .forecast import without_dry_run
from .layers import layered, recipe_layers
from .resuming import as_it_stands, builds_anything, remove_stale_locks, resume_command
from .unpacking import download, unpack
from .wrapping import site_settings

Entry = Mapping[str, Any]
_successes: list[bool] = []


def _say(text: str) -> None:
    print(f"== torchhooks: {text}", flush=True)


def _is_in_scope(entry: Entry) -> bool:
    """No module is loaded yet, so a dependency's name has to tell whether it brings torch."""
    cfg, settings = entry["ec"], layered(recipe_layers(entry["ec"]))
    has_torch = recipe.names_torch(cfg) or any("torch" in name.lower() for name in recipe.dependencies(cfg))
    return settings.mode != "off" and settings.covers(cfg["name"], has_torch)


def start(entries: list[Entry]) -> None:
    command = resume_command()
    if command.is_resumed:
        remove_stale_locks()
        entries[:] = [entry for entry in entries if not _is_done(entry)]
    for entry in entries:
        command.note("planned", entry["full_mod_name"])
    if not (builds_anything() and any(map(_is_in_scope, entries))):
        return
    command.write()
    # A run that goes on after a failure owes its caller a result for each package.
    goes_on = any(build_option(name, default=None) for name in ("dump_test_report", "upload_test_report", "keep_going"))
    supervisor, jobs = Supervisor(site_settings(), "easybuild", _say), list[Job]()
    try:
        supervisor.run_started(_try_sources(entries, jobs), jobs)
    except BuildStopped:
        if not goes_on:
            _say(advice.after_a_failure(command, ()))
            raise


def note_results(results: Sequence[tuple[Entry, Mapping[str, Any]]]) -> None:
    """An easystack has a loop of builds for each of its entries."""
    _successes.extend(bool(result.get("success")) for _, result in results)


def end() -> None:
    if _successes and all(_successes) and builds_anything():
        resume_command().remove()


def _is_done(entry: Entry) -> bool:
    """The script adds --rebuild, since a failed build may have left a module. That is not meant for the others."""
    command, name = resume_command(), entry["full_mod_name"]
    planned = command.noted("planned")
    is_done = as_it_stands(entry["ec"]) in command.noted("finished") or (bool(planned) and name not in planned)
    return is_done and bool(modules_tool().exist([name])[0])


def _try_sources(entries: Sequence[Entry], jobs: list[Job]) -> Iterator[tuple[list[Fault], Settings]]:
    """Yields each package's faults with its settings, and adds the jobs of those in scope."""
    deadline, environment = time.monotonic() + SECONDS_FOR_SOURCES, dict(os.environ)
    for entry in sorted(entries, key=_is_in_scope, reverse=True):
        settings = layered(recipe_layers(entry["ec"]))
        if time.monotonic() > deadline:
            yield [not_checked("late_sources", entry["full_mod_name"])], settings
            continue
        try:
            with without_dry_run():
                faults = _try_one(entry, settings, jobs)
        except EasyBuildError as error:
            faults = [not_checked("later_source", entry["full_mod_name"], said=redacted(str(error.msg)))]
        finally:
            restore_env(environment)
        yield faults, settings


def _try_one(entry: Entry, settings: Settings, jobs: list[Job]) -> list[Fault]:
    # An easyblock modifies its easyconfig, so give it a fresh copy.
    own = EasyConfig(entry["ec"].path, validate=False, hidden=entry["ec"].hidden)
    block = get_easyblock_instance({"ec": own, "spec": own.path})
    try:
        jobs += [recipe.job_of(block)] if _is_in_scope(entry) else []
        return _faults_of(block) if settings.check("bad-source") and not build_option("skip") else []
    finally:
        block.close_log()


def _faults_of(block: Any) -> list[Fault]:
    may_download = not build_option("force_download")
    sources = [source for source in recipe.stated_sources(block) if source.patches]
    lacking = download(block) if may_download else None
    faults: list[Fault] = []
    mkdir(build_path(), parents=True)
    for source in sources if "patch" not in block.cfg["skipsteps"] else ():
        with tempfile.TemporaryDirectory(prefix="torchhooks-", dir=build_path()) as scratch:
            unpacked = unpack(block, source, scratch, may_download)
            os.chdir(build_path())
            faults += unpacked.faults
            if unpacked.path:
                faults += needed_submodules(Build("", "", "easybuild", {}, unpacked.path, survey=survey(unpacked.path)))
    is_a_patch = lacking and any(getattr(fault.cause, "patch", "\0") in lacking.facts["said"] for fault in faults)
    return [lacking, *faults] if lacking and not is_a_patch else faults
