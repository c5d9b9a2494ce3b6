"""Puts the objects that were compiled first to their targets' real link lines."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ....auditing.checks.symbols.underlinking import by_family, underlinked
from ....auditing.installation.catalog import Catalog, without
from ....auditing.installation.families import Families, Family
from ....binary.elf.archive import object_symbols
from ....binary.elf.mangling import qualified_name
from ....binary.elf.source import ElfError, Source
from ....binary.elf.symbols import Reference
from ....binary.loader.process import System
from ....binary.loader.search import Loaded
from ....findings.fault import Fault
from ....findings.severity import Grade
from ....host.files import is_within, read_bytes
from ....knowledge import table
from ...cmake.generated import LARGEST, LinkLine, project_around
from ...cmake.goals import Goals, of_running_build
from ...compiling.includes import Scanner
from ...compiling.steps import generated_files
from ...running_build import RunningBuild
from .after_link import library_folders, wrong_openmp_in
from .inputs import LinkInputs
from .linker import Answer, Linker
from .rehearsal import Rehearsal

_STRICT = re.compile(r"--no-undefined\b|-z,defs")
_LENIENT = ("-Wl,--unresolved-symbols=ignore-in-object-files", "-Wl,--no-demangle")
_RUN_PATH = re.compile(r"-rpath(?:-link)?[,=]([^,]+)")
_MOST_NAMES = 50


class SonameAbsent(NamedTuple):
    linked: str
    soname: str


def check_first_objects(running: RunningBuild, *goals: str) -> list[Fault]:
    project = project_around(".")
    if project is None:
        return []
    link_inputs = LinkInputs(project, Goals(goals, of_running_build().file), running.environment)
    with tempfile.TemporaryDirectory(prefix="torchhooks-") as scratch:
        checker = _Checker(
            running, link_inputs, Linker(scratch, running.environment), link_inputs.graph.to_build(goals)
        )
        lines = [line for line in checker.lines if any(map(os.path.exists, line.objects))]
        return [fault for line in lines for fault in (*checker.undefined_families(line), *checker.absent_sonames(line))]


def _symbols_of(path: str) -> tuple[frozenset[bytes], frozenset[bytes]]:
    try:
        with Source(path) as source:
            return object_symbols(source)
    except (OSError, ElfError):  # it is not compiled yet, is being written, or is bitcode
        return frozenset(), frozenset()


def _own_name(reference: Reference) -> bytes:
    """Returns a symbol's name without its namespaces. For a constructor or an operator, that is the class's."""
    return next((part for part in reversed(qualified_name(reference.text)) if len(part) > 2), reference.text).encode()


class _Checker:
    def __init__(self, running: RunningBuild, link_inputs: LinkInputs, linker: Linker, to_build: set[str]) -> None:
        self.running, self.link_inputs, self.linker, self.to_build = running, link_inputs, linker, to_build
        self.graph, self.families = link_inputs.graph, Families(running.settings.families)
        self.lines = [line for line in link_inputs.links if line.node in to_build and not os.path.exists(line.output)]
        self.rehearsal = Rehearsal(link_inputs, linker)
        self._partial: dict[str, Answer | None] = {}

    @cached_property
    def _symbols(self) -> dict[str, tuple[frozenset[bytes], frozenset[bytes]]]:
        """What each finished object defines and needs."""
        objects = {path for line in self.graph.lines for path in line.objects}
        return {path: symbols for path in objects if any(symbols := _symbols_of(path))}

    @cached_property
    def _defined(self) -> frozenset[bytes]:
        return frozenset().union(*(defined for defined, _ in self._symbols.values()))

    def _link(self, line: LinkLine) -> Answer | None:
        """Links what there is of a target, and of the project's libraries on its line, in the scratch directory."""
        if line.output not in self._partial:
            self._partial[line.output] = None
            made = {}
            for sibling in self.graph.siblings(line):
                answer = self._link(sibling) if sibling.target.kind != "STATIC_LIBRARY" else None
                made[sibling.output] = answer.output if answer and answer.status == 0 else ""
            made.update({path: path * (path in self._symbols) for path in line.objects})
            words = [made.get(line.path(word), word) for word in line.words]
            words = [word for word in words if word and not _STRICT.search(word)]
            self._partial[line.output] = self.linker.link(line, [*words, *_LENIENT]) if line.is_plain else None
        return self._partial[line.output]

    def undefined_families(self, line: LinkLine) -> Iterator[Fault]:
        needed = frozenset().union(*(self._symbols[path][1] for path in line.objects if path in self._symbols))
        references = [Reference(name) for name in sorted(needed - self._defined)]
        groups = by_family(self.families, references)
        if any(reference.name.startswith(b"__kmpc_") for reference in groups.pop(None, ())):
            yield from self._wrong_openmp(line)
        for family, group in groups.items():
            if family and not any(map(family.has_library, self.graph.outputs)) and not family.loaded_by_torch:
                yield from self._undefined(line, family, self._not_on_the_line(line, group))

    def _wrong_openmp(self, line: LinkLine) -> Iterator[Fault]:
        has_only_gccs = any("gomp" in word for word in line.words) and line.target.kind == "SHARED_LIBRARY"
        if has_only_gccs and (answer := self._link(line)) and answer.status == 0:
            for fault in wrong_openmp_in(answer.output, self.running, self.rehearsal, line):
                yield replace(fault, file=line.output)

    def _not_on_the_line(self, line: LinkLine, references: list[Reference]) -> list[Reference]:
        for path in dict.fromkeys(self.link_inputs.outside_libraries(self.graph.with_siblings([line]))):
            for exports in self.link_inputs.exports_of(path):
                references = without(references, exports.satisfied(references))
        return references

    def _undefined(self, line: LinkLine, family: Family, references: list[Reference]) -> Iterator[Fault]:
        must_define = line.target.kind == "EXECUTABLE" or any(map(_STRICT.search, line.words))
        is_module = line.target.kind == "MODULE_LIBRARY" or not os.path.basename(line.output).startswith("lib")
        if not references or (is_module and not must_define) or self._may_change(line):
            return  # a module's host may define them, which only the audit can tell
        if not must_define:
            references, unread = self.rehearsal.not_in_libraries(line, references)
            references = [] if unread else references
        catalog = Catalog(self.link_inputs.files, [*self.running.build.prefixes, *self.link_inputs.project.prefixes])
        candidates = catalog.libraries_in([*catalog.near_folders, *self.link_inputs.folders])
        providers = catalog.providers(references, filter(family.has_library, candidates), None)
        references = self._not_in_the_project(line, [found for group in providers.values() for found in group])
        if references and (references := self._refused_by_the_linker(line, references)):
            paths = [path for path, group in providers.items() if not set(group).isdisjoint(references)]
            yield underlinked(line.output, references, family, paths, self.running.environment)

    def _may_change(self, line: LinkLine) -> bool:
        """Whether the line names a library that a later step may make, or an object that is not compiled here."""
        libraries = [wanted for wanted in self.link_inputs.inputs_of(line) if wanted.path not in self.graph.outputs]
        objects = (path for linked in self.graph.with_siblings([line]) for path in linked.objects)
        is_unknown = any(path not in self._symbols and not self.graph.compile_of(path) for path in objects)
        return is_unknown or not all(wanted.path and os.path.exists(wanted.path) for wanted in libraries)

    def _not_in_the_project(self, line: LinkLine, references: Sequence[Reference]) -> list[Reference]:
        """Keeps the symbols that no later source can define, since none has the symbol's name in its text."""
        lines = [*self.graph.with_siblings([line]), *self.rehearsal.loaded_with(line)]
        later = {path for linked in lines for path in linked.objects if path not in self._symbols}
        project = self.link_inputs.project
        scanner, read = Scanner([project.source, project.build], generated_files(self.graph)), set[str]()
        names = {reference: _own_name(reference) for reference in references[:_MOST_NAMES]}
        for command in map(self.graph.compile_of, later):
            files = set(scanner.files_of(command)) - read if command and names else set()
            if not (command and names and all(map(os.path.exists, files))):
                return []
            for text in (read_bytes(file, LARGEST) for file in files):
                names = {reference: name for reference, name in names.items() if name not in text}
            read |= files
        return list(names)

    def _refused_by_the_linker(self, line: LinkLine, references: list[Reference]) -> list[Reference]:
        answer = self._link(line)
        file = self.link_inputs.files.elf(answer.output) if answer and answer.status == 0 else None
        if not (answer and file):
            return []
        own = {sibling.output for sibling in self.graph.siblings(line)}
        words = [word for word in line.words if line.path(word) not in own]
        words = [word for word in words if line.path(word) in self._symbols or line.path(word) not in line.objects]
        strict = self.linker.link(line, [*words, "-Wl,--no-undefined,--no-demangle"])
        said = set(re.findall(r"[\w.$]+", "".join(re.findall(r"undefined (?:reference|symbol).*\n", strict.text))))
        return [reference for reference in references if reference.text in said]

    def absent_sonames(self, line: LinkLine) -> Iterator[Fault]:
        """Finds a linked library whose soname no file has. A program that needs it through another cannot be linked."""
        for path in dict.fromkeys(self.link_inputs.outside_libraries([line])):
            file = self.link_inputs.files.elf(path)
            if file and file.soname and self._is_absent(file.soname, path, line):
                answer = self._link(line)
                linked = self.link_inputs.files.elf(answer.output) if answer and answer.status == 0 else None
                if linked and file.soname in linked.needed:
                    refused = next((other for other in self.lines if self._fails_for(other, path, file.soname)), None)
                    facts = {"program": refused.target.name if refused else ""}
                    grade = Grade.SEEN if refused else Grade.GUESSED
                    cause = SonameAbsent(path, file.soname)
                    yield Fault(
                        "missing-library", cause, file=line.output, library=file.soname, facts=facts, grade=grade
                    )

    def _is_absent(self, soname: str, path: str, line: LinkLine) -> bool:
        if "/" in soname or os.path.exists(f"{os.path.dirname(path)}/{soname}") or "/stubs/" in path:
            return False
        project = self.link_inputs.project
        if soname in table("libraries")["driver"] or is_within(path, project.build):
            return False
        run_paths = [folder for word in line.words for found in _RUN_PATH.findall(word) for folder in found.split(":")]
        folders = [*library_folders(line.words, line.folder, self.running.environment), *run_paths]
        file = self.link_inputs.files.elf(path)
        host = file and System(self.link_inputs.files, {"LD_LIBRARY_PATH": ":".join(folders)}).start_host(file.machine)
        return not (host and isinstance(host.dlopen(soname), Loaded))

    def _fails_for(self, program: LinkLine, library: str, soname: str) -> bool:
        if program.target.kind != "EXECUTABLE" or self.graph.has_step_before(program, self.to_build):
            return False
        answer = self._link(program)
        if not (answer and answer.refused and f"{soname}, needed by" in answer.text):
            return False
        names = re.findall(r"undefined reference to [`']([\w.$]+)", answer.text)
        exports = self.link_inputs.exports_of(library)[:1]
        return any(table.satisfied([Reference(name.encode()) for name in names]) for table in exports)
