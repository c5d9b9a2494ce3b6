"""Follows #include lines without a preprocessor. The result is a guess, and it only sets the order of compiling."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from ...host.files import is_within, read_bytes
from ..cmake.generated import Compile

_DIRECTIVE = re.compile(rb"#[ \t]*(include|if|el|endif)(.*)")
_NAME = re.compile(rb'[ \t]*([<"])([^>"]+)')
_HAS_INCLUDE = re.compile(rb'__has_include\w*\s*\(\s*([<"])([^>"]+)')
_ONLY_ELSEWHERE = re.compile(rb"(def|\s*defined)?[\s(]*(0\b|_WIN\d\d|_MSC_VER|__APPLE__|__ANDROID__|FBCODE)[^|]*$")
_ASKS_FOR_ONE_MACRO = re.compile(rb"(?:def|\s*defined)?[\s(]*(\w+)[\s)]*(?:$|//|/\*)")
_FOLDER_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter")
_LARGEST = 1 << 22


class Include(NamedTuple):
    name: str
    is_quoted: bool
    is_conditional: bool


def includes_in(path: str, defined: Container[bytes] = ()) -> list[Include]:
    """`defined` has the macros that the build's commands define."""
    found = []
    conditions: list[bool | None] = []  # None stands for a branch of another system, and False for one that is taken
    for word, rest in _DIRECTIVE.findall(read_bytes(path, _LARGEST)):
        if word == b"if":
            asked = _ASKS_FOR_ONE_MACRO.match(rest)
            holds = rest.startswith(b"ndef") or bool(asked and asked[1] in defined)
            conditions.append(None if _ONLY_ELSEWHERE.match(rest) else not holds)
        elif word == b"el" and conditions:
            conditions[-1] = True
        elif word == b"endif":
            del conditions[-1:]
        named = _NAME.match(rest) if word == b"include" else _HAS_INCLUDE.search(rest)
        if named and None not in conditions:
            found.append(Include(os.fsdecode(named[2]), named[1] == b'"', any(conditions)))
    return found


def include_folders(command: Compile) -> tuple[str, ...]:
    folders = []
    for word, following in zip(command.words, (*command.words[1:], "")):
        if word.startswith(_FOLDER_OPTIONS):
            option = next(filter(word.startswith, _FOLDER_OPTIONS))
            folders.append(_absolute(command.folder, word[len(option) :].lstrip("=") or following))
    return tuple(dict.fromkeys(folders))


@cache
def _absolute(start: str, path: str) -> str:
    return os.path.normpath(os.path.join(start, path))


class Scanner:
    """Tells which of the project's files a file includes, and which headers from elsewhere."""

    def __init__(self, roots: Sequence[str], to_be_generated: Container[str] = ()) -> None:
        self.roots, self.to_be_generated = roots, to_be_generated
        self.defined: set[bytes] = set()
        self.includes = cache(partial(includes_in, defined=self.defined))
        self._find = cache(self._search)
        self._names = cache(self._names_in)
        self.own_folders = cache(self._own_folders)

    def _own_folders(self, folders: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(folder for folder in folders if any(is_within(folder, root) for root in self.roots))

    def resolved(self, path: str, folders: tuple[str, ...]) -> Iterator[tuple[Include, str]]:
        """Yields each include of a file with the project's file that it names, or with nothing."""
        for include in self.includes(path):
            beside = self._find(include.name, (os.path.dirname(path),)) if include.is_quoted else ""
            yield include, beside or self._find(include.name, folders)

    def _search(self, name: str, folders: tuple[str, ...]) -> str:
        if os.path.isabs(name):
            return name if self._own_folders((os.path.dirname(name),)) else ""
        top = name.partition("/")[0]
        for folder in folders:
            path = _absolute(folder, name) if "./" in name else f"{folder}/{name}"
            may_exist = top in self._names(folder) or top in (".", "..")
            if path in self.to_be_generated or (may_exist and os.path.isfile(path)):
                return path
        return ""

    def _names_in(self, folder: str) -> frozenset[str]:
        try:
            return frozenset(os.listdir(folder))
        except OSError:
            return frozenset()

    def files_of(self, command: Compile) -> list[str]:
        """Returns a command's source and all of the project's files that it includes, directly or not."""
        folders = self.own_folders(include_folders(command))
        queue, seen = [command.source], {command.source, ""}
        for path in queue:
            new = {found for _, found in self.resolved(path, folders)} - seen
            seen |= new
            queue += new
        return queue
