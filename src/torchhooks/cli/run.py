from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.parser import HeaderParser

from ..auditing.request import Request
from ..building.compilation import Compilation
from ..building.description import Build
from ..building.run.output_copy import copied_to
from ..building.stages import Stage
from ..building.supervisor import BuildStopped, Supervisor
from ..errors import UsageError
from ..findings.formats.text import tally, wants_colour
from ..gpu.sources import SUFFIXES, survey
from ..host.files import read_text
from ..host.python.interpreter import find_python, resolve_python
from ..host.python.torch import find_torch
from ..settings.layers import Settings, load_build_settings

_PYTHON_PROGRAM = re.compile(r"(python|pip)[\d.]*")
_SOURCE_ARCHIVE = re.compile(r"([\w.-]+?)-(\d[^-]*)\.(tar\.\w+|zip)")
_DECLARED_NAME = re.compile(r"""^\s*(?:name|PACKAGE_NAME)\s*=\s*["']([\w.-]+)["']""", re.M)
_DECLARED_VERSION = re.compile(r"""^__version__\s*=\s*["']([\w.+]+)["']""", re.M)


def run(arguments: Namespace) -> int:
    command = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not command:
        raise UsageError("run needs a command, as in: torchhooks run -- pip install .")
    settings = load_build_settings(arguments.config).with_driver(arguments.driver)
    if shutil.which(command[0]) is None:
        raise UsageError(f"cannot run {command[0]}: it is not found, or not executable")
    if settings.mode == "off":
        return _execute(command, os.environ)
    python, sources = _python_for(command, arguments.python), _sources(command)
    name, version = _identify(sources[0]) if sources else ("", "")
    settings = settings.with_rows_for(name, version).for_package(name, version) if name else settings
    if settings.mode == "off":
        return _execute(command, os.environ)
    supervisor = Supervisor(settings, "shell", _say, wants_colour(sys.stderr))
    with supervisor.stopwatch.timing(Stage.PLAN):
        build = _describe(command, settings, python, arguments, name, version)
    compilation, status = Compilation(supervisor, build, settings), 1
    try:
        dependencies = Request(build.prefixes, build.environment, settings, python, search=build.prefixes)
        supervisor.check_dependencies(dependencies, uses_torch=not build.is_torch)
        compilation.start()
        environment = {**os.environ, **compilation.variables}
        if compilation.session and os.path.basename(command[0]) in ("cmake", "cmake3"):
            environment["TORCHHOOKS_CMAKE"] = os.path.abspath(shutil.which(command[0]) or command[0])
            command = ["/bin/sh", compilation.session.wrapper, *command[1:]]
        with tempfile.NamedTemporaryFile(prefix="torchhooks-output-") as log:
            try:
                with copied_to(log.name) as streams:
                    status = _execute(command, environment, *streams)
            finally:
                compilation.finish(status == 0)
            if status:
                supervisor.record_failure(log.name)
    except BuildStopped:
        status = 1
    if arguments.report:
        supervisor.save(arguments.report)
    if supervisor.report.findings:
        _say(tally(supervisor.report))
    return status


def _say(text: str) -> None:
    with suppress(BrokenPipeError):  # the build and its report go on without a reader
        print(f"torchhooks: {text}", file=sys.stderr, flush=True)


def _execute(
    command: Sequence[str], environment: Mapping[str, str], output: int | None = None, errors: int | None = None
) -> int:
    try:
        # make's jobserver passes descriptors.
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=errors, close_fds=False)
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
    ended = None
    while ended != process.pid:  # this also reaps adopted orphans
        ended, raw_status = os.wait()
    status = process.returncode = os.waitstatus_to_exitcode(raw_status)
    return status if status >= 0 else 128 - status


def _python_for(command: Sequence[str], named: str | None) -> str | None:
    if named:
        if shutil.which(named) is None:
            raise UsageError(f"cannot run the interpreter {named}: it is not found, or not executable")
        return resolve_python(named, os.environ)
    program = os.path.abspath(shutil.which(command[0]) or "")
    if _PYTHON_PROGRAM.fullmatch(os.path.basename(program)):
        beside = os.path.join(os.path.dirname(program), os.path.basename(program).replace("pip", "python"))
        if os.path.exists(beside):
            return beside
    return find_python(os.environ)


def _sources(command: Sequence[str]) -> list[str]:
    """Returns the sources that the command names, or else the working directory if it holds a project."""
    words = [word.removeprefix("-S").partition("[")[0] for word in command[1:]]
    markers = ("setup.py", "pyproject.toml", "CMakeLists.txt", "Makefile")
    named = [
        word
        for word in words
        if word.endswith(SUFFIXES)
        or (_SOURCE_ARCHIVE.fullmatch(os.path.basename(word)) and os.path.isfile(word))
        or (word and any(os.path.isfile(os.path.join(word, marker)) for marker in markers))
    ]
    scripts = [os.path.dirname(word) or "." for word in words if os.path.basename(word) == "setup.py"]
    return named + scripts or (["."] if any(map(os.path.isfile, markers)) else [])


def _identify(source: str) -> tuple[str, str]:
    """Returns the package's name and version, as far as its files state them."""
    if os.path.isdir(f"{source}/aten") and os.path.isdir(f"{source}/c10"):
        return "torch", read_text(f"{source}/version.txt").strip()
    if archive := _SOURCE_ARCHIVE.fullmatch(os.path.basename(source)):
        return archive[1], archive[2]
    metadata = HeaderParser().parsestr(read_text(f"{source}/PKG-INFO"))
    declared = _DECLARED_NAME.search(read_text(f"{source}/setup.py") + read_text(f"{source}/pyproject.toml"))
    name = str(metadata["Name"] or (declared[1] if declared else ""))
    in_package = _DECLARED_VERSION.search(read_text(f"{source}/{name.replace('-', '_')}/__init__.py"))
    version = metadata["Version"] or read_text(f"{source}/version.txt").strip() or (in_package and in_package[1])
    return name, str(version or "").partition("\n")[0]


def _describe(
    command: Sequence[str], settings: Settings, python: str | None, arguments: Namespace, name: str, version: str
) -> Build:
    sources = _sources(command)
    torch = find_torch(python, os.environ)
    # For anything but torch itself, the settings alone do not make it a GPU build.
    asked = Settings().with_gpus(arguments.cuda_cc, arguments.amdgpu)
    asked = settings if name == "torch" and not asked.gpus else asked
    named_folders = [word.removeprefix("-B") for word in command[1:] if word.startswith("-B")]
    named_folders += [after for word, after in zip(command, command[1:]) if word in ("-B", "-C")]
    return Build(
        name,
        version,
        "shell",
        dict(os.environ),
        source=os.path.abspath(sources[0]) if sources and os.path.isdir(sources[0]) else None,
        cmake=shutil.which(command[0]) if os.path.basename(command[0]) in ("cmake", "cmake3") else None,
        build_folders=[os.path.abspath(folder) for folder in (".", *sources, *named_folders) if folder],
        prefixes=[os.path.abspath(prefix) for prefix in os.environ.get("CMAKE_PREFIX_PATH", "").split(":") if prefix],
        torch=torch,
        gpus=settings.with_gpus(arguments.cuda_cc, arguments.amdgpu).gpus,
        wants_cuda=bool(asked.cuda_cc) or None,
        wants_rocm=bool(asked.amdgpu) or None,
        survey=survey(*map(os.path.abspath, sources)),
        options=" ".join(command[1:]),
    )
