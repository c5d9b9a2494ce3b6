"""Reads the Makefiles that CMake writes. A node is a rule of Makefile2, such as sub/CMakeFiles/app.dir/all."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from ...host.files import read_text
from .generated import LARGEST, LIBRARY_FILE, Compile, LinkLine, Project, Target, needs_a_shell, split_command
from .graph import GATE, Graph

_RULE = re.compile(r"^([^\s#:][^\n:=]*):(.*)", re.M)
_VARIABLE = re.compile(r"^(\w+) = (.*)", re.M)
_RECIPE = re.compile(r"^\t([^@\n].*)", re.M)
_CMAKES_OWN = re.compile(r"_FLAGS\)|-E cmake_(link_script|depends|symlink_\w+) |/cmake_clean\w*\.cmake")
_LINKED = ("SHARED_LIBRARY", "MODULE_LIBRARY", "STATIC_LIBRARY", "EXECUTABLE")


def _target_directory(target: Target) -> str:
    return f"{target.folder}/CMakeFiles/{target.name}.dir"


def _read(target: Target, name: str) -> str:
    return read_text(f"{_target_directory(target)}/{name}", LARGEST)


class MakefileGraph(Graph):
    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._needs: dict[str, list[str]] = {}
        self._compiles: dict[str, dict[str, Compile]] = {}
        self._targets_by_directory = {_target_directory(target): target for target in project.targets.values()}
        for name, needed in _RULE.findall(read_text(f"{project.build}/CMakeFiles/Makefile2", LARGEST)):
            self._needs.setdefault(name.replace("\\", ""), []).append(needed.strip().replace("\\", ""))
        for target in project.targets.values():
            self._add(target)

    def _add(self, target: Target) -> None:
        text = _read(target, "build.make")
        node = os.path.relpath(f"{_target_directory(target)}/all", self.project.build)
        rules = {name for name, _ in _RULE.findall(text)}
        made = (rule.replace("\\", "") for rule in rules if LIBRARY_FILE.fullmatch(rule))
        self.outputs.update(os.path.normpath(os.path.join(self.project.build, path)) for path in made)
        if target.name != GATE and not all(map(_CMAKES_OWN.search, _RECIPE.findall(text))):
            self.steps.add(node)
        commands = _read(target, "link.txt").splitlines() if target.kind in _LINKED else []
        words = split_command(max(commands, key=len, default=""), target.folder)
        if target.kind == "STATIC_LIBRARY":
            output = next((word for word in words if word.endswith(".a")), "")
        else:
            output = words[words.index("-o") + 1] if "-o" in words[:-1] else ""
        if output:
            output = os.path.normpath(os.path.join(target.folder, output))
            is_plain = len(list(filter(None, commands))) == 1
            self.lines.append(LinkLine(target, output, tuple(words), target.folder, node, is_plain))

    def node_of(self, goal: str) -> str:
        return goal

    def needs(self, node: str) -> Iterable[str]:
        return self._needs.get(node, ())

    def compile_of(self, object_file: str) -> Compile | None:
        home = object_file.partition(".dir/")[0] + ".dir"
        if home not in self._compiles and home in self._targets_by_directory:
            self._compiles[home] = self._read_compiles(self._targets_by_directory[home])
        return self._compiles.get(home, {}).get(object_file)

    def _read_compiles(self, target: Target) -> dict[str, Compile]:
        text = "".join(_read(target, name) for name in ("flags.make", "build.make"))
        variables = {name: value.replace("\\#", "#") for name, value in _VARIABLE.findall(text)}
        compiles = {}
        for recipe in _RECIPE.findall(text):
            command = re.sub(r"\$\((\w+)\)", lambda name: variables.get(name[1], name[0]), recipe).replace("$$", "$")
            command = command.partition(" && ")[2] if command.startswith("cd ") else command
            words = split_command(command, target.folder) if "_FLAGS)" in recipe else []
            if "-o" in words[:-1] and not needs_a_shell(command):
                made = os.path.normpath(os.path.join(target.folder, words[words.index("-o") + 1]))
                compiles[made] = Compile(tuple(words), target.folder)
        return compiles
