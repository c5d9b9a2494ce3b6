"""Runs test links with the real linker, through a link line's own launcher, compiler and options."""

from __future__ import annotations

import itertools
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...cmake.generated import LIBRARY_FILE, LinkLine
from .command import Input

NOT_PIC = re.compile(r"recompile with -fPIC|cannot be used with -shared|when making a shared object")
_TIMEOUT = 300  # seconds for one command
_SIDE_FILE = re.compile(r"--?(Map|dependency-file|out-implib)(=.*)?")
_OPENMP_OPTION = re.compile(r"-(f|q|fi)openmp")
_LENIENT = ("-Wl,--unresolved-symbols=ignore-all", "-Wl,--allow-multiple-definition")
_ONLY_FOR_OBJECTS = re.compile(r"-Wl,(--no-undefined|-z,defs|--fatal-warnings)")


class Answer(NamedTuple):
    status: int | None  # None if the tool could not start or timed out
    text: str
    output: str

    @property
    def refused(self) -> bool:
        return self.status is not None and self.status > 0


def _unwrapped(words: Sequence[str], scratch: str) -> Iterator[str]:
    """Yields one linker option per word, with side outputs such as map files sent to the scratch directory."""
    is_side_file = False
    for word in words:
        prefix, parts = ("-Wl,", word[4:].split(",")) if word.startswith("-Wl,") else ("", [word])
        for part in parts:
            if is_side_file and part != "-Xlinker":
                part, is_side_file = f"{scratch}/side", False
            elif side := _SIDE_FILE.fullmatch(part):
                part, is_side_file = part.partition("=")[0] + (f"={scratch}/side" if side[2] else ""), not side[2]
            yield prefix + part


class Linker:
    def __init__(self, scratch: str, environment: Mapping[str, str]) -> None:
        self.scratch, self._numbers = scratch, itertools.count()
        # An empty TORCHHOOKS_SESSION makes after_link.sh run the link without checking the result.
        self._environment = {**environment, "LC_ALL": "C", "TORCHHOOKS_SESSION": ""}
        self._answers: dict[tuple[str, ...], Answer] = {}

    def new_path(self, name: str) -> str:
        folder = f"{self.scratch}/{next(self._numbers)}"
        os.mkdir(folder)
        return f"{folder}/{os.path.basename(name)}"

    def run(self, words: Sequence[str], folder: str, output: str) -> Answer:
        try:
            done = subprocess.run(
                words,
                cwd=folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=_TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired):
            return Answer(None, "", output)
        return Answer(done.returncode, os.fsdecode(done.stdout), output)

    def link(self, line: LinkLine, words: Sequence[str]) -> Answer:
        """Runs `words`, a changed form of the link line, with its output in the scratch directory."""
        if "-o" not in words[:-1]:
            return Answer(None, "", "")
        output, command = self.new_path(line.output), list(_unwrapped(words, self.scratch))
        command[command.index("-o") + 1] = output
        return self.run(command, line.folder, output)

    def _ask(self, line: LinkLine, *added: str) -> Answer:
        """Links `added` in place of the line's own objects and libraries."""
        words, before = [], ""
        for word in line.words:
            parts = word[4:].split(",") if word.startswith("-Wl,") else [word]
            if before == "-o" or "-soname" in word:
                words.append("probe" if before == "-o" else re.sub(r"(-soname[,=])[^,]*", r"\1probe", word))
            elif "-l" not in (before, word) and (kept := [part for part in parts if not _is_input(part)]):
                words.append("-Wl," + ",".join(kept) if word.startswith("-Wl,") else word)
            elif before == "-Xlinker":
                words.pop()
            before = word
        words = [word for word in words if not _ONLY_FOR_OBJECTS.fullmatch(word)] + [*_LENIENT, *added]
        key = (line.folder, *words)
        if key not in self._answers:
            self._answers[key] = self.link(line, words)
        return self._answers[key]

    def finds(self, line: LinkLine, wanted: Input) -> bool | None:
        """Whether the linker finds the library. Returns None if the link fails without that library too."""
        answer = self._ask(line, *_link_arguments(wanted))
        if answer.status == 0:
            return True
        return False if answer.refused and self._ask(line).status == 0 else None

    def path_of(self, line: LinkLine, wanted: Input) -> str | None:
        # --whole-archive is needed because only GNU ld traces an archive from which it takes no object.
        trace = self._ask(line, "-Wl,--trace,--whole-archive", *_link_arguments(wanted), "-Wl,--no-whole-archive").text
        stem = wanted.word[2:]
        name = re.escape(stem[1:]) if stem.startswith(":") else rf"lib{re.escape(stem)}\.(?:so|a)"
        found = re.search(rf"^(?:trace: |-l\S+ \(|\()?(.*/{name})(?:[()]|$)", trace, re.M)
        return line.path(found[1]) if found else None

    def implied_runtimes(self, line: LinkLine) -> list[str]:
        """Returns the OpenMP runtime that the compiler adds to the line by itself, for an option such as -fopenmp."""
        if not any(map(_OPENMP_OPTION.match, line.words)):
            return []
        return re.findall(r"/[^\n()]*/lib[gi]?omp5?\.(?:so[.\d]*|a)", self._ask(line, "-Wl,--trace").text)

    def rejects_as_not_pic(self, line: LinkLine, archives: Sequence[str]) -> bool:
        """Whether the linker rejects any object in the archives as not position-independent."""
        answer = self._ask(line, "-fno-lto", "-Wl,-s,--whole-archive", *archives, "-Wl,--no-whole-archive")
        return answer.refused and bool(NOT_PIC.search(answer.text))

    def keeps(self, line: LinkLine, library: str) -> bool:
        """Whether a shared library stays a dependency of the line's output even if none of its symbols is used."""
        before = line._replace(words=line.words[: line.words.index(library)])
        answer = self._ask(before, library)
        if answer.status != 0:
            return True
        with open(answer.output, "rb") as output:
            return os.fsencode(os.path.basename(library).partition(".so")[0] + ".so") in output.read()


def _is_input(word: str) -> bool:
    return word.startswith("-l") or (
        not word.startswith("-") and bool(word.endswith(".o") or LIBRARY_FILE.fullmatch(word))
    )


def _link_arguments(wanted: Input) -> tuple[str, ...]:
    return ("-Wl,--push-state,-Bstatic", wanted.word, "-Wl,--pop-state") if wanted.is_static else (wanted.word,)
