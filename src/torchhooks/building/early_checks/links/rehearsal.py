"""Builds a suspect target in a scratch directory, with its own commands.

Only the target's object files show which objects it takes from an archive, and which symbols it defines itself.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ....auditing.installation.catalog import without
from ....binary.elf.archive import object_symbols
from ....binary.elf.source import ElfError, Source
from ....binary.elf.symbols import Reference
from ...cmake.generated import Compile, LinkLine
from .inputs import LinkInputs
from .linker import Answer, Linker

MOST_SOURCES = 64  # for all the rehearsals of one check
_MOST_JOBS = 4
_SOURCE_ERROR = re.compile(r":\d+: (fatal )?error: ")
_PREBUILT = re.compile(r"^-include-pch|^-fmodule|\.modmap$")  # these need files that only the real build makes
_EXPORTING = ("-rdynamic", "-Wl,--export-dynamic", "-Wl,-export-dynamic", "-Wl,-E", "-Wl,--dynamic-list")


class Rehearsal:
    def __init__(self, link_inputs: LinkInputs, linker: Linker) -> None:
        self.link_inputs, self.graph, self.linker = link_inputs, link_inputs.graph, linker
        self._objects: dict[str, str | None] = {}
        self._broken: set[Compile] = set()
        self._links: dict[str, Answer | None] = {}

    def link(self, line: LinkLine) -> Answer | None:
        """Returns the result of a test link, or None if the link cannot be tried yet or would take too long."""
        if line.output not in self._links:
            self._links[line.output] = None  # static libraries may need each other
            if self._compile([path for linked in self.graph.with_siblings([line]) for path in linked.objects]):
                self._links[line.output] = self._link(line)
        return self._links[line.output]

    def made(self) -> list[str]:
        return [answer.output for answer in self._links.values() if answer]

    def _link(self, line: LinkLine) -> Answer | None:
        made = {path: self._objects.get(path) or path for path in line.objects}
        if line.target.kind == "STATIC_LIBRARY":
            output = self.linker.new_path(line.output)
            return self.linker.run(["ar", "qcs", output, *made.values()], line.folder, output)
        for sibling in self.graph.siblings(line):
            answer = self.link(sibling)
            if answer is None or answer.status != 0:
                return None
            made[sibling.output] = answer.output
        paths = (library.path for library in self.link_inputs.inputs_of(line) if library.path != line.output)
        if not line.is_plain or any(path in self.graph.outputs and path not in made for path in paths):
            return None
        return self.linker.link(line, [*(made.get(line.path(word), word) for word in line.words), "-Wl,--no-demangle"])

    def _compile(self, objects: Sequence[str]) -> bool:
        wanted = list(dict.fromkeys(objects))
        new = [path for path in wanted if path not in self._objects]
        if len(self._objects) + len(new) > MOST_SOURCES:
            return False
        commands = {path: command for path in new if (command := self.graph.compile_of(path)) and _is_safe(command)}
        if len(commands) < len(new):
            return False
        with ThreadPoolExecutor(min(_MOST_JOBS, len(os.sched_getaffinity(0)))) as pool:
            self._objects.update(zip(commands, pool.map(self._compile_one, commands.values())))
        return all(self._objects[path] for path in wanted)

    def _compile_one(self, command: Compile) -> str | None:
        output = self.linker.new_path("object.o")
        places = {"-o": output, "-MF": f"{output}.d"}
        words = [places.get(before, word) for before, word in zip(("", *command.words), command.words)]
        answer = self.linker.run(words, command.folder, output)
        if answer.refused and _SOURCE_ERROR.search(answer.text) and not any(map(_PREBUILT.search, words)):
            self._broken.add(command)
        return output if answer.status == 0 else None

    def cannot_compile(self, line: LinkLine) -> bool:
        """Whether the compiler found an error in one of the target's sources."""
        return any(self.graph.compile_of(path) in self._broken for path in line.objects)

    def loaded_with(self, library: LinkLine) -> list[LinkLine]:
        """Returns the project's other libraries and programs that may share a process with the library."""
        hosts = [
            line
            for line in self.link_inputs.links
            if library.node in self.graph.reached([line.node])
            or (line.target.kind == "EXECUTABLE" and any(word.startswith(_EXPORTING) for word in line.words))
        ]
        return [line for line in self.graph.with_siblings(hosts) if line.output != library.output]

    def not_in_libraries(self, library: LinkLine, references: list[Reference]) -> tuple[list[Reference], list[str]]:
        """Returns the references that no library on the other link lines defines, and the libraries not found."""
        others = self.loaded_with(library)
        paths, unread = list(self.link_inputs.outside_libraries(others)), []
        for line in others:
            paths += self.linker.implied_runtimes(line)
            for wanted in self.link_inputs.inputs_of(line):
                if wanted.path:
                    continue
                if wanted.name not in self.link_inputs.built_names and (path := self.linker.path_of(line, wanted)):
                    paths.append(path)
                else:
                    unread.append(f"lib{wanted.name}.so")
        for path in dict.fromkeys(paths):
            for exports in self.link_inputs.exports_of(path):
                references = without(references, exports.satisfied(references))
        return references, unread

    def left_undefined(self, library: LinkLine, references: list[Reference]) -> list[Reference] | None:
        """Returns the references that nothing loaded with the library defines, or None if that is not known."""
        others = self.loaded_with(library)
        references, unread = self.not_in_libraries(library, references)
        if not references:
            return []
        defined = None if unread else self.definitions_in([path for line in others for path in line.objects])
        return None if defined is None else [reference for reference in references if reference.name not in defined]

    def definitions_in(self, objects: Sequence[str]) -> set[bytes] | None:
        """Compiles the objects, and returns the symbols that they define, or None if that is not known."""
        if not self._compile(objects):
            return None
        defined: set[bytes] = set()
        for path in objects:
            try:
                with Source(self._objects[path] or path) as source:
                    defined |= object_symbols(source)[0]
            except (OSError, ElfError):
                return None
        return None if b"__gnu_lto_slim" in defined else defined  # such symbols are in the compiler's own format


def _is_safe(command: Compile) -> bool:
    return bool(command.output and command.source) and "&&" not in command.words
