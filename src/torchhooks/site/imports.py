"""Finds a module's Python, and the extension modules of its dependencies that its imports load."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from ..auditing.trial.plan import top_level_names
from ..binary.loader.files import Files
from ..binary.loader.process import System
from ..host.files import read_text
from ..host.module_tools.tool import entries
from ..host.python.interpreter import guess_interpreter
from ..host.python.modules import module_files, tag_version
from ..host.python.packages import Packages
from ..host.python.reach import reach_from
from ..host.python.source import Certainty, Import
from .module import Module


class PythonSide:
    def __init__(self, module: Module, dependency_roots: Sequence[str], files: Files, python: str | None) -> None:
        self.module, self.files, self.packages = module, files, Packages(files)
        self._others = Module("", tuple(dependency_roots))
        stated = module.own_entries("PYTHONPATH", "EBPYTHONPREFIXES")
        found = python or self._python(stated)
        # Without packages on the path, the Python there may have nothing to do with the module.
        self.python = found if found and (python or stated or module.owns(found)) else None
        self._interpreter = guess_interpreter(System(files, module.environment), "", found)
        self._own_folders = list(filter(module.owns, self._interpreter.path))

    def _python(self, stated: Sequence[str]) -> str | None:
        """Returns a module's Python, or else the system's Python of the release that the packages are for."""
        folders = [self.files.in_image(folder) for folder in entries(self.module.environment, "PATH")]
        of_modules = [folder for folder in folders if self.module.owns(folder) or self._others.owns(folder)]
        releases = re.findall(r"/(python\d\.\d+)/", ":".join(stated))
        paths = [f"{folder}/{name}" for folder in of_modules for name in ("python3", "python")]
        paths += [f"{folder}/{name}" for name in (*releases[:1], "python3") for folder in folders]
        return next(filter(self.files.elf, paths), None)

    @property
    def own_packages(self) -> list[str]:
        return [name for folder in self._own_folders for name in top_level_names(self.packages, folder)]

    @property
    def main_packages(self) -> list[str]:
        """The packages without which the module is of no use."""
        names = self.own_packages
        return names if len(names) == 1 else list(filter(self.module.is_named, names))

    def foreign_modules(self) -> list[str]:
        """Returns the dependencies' extension modules that this module's packages or scripts certainly import."""
        folders = [*self._standard_library(), *self._interpreter.path]
        if not any(map(self._others.owns, folders)):
            return []
        starts = [Import(name, (), Certainty.CERTAIN, False) for name in self.own_packages]
        reached = reach_from(self.packages, [*starts, *self._imports_of_scripts()], folders, Certainty.CERTAIN)
        found = [path for path in reached if path.endswith(".so")]
        for torch in (os.path.dirname(path) for path in reached if path.endswith("-packages/torch/__init__.py")):
            found += module_files(self.files, [torch], "_C")
        found = [path for path in found if self._others.owns(path) and not self.module.owns(path)]
        fitting = {path for path in found if tag_version(path) == self._interpreter.version}
        stems = {path.partition(".cpython")[0] for path in fitting}
        return [path for path in found if path in fitting or path.partition(".cpython")[0] not in stems]

    def _standard_library(self) -> list[str]:
        executable, version = self._interpreter.executable, self._interpreter.version
        home = f"{os.path.dirname(os.path.dirname(executable or ''))}/lib/python{version}"
        return [home, f"{home}/lib-dynload"] if self._others.owns(home) else []

    def _imports_of_scripts(self) -> Iterator[Import]:
        for script, first_line in scripts_of(self.module, self.files):
            if "python" in first_line:
                yield from (found for found in self.packages.sources.facts(script).imports if found.module[:1] != ".")


def scripts_of(module: Module, files: Files) -> Iterator[tuple[str, str]]:
    """Yields each script in the module's PATH directories, with the text after its #!."""
    for folder in module.own_entries("PATH"):
        for path in (f"{folder}/{name}" for name in sorted(files.names(folder) or ())):
            if not files.elf(path) and (start := read_text(path, 256)).startswith("#!"):
                yield path, start[2:].partition("\n")[0].strip()
