"""What a check looks at: one file, loaded as its users will load it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import NamedTuple

from ...binary.elf.dynamic import ElfFile
from ...binary.elf.symbols import Reference
from ...binary.loader.binding import Binder
from ...binary.loader.process import Process
from ...binary.loader.search import Absent, Loaded, closure
from ...host.python.interpreter import SITE_FOLDER
from ...host.python.process import IMPORT_TORCH
from ...knowledge import table

PYTHON_SYMBOL = (b"Py", b"_Py")
PRELOADED = "its package"  # the stage of a library that its package's Python code is assumed to open first
_IN_LIBRARY_FOLDER = re.compile(r"/(lib|lib64|[^/]+-linux-gnu)/lib[^/]*\.so(\.\d[^/]*)?$")
TORCH_LIBRARY = re.compile(r"lib(c10|torch)(_(cpu|cuda|hip|xpu|python))?\.so")


class Kind(Enum):
    PROGRAM = "program"
    EXTENSION = "extension"  # an extension module, an op library, or a library that the user named
    LIBRARY = "library"  # lib*.so that nothing audited links: for linking, or a plugin
    PLUGIN = "plugin"  # can only be opened with dlopen, by a host that we do not know


class Load(NamedTuple):
    process: Process
    root: Loaded
    python_is_unknown: bool = False  # if so, Python's own symbols cannot be checked
    python_version: str = ""  # of an interpreter that the user named

    @property
    def is_after_torch(self) -> bool:
        return any(loaded.stage == IMPORT_TORCH for loaded in self.process.objects)


@dataclass(frozen=True, eq=False, repr=False)
class Subject:
    path: str
    file: ElfFile
    kind: Kind = Kind.LIBRARY
    load: Load | None = None  # None if another subject loads the file, or this system cannot load it

    @classmethod
    def loaded_as(cls, kind: Kind, load: Load) -> Subject:
        return cls(load.root.path, load.root.file, kind, load)

    @cached_property
    def objects(self) -> list[Loaded]:
        """The file and all the libraries that it needs. It is empty if the file was not loaded."""
        if self.load is None:
            return []
        return list(self.root.scope) if self.kind is Kind.PROGRAM else closure(self.root)

    @property
    def process(self) -> Process:
        assert self.load
        return self.load.process

    @property
    def root(self) -> Loaded:
        assert self.load
        return self.load.root

    @property
    def must_load(self) -> bool:
        return self.kind in (Kind.PROGRAM, Kind.EXTENSION)

    @property
    def is_opened_with_dlopen(self) -> bool:
        """False for a library that may be meant for linking, which never meets the faults of dlopen."""
        return self.kind is not Kind.LIBRARY

    def unresolved(self, binder: Binder, loaded: Loaded) -> list[Reference]:
        """Returns the unresolved references, except those that an unknown Python or the absent driver will define."""
        references = binder.unresolved(loaded)
        if not references:
            return []
        drivers = table("libraries")["driver"]
        absent = {need.name for library in loaded.scope for need in library.needs.values() if isinstance(need, Absent)}
        excused = [drivers[name] for name in absent if name in drivers]
        python_is_unknown = self.load and self.load.python_is_unknown
        return [
            reference
            for reference in references
            if not (python_is_unknown and reference.name.startswith(PYTHON_SYMBOL))
            and not any(re.match(pattern, reference.text) for pattern in excused)
        ]


def links_torch(file: ElfFile) -> bool:
    return any(map(TORCH_LIBRARY.match, file.needed))


def is_placed_as_library(path: str) -> bool:
    """Whether the file is a lib*.so in a directory in which linkers look."""
    return bool(_IN_LIBRARY_FOLDER.search(path)) and not SITE_FOLDER.match(path)


def is_driver(name: str) -> bool:
    return name in table("libraries")["driver"]


def absent_needs(loaded: Loaded) -> list[Absent]:
    """Returns the needed libraries that are not found, except the GPU driver, which build nodes lack."""
    return [need for need in loaded.absent if not is_driver(need.name)] if loaded.absent else []
