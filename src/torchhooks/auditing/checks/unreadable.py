"""unreadable-file: a needed library exists, but cannot be loaded."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...binary.loader.files import Files, Unusable
from ...findings.fault import Fault, not_checked
from ..installation.installation import Installation
from ..installation.subject import Subject, absent_needs


class Unreadable(NamedTuple):
    real_path: str


def unreadable(files: Files, path: str) -> Fault:
    """Returns the fault of a file that exists and is no usable binary."""
    file = files.read(path)
    assert isinstance(file, Unusable)
    if file.kind in ("denied", "too-large"):
        return not_checked("unreadable" if file.kind == "denied" else "too_large", file.reason, path)
    return Fault("unreadable-file", Unreadable(files.real(path)), file=path, facts={"reason": file.reason})


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    for loaded in subject.objects:
        for absent in absent_needs(loaded):
            if absent.path and not installation.is_expected_absent(absent.name):
                tidy = os.path.normpath(absent.path)
                fault = unreadable(installation.files, tidy if installation.files.read(tidy) else absent.path)
                user = installation.path_of.get(loaded.file, "")
                yield replace(fault, user=user, facts={**fault.facts, "needed_by": loaded.path})
