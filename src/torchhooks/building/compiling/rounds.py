"""Plans the rounds in which in_rounds.sh runs one build command. Each call gets the status of the round before."""

from __future__ import annotations

import os
import pickle
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ...findings.wording.phrases import count, plain
from ...host.files import read_text
from ..cmake.generated import Compile, LinkLine, Project
from ..cmake.goals import Goals
from ..cmake.graph import Graph
from ..early_checks.links.command import library_words
from ..resuming.restoring import restore_for_cmake
from ..running_build import RunningBuild
from .choice import Hints, choose
from .failures import Failure, failures_in
from .includes import Scanner
from .steps import generated_files, is_a_download

AS_IT_IS = '"$@" && exit'
_NO_NETWORK = re.compile(r"(?i)(could not|couldn't|unable to|failed to) (resolve|connect)|network is unreachable")
_MOST_ROUNDS = 10


@dataclass
class State:
    """What one call of the helper leaves for the next."""

    goals: Goals
    phase: str = "start"
    rounds: int = 0
    started: float = 0  # of the last round
    chosen: list[str] = field(default_factory=list)
    waits: dict[str, list[str]] = field(default_factory=dict)  # the steps for which each chosen object waits


def say(text: str) -> None:
    print(f"torchhooks: {plain(text)}", flush=True)


class Rounds(ABC):
    """The part that Ninja and make have in common. A method that plans a round returns its shell code."""

    def __init__(self, running: RunningBuild, project: Project, plan: str, state: State) -> None:
        self.running, self.project, self.plan, self.state = running, project, plan, state

    @property
    @abstractmethod
    def graph(self) -> Graph: ...

    @abstractmethod
    def first_round(self) -> str: ...

    @abstractmethod
    def as_it_is(self) -> str: ...

    @abstractmethod
    def after(self, status: int) -> str: ...

    @abstractmethod
    def command_for_download(self, node: str, stamp: str) -> Sequence[str]: ...

    def regeneration(self) -> str:
        """Returns the code that must run before the build's files are read, if any."""
        return ""

    def _begin(self) -> str:
        restore_for_cmake(self.running, self.project, self.graph)
        if not (self.running.compiles_first and self.objects):
            return self.as_it_is()
        return self._downloads() or self.first_round()

    def next(self, status: int) -> str:
        state = self.state
        state.rounds += 1
        if state.phase == "start" and (code := self.regeneration()):
            state.phase = "regenerated"
        elif state.phase in ("start", "regenerated"):
            code = self._begin()
        elif state.phase == "downloads":
            is_offline = status and _NO_NETWORK.search(read_text(f"{self.plan}.log"))
            code = f"exit {status}" if is_offline else self.first_round()
        else:
            code = self.after(status) if state.rounds < _MOST_ROUNDS else ""
        with open(f"{self.plan}.state", "wb") as file:
            state.started = os.fstat(file.fileno()).st_mtime
            pickle.dump(state, file)
        return code

    @cached_property
    def to_build(self) -> set[str]:
        return self.graph.to_build(self.state.goals.names)

    @cached_property
    def objects(self) -> dict[str, str]:
        """The objects that are still to be compiled, each with its node."""
        every = self.graph.objects_in(self.to_build)
        return {path: node for path, node in every.items() if not os.path.exists(path)}

    @property
    def roots(self) -> list[str]:
        return list(filter(None, [self.project.source, self.project.build, self.running.build.source]))

    def choose_among(self, objects: Iterable[str]) -> list[str]:
        graph, running = self.graph, self.running
        commands: dict[str, Compile] = {
            path: command for path in objects if (command := graph.compile_of(path)) and command.source
        }
        linked = ((line, self._what_it_links(line)) for line in graph.lines)
        links = {path: libraries for line, libraries in linked for path in line.objects}
        hints = Hints(running.history.failed, running.build.patched)
        chosen = choose(commands, links, Scanner(self.roots, generated_files(graph)), hints)
        if 0 < len(chosen) < len(self.objects):
            say(f"compiling {len(chosen)} of {count(len(self.objects), 'source')} first, as the most likely to fail")
        return chosen if len(chosen) < len(self.objects) else []

    def _what_it_links(self, line: LinkLine) -> tuple[str, ...]:
        """A program's link also checks what the project's own libraries need, so those tell programs apart."""
        words = library_words(line.words[1:])
        is_program = line.target.kind == "EXECUTABLE"
        return (
            line.target.kind,
            *sorted(word for word in words if is_program or line.path(word) not in self.graph.outputs),
        )

    def new_failures(self) -> list[Failure]:
        return failures_in(self.running.folder, self.state.started)

    def _downloads(self) -> str:
        """Fetches the external projects that wait for nothing, since a node may have no network."""
        commands = []
        for node, steps in self.graph.steps.items():
            stamps = [step.outputs[0] for step in steps if is_a_download(step) and not os.path.exists(step.outputs[0])]
            if stamps and node in self.to_build and not self.graph.objects_in(self.graph.reached([node])):
                commands.append(shlex.join(self.command_for_download(node, stamps[0])))
        if not commands:
            return ""
        self.state.phase, log = "downloads", shlex.quote(f"{self.plan}.log")
        return f"({' && '.join(commands)}) > {log} 2>&1; status=$?; cat {log}; (exit $status)"
