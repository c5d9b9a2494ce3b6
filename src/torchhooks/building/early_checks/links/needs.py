"""Finds symbols that a link line's static libraries need and nothing on the line defines. These are only suspicions."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....auditing.checks.symbols.underlinking import by_family
from ....auditing.installation.catalog import Catalog, without
from ....auditing.installation.families import Families, Family
from ....binary.elf.archive import Archive, read_archive
from ....binary.elf.source import ElfError, Source
from ....binary.elf.symbols import Reference
from ....knowledge import table
from ...cmake.generated import LinkLine
from .command import link_folders
from .inputs import LinkInputs


class Need(NamedTuple):
    archive: str
    references: list[Reference]
    family: Family | None
    providers: list[str]


class Needs:
    def __init__(self, link_inputs: LinkInputs, families: Families, catalog: Catalog) -> None:
        self.link_inputs, self.families, self.catalog = link_inputs, families, catalog
        self._archives: dict[str, tuple[Archive, list[Reference]] | None] = {}
        self._lacking: dict[object, list[Reference]] = {}
        self._satisfied: dict[tuple[str, str], list[Reference]] = {}
        self._providers: dict[object, dict[str, list[Reference]]] = {}

    def of_archive(
        self, line: LinkLine, path: str, available: tuple[str, ...], unbuilt: Sequence[str]
    ) -> Iterator[Need]:
        read = self._archive(path)
        if read is None:
            return
        archive, needs = read
        owner = self.families.of_library(path)
        for family, group in by_family(self.families, self._unmet(path, needs, available)).items():
            if family and any(map(family.has_library, unbuilt)):
                continue
            providers = self._find(line, path, group, family, _needed_by_all(archive, group))
            if family and owner and family.name in owner.requires:
                yield Need(path, group, family, list(providers))
                continue
            for found in [list(providers)] if family and providers else [[provider] for provider in providers]:
                yield Need(path, [reference for provider in found for reference in providers[provider]], family, found)

    def _archive(self, path: str) -> tuple[Archive, list[Reference]] | None:
        if path not in self._archives:
            try:
                with Source(path) as source:
                    archive = read_archive(source, path)
                implicit = re.compile(table("libraries")["toolchain"]["implicit_symbols"].encode())
                names = sorted(frozenset().union(*archive.needs_by_member))
                self._archives[path] = archive, [Reference(name) for name in names if not implicit.match(name)]
            except (OSError, ElfError):
                self._archives[path] = None  # the linker will say what is wrong with it
        return self._archives[path]

    def _unmet(self, path: str, needs: list[Reference], available: tuple[str, ...]) -> list[Reference]:
        if (path, available) not in self._lacking:
            for other in available:
                if (path, other) not in self._satisfied:
                    exports = self.link_inputs.exports_of(other)
                    self._satisfied[path, other] = [found for table in exports for found in table.satisfied(needs)]
            met = (reference for other in available for reference in self._satisfied[path, other])
            self._lacking[path, available] = without(needs, met)
        return self._lacking[path, available]

    def _find(
        self, line: LinkLine, archive: str, references: list[Reference], family: Family | None, thorough: bool
    ) -> dict[str, list[Reference]]:
        folders = (*self.catalog.near_folders, *link_folders(line.words, line.folder), os.path.dirname(archive))
        key = (folders, tuple(references), thorough)
        if key not in self._providers:
            searched = [*folders, *self.link_inputs.folders]
            if not thorough and not family:
                # Reading all of the system's libraries takes seconds, so do that only when a fault is likely.
                implicit = self.link_inputs.project.implicit_folders
                system = [os.path.normpath(folder) for folder in implicit if folder.startswith(("/usr/", "/lib"))]
                searched = [folder for folder in searched if folder not in system]
            paths = [path for path in self.catalog.libraries_in(searched) if not family or family.has_library(path)]
            self._providers[key] = self.catalog.providers(references, paths, None)
        return self._providers[key]


def _needed_by_all(archive: Archive, references: Sequence[Reference]) -> bool:
    names = {reference.name for reference in references}
    return all(not names.isdisjoint(needs) for needs in archive.needs_by_member)
