"""One audited file with its faults, as it passes from the checks through the trial."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ...findings.fault import Fault
from ...findings.roles import FileFacts
from ...host.python.modules import dotted_name, is_module
from .installation import Installation
from .subject import Subject


class NoAlternativeLoads(NamedTuple):
    folder: str


class CheckedFile(NamedTuple):
    path: str
    subject: Subject | None  # None for a file that cannot be read
    faults: tuple[Fault, ...]
    known: FileFacts = FileFacts()  # what the steps so far have learnt; file_facts.py adds the rest

    @property
    def load_faults(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.prevents_loading]

    @property
    def cannot_load(self) -> bool:
        return any(fault.is_failure for fault in self.load_faults)

    def knowing(self, **facts: bool) -> CheckedFile:
        return self._replace(known=replace(self.known, **facts))

    def with_load_faults(self, faults: Iterable[Fault]) -> CheckedFile:
        return self._replace(faults=(*faults, *(fault for fault in self.faults if not fault.prevents_loading)))

    def changed(self, **changes: Any) -> CheckedFile:
        """Returns a copy with these changes to each fault that prevents loading."""
        return self.with_load_faults(replace(fault, **changes) for fault in self.load_faults)

    def statement(self, installation: Installation) -> str:
        """Describes what a user would do to load this file, such as `import p.fast`."""
        name = dotted_name(self.path, installation.packages.import_folder(self.path))
        if name and (self.subject is None or is_module(self.path, self.subject.file)):
            return f"import {name}"
        verb = "running" if self.subject and self.subject.file.is_program else "loading"
        return f"{verb} {os.path.basename(self.path)}"
