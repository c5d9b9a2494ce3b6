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
    if installation.build_folders:
        yield from _found_only_in_the_build_tree(installation, subject)
    path, run_path = subject.path, subject.file.runpath or subject.file.rpath
    if not run_path or path not in installation.audited:
        return
    for entry in run_path.split(":"):
        if not entry.startswith(("/", *_ANCHORS)):
            cause = RelativeRunPathInWheel() if installation.prebuilt_wheel(path) else RelativeRunPath()
            yield Fault("unsafe-rpath", cause, file=path, facts={"entry": repr(entry)})
        elif any(_leads_into(installation, subject, entry, build) for build in installation.build_folders):
            yield Fault("unsafe-rpath", RunPathIntoBuild(), file=path, facts={"entry": entry, "is_unused": True})


def _leads_into(installation: Installation, subject: Subject, entry: str, build: str) -> bool:
    files = installation.files
    if entry.startswith(_ANCHORS):
        if is_within(files.real(subject.path), build):
            return False  # a file that lies in the build tree itself moves with its $ORIGIN
        entry = installation.system.search_for(subject.file.machine).expand(entry, os.path.dirname(subject.path))
    return _will_be_removed(installation, entry)


def _will_be_removed(installation: Installation, path: str) -> bool:
    real = installation.files.real(path)
    is_kept = any(is_within(real, kept) for kept in installation.kept_folders)
    return not is_kept and any(is_within(real, build) for build in installation.build_folders)


def _found_only_in_the_build_tree(installation: Installation, subject: Subject) -> Iterator[Fault]:
    """Yields a fault for each library that the file will no longer find once the build tree is gone."""
    for library in subject.objects:
        user = library.parent
        if user is None or library.place.via not in ("RPATH", "RUNPATH") or user.file not in installation.path_of:
            continue
        if not _will_be_removed(installation, library.path):
            continue
        places = subject.process.search.places(library.name, user, subject.process.program)
        copies = [place.path for place in places if installation.files.elf(place.path)]
        if package := installation.packages.holding(subject.path):  # it may open its own copy first
            own = (path for path in package.libraries if os.path.basename(path) == library.name)
            copies += filter(package.may_open, own)
        if all(_will_be_removed(installation, path) for path in copies):
            facts = {"entry": os.path.dirname(library.path)}
            yield Fault("unsafe-rpath", RunPathIntoBuild(), file=user.path, library=library.name, facts=facts)
