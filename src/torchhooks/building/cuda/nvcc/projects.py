"""Gathers a project's nvcc command lines from the files that CMake generated, or from a dry run of setup.py."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from typing import Any

from ....gpu.sources import is_aside
from ....host.files import read_text
from ...cmake.generated import LARGEST, LinkLine, Project, split_command
from ...cmake.graph import Graph
from ...cmake.makefiles import MakefileGraph
from ...cmake.ninja import NinjaGraph
from .command import NvccLine, read_line
from .verdict import NvccLines

_GIVEN = re.compile(r"^TORCHHOOKS_GIVEN_(\w+):INTERNAL=(.*)", re.M)
_FIND_CUDA_FLAGS = re.compile(r"^set\((?:CUDA_NVCC_FLAGS|nvcc_flags) (.*)\)", re.M)
_FIND_CUDA_SOURCE = re.compile(r'^set\(source_file "(.*)"\)', re.M)


def of_cmake(project: Project, environment: Mapping[str, str]) -> NvccLines | None:
    cache = read_text(f"{project.build}/CMakeCache.txt", LARGEST)
    if "nvcc" not in cache and not glob.glob(f"{glob.escape(project.build)}/CMakeFiles/*/CMakeCUDACompiler.cmake"):
        return None
    graph = NinjaGraph(project, "build.ninja") if "Ninja" in project.generator else MakefileGraph(project)
    lines = []
    for link in graph.lines:
        is_optional = _is_optional(link)
        for line in filter(None, (_line_making(path, graph, environment) for path in link.objects)):
            is_test = any(map(is_aside, os.path.relpath(line.source, project.source).split("/")[:-1]))
            lines.append(line._replace(is_optional=is_optional or (is_test and link.target.kind == "EXECUTABLE")))
    is_complete = all(target.kind != "EXTERNAL_PROJECT" for target in project.targets.values())
    return NvccLines(project.source, lines, environment, dict(_GIVEN.findall(cache)), is_complete)


def _is_optional(link: LinkLine) -> bool:
    """Whether the target is built only on request, or is a program that the project's install rules leave out."""
    installed = read_text(f"{link.target.folder}/cmake_install.cmake", LARGEST)
    is_left_out = "file(INSTALL" in installed and f'/{os.path.basename(link.output)}"' not in installed
    return not link.target.always_built or (link.target.kind == "EXECUTABLE" and is_left_out)


def _line_making(object_file: str, graph: Graph, environment: Mapping[str, str]) -> NvccLine | None:
    if "_generated_" in os.path.basename(object_file):  # FindCUDA runs nvcc from a script beside the object
        scripts = glob.glob(f"{glob.escape(object_file)}*.cmake")
        script = read_text(max(scripts, key=os.path.getmtime)) if scripts else ""
        flags = re.findall(r'[^\s;"]+', " ".join(_FIND_CUDA_FLAGS.findall(script)))
        if source := _FIND_CUDA_SOURCE.search(script):
            return read_line(["nvcc", *flags, source[1]], graph.project.build, environment)
    command = graph.compile_of(object_file)
    return read_line(command.words, command.folder, environment) if command else None


def of_setup_py(facts: Mapping[str, Any]) -> NvccLines:
    """Finds the nvcc command lines in the record that sitecustomize.py wrote."""
    commands = [(split_command(text, folder), folder) for text, folder in facts["commands"]]
    lines = [line for words, folder in commands if (line := read_line(words, folder, facts["environment"]))]
    return NvccLines(facts["root"], lines, facts["environment_at_start"], is_complete=facts["is_complete"])
