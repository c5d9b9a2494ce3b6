"""An installed torch, read from its files."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...binary.loader.files import Files
from ...errors import UsageError
from ..files import read_text
from .interpreter import ask_interpreter


class Torch(NamedTuple):
    folder: str

    @classmethod
    def find(cls, path: Sequence[str], files: Files) -> Torch | None:
        folders = (os.path.join(entry, "torch") for entry in path)
        return next((cls(folder) for folder in folders if "__init__.py" in (files.names(folder) or ())), None)

    def _recorded(self, name: str) -> str | None:
        found = re.search(rf"""^{name}\b[^=\n]*=\s*["']([^"']+)""", read_text(f"{self.folder}/version.py"), re.M)
        return found[1] if found else None

    @property
    def global_deps(self) -> str:
        return f"{self.folder}/lib/libtorch_global_deps.so"

    @property
    def version(self) -> str | None:
        return self._recorded("__version__")

    @property
    def cuda(self) -> str | None:
        return self._recorded("cuda")

    @property
    def hip(self) -> str | None:
        return self._recorded("hip")

    @property
    def back_ends(self) -> list[str]:
        return [name for name in ("cuda", "hip") if self._recorded(name)]


def find_torch(python: str | None, environment: Mapping[str, str]) -> Torch | None:
    try:
        return Torch.find(ask_interpreter(python, environment).path, Files()) if python else None
    except UsageError:
        return None  # the build may not need this Python at all
