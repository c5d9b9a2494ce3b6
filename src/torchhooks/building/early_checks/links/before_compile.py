"""Checks each target's link line before anything compiles.

Reading a line only raises suspicions. An error needs a link that this build will run, and the real linker's verdict.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ....auditing.checks.symbols.underlinking import underlinked
from ....auditing.installation.catalog import Catalog
from ....auditing.installation.families import Families, link_name
from ....binary.elf.symbols import Reference
from ....findings.fault import Fault
from ....findings.remedy import AddDependency, Advice
from ....findings.severity import Grade
from ....host.files import is_within
from ...cmake.generated import LinkLine, Project
from ...cmake.goals import Goals
from ...running_build import RunningBuild
from .after_link import library_folders, undefined_in
from .command import Input, link_folders
from .inputs import LinkInputs
from .linker import NOT_PIC, Answer, Linker
from .needs import Need, Needs
from .rehearsal import Rehearsal

_LARGEST_PROBED = 100 << 20  # bytes of an archive; linking all of a larger one takes too long


class LinkInputAbsent(NamedTuple):
    name: str


class ArchiveNotPic(NamedTuple):
    archive: str


def check_project(running: RunningBuild, project: Project, goals: Goals) -> list[Fault]:
    link_inputs = LinkInputs(project, goals, running.environment)
    with tempfile.TemporaryDirectory(prefix="torchhooks-") as scratch:
        linker = Linker(scratch, running.environment)
        checker = _Checker(link_inputs, goals, linker, Families(running.settings.families))
        return [fault for line in link_inputs.links for fault in checker.check(line)]


class _Checker:
    def __init__(self, link_inputs: LinkInputs, goals: Goals, linker: Linker, families: Families) -> None:
        self.link_inputs, self.graph, self.project = link_inputs, link_inputs.graph, link_inputs.project
        self.goals, self.linker = goals, linker
        self.catalog = Catalog(link_inputs.files, self.project.prefixes)
        self.needs, self.rehearsal = Needs(link_inputs, families, self.catalog), Rehearsal(link_inputs, linker)
        self._checked_ok: set[object] = set()
        self._pic: set[str] = set()

    @cached_property
    def _to_build(self) -> set[str]:
        return self.graph.to_build(self.goals.names)

    def check(self, line: LinkLine) -> Iterator[Fault]:
        # A project's targets mostly link the same few sets of libraries.
        key = (line.target.kind, self.link_inputs.inputs_of(line))
        if key in self._checked_ok:
            return
        present, unbuilt, absent = self._locate(line)
        archives = [path for path in present if path.endswith(".a")]
        needs: list[Need] = []
        if archives:
            behind = self.link_inputs.outside_libraries(self.graph.with_siblings(self.graph.siblings(line)))
            available = tuple(dict.fromkeys([*present, *behind, *self.link_inputs.implicit]))
            needs = [need for path in archives for need in self.needs.of_archive(line, path, available, unbuilt)]
        not_pic = [] if line.target.kind == "EXECUTABLE" else self._maybe_not_pic(line, archives)
        if not (absent or needs or not_pic):
            self._checked_ok.add(key)
            return
        for wanted in absent:
            yield from self._absent(line, wanted)
        answer = (
            self.rehearsal.link(line) if (needs or not_pic) and not absent and self._has_final_inputs(line) else None
        )
        for need in needs:
            yield from self._underlinked(line, need, answer)
        for path in not_pic:
            yield from self._not_pic(line, path, answer)

    def _locate(self, line: LinkLine) -> tuple[list[str], list[str], list[Input]]:
        """Returns the libraries that exist, those that do not yet, and those that the build will not make either."""
        present, unbuilt, absent = list[str](), list[str](), list[Input]()
        for wanted in self.link_inputs.inputs_of(line):
            is_own = wanted.path in self.graph.outputs if wanted.path else wanted.name in self.link_inputs.built_names
            path = wanted.path
            if path is None and not is_own and self.linker.finds(line, wanted):
                present += filter(None, [self.linker.path_of(line, wanted)])
            elif path and not is_own and os.path.exists(path):
                present.append(path)
            else:
                unbuilt.append(path or f"lib{wanted.name}.so")
                absent += [] if is_own else [wanted]
        return present, unbuilt, absent

    def _will_run(self, line: LinkLine) -> bool:
        return line.is_plain and line.node in self._to_build

    def _in_tree(self, path: str) -> bool:
        return is_within(path, self.project.build) or is_within(path, self.project.source)

    @cached_property
    def _has_external_project(self) -> bool:
        return any(target.kind == "EXTERNAL_PROJECT" for target in self.project.targets.values())

    def _has_final_inputs(self, line: LinkLine) -> bool:
        """Whether the link will run, and no custom step can change its libraries first."""
        places = [*link_folders(line.words, line.folder), *self.link_inputs.outside_libraries([line])]
        may_change = self._has_external_project or any(map(self._in_tree, places))
        archives = [linked for linked in self.graph.with_siblings([line]) if linked.target.kind == "STATIC_LIBRARY"]
        may_change |= any(archive.node in self.graph.steps for archive in archives)
        return self._will_run(line) and not (may_change and self.graph.has_step_before(line, self._to_build))

    def _absent(self, line: LinkLine, wanted: Input) -> Iterator[Fault]:
        among = self._to_build if line.node in self._to_build else set(self.graph.steps)
        may_be_made = self.graph.has_step_before(line, among)
        places = [wanted.path] if wanted.path else link_folders(line.words, line.folder)
        if may_be_made and (any(map(self._in_tree, places)) or (places and self._has_external_project)):
            return  # a custom step may put the library there
        is_certain = self._will_run(line) and not may_be_made and self.linker.finds(line, wanted) is False
        name = wanted.name
        found = [path for path in self.catalog.libraries_in(self.catalog.near_folders) if link_name(path) == name]
        remedy = Advice() if found else AddDependency((f"lib{name}",))
        facts = {
            "target": line.target.name,
            "word": wanted.word,
            "found": found[:1],
            "unsure": _unsure(line, is_certain),
        }
        cause = LinkInputAbsent(name)
        yield _graded(Fault("missing-library", cause, (remedy,), line.output, (), f"lib{name}", facts), is_certain)

    def _underlinked(self, line: LinkLine, need: Need, answer: Answer | None) -> Iterator[Fault]:
        references, is_certain = need.references, False
        if answer and answer.refused:
            said = set(re.findall(r"[\w.$]+", "".join(re.findall(r"undefined (?:reference|symbol).*\n", answer.text))))
            named = [reference for reference in references if reference.text in said]
            references, is_certain = named or references, bool(named)
        elif answer and answer.status == 0:
            if line.target.kind == "EXECUTABLE":
                return
            references, is_undefined = self._undefined_at_load(line, references, answer)
            if not references:
                return
            is_certain = bool(is_undefined and need.family and not need.family.loaded_by_torch)
        elif need.family and self._will_run(line) and self.rehearsal.cannot_compile(line):
            # A bare link name also brings no headers and no C++ standard, so the same fault can end the build sooner.
            is_certain = not self.graph.has_step_before(line, self._to_build)
        facts = {"archive": need.archive, "maybe_unused": "" if is_certain or answer else need.archive}
        fault = underlinked(line.output, references, need.family, need.providers, self.link_inputs.environment, **facts)
        yield replace(fault, grade=Grade.DERIVED) if is_certain and not answer else _graded(fault, is_certain)

    def _undefined_at_load(
        self, line: LinkLine, references: list[Reference], answer: Answer
    ) -> tuple[list[Reference], bool]:
        """A shared library links with undefined symbols. Returns those that may stay so, and whether they surely do."""
        folders = library_folders(line.words, line.folder, self.link_inputs.environment)
        undefined = undefined_in(answer.output, [*map(os.path.dirname, self.rehearsal.made()), *folders])
        if undefined is None:
            return references, False
        names = {reference.name for reference in undefined}
        references = [reference for reference in references if reference.name in names]
        left = self.rehearsal.left_undefined(line, references) if references else []
        return (references, False) if left is None else (left, True)

    def _maybe_not_pic(self, line: LinkLine, archives: Sequence[str]) -> list[str]:
        new = [path for path in archives if path not in self._pic and os.path.getsize(path) <= _LARGEST_PROBED]
        suspects = []
        if new and self.linker.rejects_as_not_pic(line, new):
            suspects = [path for path in new if self.linker.rejects_as_not_pic(line, [path])]
        self._pic.update(set(new) - set(suspects))
        for sibling in self.graph.siblings(line):
            if sibling.target.kind == "STATIC_LIBRARY" and sibling.objects:
                command = self.graph.compile_of(sibling.objects[0])
                if command and not any("-fpic" in word.lower() for word in command.words):
                    suspects.append(sibling.output)
        return suspects

    def _not_pic(self, line: LinkLine, archive: str, answer: Answer | None) -> Iterator[Fault]:
        name = os.path.basename(archive)
        is_certain = bool(answer and answer.refused and NOT_PIC.search(answer.text) and f"/{name}(" in answer.text)
        # For the project's own archives we only saw that -fPIC is missing, and a compiler may add it by default.
        if is_certain or not (archive in self.graph.outputs or (answer and answer.status == 0)):
            facts = {"unsure": _unsure(line, is_certain)}
            remedies = (Advice(rebuilds=True),)
            yield _graded(Fault("not-pic", ArchiveNotPic(archive), remedies, line.output, (), name, facts), is_certain)


def _unsure(line: LinkLine, is_certain: bool) -> str:
    return "" if is_certain else line.target.name


def _graded(fault: Fault, seen: bool) -> Fault:
    return replace(fault, grade=Grade.SEEN if seen else Grade.GUESSED)
