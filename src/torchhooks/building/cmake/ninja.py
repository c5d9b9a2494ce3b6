"""Reads the Ninja files that CMake writes. https://ninja-build.org/manual.html#ref_ninja_file"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from ...host.files import read_bytes
from .generated import LARGEST, LIBRARY_FILE, Compile, LinkLine, Project, needs_a_shell, split_command, without_launcher
from .graph import GATE, Graph, Step

_BLOCK = re.compile(r"^(build|rule|include) (.*)\n((?:  .*\n)*)", re.M)
_COMMENT_OR_DEFAULT = re.compile(r"^(#.*|default .*|)\n", re.M)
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
    def __init__(self, head: re.Match[str], block: str) -> None:
        self.head, self.block = head, block
        self.made, self.rule, self.used = _words(head[1]), head[2], head[3]

    @cached_property
    def variables(self) -> dict[str, str]:
        return {name: _expanded(value, {}) for name, value in _variables(self.block).items()}


class NinjaGraph(Graph):
    def __init__(self, project: Project, file: str) -> None:
        super().__init__(project)
        self._rules: dict[str, dict[str, str]] = {}
        self._statements: dict[str, _Statement] = {}
        self._nodes: dict[str, str] = {}
        self._file, self._nodes_of = file, dict[_Statement, list[str]]()
        self._needs: dict[_Statement, list[str]] = {}
        for statement in self._read(file):
            made = self._nodes_of[statement] = list(
                dict.fromkeys(self.node_of(word) for word in statement.made if word != "|")
            )
            self._statements.update(dict.fromkeys(made, statement))
            if statement.rule == "phony" or "_COMPILER__" in statement.rule:
                continue
            self.outputs.update(filter(LIBRARY_FILE.fullmatch, made))
            if statement.rule == "CUSTOM_COMMAND" and not os.path.basename(made[0]).startswith(GATE):
                self._add_step(statement, made)
            elif rule := _LINK_RULE.match(statement.rule):
                self._add_link(statement, statement.rule[rule.end() :], made[0])

    def _read(self, file: str) -> list[_Statement]:
        statements = []
        for keyword, head, block in _BLOCK.findall(self._text_of(file)):
            if keyword == "include":
                statements += self._read(_expanded(head, {}))
            elif keyword == "rule":
                self._rules[head] = _variables(block)
            elif parts := _HEAD.match(head):
                statements.append(_Statement(parts, block))
        return statements

    def _text_of(self, file: str) -> str:
        return os.fsdecode(read_bytes(self.node_of(file), LARGEST))

    def _add_step(self, statement: _Statement, made: Sequence[str]) -> None:
        """All of a statement's outputs have the same needs, so its first output stands for it."""
        files = [path for path in made if not os.path.dirname(path).endswith("/CMakeFiles")]
        commands = tuple(statement.variables.get("COMMAND", "").split(" && "))
        is_target = os.path.basename(made[0]) in self.project.targets and made[0] not in files
        self.steps[made[0]] = [Step(tuple(files), commands, always_runs=is_target)]

    def _add_link(self, statement: _Statement, name: str, output: str) -> None:
        around = (statement.variables.get(when, ":") for when in ("PRE_LINK", "POST_BUILD"))
        if steps := [part for text in around for part in text.split(" && ") if part != ":"]:
            self.steps[output] = [Step((), tuple(steps), follows_a_link=True)]
        # The rule is named <target>_<configuration>, with odd characters as .xx in hexadecimal.
        name = re.sub(r"\.([0-9a-f]{2})", lambda code: chr(int(code[1], 16)), name)
        while name and name not in self.project.targets:
            name = name.rpartition("_")[0]
        commands = [part for part in self._command(statement).split(" && ") if part.strip() not in ("", ":")]
        if name and commands:
            command = max(commands, key=len)
            words = without_launcher(split_command(command, self.project.build))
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
        statement = self._statements.get(node)
        if statement is None:
            return ()
        if node != self._nodes_of[statement][0]:
            return self._nodes_of[statement][:1]
        if statement not in self._needs:
            self._needs[statement] = [self.node_of(word) for word in _words(statement.used) if word.strip("|")]
        return self._needs[statement]

    def objects_in(self, nodes: Collection[str]) -> dict[str, str]:
        compiles = (made[0] for statement, made in self._nodes_of.items() if "_COMPILER__" in statement.rule)
        return {node: node for node in compiles if node in nodes}

    @property
    def nodes(self) -> Collection[str]:
        return self._statements

    def plain_links(self) -> list[str]:
        """Returns the libraries and programs whose link does nothing else, and the symbolic links to libraries."""
        links = [line.output for line in self.lines if line.output not in self.steps]
        named = (made for statement, made in self._nodes_of.items() if statement.rule.startswith("CMAKE_SYMLINK"))
        return [*links, *(path for made in named if set(self.needs(made[0])) <= set(links) for path in made)]

    def in_order(self, first: Iterable[str], waits: Mapping[str, Collection[str]]) -> tuple[str, str]:
        """Returns the manifest in two parts: up to and with the statements of the `first` nodes, and the rest.

        `waits` gives further order-only needs. No command changes, so Ninja's log holds for both manifests.
        """
        leading = dict.fromkeys(self._statements[node] for node in first if node in self._statements)
        rest = (statement for statement in self._nodes_of if statement not in leading)

        def text_of(statement: _Statement) -> str:
            added = [self.written(node) for node in waits.get(self._nodes_of[statement][0], ())]
            bar = ["||"] if added and " || " not in statement.used else []
            return f"build {' '.join([statement.head[0], *bar, *added])}\n{statement.block}"

        return self._rules_of(self._file) + "".join(map(text_of, leading)), "".join(map(text_of, rest))

    def written(self, node: str) -> str:
        """Returns a node's name as the manifest spells it."""
        return str(_WORD.findall(self._statements[node].head[1])[0])

    def _rules_of(self, file: str) -> str:
        def kept(block: re.Match[str]) -> str:
            if block[1] == "include":
                return self._rules_of(_expanded(block[2], {}))
            return block[0] if block[1] == "rule" else ""

        return _COMMENT_OR_DEFAULT.sub("", _BLOCK.sub(kept, self._text_of(file)))

    def compile_of(self, object_file: str) -> Compile | None:
        statement = self._statements.get(object_file)
        if statement is None or "_COMPILER__" not in statement.rule:
            return None
        command = self._command(statement)
        words = without_launcher(split_command(command, self.project.build))
        return None if needs_a_shell(command) else Compile(words, self.project.build)
