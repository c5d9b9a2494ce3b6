"""Fixes worded for the tool that the user runs: "shell", "easybuild" or "spack"."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence

from . import table
from .families import Family, link_name


def fix(tool: str, kind: str, **values: str) -> str:
    wordings = table("fixes")[kind]
    return str(wordings.get(tool, wordings["shell"])).format(**values)


def set_variable(tool: str, name: str, value: str) -> str:
    return fix(tool, "set_variable", name=name, value=value, quoted=shlex.quote(value))


def set_gpus(tool: str, capabilities: str = "8.0,9.0") -> str:
    return fix(tool, "gpus", example=capabilities, numbers=capabilities.replace(".", ""))


def link(tool: str, providers: Sequence[str], family: Family | None, environment: Mapping[str, str]) -> str:
    names = list(dict.fromkeys(link_name(path) for path in providers)) or list(family.libraries[:1] if family else ())
    libraries = few([f"lib{name}" for name in names]) + (f" with -l{names[0]}" if len(names) == 1 else "")
    target = f" (CMake target: {family.cmake_target})" if family and family.cmake_target else ""
    package = family.package_for(tool) if family else module_of(providers[0], environment) or names[0]
    return fix(tool, "link", libraries=libraries, target=target, package=package)


def module_of(path: str, environment: Mapping[str, str]) -> str | None:
    """The loaded environment module that `path` belongs to, going by the usual name/version layout."""
    folder = os.path.join(path, "")
    return next(
        (name for name in environment.get("LOADEDMODULES", "").split(":") if f"/{name}/" in folder and name), None
    )


def few(items: Sequence[str], most: int = 3) -> str:
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
