"""What can be done about a fault, as data. knowledge/remedies.toml words each kind for each tool."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol


class PackageName(NamedTuple):
    """A package, which EasyBuild and Spack may each spell differently."""

    name: str
    easybuild: str = ""
    spack: str = ""


class Advice(NamedTuple):
    """A step that is the same under every tool. Its text is in the cause's row, under the key `topic`."""

    topic: str = "advice"
    rebuilds: bool = False  # whether it takes compiling or linking the faulty file again


class Link(NamedTuple):
    libraries: tuple[str, ...]  # as they follow -l
    package: PackageName
    cmake_target: str = ""
    archives: tuple[str, ...] = ()  # those of the libraries that are static


class LinkWith(NamedTuple):
    flag: str


class AddRunPath(NamedTuple):
    entries: tuple[str, ...]


class Recompile(NamedTuple):
    flag: str


class RebuildForTorch(NamedTuple):
    pass


class RebuildAgainst(NamedTuple):
    library: str


class ReplaceWheel(NamedTuple):
    distribution: str
    version: str
    torch: str = ""  # the release that a replacement must be built for


class UseTorch(NamedTuple):
    requirement: str  # such as ==2.1.2


class AddDependency(NamedTuple):
    libraries: tuple[str, ...]
    package: PackageName | None = None


class MakeRunDependency(NamedTuple):
    package: PackageName
    folder: str


class UseNewer(NamedTuple):
    library: str


class Unload(NamedTuple):
    folder: str
    module: str = ""
    instead: str = ""  # a directory with a copy that would do


class PrependLibraryPath(NamedTuple):
    folder: str


class SetVariable(NamedTuple):
    name: str
    value: str


class SetBuildVariable(NamedTuple):
    name: str
    value: str


class SetGpus(NamedTuple):
    capabilities: tuple[str, ...] = ("8.0", "9.0")


class SetAmdGpus(NamedTuple):
    targets: tuple[str, ...] = ("gfx90a",)


class UseToolkit(NamedTuple):
    exactly: str = ""
    at_least: str = ""
    at_most: str = ""  # the last release known to work ...
    older_than: str = ""  # ... and the first that does not


class IgnoreUserSite(NamedTuple):
    folder: str
    distributions: tuple[str, ...] = ()  # those in the user site that are involved in the failure


class LeaveFolder(NamedTuple):
    folder: str


class UnsetVariable(NamedTuple):
    name: str


class LoadModule(NamedTuple):
    words: tuple[str, ...]  # the arguments of `module`
    wanted_by: str


class InstallOwn(NamedTuple):
    requirement: str


class AskSite(NamedTuple):
    installation: str


class AddFlags(NamedTuple):
    variables: tuple[str, ...]
    flags: tuple[str, ...]


class ReplaceFlag(NamedTuple):
    old: str
    new: str
    variable: str = ""  # in which the build got it


class EditBuildFiles(NamedTuple):
    paths: tuple[str, ...]  # below the top of the source
    old: str
    new: str
    command: str  # which makes the edit where the source lies now


class RemoveCmakeCache(NamedTuple):
    path: str
    in_source: str  # its path below the top of the source


class Together(NamedTuple):
    """Remedies that only help if all are made."""

    parts: tuple[Any, ...]


class Remedy(Protocol):
    """Any of the NamedTuples above."""

    def __iter__(self) -> Iterator[Any]: ...

    def _asdict(self) -> dict[str, Any]: ...


_REBUILDS = (Link, LinkWith, AddRunPath, Recompile, RebuildForTorch, RebuildAgainst)


def rebuilds(remedy: Remedy) -> bool:
    """Whether the remedy needs the faulty file's source, which a prebuilt wheel does not have."""
    return remedy.rebuilds if isinstance(remedy, Advice) else isinstance(remedy, _REBUILDS)


def kind_of(remedy: Remedy) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "-", type(remedy).__name__).lower()


def as_data(remedy: Remedy) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, PackageName):
            return value.name
        if isinstance(value, tuple):
            return [item if isinstance(item, str) else kind_of(item) for item in value]
        return value

    fields = {} if isinstance(remedy, Advice) else remedy._asdict()
    return {"kind": kind_of(remedy), **{name: plain(value) for name, value in fields.items() if value}}
