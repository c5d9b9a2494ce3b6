"""cuda-version: a file links the runtime of another CUDA major version than torch's."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ....findings.fault import Fault
from ....findings.remedy import RebuildAgainst
from ....host.python.process import IMPORT_TORCH
from ...installation.installation import Installation
from ...installation.subject import Subject

RUNTIME_SONAME = re.compile(r"libcudart(?:-\w+)?\.so\.(\d+).*")


class OtherCudaMajor(NamedTuple):
    ours: str
    torchs: str


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    """Two runtimes can coexist in one process, so this is only a risk."""
    for loaded in subject.objects:
        needed = loaded.file.needed if loaded.stage != IMPORT_TORCH else ()
        for ours in filter(None, map(RUNTIME_SONAME.fullmatch, needed)):
            from_torch = (library for library in subject.process.objects if library.stage == IMPORT_TORCH)
            for runtime in from_torch:
                torchs = RUNTIME_SONAME.fullmatch(runtime.file.soname or "")
                if torchs and torchs[1] != ours[1]:
                    cause, remedy = OtherCudaMajor(ours[1], torchs[1]), RebuildAgainst(runtime.path)
                    yield Fault("cuda-version", cause, (remedy,), loaded.path, library=ours[0])
