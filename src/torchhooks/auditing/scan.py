"""Reads the files that a request names, and describes them to the checks."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable

from ..binary.elf.dynamic import ElfFile
from ..binary.loader.files import Files, Unusable
from ..binary.loader.process import System
from ..errors import UsageError
from ..findings.fault import Fault, isolating_bugs, not_checked
from ..host.files import is_within
from ..host.python.interpreter import Interpreter, guess_interpreter, start_asking
from .damage import judge_unusable
from .installation.checked_file import CheckedFile
from .installation.families import Families
from .installation.installation import Installation
from .installation.openers import Openers
from .request import Provenance, Request
from .walk import Inventory

log = logging.getLogger(__name__)


def locate(files: Files, path: str) -> str:
    if not path:
        raise UsageError("an empty path names nothing to audit")
    path = os.path.abspath(path) if ".." not in path.split("/") else os.path.realpath(path)
    for candidate in (files.in_image(path), path):
        try:
            os.stat(files.openable(candidate))
            return candidate
        except OSError as error:
            reason = "it does not exist" if isinstance(error, FileNotFoundError) else (error.strerror or "").lower()
    raise UsageError(f"cannot read {path}: {reason}")


def read_installation(request: Request) -> tuple[Installation, list[CheckedFile]]:
    """Returns the installation, and each file or directory that cannot be read, with its fault."""
    if request.root and not os.path.isdir(request.root):
        raise UsageError(f"the system image {request.root} is not a directory")
    files = request.files or Files(request.root)
    answer = None
    if request.python and request.asks_python and not files.root:  # nothing of a system image is run
        answer = start_asking(request.python, request.environment, request.settings.trial_seconds)
    tops = [locate(files, path) for path in request.paths]
    inventory, named = _walk(files, tops)
    present, unusable, faults = _read_files(request, files, inventory, named)
    system = System(files, request.environment, request.sysroot)
    log.debug("%d of %d files opened below %s are ELF", len(present), len(inventory.files) + len(named), tops)
    build_folders = [os.path.realpath(folder) for folder in request.build_folders]
    installation = Installation(
        request,
        system,
        Families(request.settings.families),
        Openers(request.settings.opens),
        present,
        {path: file for path, file in present.items() if request.selects(path)},
        interpreter=_interpreter(request, system, answer, faults),
        named=frozenset(() if request.provenance is Provenance.DEPENDENCY else named),
        trees=inventory.trees,
        import_folders=sorted(inventory.import_folders),
        search=[os.path.abspath(folder) for folder in request.search],
        build_folders=build_folders,
        kept_folders=[top for top in map(files.real, tops) if not _holds_any(top, build_folders)],
        any_gpus=frozenset(map(files.real, request.any_gpus)),
        # Sources that are installed too are compiled at run time.
        device_sources=[
            path for path in request.device_sources if os.path.basename(path) not in inventory.device_sources
        ],
    )
    found = []
    for path, file in unusable.items():
        with isolating_bugs(path, faults):
            found += judge_unusable(installation, path, file)
    return installation, [*(CheckedFile(fault.file, None, (fault,)) for fault in faults), *found]


def _walk(files: Files, tops: list[str]) -> tuple[Inventory, list[str]]:
    """Returns what the directories among `tops` hold, and the files that were named one by one."""
    inventory, named = Inventory(files.real), []
    for top in tops:
        if os.path.isdir(files.openable(top)):
            inventory.add_tree(files.real(top) if files.root else top)
        else:
            named.append(top)
    return inventory, named


def _holds_any(top: str, folders: list[str]) -> bool:
    return any(is_within(folder, top) and folder != top for folder in folders)


def _interpreter(
    request: Request, system: System, answer: Callable[[], Interpreter] | None, faults: list[Fault]
) -> Interpreter | None:
    if answer is None:
        return guess_interpreter(system, "", locate(system.files, request.python)) if request.python else None
    try:
        return answer()
    except UsageError as error:
        if not request.python_is_optional:
            raise
        faults.append(not_checked("no_interpreter", str(error)))
        return None


def _read_files(
    request: Request, files: Files, inventory: Inventory, named: list[str]
) -> tuple[dict[str, ElfFile], dict[str, Unusable], list[Fault]]:
    paths, links = list(dict.fromkeys([*named, *inventory.files, *inventory.links])), set(inventory.links)
    present: dict[str, ElfFile] = {}
    unusable, seen = dict[str, Unusable](), set[ElfFile]()
    faults = list(inventory.gaps)
    for done, path in enumerate(paths):
        request.tell_progress("reading", done, len(paths))
        with isolating_bugs(path, faults):
            file = files.read(path)
            if isinstance(file, ElfFile) and not (path in links and file in seen):
                present[path] = file
                seen.add(file)
            elif isinstance(file, Unusable) and request.selects(path):
                unusable[path] = file
    return present, unusable, faults
