"""Finds the targets that a build was asked to make. An unknown option gives none, so no link is certain to run."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from ...host.files import read_stream

_NINJA = re.compile(r"ninja(-build)?|samu")
_NINJA_HARMLESS = re.compile(r"-v|--verbose|--quiet|-[Cjldw].+|-k1")
_CMAKE_HARMLESS = re.compile(r"-v|--verbose|--clean-first|-j\d*|--parallel(=\d*)?")


class Goals(NamedTuple):
    names: tuple[str, ...] = ()
    file: str = "build.ninja"


def of_ninja(arguments: Sequence[str], file: str = "build.ninja") -> Goals:
    names, words = [], iter(arguments)
    for word in words:
        if re.fullmatch("-[Cjldwkf]", word):
            word += next(words, "")
        if word.startswith("-f"):
            file = word[2:]
        elif not word.startswith("-"):
            names.append(word)
        elif not _NINJA_HARMLESS.fullmatch(word):
            return Goals()  # a dry run, a ninja subtool, or a build that keeps going after errors
    return Goals(tuple(names) or ("all",), file)


def of_cmake_build(arguments: Sequence[str], folder: str) -> Goals:
    """Returns the goals that the arguments after `cmake --build DIR` name, for a Ninja generator."""
    native, file, option = list[str](), "build.ninja", ""
    words = iter(part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word]))
    for word in words:
        if word == "--":
            native += words
        elif word in ("--target", "-t", "--config") or _CMAKE_HARMLESS.fullmatch(word):
            option = word
        elif word.startswith("-"):
            return Goals()
        elif option in ("--target", "-t"):
            native.append(word)
        elif option == "--config" and os.path.exists(f"{folder}/build-{word}.ninja"):
            file = f"build-{word}.ninja"
    return of_ninja(native, file)


def of_running_build() -> Goals:
    """Returns the goals of the ninja or make above this process. Neither passes them on, so this reads /proc."""
    process = str(os.getppid())
    while command := read_stream(f"/proc/{process}/cmdline").split("\0")[:-1]:
        if _NINJA.fullmatch(os.path.basename(command[0])):
            return of_ninja(command[1:])
        if "CMakeFiles/Makefile2" in command:
            letters = os.environ.get("MAKEFLAGS", "").partition(" ")[0]
            goes_on = not letters.startswith("-") and not set(letters).isdisjoint("ik")
            return Goals() if goes_on else Goals(tuple(command[command.index("CMakeFiles/Makefile2") + 1 :]))
        parent = re.search(r"^PPid:\s*(\d+)", read_stream(f"/proc/{process}/status"), re.M)
        process = parent[1] if parent else "0"
    return Goals()
