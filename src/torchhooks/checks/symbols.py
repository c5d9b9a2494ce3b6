"""Undefined symbols: each goes to the first cause that fits it."""

from __future__ import annotations

import re

from ..elf.symbols import Reference
from ..knowledge import table
from ..loader.binding import absent_versions
from ..loader.search import Absent, Loaded
from .catalog import without
from .context import Context, Subject
from .missing import absent_needs

PYTHON_SYMBOL = (b"Py", b"_Py")


def unexplained(context: Context, subject: Subject, loaded: Loaded) -> list[Reference]:
    """What stays unresolved, less what an unknown Python or the absent GPU driver will define."""
    references = context.binder.unresolved(loaded)
    if not references:
        return []
    drivers = table("libraries")["driver"]
    absent = {need.name for each in loaded.scope for need in each.needs.values() if isinstance(need, Absent)}
    excused = [drivers[name] for name in absent if name in drivers]
    return [
        reference
        for reference in references
        if not (subject.python_is_unknown and reference.name.startswith(PYTHON_SYMBOL))
        and not any(re.match(pattern, reference.text) for pattern in excused)
    ]


def check(context: Context, subject: Subject) -> None:
    for loaded in subject.objects:
        if not context.is_new("bound", loaded, subject.role, subject.python_is_unknown):
            continue
        references, versions = unexplained(context, subject, loaded), absent_versions(loaded)
        if references and any(absent_needs(each) for each in subject.objects):
            # The absent library may define any symbol that is not tied to a loaded one.
            references = [
                each
                for each in references
                if each.version and isinstance(loaded.needs.get(each.version.library), Loaded)
            ]
        if not (references or versions):
            continue
        if not context.is_new("symbols", loaded.file, tuple(references), len(versions), subject.role):
            continue
        from . import abi, shadowing, too_old, underlinking  # a clean audit is spared their import

        references, versions = shadowing.claim(context, subject, loaded, references, versions)
        if not subject.must_load:
            references = without(references, underlinking.claim_for_host(context, references))
        references = abi.claim_twins(context, subject, loaded, references)
        references = too_old.claim(context, subject, loaded, references, versions)
        underlinking.claim_rest(context, subject, loaded, references)
