"""Finds which of a plugin's undefined symbols the audited files define, since any of them may be its host."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from ...binary.elf.dynamic import ElfFile
from ...binary.elf.symbols import Reference
from .catalog import without


class Hosts:
    """A host's plugins need much the same symbols, so answers are cached and the last provider is searched first."""

    def __init__(self, files: Iterable[ElfFile]) -> None:
        self._files = list(files)
        self._answers: dict[Reference, bool] = {}

    @cached_property
    def use_dlopen(self) -> bool:
        return any(reference.name == b"dlopen" for file in self._files for reference in file.references)

    def defined(self, references: Sequence[Reference], only_programs: bool) -> list[Reference]:
        pending = [reference for reference in references if reference not in self._answers]
        self._answers.update(dict.fromkeys(pending, False))
        for file in list(self._files):
            if not pending:
                break
            if (file.is_program or not only_programs) and (satisfied := file.symbols.satisfied(pending)):
                self._answers.update(dict.fromkeys(satisfied, True))
                self._files.insert(0, self._files.pop(self._files.index(file)))
                pending = without(pending, satisfied)
        return [reference for reference in references if self._answers[reference]]
