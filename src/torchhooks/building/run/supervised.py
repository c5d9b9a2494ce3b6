"""Takes one command through the stages of a build."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress

from ...auditing.request import Request
from ...errors import BuildStopped, UsageError
from ...findings.formats.text import tally, wants_colour
from ...settings.layers import Settings
from ..description import Build
from ..stages import Stage
from ..supervisor import Supervisor
from .foreground import run_in_foreground
from .output_copy import outputs_to_copy
from .project import Options, describe, identify, job_of, python_for, sources_of


def run_supervised(command: Sequence[str], settings: Settings, options: Options) -> int:
    """Returns the command's own status, unless a check stops it."""
    if shutil.which(command[0]) is None:
        raise UsageError(f"cannot run {command[0]}: it is not found, or not executable")
    if settings.mode != "off":
        python, sources = python_for(command, options.python), sources_of(command)
        name, version = identify(sources[0]) if sources else ("", "")
        settings = settings.with_rows_for(name, version).for_package(name, version) if name else settings
    if settings.mode == "off":  # for the whole site, or for this package
        return run_in_foreground(command, os.environ, ()).status
    supervisor = Supervisor(settings, "shell", _say, wants_colour(sys.stderr))
    with supervisor.stopwatch.timing(Stage.PLAN):
        build = describe(command, settings, python, options, name, version)
    try:
        supervisor.job_started(lambda: job_of(build))
        dependencies = Request(build.prefixes, build.environment, settings, python, search=build.prefixes)
        supervisor.dependencies_loaded(lambda: dependencies, uses_torch=not build.is_torch)
        status = _compile(command, supervisor, build)
    except BuildStopped:
        status = 1
    if options.report:
        supervisor.save(options.report)
    if supervisor.report.findings:
        _say(tally(supervisor.report))
    return status


def _compile(command: Sequence[str], supervisor: Supervisor, build: Build) -> int:
    compilation, cmake, status = supervisor.source_ready(lambda: build, supervisor.settings), build.cmake, 1
    environment = {**os.environ, **(compilation.variables if compilation else {})}
    is_wrapped = bool(compilation and compilation.session and cmake)
    if compilation and compilation.session and cmake:
        environment["TORCHHOOKS_WRAPPED"] = os.path.abspath(cmake)
        command = ["/bin/sh", compilation.session.wrapper("cmake"), *command[1:]]
    try:
        status, output = run_in_foreground(command, environment, outputs_to_copy(), is_wrapped)
    finally:
        supervisor.sources_built(succeeded=status == 0)
    if status and (output or (compilation and compilation.trial)):
        supervisor.record_failure(output)
    return status


def _say(text: str) -> None:
    """Writes unbuffered: text that cannot be written would otherwise change the exit status as Python flushes it."""
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"torchhooks: {text}\n".encode(sys.stderr.encoding, "backslashreplace"))
