"""Finds the files that a link command names, in the directories that are known without asking the linker."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....auditing.installation.families import link_name
from ....binary.loader.files import Files
from ....host.files import read_text
from ...cmake.generated import LIBRARY_FILE

_PATH_OPTIONS = ("-o", "-rpath", "--rpath", "-rpath-link", "-R", "-T", "--version-script")
_TAKES_A_VALUE = {*_PATH_OPTIONS, "-soname", "--soname", "-h", "--exclude-libs", "-z", "-u"}
_STATIC = ("-Bstatic", "-static", "--static", "-static-pie", "-dn", "-non_shared")
_DYNAMIC = ("-Bdynamic", "-dy", "-call_shared")
_MODES = {*_STATIC, *_DYNAMIC, "--push-state", "--pop-state"}
_SCRIPT_INPUTS = re.compile(r"(?:GROUP|INPUT)\s*\((.*)\)", re.S)


class Input(NamedTuple):
    word: str  # as written on the link line
    path: str | None  # None for an -l that is in none of the known directories
    is_static: bool = False  # under -Bstatic

    @property
    def name(self) -> str:
        return link_name(self.path or (self.word[3:] if self.word.startswith("-l:") else f"lib{self.word[2:]}"))


def linker_words(words: Sequence[str]) -> Iterator[str]:
    """Yields the linker's arguments without -Wl, or -Xlinker, and with `-L dir` and `-l name` as one word each."""
    flat = iter([part for word in words for part in (word[4:].split(",") if word.startswith("-Wl,") else [word])])
    flat = (word for word in flat if word != "-Xlinker")
    for word in flat:
        if word in _TAKES_A_VALUE:
            next(flat, None)
        else:
            yield word + next(flat, "") if word in ("-L", "-l") else word


def library_words(words: Sequence[str]) -> tuple[str, ...]:
    """Returns the words that affect which libraries are linked."""
    return tuple(
        word
        for word in linker_words(words)
        if word.startswith(("-l", "-L", "-B", "-static")) or word in _MODES or word.endswith(".a") or ".so" in word
    )


def link_folders(words: Sequence[str], start: str) -> list[str]:
    return [os.path.normpath(os.path.join(start, word[2:])) for word in linker_words(words) if word.startswith("-L")]


def inputs(files: Files, words: Sequence[str], start: str, implicit_folders: Sequence[str]) -> list[Input]:
    folders = [*link_folders(words, start), *implicit_folders]
    found, is_static, pushed = [], False, []
    for word in linker_words(words):
        if word == "--push-state":
            pushed.append(is_static)
        elif word == "--pop-state":
            is_static = bool(pushed) and pushed.pop()
        elif word in _MODES:
            is_static = word in _STATIC
        elif word.startswith("-l") and not word.startswith("-lineinfo"):
            suffixes = (".a",) if is_static else (".so", ".a")
            names = [word[3:]] if word.startswith("-l:") else [f"lib{word[2:]}{suffix}" for suffix in suffixes]
            paths = (f"{folder}/{name}" for folder in folders for name in names if _holds(files, folder, name))
            found.append(Input(word, next(paths, None), is_static))
        elif not word.startswith("-") and LIBRARY_FILE.fullmatch(word):
            found.append(Input(word, os.path.normpath(os.path.join(start, word))))
    return list(dict.fromkeys(found))


def _holds(files: Files, folder: str, name: str) -> bool:
    names = files.names(folder)
    return os.path.exists(f"{folder}/{name}") if names is None or "/" in name else name in names


def script_inputs(files: Files, path: str, folders: Sequence[str]) -> list[str]:
    """Returns the files that a linker script such as libc.so refers to."""
    listed = _SCRIPT_INPUTS.search(read_text(path))
    words = [word.strip('"') for word in re.findall(r'"[^"]*"|[^\s(),]+', listed[1])] if listed else []
    words = [word if word.startswith(("/", "-l")) else f"-l:{word}" for word in words]
    return [library.path for library in inputs(files, words, "/", [os.path.dirname(path), *folders]) if library.path]
