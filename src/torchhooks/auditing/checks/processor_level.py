"""abi-mismatch: a file is marked as needing a higher x86-64 level than this processor has, so glibc refuses it."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ...binary.loader.cpu import cpu_for
from ...findings.fault import Fault
from ...findings.remedy import Advice
from ...host.files import read_bytes
from ..installation.installation import Installation
from ..installation.subject import Subject

_GLIBCS_MESSAGE = b"CPU ISA level is lower"  # from 2.33 on


class LevelTooHigh(NamedTuple):
    needed: int
    present: int


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    if installation.files.root or os.uname().machine != "x86_64":  # the processor that will run it is not known
        return
    present = len(cpu_for("x86_64").levels) + 1
    for loaded in (library for library in subject.objects if library.file.needed_levels >> present):
        if _GLIBCS_MESSAGE in read_bytes(loaded.glibc.path):
            cause = LevelTooHigh(loaded.file.needed_levels.bit_length(), present)
            yield Fault("abi-mismatch", cause, (Advice(rebuilds=True),), loaded.path)
