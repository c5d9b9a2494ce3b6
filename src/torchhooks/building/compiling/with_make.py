"""Compiles the risky sources first under make, from the target that all others wait for.

CMake's Makefiles start a new make for each target, which then finds those objects done.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from ...host.files import read_text
from ..cmake.generated import LARGEST
from ..cmake.makefiles import MakefileGraph
from .failures import Failure
from .includes import Scanner
from .rounds import Rounds, say
from .steps import is_external, makes_code, may_make_code, unordered_steps

_JOBS = re.compile(r"(?<!\S)(?:-j(\d*)|--jobserver-\S+)(?!\S)")


def _jobs(flags: str) -> int:
    options = flags.partition(" -- ")[0]
    numbers = [int(found[1]) for found in _JOBS.finditer(options) if found[1]]
    return numbers[-1] if numbers else len(os.sched_getaffinity(0)) if _JOBS.search(options) else 1


class MakeRounds(Rounds):
    @cached_property
    def graph(self) -> MakefileGraph:
        return MakefileGraph(self.project)

    @cached_property
    def _make(self) -> list[str]:
        """The command for a make of our own. The running one gives a custom command no share of its jobs."""
        flags = self.running.environment.get("MAKEFLAGS", "")
        options, separator, variables = flags.partition(" -- ")
        own = f"MAKEFLAGS={_JOBS.sub('', options)}{separator}{variables}"
        return [
            "env",
            own,
            self.project.make_program,
            "--no-print-directory",
            "-C",
            self.project.build,
            f"-j{_jobs(flags)}",
        ]

    def _arguments(self, node: str, files: Iterable[str]) -> list[str]:
        """Returns make's arguments for some of a target's files, by the names that its rules have for them."""
        build = self.project.build
        names = [os.path.relpath(path, build) if path.startswith(f"{build}/") else path for path in files]
        return ["-s", "-f", f"{os.path.dirname(node)}/build.make", *names]

    def command_for_download(self, node: str, stamp: str) -> Sequence[str]:
        return [*self._make, *self._arguments(node, [stamp])]

    def _steps_before(self, node: str) -> list[str]:
        """Returns the targets, this one included, whose custom commands may write code before it compiles."""
        return [
            other
            for other in self.graph.steps.keys() & self.graph.reached([node])
            if any(
                may_make_code(step) and not (other == node and step.follows_a_link) for step in self.graph.steps[other]
            )
        ]

    def _can_run_ahead(self, node: str) -> bool:
        """Whether a target's steps only make files, which make will find done, and use nothing that is linked here."""
        linked = [os.path.basename(line.output) for line in self.graph.lines]
        for step in (step for other in self._steps_before(node) for step in self.graph.steps[other]):
            if step.follows_a_link and (not may_make_code(step) or step in self.graph.steps.get(node, ())):
                continue
            words = set(re.split(r"[\s/=\"']+", " ".join(step.commands)))
            if step.always_runs or step.follows_a_link or is_external(step) or not words.isdisjoint(linked):
                return False
        return True

    def as_it_is(self) -> str:
        return ""

    def _generators_for(self, ready: Iterable[str]) -> list[str]:
        """Returns the targets whose steps run ahead: those that the ready ones need, and others that make code."""
        generators = {step for node in ready for step in self._steps_before(node)}
        for node, steps in self.graph.steps.items():
            is_wanted = node in self.to_build and any(map(makes_code, steps))
            if is_wanted and not any(step.follows_a_link for step in steps) and self._can_run_ahead(node):
                generators.add(node)
        return sorted(generators)

    def first_round(self) -> str:
        state, graph = self.state, self.graph
        ready = set(filter(self._can_run_ahead, set(self.objects.values())))
        generators = self._generators_for(ready)
        candidates = [path for path, node in self.objects.items() if node in ready]
        state.chosen = self._without_late_headers(self.choose_among(candidates), generators)
        if not state.chosen:
            return ""
        spare = _jobs(self.running.environment.get("MAKEFLAGS", "")) - len(state.chosen)
        others = [
            path for path in candidates if path not in state.chosen and (one := graph.compile_of(path)) and one.source
        ]
        state.chosen += self._without_late_headers(others[: max(spare, 0)], generators)
        state.waits = {"": generators}
        return self._generate(generators)

    def _without_late_headers(self, objects: Sequence[str], done: Sequence[str]) -> list[str]:
        """Leaves out the sources that name a header which a step that has not run names too."""
        later = (node for node in self.graph.steps if node in self.to_build and node not in done)
        steps = [step for node in later for step in self.graph.steps[node] if may_make_code(step)]
        words = set(
            re.split(r"[\s/=\"'>;]+", " ".join(text for step in steps for text in (*step.commands, *step.outputs)))
        )
        scanner = Scanner(self.roots)

        def may_wait(path: str) -> bool:
            command = self.graph.compile_of(path)
            files = scanner.files_of(command) if command else []
            if any(os.path.basename(include.name) in words for file in files for include in scanner.includes(file)):
                return True
            return any("__has_include" in read_text(file, LARGEST) for file in files[:1])

        return [path for path in objects if not (steps and may_wait(path))]

    def _generate(self, nodes: Sequence[str]) -> str:
        self.state.phase = "generators"
        in_order = sorted(nodes, key=lambda node: len(self.graph.reached([node])))
        files = {node: [step.outputs[0] for step in self.graph.steps[node] if step.outputs] for node in in_order}
        commands = [shlex.join([*self._make, *self._arguments(node, files[node])]) for node in in_order if files[node]]
        return " && ".join(commands) or self._compile()

    def _compile(self) -> str:
        """Gives each target one make, since its objects may share a precompiled header."""
        self.state.phase = "objects"
        by_target: dict[str, list[str]] = {}
        for path in filter(self.objects.__contains__, self.state.chosen):
            by_target.setdefault(self.objects[path], []).append(path)
        if not by_target:
            return self._checked()
        with open(f"{self.plan}.make", "wb") as makefile:
            makefile.write(os.fsencode(self._makefile(by_target)))
        return shlex.join([*self._make, "-f", makefile.name])

    def _makefile(self, by_target: Mapping[str, Sequence[str]]) -> str:
        names = [f"first{number}" for number in range(len(by_target))]
        commands = (shlex.join(self._arguments(node, paths)).replace("$", "$$") for node, paths in by_target.items())
        rules = "".join(f"{name}:\n\t@$(MAKE) {command}\n" for name, command in zip(names, commands))
        return f"all: {' '.join(names)}\n.PHONY: all {' '.join(names)}\n{rules}"

    def _checked(self) -> str:
        check = shlex.join(["/bin/sh", f"{self.running.folder}/helper", "first-objects", *self.state.goals.names])
        return f"{check}; exit"

    def after(self, status: int) -> str:
        state = self.state
        if state.phase == "generators":
            return "" if status else self._compile()  # a step that failed runs again in its place
        if status == 0:
            return self._checked()
        failures = self.new_failures()
        if any(map(self._is_final, failures)):
            return f"exit {status}"
        for failure in failures:
            say(f"{os.path.basename(failure.command.output)} may need a file that a later step makes, so it waits")
        failed = {failure.command.output for failure in failures}
        if failed.isdisjoint(state.chosen):
            return ""
        state.chosen = [path for path in state.chosen if path not in failed]
        return self._compile()

    def _is_final(self, failure: Failure) -> bool:
        node = self.objects.get(failure.command.output)
        if node is None or failure.refuses_a_flag:
            return failure.refuses_a_flag
        later = unordered_steps(self.graph, self.to_build, node, [node])
        return not set(later).difference(self.state.waits[""])
