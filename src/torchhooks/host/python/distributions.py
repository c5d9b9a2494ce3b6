"""Installed distributions: which one a file belongs to, and whether it was built elsewhere.

https://packaging.python.org/en/latest/specifications/recording-installed-packages/
"""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from ...binary.loader.files import Files
from ..files import is_within, read_text
from .interpreter import SITE_FOLDER
from .packages import Packages

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_LARGEST_RECORD = 1 << 26
_FOREIGN_TAG = re.compile(r"^Tag: .*(many|musl)linux", re.M)
_LIBRARY_END = re.compile(r"\.so(\.\d+)*(?=\"?,)")
# The lookahead takes a whole name and gives none of it back, which makes the search four times as fast.
_WITHOUT_SUFFIX = re.compile(r"/(?=([^/.,\n\"]+))\1(\.\d+)*(?=\"?,)")
_OF_AN_EXTRA = re.compile(r"""(;|and) *extra *== *["'][^"']+["'] *$""")
_FETCHING_INSTALLERS = ("pip", "uv", "conda", "poetry", "pdm")
# As in 2.1.2+pt23cu121 (the scatter family) and 2.8.3+cu12torch2.8cxx11abiTRUE (flash-attention).
_TORCH_IN_LOCAL_VERSION = re.compile(r"\+.*?(?:pt(\d)(\d+)|torch(\d+)\.(\d+))")


def normal_name(name: str) -> str:
    """Returns one spelling for a package's EasyBuild, Spack and PyPI names."""
    name = re.sub(r"[-_.]+", "-", name.lower()).removeprefix("py-")
    return "torch" if name == "pytorch" else name


def spellings(name: str) -> tuple[str, str]:
    """Returns the name with only its case and separators normalised, and then its `normal_name`."""
    return re.sub(r"[-_.]+", "-", name.lower()), normal_name(name)


def is_met(requirement: Requirement, version: str) -> bool:
    """Also tries the base version, because a torch built from a release's source calls itself 2.1.2a0+git..."""
    from packaging.version import InvalidVersion, Version

    try:
        return any(requirement.specifier.contains(text, True) for text in (version, Version(version).base_version))
    except InvalidVersion:
        return True


class Distribution:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.name, _, version = os.path.splitext(os.path.basename(folder))[0].partition("-")
        self.version = version.partition("-py")[0]  # an .egg-info directory also names its Python

    @cached_property
    def _record(self) -> str:
        return "\n" + read_text(f"{self.folder}/RECORD", _LARGEST_RECORD)

    def installed(self, path: str) -> bool:
        relative = os.path.relpath(path, os.path.dirname(self.folder))
        return f"\n{relative}," in self._record or f'\n"{relative}",' in self._record

    @property
    def files(self) -> set[str]:
        rows = filter(None, csv.reader(self._record.splitlines()))
        return {os.path.normpath(os.path.join(os.path.dirname(self.folder), row[0])) for row in rows}

    @cached_property
    def libraries(self) -> list[str]:
        """The shared libraries and extension modules that RECORD lists in the import directory."""
        home = os.path.dirname(self.folder)
        return [path for path in self.recorded_libraries if is_within(path, home)]

    @cached_property
    def recorded_libraries(self) -> list[str]:
        return self._paths_ending(_LIBRARY_END)

    @property
    def possible_programs(self) -> list[str]:
        """The files without a suffix that RECORD lists. It does not say which are executable."""
        return [path for path in self._paths_ending(_WITHOUT_SUFFIX) if not is_within(path, self.folder)]

    def _paths_ending(self, end: re.Pattern[str]) -> list[str]:
        """Searches RECORD, which is too long to parse for each audit."""
        record, home = self._record, os.path.dirname(self.folder)
        names = (record[record.rfind("\n", 0, hit.start()) + 1 : hit.end()] for hit in end.finditer(record))
        return [os.path.normpath(os.path.join(home, name.strip('"'))) for name in names]

    def has_top_level(self, name: str) -> bool:
        named = read_text(f"{self.folder}/top_level.txt").split()
        return name in named or f"\n{name}/" in self._record or f"\n{name}." in self._record

    def recorded_size(self, path: str) -> int | None:
        start = self._record.find(f"\n{os.path.relpath(path, os.path.dirname(self.folder))},")
        size = self._record[start + 1 :].partition("\n")[0].strip().rpartition(",")[2] if start >= 0 else ""
        return int(size) if size.isdigit() else None

    def pinned_version(self, name_start: str) -> str:
        """Returns the first == pin of a requirement whose name starts so. A regex avoids importing two parsers."""
        pin = rf"^Requires-Dist: {re.escape(name_start)}[\w-]*(?:\[.*?\])? *\(?==([\d.]+)"
        found = re.search(pin, read_text(f"{self.folder}/METADATA"), re.M)
        return found[1] if found else ""

    def provides(self, name: str) -> bool:
        """Whether this distribution installed the module or package of this dotted name."""
        start = "\n" + name.replace(".", "/")
        return any(start + end in self._record for end in ("/__init__.", ".py,", ".so,", ".cpython-", ".abi3."))

    @property
    def loose_sources(self) -> list[str]:
        return [f"{os.path.dirname(self.folder)}/{name}" for name in re.findall(r"\n(\w+\.py),", self._record)]

    def builds_of(self, module: str) -> set[str]:
        """Returns the variants that RECORD lists, such as mpich for MPI.mpich.cpython-311-x86_64-linux-gnu.so."""
        return set(re.findall(rf"/{re.escape(module)}\.(\w+)\.(?:cpython-[\w-]+|abi3)\.so,", self._record))

    def has_binaries_in(self, name: str) -> bool:
        """Whether RECORD lists a .so file below the package `name`, or in a private `_name` module beside it."""
        home = os.path.dirname(self.folder)
        return any(
            path.endswith(".so") and path.startswith((f"{home}/{name}/", f"{home}/_{name}")) for path in self.libraries
        )

    def is_prebuilt(self, build_folders: Sequence[str] = ()) -> bool:
        """Whether it was built elsewhere. PyTorch's wheels have a local build's tag, so the installer counts too."""
        if _FOREIGN_TAG.search(read_text(f"{self.folder}/WHEEL")):
            return True
        try:
            url = str(json.loads(read_text(f"{self.folder}/direct_url.json"))["url"])
        except (ValueError, KeyError, TypeError):  # it came from an index, or from the system's package manager
            return read_text(f"{self.folder}/INSTALLER").lower().startswith(_FETCHING_INSTALLERS)
        path = unquote(urlsplit(url).path)
        return path.endswith(".whl") and not any(is_within(path, folder) for folder in build_folders)

    @cached_property
    def requirement_lines(self) -> list[str]:
        """The requirements as they are written, except those of extras. Every audit reads these, so it is quick."""
        if self.folder.endswith(".egg-info"):
            from importlib.metadata import Distribution as Metadata

            return Metadata.at(self.folder).requires or []
        headers = read_text(f"{self.folder}/METADATA").replace("\r\n", "\n").partition("\n\n")[0]
        return [line for line in re.findall(r"^Requires-Dist: *(.*)", headers, re.M) if not _OF_AN_EXTRA.search(line)]

    def requirements(self, python_version: str = "") -> list[Requirement]:
        """Returns the requirements that hold without any extra, for this release of Python or else for our own."""
        from packaging.requirements import InvalidRequirement, Requirement

        found, markers = [], {"extra": ""}
        if python_version:
            markers.update(python_full_version=python_version, python_version=".".join(python_version.split(".")[:2]))
        for text in self.requirement_lines:
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                continue  # old metadata, which pip ignores too
            if requirement.marker is None or requirement.marker.evaluate(markers):
                found.append(requirement)
        return found

    @property
    def torch_requirement(self) -> str:
        """The torch release that this distribution's metadata says it was built for, such as ==2.1.2."""
        stated = next(
            (str(requirement.specifier) for requirement in self.requirements() if requirement.name.lower() == "torch"),
            "",
        )
        tagged = _TORCH_IN_LOCAL_VERSION.search(self.version)
        if tagged and not stated.startswith("=="):
            return "=={}.{}.*".format(*filter(None, tagged.groups()))
        return stated


