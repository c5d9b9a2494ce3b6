"""library-too-old: a needed symbol version is absent, and there is no better copy."""

import os
from typing import NamedTuple

from ....binary.loader.glibc import is_glibc
from ....binary.loader.search import Loaded
from ....findings.remedy import RebuildAgainst, UseNewer
from .unbound import Diagnosis, Unbound


class TooOld(NamedTuple):
    real_path: str


def diagnose(unbound: Unbound) -> Diagnosis:
    faults = []
    for needed_name, library in unbound.loaded.needs.items():
        if not isinstance(library, Loaded):
            continue
        absent = [need.version for need in unbound.versions if need.library is library]
        references = [
            reference
            for reference in unbound.references
            if reference.version
            and reference.version.library == needed_name
            and (reference.version in absent or library.file.symbols.defines(reference.name))
        ]
        if not (absent or references):
            continue
        name, versions = os.path.basename(needed_name), [*absent, *(reference.version for reference in references)]
        remedies = (RebuildAgainst(library.path),) if is_glibc(name) else (UseNewer(name), RebuildAgainst(library.path))
        faults.append(
            unbound.fault(
                "library-too-old",
                TooOld(unbound.installation.files.real(library.path)),
                references,
                name,
                remedies,
                versions=sorted({version.name.decode(errors="replace") for version in versions if version}),
                loaded=library.path,
                rule=library.search_rule,
            )
        )
        unbound = unbound.without(references)
    return faults, unbound
