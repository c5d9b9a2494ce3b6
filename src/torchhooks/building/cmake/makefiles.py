"""Reads the Makefiles that CMake writes. A node is a rule of Makefile2, such as sub/CMakeFiles/app.dir/all."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator

from ...host.files import read_text
from .generated import (
    LARGEST,
    LIBRARY_FILE,
    Compile,
    LinkLine,
    Project,
    Target,
    needs_a_shell,
    split_command,
    without_launcher,
)
from .graph import GATE, Graph, Step

_RULE = re.compile(r"^([^\s#:][^\n:=]*):(.*)", re.M)
_RULE_WITH_RECIPE = re.compile(r"^([^\s#:][^\n:=]*):.*\n((?:\t.*\n)+)", re.M)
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
        self.targets: dict[str, Target] = {}  # by node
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
        self.targets[node] = target
        if target.name != GATE and (steps := list(self._steps_in(text, target))):
            self.steps[node] = steps
        commands = _read(target, "link.txt").splitlines() if target.kind in _LINKED else []
        words = without_launcher(split_command(max(commands, key=len, default=""), target.folder))
        if target.kind == "STATIC_LIBRARY":
            output = next((word for word in words if word.endswith(".a")), "")
        else:
            output = words[words.index("-o") + 1] if "-o" in words[:-1] else ""
        if output:
            output = os.path.normpath(os.path.join(target.folder, output))
            is_plain = len(list(filter(None, commands))) == 1
            self.lines.append(LinkLine(target, output, words, target.folder, node, is_plain))

    def _steps_in(self, text: str, target: Target) -> Iterator[Step]:
        names = _RULE.findall(text)
        for name, recipe in _RULE_WITH_RECIPE.findall(text):
            commands = [line for line in _RECIPE.findall(recipe) if not _CMAKES_OWN.search(line)]
            if not commands:
                continue
            parts = tuple(part for line in commands for part in line.split(" && "))
            if "cmake_link_script" in recipe:
                yield Step((), parts, follows_a_link=True)
            elif self._path(name) == f"{target.folder}/CMakeFiles/{target.name}" or name == target.name:
                yield Step((), parts, always_runs=True)
            else:  # each further output has a rule that only touches it
                further = [
                    other for other, needed in names if needed.strip() == name and "." in os.path.basename(other)
                ]
                files = [path for path in map(self._path, [name, *further]) if not path.endswith((".o", "/depend"))]
                yield Step(tuple(files), parts)

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.project.build, name.replace("\\", "")))

    @property
    def nodes(self) -> Collection[str]:
        return self.targets

    def objects_in(self, nodes: Collection[str]) -> dict[str, str]:
        wanted = (node for node in self.targets if node in nodes)
        return {path: node for node in wanted for path in self._compiles_of(self.targets[node])}

    def node_of(self, goal: str) -> str:
        return goal

    def needs(self, node: str) -> Iterable[str]:
        return self._needs.get(node, ())

    def compile_of(self, object_file: str) -> Compile | None:
        target = self._targets_by_directory.get(object_file.partition(".dir/")[0] + ".dir")
        return self._compiles_of(target).get(object_file) if target else None

    def _compiles_of(self, target: Target) -> dict[str, Compile]:
        if target.name not in self._compiles:
            self._compiles[target.name] = self._read_compiles(target)
        return self._compiles[target.name]

    def _read_compiles(self, target: Target) -> dict[str, Compile]:
        text = "".join(_read(target, name) for name in ("flags.make", "build.make"))
        variables = {name: value.replace("\\#", "#") for name, value in _VARIABLE.findall(text)}
        compiles = {}
        for recipe in _RECIPE.findall(text):
            command = re.sub(r"\$\((\w+)\)", lambda name: variables.get(name[1], name[0]), recipe).replace("$$", "$")
            command = command.partition(" && ")[2] if command.startswith("cd ") else command
            words = split_command(command, target.folder) if "_FLAGS)" in recipe else []
            if "-o" in words[:-1] and "-S" not in words and not needs_a_shell(command):
                made = os.path.normpath(os.path.join(target.folder, words[words.index("-o") + 1]))
                compiles[made] = Compile(without_launcher(words), target.folder)
        return compiles
