"""library-too-old: a needed symbol version is absent, and there is no better copy."""

from __future__ import annotations

from ..elf.symbols import Reference
from ..findings import ERROR, Finding
from ..knowledge.fixes import few, fix
from ..loader.binding import AbsentVersion
from ..loader.search import Loaded
from .catalog import without
from .context import Context, Subject, short, why


def claim(
    context: Context, subject: Subject, loaded: Loaded, references: list[Reference], versions: list[AbsentVersion]
) -> list[Reference]:
    for name, library in loaded.needs.items():
        if not isinstance(library, Loaded):
            continue
        absent = [each.version for each in versions if each.library is library]
        claimed = [
            reference
            for reference in references
            if reference.version
            and reference.version.library == name
            and (reference.version in absent or library.file.symbols.defines(reference.name))
        ]
        if not (absent or claimed):
            continue
        needed = {
            version.name.decode(errors="replace") for version in [*absent, *(r.version for r in claimed)] if version
        }
        finding = Finding(
            "library-too-old",
            ERROR,
            f"{short(loaded.path)} needs version {few(sorted(needed))} of {short(name)}, which this copy lacks",
            fix(context.tool, "newer", library=short(name)),
            subject.sites(context, loaded, claimed),
            (("loads", f"{library.path}  {why(library)}"),),
        )
        context.causes.add(context.files.real(library.path), finding)
        references = without(references, claimed)
    return references
