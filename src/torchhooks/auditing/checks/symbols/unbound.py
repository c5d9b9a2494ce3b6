"""The symbols and versions that one loaded file lacks. Each diagnosis removes those that it explains."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from ....binary.elf.symbols import Reference
from ....binary.loader.binding import AbsentVersion
from ....binary.loader.search import Loaded
from ....findings.fault import Cause, Fault
from ....findings.remedy import Advice, Remedy
from ...installation.catalog import without
from ...installation.installation import Installation
from ...installation.subject import Subject


class Unbound(NamedTuple):
    installation: Installation
    subject: Subject
    loaded: Loaded
    references: tuple[Reference, ...]
    versions: tuple[AbsentVersion, ...]

    def without(self, references: Iterable[Reference], versions: Iterable[AbsentVersion] = ()) -> Unbound:
        gone = list(versions)
        return self._replace(
            references=tuple(without(self.references, references)),
            versions=tuple(version for version in self.versions if version not in gone),
        )

    def fault(
        self,
        code: str,
        cause: Cause,
        references: Iterable[Reference],
        library: str = "",
        remedies: tuple[Remedy, ...] = (Advice(rebuilds=True),),
        **facts: Any,
    ) -> Fault:
        return Fault(
            code, cause, remedies, self.loaded.path, tuple(reference.text for reference in references), library, facts
        )


# The faults that one diagnosis found, and what is left for the next to explain.
Diagnosis = tuple[list[Fault], Unbound]
