"""executable-stack: glibc 2.41 and later refuse to dlopen a library that asks for one."""

from __future__ import annotations

from ..findings import WARNING, Finding
from ..knowledge.fixes import fix
from ..loader.process import STARTUP
from ..loader.tls import tunable
from .context import Context, Subject, short

_FIRST_TO_REFUSE = (2, 41)
_FORCED = 2


def check(context: Context, subject: Subject) -> None:
    process = subject.process
    for loaded in subject.objects:
        if not loaded.file.executable_stack or loaded.stage == STARTUP:
            continue
        already_executable = tunable(context.environment, "glibc.rtld.execstack", 1) == _FORCED or any(
            each.file.executable_stack for each in process.batches[0]
        )
        refused = process.search.glibc.release >= _FIRST_TO_REFUSE and not already_executable
        finding = Finding(
            "executable-stack",
            subject.dlopen_severity if refused else WARNING,
            f"{short(loaded.path)} asks for an executable stack, which glibc 2.41 and later refuse in dlopen",
            fix(context.tool, "link_flag", flag="-Wl,-z,noexecstack") + ", or run patchelf --clear-execstack on it",
            subject.sites(context, loaded),
        )
        context.causes.add(finding.severity, finding)
