"""Has Ninja compile the risky sources first, through a copy of its manifest that differs only in the order.

It is one run of Ninja, so no job idles and no custom command runs twice. Up to 1.11, Ninja takes what is ready in the
manifest's order. Later ones take the longest chain first, so the risky objects get a chain of empty steps behind them.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from functools import cache, cached_property

from ...host.children import output_of
from ..cmake.generated import Project
from ..cmake.ninja import NinjaGraph
from ..running_build import RunningBuild
from .failures import Failure
from .includes import Scanner
from .rounds import AS_IT_IS, Rounds, State, say
from .steps import is_external, makes_code, unordered_steps

_FEW_OBJECTS, _SMALL_SHARE = 8, 0.05
_CHAIN = "torchhooks_first_"


class NinjaRounds(Rounds):
    def __init__(
        self, running: RunningBuild, project: Project, plan: str, state: State, command: Sequence[str]
    ) -> None:
        super().__init__(running, project, plan, state)
        self._separator = "--" if "--build" in command and "--" not in command else ""

    @cached_property
    def graph(self) -> NinjaGraph:
        return NinjaGraph(self.project, self.state.goals.file)

    def regeneration(self) -> str:
        """Lets CMake run again if a build file has changed. Ninja would not do that for our copy of the manifest."""
        file = self.state.goals.file
        words = [self.project.make_program, "-C", self.project.build, "-f", file, file]
        if "no work to do" in output_of([*words, "-n"], self.running.environment):
            return ""
        return f'said=$({shlex.join(words)} 2>&1); case $said in *Re-running*) printf "%s\\n" "$said" ;; esac'

    def command_for_download(self, node: str, stamp: str) -> Sequence[str]:
        name = os.path.relpath(stamp, self.project.build)
        return [self.project.make_program, "-C", self.project.build, "-f", self.state.goals.file, name]

    def first_round(self) -> str:
        graph = self.graph
        generators = [
            node
            for node, steps in graph.steps.items()
            if node in self.to_build and any(map(makes_code, steps)) and self._is_quick(node)
        ]
        for_generators = graph.reached(generators)
        self.state.chosen = self.choose_among(path for path in self.objects if path not in for_generators)
        self.state.waits = dict.fromkeys(self.state.chosen, generators)
        return self._reordered()

    def _is_quick(self, step: str) -> bool:
        before = self.graph.before_step(step)
        if any(is_external(one) for node in self.graph.steps.keys() & before for one in self.graph.steps[node]):
            return False
        return len(self.objects.keys() & before) <= max(_FEW_OBJECTS, _SMALL_SHARE * len(self.objects))

    def _reordered(self) -> str:
        state, graph = self.state, self.graph
        if not state.chosen:
            return self.as_it_is()
        first: dict[str, None] = {}
        for path in state.chosen:
            needed = graph.reached([path, *state.waits[path]], known=first)
            first.update(dict.fromkeys([*sorted(needed - {path}), path]))
        head, rest = graph.in_order(first, state.waits)
        length = self._longest_chain()
        check = shlex.join(["/bin/sh", f"{self.running.folder}/helper", "first-objects", *state.goals.names])
        chain = [
            f"rule {_CHAIN}\n  command = $run\n  description = Checking the sources that came first\n",
            f"build {_CHAIN}0: {_CHAIN} {' '.join(map(graph.written, state.chosen))}\n",
            f"  run = {check.replace('$', '$$')}\n",
            *(f"build {_CHAIN}{number + 1}: {_CHAIN} {_CHAIN}{number}\n  run = :\n" for number in range(length)),
        ]
        with open(f"{self.plan}.ninja", "wb") as manifest:
            manifest.write(os.fsencode("".join([head, *chain, rest])))
        state.phase = "reordered"
        options = shlex.join(["-f", manifest.name, f"{_CHAIN}{length}", *state.goals.names])
        return f'"$@" {self._separator} {options}' + ("" if self._unordered_steps_of_any() else " && exit")

    def _longest_chain(self) -> int:
        """Returns a bound on the number of commands that follow one another in the build."""
        graph = self.graph
        commands = graph.steps.keys() | {line.node for line in graph.lines} | self.objects.keys()

        @cache
        def length(node: str) -> int:
            return (node in commands) + max(map(length, graph.needs(node)), default=0)

        return 2 * max(length(graph.node_of(goal)) for goal in self.state.goals.names)  # a link may have a symlink step

    def _unordered_steps(self, path: str) -> list[str]:
        return unordered_steps(self.graph, self.to_build, path, [path, *self.state.waits.get(path, ())])

    def _unordered_steps_of_any(self) -> bool:
        return any(map(self._unordered_steps, self.state.chosen))

    def as_it_is(self) -> str:
        self.state.phase = "as it is"
        return AS_IT_IS

    def after(self, status: int) -> str:
        state = self.state
        if state.phase != "reordered" or status > 128:
            return f"exit {status}"
        if status == 0:
            return self.as_it_is() if self._remove_outdated_objects() else "exit 0"
        moved = self.graph.reached([*state.chosen, *(step for steps in state.waits.values() for step in steps)])
        failures = self.new_failures()
        if not failures:
            return self.as_it_is() if self._may_be_a_moved_step(moved) else f"exit {status}"
        if any(failure.command.output not in moved or self._is_final(failure) for failure in failures):
            return f"exit {status}"
        return self._later(failures)

    def _may_be_a_moved_step(self, moved: set[str]) -> bool:
        """Whether a custom command that ran earlier than it would have can be what failed."""
        is_stopped = self.running.lines("stopped")
        return (
            not is_stopped and bool(self.graph.steps.keys() & moved) and not all(map(os.path.exists, self.state.chosen))
        )

    def _is_final(self, failure: Failure) -> bool:
        return failure.refuses_a_flag or not self._unordered_steps(failure.command.output)

    def _later(self, failures: Sequence[Failure]) -> str:
        """Lets each failed source wait for the steps that it may need or, if those take long, go back to its place."""
        state = self.state
        for path in (failure.command.output for failure in failures):
            say(f"{os.path.basename(path)} may need a file that a later step makes, so it is tried again after that")
            if path not in state.chosen:
                return self.as_it_is()
            steps = self._unordered_steps(path)
            if all(map(self._is_quick, steps)):
                state.waits[path] = [*state.waits[path], *steps]
            else:
                state.chosen.remove(path)
                del state.waits[path]
        has_a_cycle = self.graph.reached(step for steps in state.waits.values() for step in steps) & {*state.waits}
        return self.as_it_is() if any(state.waits[path] for path in has_a_cycle) else self._reordered()

    def _remove_outdated_objects(self) -> bool:
        """Removes the objects whose headers a step has written since, with no dependency to tell Ninja so."""
        scanner, outdated = Scanner(self.roots), []
        for path in self.state.chosen:
            command = self.graph.compile_of(path)
            if command and os.path.exists(path):
                files = filter(os.path.exists, scanner.files_of(command))
                if max(map(os.path.getmtime, files), default=0) > max(os.path.getmtime(path), self.state.started):
                    outdated.append(path)
        for path in outdated:
            say(f"{os.path.basename(path)} came before a header that a later step made, so it is compiled again")
            os.remove(path)
        return bool(outdated)
