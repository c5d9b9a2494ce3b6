"""Works out from a build command what it builds, and with which Python."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from email.parser import HeaderParser
from typing import NamedTuple

from ...errors import UsageError
from ...gpu.sources import SUFFIXES, survey
from ...host.files import read_text
from ...host.python.interpreter import find_python, resolve_python
from ...host.python.torch import find_torch
from ...settings.layers import Settings
from ..description import Build, Job

_PYTHON_PROGRAM = re.compile(r"(python|pip)[\d.]*")
_SOURCE_ARCHIVE = re.compile(r"([\w.-]+?)-(\d[^-]*)\.(tar\.\w+|zip)")
_DECLARED_NAME = re.compile(r"""^\s*(?:name|PACKAGE_NAME)\s*=\s*["']([\w.-]+)["']""", re.M)
_DECLARED_VERSION = re.compile(r"""^__version__\s*=\s*["']([\w.+]+)["']""", re.M)


class Options(NamedTuple):
    python: str | None
    cuda_cc: str | None
    amdgpu: str | None
    report: str | None


def python_for(command: Sequence[str], named: str | None) -> str | None:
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


def sources_of(command: Sequence[str]) -> list[str]:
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


def identify(source: str) -> tuple[str, str]:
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


def describe(
    command: Sequence[str], settings: Settings, python: str | None, options: Options, name: str, version: str
) -> Build:
    sources = sources_of(command)
    torch = find_torch(python, os.environ)
    # For anything but torch itself, the settings alone do not make it a GPU build.
    asked = Settings().with_gpus(options.cuda_cc, options.amdgpu)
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
        gpus=settings.with_gpus(options.cuda_cc, options.amdgpu).gpus,
        wants_cuda=bool(asked.cuda_cc) or None,
        wants_rocm=bool(asked.amdgpu) or None,
        survey=survey(*map(os.path.abspath, sources)),
        options=" ".join(command[1:]),
    )


def job_of(build: Build) -> Job:
    """A command that is run in torch's source tree may do anything, so the table's needs are not assumed for it."""
    return Job("", os.getcwd(), tempfile.gettempdir(), "", 1, False, build.environment)
