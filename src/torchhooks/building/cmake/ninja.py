"""Reads the Ninja files that CMake writes. https://ninja-build.org/manual.html#ref_ninja_file"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable
from functools import cached_property

from ...host.files import read_text
from .generated import LARGEST, LIBRARY_FILE, Compile, LinkLine, Project, needs_a_shell, split_command
from .graph import GATE, Graph

_BLOCK = re.compile(r"^(build|rule|include) (.*)\n((?:  .*\n)*)", re.M)
_LINK_RULE = re.compile(r"\w+?_(?:(?:SHARED|MODULE|STATIC)_LIBRARY|EXECUTABLE)_LINKER__")
_HEAD = re.compile(r"((?:[^$:]|\$.)*): (\S+)(.*)")
_WORD = re.compile(r"(?:[^$ ]+|\$.)+")
_DOLLAR = re.compile(r"\$(?:\{(\w+)\}|(\w+)|(.))")


def _expanded(text: str, variables: dict[str, str]) -> str:
    return _DOLLAR.sub(lambda found: found[3] or variables.get(found[1] or found[2], ""), text)


def _words(text: str) -> list[str]:
    return [_expanded(word, {}) for word in _WORD.findall(text)] if "$" in text else text.split()


def _variables(block: str) -> dict[str, str]:
    return {name.strip(): value for name, _, value in (line.partition(" = ") for line in block.split("\n"))}


class _Statement:
    def __init__(self, made: str, rule: str, used: str, block: str) -> None:
        self.made, self.rule, self.used, self.block = _words(made), rule, used, block

    @cached_property
    def variables(self) -> dict[str, str]:
        return {name: _expanded(value, {}) for name, value in _variables(self.block).items()}


class NinjaGraph(Graph):
    def __init__(self, project: Project, file: str) -> None:
        super().__init__(project)
        self._rules: dict[str, dict[str, str]] = {}
        self._statements: dict[str, _Statement] = {}
        self._nodes: dict[str, str] = {}
        for statement in self._read(file):
            made = [self.node_of(word) for word in statement.made if word != "|"]
            self._statements.update(dict.fromkeys(made, statement))
            if statement.rule == "phony" or "_COMPILER__" in statement.rule:
                continue
            self.outputs.update(filter(LIBRARY_FILE.fullmatch, made))
            if statement.rule == "CUSTOM_COMMAND" and not os.path.basename(made[0]).startswith(GATE):
                self.steps.update(made)
            elif rule := _LINK_RULE.match(statement.rule):
                self._add_link(statement, statement.rule[rule.end() :], made[0])

    def _read(self, file: str) -> list[_Statement]:
        statements = []
        for keyword, head, block in _BLOCK.findall(read_text(self.node_of(file), LARGEST)):
            if keyword == "include":
                statements += self._read(_expanded(head, {}))
            elif keyword == "rule":
                self._rules[head] = _variables(block)
            elif parts := _HEAD.match(head):
                statements.append(_Statement(parts[1], parts[2], parts[3], block))
        return statements

    def _add_link(self, statement: _Statement, name: str, output: str) -> None:
        if any(statement.variables.get(when, ":") != ":" for when in ("PRE_LINK", "POST_BUILD")):
            self.steps.add(output)
        # The rule is named <target>_<configuration>, with odd characters as .xx in hexadecimal.
        name = re.sub(r"\.([0-9a-f]{2})", lambda code: chr(int(code[1], 16)), name)
        while name and name not in self.project.targets:
            name = name.rpartition("_")[0]
        commands = [part for part in self._command(statement).split(" && ") if part.strip() not in ("", ":")]
        if name and commands:
            command = max(commands, key=len)
            words = tuple(split_command(command, self.project.build))
            is_plain = len(commands) == 1 and not needs_a_shell(command)
            self.lines.append(LinkLine(self.project.targets[name], output, words, self.project.build, output, is_plain))

    def _command(self, statement: _Statement) -> str:
        rule = self._rules.get(statement.rule, {})
        used = shlex.join(_words(statement.used.partition(" |")[0]))
        variables = {**statement.variables, "in": used, "in_newline": used, "out": shlex.quote(statement.made[0])}
        # The response file is written only when the command runs.
        command = rule.get("command", "").replace("@$RSP_FILE", rule.get("rspfile_content", ""))
        return _expanded(command, {**variables, "PRE_LINK": ":", "POST_BUILD": ":"})

    def node_of(self, goal: str) -> str:
        if goal not in self._nodes:
            self._nodes[goal] = os.path.normpath(os.path.join(self.project.build, goal))
        return self._nodes[goal]

    def needs(self, node: str) -> Iterable[str]:
        return map(self.node_of, _words(self._statements[node].used)) if node in self._statements else ()

    def compile_of(self, object_file: str) -> Compile | None:
        statement = self._statements.get(object_file)
        if statement is None or "_COMPILER__" not in statement.rule:
            return None
        command = self._command(statement)
        words = tuple(split_command(command, self.project.build))
        return None if needs_a_shell(command) else Compile(words, self.project.build)
