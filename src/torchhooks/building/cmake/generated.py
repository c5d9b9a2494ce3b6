"""Reads the injection's record of a build directory, and splits the commands that CMake generated there."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ...host.files import read_text

LIBRARY_FILE = re.compile(r".*\.(a|so(\.\d[\w.]*)?)")
_SHELL_WORD = re.compile(r"""(?:[^\s"'\\]+|\\.|"(?:[^"\\]|\\.)*"|'[^']*')+""")
_QUOTED = re.compile(r"\\.|'[^']*'")
_RECORD = "CMakeFiles/torchhooks/project"
LARGEST = 1 << 30
LAUNCHER = "each_command.sh"
SOURCES = (".c", ".cc", ".cpp", ".cxx", ".C", ".c++", ".cu", ".hip", ".s", ".S")  # Fortran would write module files
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".H", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".def", ".i")


class Target(NamedTuple):
    name: str
    kind: str
    always_built: bool
    folder: str


class LinkLine(NamedTuple):
    target: Target
    output: str
    words: tuple[str, ...]  # the whole command
    folder: str  # the directory in which the command runs
    node: str  # the link's name in the build graph
    is_plain: bool  # whether `words` is the whole link step, with no other command and no shell syntax

    def path(self, word: str) -> str:
        return os.path.normpath(os.path.join(self.folder, word))

    @property
    def objects(self) -> list[str]:
        return [self.path(word) for word in self.words if word.endswith(".o") and not word.startswith("-")]


class Compile(NamedTuple):
    """A compiler's command line, and the directory in which it runs."""

    words: tuple[str, ...]
    folder: str

    def path_after(self, option: str) -> str:
        value = self.words[self.words.index(option) + 1] if option in self.words[:-1] else ""
        return value and os.path.normpath(os.path.join(self.folder, value))

    @property
    def output(self) -> str:
        return self.path_after("-o")

    @property
    def source(self) -> str:
        """The source file, or nothing for a link."""
        named = (word for word in reversed(self.words) if word.endswith(SOURCES) and not word.startswith("-"))
        return next((os.path.normpath(os.path.join(self.folder, word)) for word in named), "")


def without_launcher(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(words[2:] if words[1:] and words[1].endswith(f"/{LAUNCHER}") else words)


@dataclass
class Project:
    """What the injection recorded about one build directory."""

    build: str = ""
    source: str = ""
    generator: str = ""
    make_program: str = ""
    native_gloo: str = ""  # set by PyTorch's FindGloo.cmake
    implicit_folders: list[str] = field(default_factory=list)
    implicit_libraries: list[str] = field(default_factory=list)
    prefixes: list[str] = field(default_factory=list)
    imported: dict[str, str] = field(default_factory=dict)
    targets: dict[str, Target] = field(default_factory=dict)


def read_project(record: str) -> Project:
    with open(record, encoding="utf-8", errors="surrogateescape") as file:
        lines = file.read().split("\n")
    project = Project()
    lists = {"folder": project.implicit_folders, "implicit": project.implicit_libraries, "prefix": project.prefixes}
    for line in lines:
        key, _, value = line.partition("\t")
        if key in lists:
            lists[key].append(value)
        elif key == "imported":
            name, _, project.imported[name] = value.partition("\t")
        elif key == "target":
            name, kind, when, folder = value.split("\t", 3)
            project.targets[name] = Target(name, kind, when == "always", folder)
        elif key in ("build", "source", "generator", "make_program", "native_gloo"):
            setattr(project, key, value)
    return project


def project_around(folder: str) -> Project | None:
    """Returns the project whose build directory contains `folder`, if the injection recorded one."""
    folder = os.path.abspath(folder)
    while not os.path.exists(f"{folder}/CMakeCache.txt") and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    project = read_project(f"{folder}/{_RECORD}") if os.path.exists(f"{folder}/{_RECORD}") else None
    return project if project and os.path.realpath(project.build) == os.path.realpath(folder) else None


def needs_a_shell(command: str) -> bool:
    bare = _QUOTED.sub("", command)
    return any(character in bare for character in "$`*;|<>")


def split_command(text: str, folder: str) -> list[str]:
    """Splits a command into words and expands @response files. shlex is slow, so it parses only quoted words."""
    words = [
        _unquoted(word) if '"' in word or "'" in word or "\\" in word else word for word in _SHELL_WORD.findall(text)
    ]
    return expand_responses(words, folder)


@cache
def _unquoted(word: str) -> str:
    # Inside double quotes, shlex keeps the backslash before $ and `, which the shell removes.
    return "".join(shlex.split(word)).replace("\\$", "$").replace("\\`", "`")


def expand_responses(words: list[str], folder: str) -> list[str]:
    expanded = []
    for word in words:
        if word.startswith("@"):
            expanded += split_command(read_text(os.path.join(folder, word[1:]), LARGEST).replace(" @", " "), folder)
        else:
            expanded.append(word)
    return expanded
