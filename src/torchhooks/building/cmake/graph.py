"""The link steps of a build directory, and the order in which its targets are built.

CMake's File API needs a query file in the build directory before CMake starts, and only CMake's caller knows
that directory. So the subclasses read the generated files instead.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable
from functools import cached_property
from typing import NamedTuple

from .generated import Compile, LinkLine, Project

GATE = "torchhooks_check"


class Step(NamedTuple):
    """One of the project's custom commands."""

    outputs: tuple[str, ...]  # the files that it declares
    commands: tuple[str, ...]
    always_runs: bool = False
    follows_a_link: bool = False


class Graph(ABC):
    def __init__(self, project: Project) -> None:
        self.project = project
        self.lines: list[LinkLine] = []  # includes the commands that create static libraries
        self._before_steps: dict[str, set[str]] = {}
        self.outputs: set[str] = set()  # the library files that the build says it will make
        self.steps: dict[
            str, list[Step]
        ] = {}  # the nodes that run the project's custom commands, which may do anything

    @abstractmethod
    def needs(self, node: str) -> Iterable[str]: ...

    @abstractmethod
    def node_of(self, goal: str) -> str: ...

    @abstractmethod
    def compile_of(self, object_file: str) -> Compile | None: ...

    @property
    @abstractmethod
    def nodes(self) -> Collection[str]: ...

    @abstractmethod
    def objects_in(self, nodes: Collection[str]) -> dict[str, str]:
        """Returns the object files that these nodes compile, each with its node."""

    def to_build(self, goals: Iterable[str]) -> set[str]:
        return self.reached(map(self.node_of, goals))

    @cached_property
    def line_making(self) -> dict[str, LinkLine]:
        return {line.output: line for line in self.lines}

    def reached(self, nodes: Iterable[str], known: Container[str] = ()) -> set[str]:
        """Returns the nodes and all that they need, but for what is `known` and what only that needs."""
        queue = list(nodes)
        seen = set(queue)
        for node in queue:
            new = {need for need in self.needs(node) if need not in seen and need not in known}
            seen |= new
            queue += new
        return seen

    def before_step(self, step: str) -> set[str]:
        if step not in self._before_steps:
            self._before_steps[step] = self.reached([step])
        return self._before_steps[step]

    def has_step_before(self, line: LinkLine, among: set[str]) -> bool:
        """Whether a custom step may run before the link. Any step that does not depend on the link may."""
        return any(step == line.node or line.node not in self.before_step(step) for step in self.steps.keys() & among)

    def siblings(self, line: LinkLine) -> list[LinkLine]:
        """Returns the link lines of the project's own libraries that `line` links."""
        paths = dict.fromkeys(line.path(word) for word in line.words if not word.startswith("-"))
        return [self.line_making[path] for path in paths if path in self.line_making and path != line.output]

    def with_siblings(self, lines: Iterable[LinkLine]) -> list[LinkLine]:
        queue = list(lines)
        seen = {line.output for line in queue}
        for line in queue:
            new = [sibling for sibling in self.siblings(line) if sibling.output not in seen]
            seen.update(sibling.output for sibling in new)
            queue += new
        return queue
