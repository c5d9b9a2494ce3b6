"""duplicate-runtime: two OpenMP runtimes, or two protobufs, in one process."""

from __future__ import annotations

from ..findings import WARNING, Finding
from ..knowledge import table
from ..knowledge.families import link_name
from .context import Context, Subject, short


def check(context: Context, subject: Subject) -> None:
    for runtime, names in table("libraries")["runtimes"].items():
        copies = [each for each in subject.process.objects if link_name(each.path) in names]
        if len(copies) < 2 or not any(each in subject.objects for each in copies):
            continue
        details = tuple(
            ("loads", each.path + (f"  for {short(each.parent.path)}" if each.parent else "")) for each in copies
        )
        finding = Finding(
            "duplicate-runtime",
            WARNING,
            f"one process gets {len(copies)} {runtime} runtimes, which can crash it or slow it down",
            f"build the libraries named against the same {runtime}",
            subject.sites(context, subject.root),
            details,
        )
        context.causes.add(runtime, finding)
