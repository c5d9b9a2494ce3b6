"""One audited file with its faults, as it passes from the checks to the trial."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ...findings.fault import Fault
from ...findings.severity import Role
from ...host.python.modules import dotted_name, is_module
from .installation import Installation
from .subject import Subject


class NoAlternativeLoads(NamedTuple):
    folder: str


class CheckedFile(NamedTuple):
    path: str
    subject: Subject | None  # None for a file that cannot be read
    faults: tuple[Fault, ...]
    is_spare: bool = False  # an alternative that is not needed, or a build for another Python

    @property
    def load_faults(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.prevents_loading]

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

    def with_role(self, role: Role, installation: Installation) -> CheckedFile:
        """Gives a file that was taken to be required a lesser role, and says what would fail."""
        fails = self.statement(installation)
        return self.with_load_faults(
            replace(fault, role=role, fails=fails) if fault.is_failure else fault for fault in self.load_faults
        )
