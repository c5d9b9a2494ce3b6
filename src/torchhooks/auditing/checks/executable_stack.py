"""executable-stack: glibc 2.41 and later refuse to dlopen a library that asks for one."""

from collections.abc import Iterator
from typing import NamedTuple

from ...binary.loader.process import STARTUP, Process
from ...binary.loader.tls import tunable
from ...findings.fault import Fault
from ...findings.remedy import Advice, LinkWith
from ..installation.installation import Installation
from ..installation.subject import Subject

_FIRST_TO_REFUSE = (2, 41)
_FORCED = 2


class ExecutableStack(NamedTuple):
    is_allowed_here: bool


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    for loaded in subject.objects:
        if loaded.file.executable_stack and loaded.stage != STARTUP:
            refused = subject.is_opened_with_dlopen and _refuses(subject.process)
            remedies = (LinkWith("-Wl,-z,noexecstack"), Advice())
            yield Fault("executable-stack", ExecutableStack(not refused), remedies, loaded.path)


def _refuses(process: Process) -> bool:
    is_forced = tunable(process.search.environment, "glibc.rtld.execstack", 1) == _FORCED
    is_executable_already = is_forced or any(loaded.file.executable_stack for loaded in process.batches[0])
    return process.search.glibc.release >= _FIRST_TO_REFUSE and not is_executable_already
