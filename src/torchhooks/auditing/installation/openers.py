"""The table of libraries that open others with dlopen: knowledge/opened.toml and the site's own rows."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...binary.elf.dynamic import ElfFile
from ...host.files import name_matches
from ...knowledge import table


class Opener(NamedTuple):
    library: str
    names: Sequence[str]
    need: str = "required"
    tries: Sequence[str] = ("{name}",)
    same_release: bool = False
    through: str = ""
    own_folder_first: bool = False
    unless_beside: str = ""
    intel_can_use: str = ""


class Openers:
    def __init__(self, site: Mapping[str, Mapping[str, Any]]) -> None:
        self._rows = [Opener(**row) for row in {**table("opened"), **site}.values()]
        self._by_name: dict[str, list[Opener]] = {}

    def rows_for(self, path: str, file: ElfFile) -> list[Opener]:
        name = os.path.basename(path)
        if name not in self._by_name:
            # The soname counts only if the file's name starts with it, because libnvrtc.alt.so.13 has NVRTC's soname.
            names = {name, file.soname if file.soname and name.startswith(file.soname) else name}
            self._by_name[name] = [
                row for row in self._rows if any(name_matches(spelling, row.library) for spelling in names)
            ]
        return self._by_name[name]

    def is_a_part(self, path: str) -> bool:
        """Whether this is a sublibrary that must match its opener's release, and so is checked with the opener."""
        name = os.path.basename(path)
        return any(name.startswith(start) for row in self._rows if row.same_release for start in row.names)