class Distributions:
    def __init__(self, files: Files, packages: Packages, import_folders: Sequence[str] = ()) -> None:
        """The distributions in `import_folders` may own libraries outside them, as MKL's wheel does in lib/."""
        self._files, self._packages, self._import_folders = files, packages, import_folders
        self._by_folder: dict[str, list[Distribution]] = {}
        self._names: dict[str, dict[str, Distribution]] = {}

    def in_folder(self, folder: str) -> list[Distribution]:
        if folder not in self._by_folder:
            names = sorted(
                name for name in self._files.names(folder) or () if name.endswith((".dist-info", ".egg-info"))
            )
            self._by_folder[folder] = [Distribution(f"{folder}/{name}") for name in names]
        return self._by_folder[folder]

    def providing(self, folder: str, name: str) -> Distribution | None:
        return next((found for found in self.in_folder(folder) if found.provides(name)), None)

    def first_named(self, name: str, path: Sequence[str]) -> Distribution | None:
        """Returns the distribution of this name that a Python with this search path would use."""
        spelling = spellings(name)[0]
        return next(filter(None, (self._by_name(folder).get(spelling) for folder in path)), None)

    def _by_name(self, folder: str) -> dict[str, Distribution]:
        if folder not in self._names:
            self._names[folder] = {spellings(found.name)[0]: found for found in reversed(self.in_folder(folder))}
        return self._names[folder]

    def owning_package(self, path: str) -> Distribution | None:
        """Returns the distribution of the top-level package that `path` is or lies in. It needs no RECORD."""
        if not os.path.isabs(path):
            return None
        home = self._packages.import_folder(os.path.join(path, "") if os.path.isdir(path) else path)
        top = os.path.relpath(path, home).split("/")[0].partition(".")[0]
        holders = (holder for holder in self.in_folder(home) if holder.has_top_level(top))
        return self.first_named(top, [home]) or next(holders, None)

    @cached_property
    def _owners_of_libraries(self) -> dict[str, Distribution]:
        found = (distribution for folder in self._import_folders for distribution in self.in_folder(folder))
        return {path: distribution for distribution in found for path in distribution.recorded_libraries}

    def owning(self, path: str) -> Distribution | None:
        if not SITE_FOLDER.match(path) and path in self._owners_of_libraries:
            return self._owners_of_libraries[path]
        home = self._packages.import_folder(path)
        # Most distributions are named like their package's directory, which avoids reading the others' records.
        nearest = sorted(self.in_folder(home), key=lambda owner: not path.startswith(f"{home}/{owner.name[:5]}"))
        return next((owner for owner in nearest if owner.installed(path)), None)
