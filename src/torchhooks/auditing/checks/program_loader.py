"""The dynamic loader that a file needs is not on this system."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ...binary.elf.dynamic import ElfFile
from ...binary.loader.process import System
from ...findings.fault import Fault
from ...findings.severity import Grade
from ..installation.installation import Installation
from ..installation.subject import Subject


class LoaderNotFound(NamedTuple):
    loader: str


def is_static(file: ElfFile) -> bool:
    return file.is_program and file.interpreter is None


def has_loader(system: System, file: ElfFile) -> bool:
    return system.has_loader(file.machine, file.interpreter if file.is_program else None)


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    path, file = subject.path, subject.file
    if is_static(file) or has_loader(installation.system, file):
        return
    if file.interpreter and installation.system.has_loader(file.machine):
        # Packages ship helpers for other systems, such as musl's, beside their own.
        is_meant = path in installation.named or os.path.dirname(path).endswith("/bin")
        name = os.path.basename(file.interpreter)
        grade = Grade.DERIVED if is_meant else Grade.GUESSED
        yield Fault("missing-library", LoaderNotFound(file.interpreter), file=path, library=name, grade=grade)
    else:
        yield installation.foreign_file(path, file.machine)
