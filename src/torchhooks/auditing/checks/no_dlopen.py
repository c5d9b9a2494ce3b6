"""dlopen-refused: a library was linked with -z nodlopen, so glibc loads it only as a program starts."""

from collections.abc import Iterator
from typing import NamedTuple

from ...binary.elf.dynamic import DF_1_NOOPEN
from ...binary.loader.process import STARTUP
from ...findings.fault import Fault
from ...findings.remedy import Advice
from ..installation.installation import Installation
from ..installation.subject import Subject


class LinkedWithNoDlopen(NamedTuple):
    path: str


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    for loaded in subject.objects:
        if loaded.file.flags & DF_1_NOOPEN and subject.is_opened_with_dlopen and loaded.stage != STARTUP:
            yield Fault("dlopen-refused", LinkedWithNoDlopen(loaded.path), (Advice(rebuilds=True),), loaded.path)
