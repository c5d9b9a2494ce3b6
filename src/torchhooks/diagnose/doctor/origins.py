"""Where a file comes from, in a user's terms: a module, a venv, conda, ~/.local."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...auditing.installation.installation import module_of
from ...host.files import is_within
from ...host.module_tools.tool import ModuleTool, entries
from ...host.python.interpreter import SITE_FOLDER
from .probe import Python

_SYSTEM = ("/usr/lib", "/usr/lib64", "/usr/bin", "/lib", "/lib64", "/bin")
_SECONDS_TO_SHOW = 30


class Origin(NamedTuple):
    kind: str  # user-site, venv, conda, module, working-folder, system, variable or other
    name: str = ""

    def __str__(self) -> str:
        return {
            "user-site": "your own user site (pip install --user)",
            "venv": f"the venv {self.name}",
            "conda": f"the conda environment {self.name}",
            "module": f"the module {self.name}",
            "working-folder": "the working directory",
            "system": "the system",
            "variable": f"your {self.name}",
        }.get(self.kind, "")


class Origins:
    def __init__(self, python: Python, environment: Mapping[str, str]) -> None:
        self.python, self.environment = python, environment

    def of(self, path: str) -> Origin:
        if self.python.user_site and is_within(path, self.python.user_site):
            return Origin("user-site", self.python.user_site)
        if module := self.module_of(path):
            return Origin("module", module)
        for folder in Path(path).parents:
            if os.path.isfile(folder / "pyvenv.cfg"):
                return Origin("venv", str(folder))
            if os.path.isdir(folder / "conda-meta"):
                return Origin("conda", str(folder))
        if any(is_within(path, folder) for folder in _SYSTEM):
            return Origin("system")
        if os.path.dirname(path) == os.getcwd():
            return Origin("working-folder")
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD"):
            if any(is_within(path, os.path.abspath(entry)) for entry in entries(self.environment, name)):
                return Origin("variable", name)
        return Origin("other")

    def module_of(self, path: str) -> str:
        """Returns the module that provides the path, by the name/version layout or else by `module show`."""
        site = SITE_FOLDER.match(path)
        folders = {path, os.path.dirname(path), site[0] if site else path}
        return module_of(path, self.environment) or next(
            (module for module, shown in self._shown.items() if not folders.isdisjoint(shown)), ""
        )

    @cached_property
    def _shown(self) -> dict[str, set[str]]:
        tool, loaded = ModuleTool.find(self.environment), entries(self.environment, "LOADEDMODULES")
        if tool is None or not loaded or not os.access(tool.command, os.X_OK):
            return {}
        text = tool.ask(["show", *loaded], {**self.environment, "LMOD_PAGER": "none"}, _SECONDS_TO_SHOW).complaint
        modules = dict(zip(entries(self.environment, "_LMFILES_"), loaded))
        shown: dict[str, set[str]] = {}
        current: set[str] = set()
        for line in map(str.strip, text.splitlines()):
            if line.rstrip(":") in modules:
                current = shown.setdefault(modules[line.rstrip(":")], set())
            elif re.match(r"(pre|ap)pend.path|setenv", line):
                current.update(map(os.path.normpath, re.findall(r'/[^\s:"{}]+', line)))
        return shown

    def libraries_put_first(self, mapped: Iterable[str]) -> list[dict[str, object]]:
        """Returns the loaded libraries that come from LD_LIBRARY_PATH or LD_PRELOAD, grouped by directory."""
        by_folder: dict[str, list[str]] = {}
        for path in sorted(path for path in mapped if ".so" in os.path.basename(path)):
            by_folder.setdefault(os.path.dirname(path), []).append(os.path.basename(path))
        preloaded = map(os.path.dirname, self.environment.get("LD_PRELOAD", "").replace(":", " ").split())
        rows: list[dict[str, object]] = []
        for folder in filter(None, [*preloaded, *entries(self.environment, "LD_LIBRARY_PATH")]):
            if names := by_folder.pop(os.path.realpath(folder), None):
                rows.append({"folder": folder, "from": str(self.of(f"{folder}/{names[0]}")), "names": names})
        return rows
