"""Resolves the names that a library passes to dlopen, as the loader would."""

from __future__ import annotations

import fnmatch
import logging
import os
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ....binary.elf.source import ElfError, Source
from ....binary.elf.strings import first_matching
from ....binary.loader.process import Process
from ....binary.loader.search import Loaded
from ....gpu.cuda.cudnn import release_of
from ...installation.installation import Installation
from ...installation.openers import Opener

_STAGE = "a library, as it runs"

log = logging.getLogger(__name__)


class Part(NamedTuple):
    row: Opener
    opener: Loaded
    listed: str  # the row's name or glob
    name: str  # the last name that was tried
    loaded: Loaded | None
    process: Process
    is_new: bool = True  # the process did not have it already


def parts_of(installation: Installation, process: Process, opener: Loaded) -> Iterator[Part]:
    """Yields the libraries that `opener` opens, recursively. Each is loaded alone, as a program may need only one."""
    queue, seen = [(process, opener)], {opener.file}
    for base, library in queue:
        for row in installation.openers.rows_for(library.path, library.file):
            for listed in row.names:
                for name in _names(installation, base, library, listed, row.need):
                    part = _open(installation, base, Part(row, library, listed, name, None, base))
                    log.debug("%s opens %s: %s", library.path, part.name, part.loaded and part.loaded.path)
                    yield part
                    if part.loaded and part.loaded.file not in seen and (part.is_new or row.same_release):
                        seen.add(part.loaded.file)
                        queue.append((part.process, part.loaded))


def _names(installation: Installation, process: Process, opener: Loaded, listed: str, need: str) -> list[str]:
    """Expands a glob. Searching the opener's strings is slow, so linked and neighbouring libraries are tried first."""
    if "*" not in listed:
        return [listed]
    linked = fnmatch.filter(opener.file.needed, listed)
    beside = fnmatch.filter(installation.files.names(os.path.dirname(opener.path)) or (), listed)
    likely = beside if need == "wanted" else filter(process.named, beside)
    return linked or sorted(likely)[:1] or _in_strings(installation, opener, listed)


def _open(installation: Installation, base: Process, part: Part) -> Part:
    row, opener = part.row, part.opener
    release = release_of(installation.files, installation.distributions, opener.path) if len(row.tries) > 1 else ()
    major = (opener.file.soname or opener.name).partition(".so.")[2]
    values = {"release": ".".join(map(str, release)), "major": major, "minor": release[1] if release[1:] else ""}
    names = [template.format(name=part.name, **values) for template in row.tries]
    own = [os.path.join(os.path.dirname(opener.path), part.name)] if row.own_folder_first else []
    for name in [*own, *(tried for tried in names if not tried.endswith("."))]:
        process = base.fork()
        loaded = process.dlopen(name, _STAGE, caller=process.named(row.through) or opener)
        if isinstance(loaded, Loaded):
            return part._replace(
                name=os.path.basename(name), loaded=loaded, process=process, is_new=loaded.stage == _STAGE
            )
    return part._replace(name=names[-1] if "{name}" in row.tries[-1] else names[0])


def _in_strings(installation: Installation, opener: Loaded, glob: str) -> list[str]:
    def read(path: str) -> list[str]:
        try:
            with Source(installation.files.openable(path)) as source:
                return [name] if (name := first_matching(source, glob)) else []
        except (OSError, ElfError):
            return []

    return installation.remembered(("strings", opener.file, glob), partial(read, opener.path))


def is_named_by_its_opener(installation: Installation, part: Part) -> bool:
    """Whether the opener's strings name the library. NCCL builds its optional plugins' names at run time."""
    is_joined = part.row.need == "optional" and not part.row.same_release
    is_completed = len(part.row.tries) > 1 and not part.listed.endswith("*")  # some releases append a version
    return is_joined or bool(_in_strings(installation, part.opener, part.listed + "*" * is_completed))


def is_beside(installation: Installation, opener: Loaded, glob: str) -> bool:
    return bool(glob and fnmatch.filter(installation.files.names(os.path.dirname(opener.path)) or (), glob))
