"""static-tls: an initial-exec TLS block is too big, or too aligned, for dlopen."""

from __future__ import annotations

from fnmatch import fnmatchcase

from ..findings import Finding
from ..knowledge import table
from ..knowledge.families import link_name
from ..knowledge.fixes import set_variable
from ..loader.tls import OPTIONAL_TUNABLE, overflows
from .context import Context, Subject, short


def check(context: Context, subject: Subject) -> None:
    for overflow in overflows(subject.process):
        library, tls = overflow.library, overflow.library.file.tls
        if library not in subject.objects:
            continue
        if overflow.too_aligned:
            problem = f"is aligned to {tls.alignment} bytes, and dlopen allows {overflow.alignment}"
            cure = set_variable(context.tool, "LD_PRELOAD", library.path.removeprefix(context.files.root or ""))
        else:
            problem = f"takes {tls.size} bytes, and dlopen has at most {overflow.free} left"
            cure = set_variable(context.tool, "GLIBC_TUNABLES", f"{OPTIONAL_TUNABLE}={overflow.optional_needed}")
        known = table("libraries")["static_tls"].items()
        avoid = next(
            (advice for pattern, advice in known if fnmatchcase(link_name(library.path), pattern)),
            "compile it with -ftls-model=global-dynamic",
        )
        finding = Finding(
            "static-tls",
            subject.dlopen_severity,
            f"{short(library.path)} cannot be loaded with dlopen: its initial-exec TLS block {problem}",
            f"{cure}; or {avoid}",
            subject.sites(context, library),
        )
        context.causes.add(library.path, finding)
