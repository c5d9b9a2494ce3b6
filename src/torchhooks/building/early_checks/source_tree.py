"""Finds what is amiss in a source tree itself: an empty submodule, or a CMake directory that was left half made."""

from __future__ import annotations

import configparser
import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.remedy import RemoveCmakeCache
from ...findings.severity import Grade
from ...host.files import is_within, read_text
from ..cmake.generated import Project
from ..cmake.goals import Goals
from ..compiling.failures import failures_in
from ..description import Build
from ..running_build import RunningBuild
from .links.inputs import graph_of

_FETCHES = re.compile(r"""git\b.{0,40}\b(submodule|clone)\b""", re.S | re.I)


class EmptySubmodule(NamedTuple):
    folder: str


class StaleCmakeDirectory(NamedTuple):
    folder: str


def _empty_submodules(source: str | None) -> Iterator[str]:
    modules = configparser.ConfigParser(strict=False, interpolation=None)
    with suppress(configparser.Error):
        modules.read_string(re.sub(r"(?m)^\s+", "", read_text(f"{source}/.gitmodules")))
    for path in filter(None, (section.get("path") for section in modules.values())):
        folder = f"{source}/{path}"
        if os.path.isdir(folder) and not os.listdir(folder):
            yield path


def _fault(source: str | None, path: str) -> Fault:
    return Fault("bad-source", EmptySubmodule(path), file=f"{source}/{path}", grade=Grade.GUESSED)


def _is_named(path: str, texts: Iterable[str]) -> bool:
    return any(re.search(rf"(?<![\w.-]){re.escape(path)}(?![\w.-])", text) for text in texts)


def needed_submodules(build: Build) -> list[Fault]:
    """Warns of an empty submodule that the top of the project uses under no condition, and does not fetch."""
    empty = list(_empty_submodules(build.source))
    if not empty or any(map(_FETCHES.search, build.survey.scripts.values())):
        return []
    lines = re.findall(r"(?m)^(?:add_subdirectory|include)\s*\(.*", build.survey.scripts.get("CMakeLists.txt", ""))
    texts = [*lines, build.survey.scripts.get("setup.py", "")]
    return [_fault(build.source, path) for path in empty if _is_named(path, texts)]


def submodules_of_steps(running: RunningBuild, project: Project, goals: Goals) -> list[Fault]:
    """Warns of an empty submodule in which a custom command of this build will work."""
    empty = list(_empty_submodules(project.source))
    if not empty:
        return []
    graph = graph_of(project, goals)
    nodes = graph.steps.keys() & graph.to_build(goals.names)
    commands = [" && ".join(step.commands) for node in nodes for step in graph.steps[node]]
    if any(map(_FETCHES.search, commands)):
        return []
    return [_fault(project.source, path) for path in empty if _is_named(f"{project.source}/{path}", commands)]


def submodules_of_failures(running: RunningBuild) -> list[Fault]:
    """Names the empty submodules in which a compiler has just sought a header that it did not find."""
    failures = [
        failure for failure in failures_in(running.folder) if re.search("No such file|file not found", failure.said)
    ]
    faults = []
    for source in dict.fromkeys([running.build.source, *running.project_sources()]):
        for path in _empty_submodules(source):
            texts = (text for failure in failures for text in (*failure.command.words, failure.said))
            if _is_named(path, (text.replace("-I", " ", 1) for text in texts)):
                faults.append(_fault(source, path))
    return faults


def stale_directories(running: RunningBuild) -> list[Fault]:
    """Finds a cache from before this build with no build files. Many a setup.py takes the cache for proof of them."""
    started, built = os.path.getmtime(f"{running.folder}/helper"), running.lines("built")
    tops = [glob.escape(top) for top in running.build.build_folders] if not running.lines("jobs") else []
    near = [
        os.path.dirname(path)
        for top in tops
        for below in ("", "*/", "*/*/")
        for path in glob.glob(f"{top}/{below}CMakeCache.txt")
    ]
    faults = []
    for folder in dict.fromkeys(map(os.path.realpath, [*built, *near])):
        cache = f"{folder}/CMakeCache.txt"
        has_build_files = any(os.path.exists(f"{folder}/{name}") for name in ("build.ninja", "Makefile"))
        if os.path.exists(cache) and not has_build_files and os.path.getmtime(cache) < started:
            fault = Fault("build-failure", StaleCmakeDirectory(folder), grade=Grade.SEEN)
            if (source := running.build.source) and is_within(cache, os.path.realpath(source)):
                remedy = RemoveCmakeCache(cache, os.path.relpath(cache, os.path.realpath(source)))
                fault = replace(fault, remedies=(remedy,))
            faults.append(fault if folder in built else replace(fault, grade=Grade.GUESSED))
    return faults
