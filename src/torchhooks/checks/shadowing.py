"""shadowed-library: the copy that wins lacks what a copy that lost has."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator

from ..elf.symbols import Reference
from ..findings import ERROR, Finding
from ..knowledge.fixes import few, fix, module_of, set_variable
from ..loader.binding import AbsentVersion
from ..loader.process import STARTUP
from ..loader.search import Loaded, Place, closure
from .catalog import without
from .context import Context, Subject, short, why


def claim(
    context: Context, subject: Subject, loaded: Loaded, references: list[Reference], versions: list[AbsentVersion]
) -> tuple[list[Reference], list[AbsentVersion]]:
    """Reports what a losing copy would have satisfied, and returns the rest."""
    for winner in closure(loaded)[1:]:
        wanted_versions = [each for each in versions if each.library is winner]
        best: tuple[int, Place, list[Reference], list[AbsentVersion]] | None = None
        for place in _losers(context, subject, loaded, winner) if references or wanted_versions else ():
            file = context.files.elf(place.path)
            if file is None or file is winner.file or file.machine != winner.file.machine:
                continue
            if any(each.version.name not in file.defined_versions for each in wanted_versions):
                continue
            satisfied = file.symbols.satisfied(references)
            score = len(satisfied) + len(wanted_versions)
            if score > (best[0] if best else 0):
                best = (score, place, satisfied, wanted_versions)
        if best:
            _report(context, subject, loaded, winner, *best[1:])
            references = without(references, best[2])
            versions = [each for each in versions if each not in wanted_versions]
    return references, versions


def _losers(context: Context, subject: Subject, loaded: Loaded, winner: Loaded) -> Iterator[Place]:
    process = subject.process
    requesters = [each for each in subject.objects if winner in each.needs.values()]
    for name in dict.fromkeys([short(winner.name), winner.file.soname or short(winner.name)]):
        for requester in dict.fromkeys([loaded, *requesters]):
            yield from process.search.places(name, requester, process.program)
        for path in context.catalog.copies(name, winner.file.machine, deep=subject.must_load):
            yield Place(path, "")


def _report(
    context: Context,
    subject: Subject,
    loaded: Loaded,
    winner: Loaded,
    loser: Place,
    references: list[Reference],
    versions: list[AbsentVersion],
) -> None:
    wanted = os.path.normpath(loser.path)
    earlier = winner.stage != loaded.stage and winner.place.via != "LD_PRELOAD"
    reason = why(winner)
    if earlier:
        reason += f", loaded earlier by {'the program' if winner.stage == STARTUP else winner.stage}"
    elif loser.via and loser.via != winner.place.via:
        reason += f", which beats {'the default folders' if loser.via == 'default' else loser.via}"
    details = [("loads", f"{winner.path}  {reason}"), ("wanted", f"{wanted}  has what is needed")]
    if versions:
        details.insert(
            0, ("lacks", "version " + few([each.version.name.decode(errors="replace") for each in versions]))
        )
    finding = Finding(
        "shadowed-library",
        ERROR,
        f"{short(loaded.path)} gets a {short(winner.file.soname or winner.name)} that lacks what it needs",
        _fix(context, winner, wanted, loaded, earlier),
        subject.sites(context, loaded, references),
        tuple(details),
        {"loaded": winner.path, "wanted": wanted},
    )
    context.causes.add(context.files.real(winner.path), finding)


def _fix(context: Context, winner: Loaded, wanted: str, loaded: Loaded, earlier: bool) -> str:
    folder, losing_folder = os.path.dirname(wanted), os.path.dirname(winner.path)
    if winner.place.via == "LD_PRELOAD":
        return f"take {winner.path} out of LD_PRELOAD, or preload {wanted} instead"
    if winner.place.via == "LD_LIBRARY_PATH":
        module = module_of(winner.path, context.environment)
        unload = f"unload {module}" if module else f"take {losing_folder} out of LD_LIBRARY_PATH"
        return fix(context.tool, "unload", unload=unload, folder=folder, loser=module or losing_folder)
    if earlier:
        preload = set_variable(context.tool, "LD_PRELOAD", wanted)
        return f"a process holds one copy: rebuild {short(loaded.path)} against {winner.path}, or {preload}"
    if winner.place.owner:
        return f"put {folder} before {losing_folder} in the {winner.place.via} of {winner.place.owner}"
    return fix(context.tool, "reach_own", file=short(loaded.path), folder=folder, quoted=shlex.quote(folder))
