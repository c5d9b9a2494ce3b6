"""What every check is given."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

from ..elf.dynamic import ElfFile
from ..elf.symbols import Reference
from ..findings import ERROR, WARNING, Causes, Site
from ..knowledge.families import Families
from ..loader.binding import Binder
from ..loader.files import Files
from ..loader.process import Process
from ..loader.search import Loaded, closure
from .catalog import Catalog
from .hosts import Hosts


class Role(Enum):
    PROGRAM = "program"
    REQUIRED = "required"  # an extension module, an op library, or a library that the user named
    LIBRARY = "library"  # lib*.so that nothing audited links: for linking, or a plugin
    PLUGIN = "plugin"  # can only be opened with dlopen, by a host that we do not know


@dataclass
class Context:
    files: Files
    environment: Mapping[str, str]
    families: Families
    catalog: Catalog
    tool: str
    audited: Mapping[ElfFile, str]
    kept_folders: Sequence[str] = ()  # the audited trees, which outlast a build tree that holds them
    may_be_absent: Sequence[str] = ()
    binder: Binder = field(default_factory=Binder)
    causes: Causes = field(default_factory=Causes)
    diagnosed: set[object] = field(default_factory=set)

    @cached_property
    def hosts(self) -> Hosts:
        return Hosts(self.audited)

    def is_new(self, *key: object) -> bool:
        """Most libraries show up in many processes, with the same fault in each."""
        known = key in self.diagnosed
        self.diagnosed.add(key)
        return not known


@dataclass
class Subject:
    """One file, loaded as its users will load it."""

    process: Process
    root: Loaded
    role: Role
    python_is_unknown: bool = False  # Python's own symbols cannot be judged

    @cached_property
    def objects(self) -> list[Loaded]:
        return list(self.root.scope) if self.role is Role.PROGRAM else closure(self.root)

    @property
    def must_load(self) -> bool:
        return self.role in (Role.PROGRAM, Role.REQUIRED)

    @property
    def dlopen_severity(self) -> str:
        """For faults that only dlopen meets: a library may be meant for linking."""
        return WARNING if self.role is Role.LIBRARY else ERROR

    def sites(self, context: Context, loaded: Loaded, references: Iterable[Reference] = ()) -> tuple[Site, ...]:
        path = context.audited.get(loaded.file, loaded.path)
        user = "" if loaded.file in context.audited or loaded is self.root else self.root.path
        return tuple(Site(path, reference.text, user) for reference in references) or (Site(path, "", user),)


def short(path: str) -> str:
    return os.path.basename(path)


def why(loaded: Loaded) -> str:
    """The rule by which this copy won."""
    _, via, owner = loaded.place
    rule = {
        "default": "a default folder",
        "dlopen": "its path",
        "path": "its path",
        "interpreter": "the program header",
    }.get(via, via)
    return f"from the {via} of {short(owner)}" if owner else f"from {rule}"
