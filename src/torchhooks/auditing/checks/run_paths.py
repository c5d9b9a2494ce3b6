"""unsafe-rpath: an RPATH or RUNPATH leads into the build tree, or depends on the working directory."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from ...findings.fault import Fault
from ...host.files import is_within
from ..installation.installation import Installation
from ..installation.subject import Subject

_ANCHORS = ("$ORIGIN", "${ORIGIN}")


class RelativeRunPath(NamedTuple):
    """An entry is empty or relative."""


class RelativeRunPathInWheel(NamedTuple):
    """The same in a prebuilt wheel, which a site cannot link again."""


class RunPathIntoBuild(NamedTuple):
    """An entry leads into the build tree."""


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    path, run_path = subject.path, subject.file.runpath or subject.file.rpath
    if not run_path or path not in installation.audited:
        return
    for entry in run_path.split(":"):
        if not entry.startswith(("/", *_ANCHORS)):
            cause = RelativeRunPathInWheel() if installation.prebuilt_wheel(path) else RelativeRunPath()
            yield Fault("unsafe-rpath", cause, file=path, facts={"entry": repr(entry)})
        elif any(_leads_into(installation, subject, entry, build) for build in installation.build_folders):
            yield Fault("unsafe-rpath", RunPathIntoBuild(), file=path, facts={"entry": entry})


def _leads_into(installation: Installation, subject: Subject, entry: str, build: str) -> bool:
    files = installation.files
    if entry.startswith(_ANCHORS):
        if is_within(files.real(subject.path), build):
            return False  # a file that lies in the build tree itself moves with its $ORIGIN
        entry = installation.system.search_for(subject.file.machine).expand(entry, os.path.dirname(subject.path))
    folder = files.real(entry)
    return is_within(folder, build) and not any(is_within(folder, kept) for kept in installation.kept_folders)
