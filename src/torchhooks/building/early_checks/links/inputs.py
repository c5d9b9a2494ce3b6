"""The files on a project's link lines, and the symbols that they define."""

from collections.abc import Iterable, Iterator, Mapping

from ....auditing.installation.catalog import Exports, read_exports
from ....auditing.installation.families import link_name
from ....binary.loader.files import Files
from ....binary.loader.process import System
from ....binary.loader.search import Loaded, closure
from ...cmake.generated import LinkLine, Project
from ...cmake.goals import Goals
from ...cmake.graph import Graph
from ...cmake.makefiles import MakefileGraph
from ...cmake.ninja import NinjaGraph
from .command import Input, inputs, library_words, script_inputs


def graph_of(project: Project, goals: Goals) -> Graph:
    return NinjaGraph(project, goals.file) if "Ninja" in project.generator else MakefileGraph(project)


class LinkInputs:
    def __init__(self, project: Project, goals: Goals, environment: Mapping[str, str]) -> None:
        self.project, self.environment, self.files = project, environment, Files()
        self.graph = graph_of(project, goals)
        self.links = [line for line in self.graph.lines if line.target.kind != "STATIC_LIBRARY"]
        self.built_names = {link_name(path) for path in self.graph.outputs}
        # Spack's compiler wrapper adds the directories in SPACK_*LINK_DIRS to every link.
        extra = [environment.get(name, "") for name in ("LIBRARY_PATH", "SPACK_LINK_DIRS", "SPACK_STORE_LINK_DIRS")]
        self.folders = list(dict.fromkeys([*filter(None, ":".join(extra).split(":")), *project.implicit_folders]))
        implicit = [name if "/" in name else f"-l{name}" for name in project.implicit_libraries]
        self.implicit = [library.path for library in inputs(self.files, implicit, "/", self.folders) if library.path]
        self._system = System(self.files, environment)
        self._inputs: dict[tuple[str, tuple[str, ...]], tuple[Input, ...]] = {}
        self._exports: dict[str, list[Exports]] = {}

    def inputs_of(self, line: LinkLine) -> tuple[Input, ...]:
        key = (line.folder, library_words(line.words))
        if key not in self._inputs:
            self._inputs[key] = tuple(inputs(self.files, key[1], line.folder, self.folders))
        return self._inputs[key]

    def outside_libraries(self, lines: Iterable[LinkLine]) -> Iterator[str]:
        paths = (library.path for line in lines for library in self.inputs_of(line))
        return (path for path in paths if path and path not in self.graph.outputs)

    def exports_of(self, path: str) -> list[Exports]:
        """Returns the symbols of a library and of those that it loads or, as a linker script, refers to."""
        if path not in self._exports:
            self._exports[path] = []
            if file := self.files.elf(path):
                root = self._system.start_host(file.machine).dlopen(path)
                loaded = closure(root) if isinstance(root, Loaded) else []
                self._exports[path] = [Exports(library.path, library.file.symbols) for library in loaded]
            elif exports := read_exports(path):
                self._exports[path] = [exports]
            else:
                behind = script_inputs(self.files, path, self.folders)
                self._exports[path] = [exports for member in behind for exports in self.exports_of(member)]
        return self._exports[path]
