"""Checks libraries that are opened with dlopen after the import: missing, unable to load, or of another release."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ....binary.loader.cpu import is_intel
from ....binary.loader.search import Loaded
from ....findings.fault import Fault
from ....findings.remedy import AddDependency, Advice, PrependLibraryPath
from ....findings.severity import Grade
from ...installation.installation import Installation
from ...installation.subject import Kind, Load, Subject, absent_needs
from .. import missing_library, symbols, unreadable
from .parts import Part, is_beside, is_named_by_its_opener, parts_of
from .releases import release_faults


class PartNotFound(NamedTuple):
    opener: str


class PartOutOfReach(NamedTuple):
    folder: str


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    for loaded in subject.objects:
        if installation.openers.rows_for(loaded.path, loaded.file):
            compute = partial(_faults, installation, subject, loaded)
            yield from installation.remembered(("opened", loaded, subject.must_load, loaded is subject.root), compute)


def _faults(installation: Installation, subject: Subject, opener: Loaded) -> list[Fault]:
    if any(map(absent_needs, subject.objects)):
        return []  # the subject does not load, so it never opens anything
    parts = list(parts_of(installation, subject.process, opener))
    faults = list(release_faults(installation, opener, parts))
    for part in parts:
        if part.loaded is None:
            faults += _absent(installation, subject, part)
        elif not (part.row.own_folder_first or (faults and part.row.same_release)):  # MKL's cannot load alone
            faults += _unloadable(installation, subject, part, part.loaded)
    # For the dependencies of a possible plugin, report only certain failures.
    is_wanted = subject.must_load or opener is subject.root
    return [replace(fault, is_opened_later=True) for fault in faults if fault.is_failure or is_wanted]


def _absent(installation: Installation, subject: Subject, part: Part) -> Iterator[Fault]:
    row, opener = part.row, part.opener
    if row.need == "optional" or installation.is_expected_absent(part.name):
        return
    if is_beside(installation, opener, row.unless_beside) or not is_named_by_its_opener(installation, part):
        return
    beside = os.path.join(os.path.dirname(opener.path), part.name)
    copies = [beside] if installation.files.elf(beside) else []
    copies += installation.catalog.copies(part.name, opener.file.machine, deep=subject.must_load)
    found = next((path for path in copies if installation.would_load(path, subject)), None)
    has_another_way = row.need != "required" or (is_intel() and is_beside(installation, opener, row.intel_can_use))
    # An unknown host may open what lies beside the library first, as torch does.
    grade = Grade.DERIVED if subject.must_load or found != beside else Grade.GUESSED
    facts = {"found": found, "has_another_way": has_another_way}
    fault = partial(Fault, "missing-library", file=opener.path, library=part.name, facts=facts, grade=grade)
    if found:
        folder = os.path.dirname(found)
        yield fault(PartOutOfReach(folder), (PrependLibraryPath(folder), Advice()))
    else:
        is_its_own = row.same_release or row.own_folder_first or part.name.startswith(opener.name.partition(".")[0])
        family = installation.families.of_library(part.name)
        remedy = Advice() if is_its_own else AddDependency((part.name,), family.package_name if family else None)
        yield fault(PartNotFound(opener.path), (remedy,))


def _unloadable(installation: Installation, subject: Subject, part: Part, loaded: Loaded) -> Iterator[Fault]:
    if not part.is_new or installation.binder.loads_cleanly(loaded):
        return
    assert subject.load
    opened = Subject.loaded_as(Kind.EXTENSION, Load(part.process, loaded, subject.load.python_is_unknown))
    found = [fault for module in (missing_library, unreadable, symbols) for fault in module.check(installation, opened)]
    if found and is_named_by_its_opener(installation, part):
        for fault in found:
            yield replace(fault, is_only_a_risk=part.row.need != "required", consequence="opened")
