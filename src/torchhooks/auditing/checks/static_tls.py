"""static-tls: an initial-exec TLS block is too big, or too aligned, for dlopen."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ...binary.loader.tls import OPTIONAL_TUNABLE, overflows
from ...findings.fault import Fault
from ...findings.remedy import Advice, Recompile, SetVariable
from ...findings.severity import Grade
from ...knowledge import table
from ..installation.families import link_name
from ..installation.installation import Installation
from ..installation.subject import Subject

_SANITIZERS = ("asan", "hwasan", "lsan", "tsan")  # programs link these, and nothing opens them later


class StaticTls(NamedTuple):
    path: str


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    if not subject.load:
        return
    for overflow in overflows(subject.process):
        path, tls = overflow.library.path, overflow.library.file.tls
        if overflow.library not in subject.objects:
            continue
        if link_name(path) in _SANITIZERS and not subject.is_opened_with_dlopen:
            continue
        facts: dict[str, Any]
        if overflow.too_aligned:
            facts = {"alignment": tls.alignment, "allowed": overflow.alignment}
            cure = SetVariable("LD_PRELOAD", path.removeprefix(installation.files.root or ""))
        else:
            facts = {"size": tls.size, "free": overflow.free}
            cure = SetVariable("GLIBC_TUNABLES", f"{OPTIONAL_TUNABLE}={overflow.optional_needed}")
        known = table("libraries")["static_tls"].items()
        facts["avoid"] = next((advice for pattern, advice in known if fnmatchcase(link_name(path), pattern)), "")
        remedies = (cure, Advice(rebuilds=True) if facts["avoid"] else Recompile("-ftls-model=global-dynamic"))
        grade = Grade.DERIVED if subject.is_opened_with_dlopen else Grade.GUESSED
        yield Fault("static-tls", StaticTls(path), remedies, path, facts=facts, grade=grade)
