"""duplicate-runtime: two OpenMP runtimes, or two protobufs, in one process."""

from collections.abc import Iterator
from typing import NamedTuple

from ...findings.fault import Fault
from ...knowledge import table
from ..installation.families import link_name
from ..installation.installation import Installation
from ..installation.subject import Subject


class DuplicateRuntime(NamedTuple):
    runtime: str


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    if not subject.load:
        return
    for runtime, names in table("libraries")["runtimes"].items():
        copies = [loaded for loaded in subject.process.objects if link_name(loaded.path) in names]
        if len(copies) < 2 or not any(copy in subject.objects for copy in copies):
            continue
        for copy in copies:
            facts = {"copies": len(copies), "loaded": copy.path, "parent": copy.parent.path if copy.parent else ""}
            cause = DuplicateRuntime(runtime)
            yield Fault("duplicate-runtime", cause, file=subject.path, library=runtime, facts=facts)
