"""How a package uses one of its binary files, as far as its source tells."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from enum import Enum

from .modules import dotted_name, has_module_name, is_tagged_as_module, stem_of
from .packages import Packages
from .reach import reach_from, targets
from .source import Certainty, Import

log = logging.getLogger(__name__)


class Use(Enum):
    AT_IMPORT = "importing its package loads it"
    IMPORTED = "a module of its package imports it"
    CONDITIONAL = "its package imports it only in a function or under a condition"
    GUARDED = "its package imports it only under a guard"
    UNNAMED = "its package's source does not import it"


_USES = {Certainty.GUARDED: Use.GUARDED, Certainty.POSSIBLE: Use.CONDITIONAL, Certainty.CERTAIN: Use.IMPORTED}


class Usage:
    def __init__(self, packages: Packages) -> None:
        self.packages = packages
        self._uses: dict[str, Use] = {}
        self._reached: dict[tuple[str, tuple[str, ...]], dict[str, Certainty]] = {}

    def reached(self, name: str, path: Sequence[str]) -> dict[str, Certainty]:
        key = (name, tuple(path))
        if key not in self._reached:
            start = Import(name, (), Certainty.CERTAIN, False)
            self._reached[key] = reach_from(self.packages, [start], path, enters_torch=name == "torch")
        return self._reached[key]

    def of(self, path: str) -> Use:
        if path not in self._uses:
            self._uses[path] = self._of(path)
            log.debug("%s: %s", path, self._uses[path].value)
        return self._uses[path]

    def is_imported(self, path: str) -> bool:
        return self.of(path) in (Use.AT_IMPORT, Use.IMPORTED, Use.CONDITIONAL)

    def is_guarded(self, path: str) -> bool:
        return self.of(path) is Use.GUARDED

    def importer(self, path: str) -> str:
        """Returns a module of the file's package that imports the file as it is imported, or an empty string."""
        home = self.packages.import_folder(path)
        sources = (source for source, statement in self._imports_of(path) if not statement.is_deferred)
        return next((dotted_name(source, home) for source in sources), "")

    def _imports_of(self, path: str) -> list[tuple[str, Import]]:
        package, home = self.packages.holding(path), self.packages.import_folder(path)
        found = package.imports_holding(stem_of(path)) if package else ()
        return [
            (source, statement)
            for source, statement in found
            if path in targets(self.packages, source, statement, [home])
        ]

    def _of(self, path: str) -> Use:
        packages, home = self.packages, self.packages.import_folder(path)
        name, package = packages.import_name(path), packages.holding(path)
        if not (name and package):  # a top-level module outside any package
            is_importable = is_tagged_as_module(path) or (has_module_name(path) and not stem_of(path).startswith("lib"))
            return Use.AT_IMPORT if is_importable and dotted_name(path, home) else Use.UNNAMED
        if name == "torch":  # too large to parse, and well known
            return Use.AT_IMPORT if stem_of(path) in ("_C", "libtorch_global_deps") else Use.UNNAMED
        reached = self.reached(name, [home])
        if reached.get(path) is Certainty.CERTAIN:
            return Use.AT_IMPORT
        if package.has_unparsed_source(stem_of(path)):
            return Use.GUARDED
        # What guards the import of a source file guards all that it imports.
        certainties = [
            min(statement.certainty, reached.get(source, Certainty.CERTAIN))
            for source, statement in self._imports_of(path)
        ]
        return _USES[max(certainties)] if certainties else Use.UNNAMED

    def imports_torch(self, path: str, search_path: Sequence[str], torch_folder: str) -> Certainty | None:
        """Returns how certainly importing the package around the file imports torch, directly or through others."""
        name, files = self.packages.import_name(path), self.packages.files
        folders = [folder for folder in search_path if "os.py" not in (files.names(folder) or ())]
        return self.reached(name, folders).get(f"{torch_folder}/__init__.py") if name else None
