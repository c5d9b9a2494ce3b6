"""shadowed-library: the copy of a library that the loader picks lacks symbols that another copy has."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from typing import NamedTuple

from ....binary.elf.symbols import Reference
from ....binary.loader.binding import AbsentVersion
from ....binary.loader.process import STARTUP
from ....binary.loader.search import Loaded, Place, closure
from ....findings.fault import Fault
from ....findings.remedy import AddRunPath, Advice, PrependLibraryPath, RebuildAgainst, Remedy, SetVariable, Unload
from ....host.python.process import IMPORT_TORCH
from ...installation.installation import module_of
from .unbound import Diagnosis, Unbound

log = logging.getLogger(__name__)


class Shadowed(NamedTuple):
    winner: str  # its real path


def diagnose(unbound: Unbound) -> Diagnosis:
    faults = []
    for winner in closure(unbound.loaded)[1:]:
        versions = [absent for absent in unbound.versions if absent.library is winner]
        is_lacking = (unbound.references or versions) and not _is_part_of_the_imported_torch(unbound, winner)
        better = _better_copy(unbound, winner, versions) if is_lacking else None
        if better:
            place, references = better
            faults.append(_fault(unbound, winner, place, references, versions))
            unbound = unbound.without(references, versions)
    return faults, unbound


def _is_part_of_the_imported_torch(unbound: Unbound, winner: Loaded) -> bool:
    """Whether the library is the imported torch's own. Another torch's copy cannot replace it, whatever it defines."""
    family = unbound.installation.families.of_library(winner.path)
    return bool(
        family and family.is_torch and winner.stage == IMPORT_TORCH and winner.place.via in ("RPATH", "RUNPATH")
    )


def _better_copy(
    unbound: Unbound, winner: Loaded, versions: list[AbsentVersion]
) -> tuple[Place, list[Reference]] | None:
    """Returns the copy that defines most of the missing symbols and would itself load, with those symbols."""
    installation, offers = unbound.installation, []
    for place in dict.fromkeys(_losers(unbound, winner)):
        file = installation.files.elf(place.path)
        if file is None or file is winner.file or file.machine != winner.file.machine:
            continue
        if installation.families.is_torch(place.path) and place.path.startswith(("/usr/lib", "/lib")):
            continue  # the system's torch is no substitute for the one that the software was built with
        satisfied = file.symbols.satisfied(unbound.references)
        log.debug("%s lost to %s, and has %d of the symbols lacking", place.path, winner.path, len(satisfied))
        if (satisfied or versions) and all(absent.version.name in file.defined_versions for absent in versions):
            offers.append((place, satisfied))
    offers.sort(key=lambda offer: -len(offer[1]))
    return next((offer for offer in offers if installation.would_load(offer[0].path, unbound.subject)), None)


def _losers(unbound: Unbound, winner: Loaded) -> Iterator[Place]:
    subject, name = unbound.subject, os.path.basename(winner.name)
    requesters = [loaded for loaded in subject.objects if winner in loaded.needs.values()]
    for spelling in dict.fromkeys([name, winner.file.soname or name]):
        for requester in dict.fromkeys([unbound.loaded, *requesters]):
            yield from subject.process.search.places(spelling, requester, subject.process.program)
        for path in unbound.installation.catalog.copies(spelling, winner.file.machine, deep=subject.must_load):
            yield Place(path, "")


def _fault(
    unbound: Unbound, winner: Loaded, loser: Place, references: list[Reference], versions: list[AbsentVersion]
) -> Fault:
    wanted = os.path.normpath(loser.path)
    is_earlier = winner.stage != unbound.loaded.stage and winner.place.via != "LD_PRELOAD"
    beaten = "" if is_earlier or loser.via == winner.place.via else loser.via
    return unbound.fault(
        "shadowed-library",
        Shadowed(unbound.installation.files.real(winner.path)),
        references,
        os.path.basename(winner.file.soname or winner.name),
        remedies_for(winner, wanted, is_earlier, module_of(winner.path, unbound.installation.environment)),
        versions=[absent.version.name.decode(errors="replace") for absent in versions],
        loaded=winner.path,
        wanted=wanted,
        rule=winner.search_rule,
        earlier=(is_earlier and ("the program" if winner.stage == STARTUP else winner.stage)) or "",
        beaten="the default directories" if beaten == "default" else beaten,
        tag=winner.place.via,
        owner=winner.place.owner,
    )


def remedies_for(winner: Loaded, wanted: str, is_earlier: bool, module: str) -> tuple[Remedy, ...]:
    folder = os.path.dirname(wanted)
    if winner.place.via == "LD_PRELOAD":
        return (Advice("preload"),)
    if winner.place.via == "LD_LIBRARY_PATH":
        return Unload(os.path.dirname(winner.path), module, folder), PrependLibraryPath(folder)
    if is_earlier:  # a process holds one copy
        return RebuildAgainst(winner.path), SetVariable("LD_PRELOAD", wanted)
    if winner.place.owner:
        override = PrependLibraryPath(folder) if winner.place.via == "RUNPATH" else SetVariable("LD_PRELOAD", wanted)
        return Advice("reorder", rebuilds=True), override
    return AddRunPath((folder,)), PrependLibraryPath(folder)
