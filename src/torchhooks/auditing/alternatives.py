"""Finds the spare files: builds for another FFmpeg, MPI, torch or Python, beside the one that serves."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..findings.fault import Fault
from ..findings.remedy import Advice
from ..host.python.modules import stem_of
from ..host.python.usage import Use
from .checks.other_python import has_a_fitting_twin, is_for_another_python
from .installation.checked_file import CheckedFile, NoAlternativeLoads
from .installation.families import link_name
from .installation.installation import Installation
from .installation.subject import links_torch

# The parts of a path in which alternative builds differ.
_RELEASE = re.compile(r"\d+(?:[._]\d+)*|openmpi|mpich|ompi|impi|mvapich")
_BACK_END = re.compile(r"cpu|cuda|rocm|hip|xpu")
log = logging.getLogger(__name__)


class SpareAlternative(NamedTuple):
    """The file cannot load, but an alternative build of it can."""


def without_variant(path: str) -> str:
    """Returns a name that alternative builds share. A back end counts only beside a release, as in addon_29-cpu."""
    name = _RELEASE.sub("#", stem_of(path))
    return os.path.join(os.path.dirname(path), _BACK_END.sub("", name) if "#" in name else name)


def is_for_another_torch(fault: Fault) -> bool:
    return fault.code == "abi-mismatch" and fault.library == "torch"


def with_spares(installation: Installation, files: Sequence[CheckedFile]) -> list[CheckedFile]:
    if not any(file.load_faults for file in files):
        return list(files)
    files = [file.knowing(is_spare=True) if _serves_another_process(installation, file) else file for file in files]
    judged = {file.path: file for group in _sets(installation, files) for file in _judge_set(installation, group)}
    return [judged.get(file.path, file) for file in files]


def _serves_another_process(installation: Installation, checked: CheckedFile) -> bool:
    """Whether this is a build for another Python, or a wheel's bridge that only a process with torch loads."""
    path, subject = checked.path, checked.subject
    if subject is None or not checked.load_faults or path in installation.named:
        return False
    if is_for_another_python(subject) and has_a_fitting_twin(installation, subject):
        return True
    symbols = (name for fault in checked.load_faults for name in fault.symbols or [""])
    lacks_only_torch = all(family and family.is_torch for family in map(installation.families.of_symbol, symbols))
    if links_torch(subject.file) or not lacks_only_torch:
        return False
    return bool(installation.prebuilt_wheel(path)) and installation.usage.of(path) is not Use.AT_IMPORT


def _sets(installation: Installation, files: Sequence[CheckedFile]) -> Iterator[list[CheckedFile]]:
    """Yields the sets of alternatives of which at least one cannot load."""
    alike: dict[tuple[str, str], list[CheckedFile]] = {}
    for file in files:
        if file.subject and file.subject.load and not (file.known.is_spare or file.subject.file.is_program):
            home = installation.packages.import_folder(file.path)
            alike.setdefault((home, _RELEASE.sub("#", without_variant(file.path)[len(home) :])), []).append(file)
    for group in alike.values():
        builds = {file.path.rpartition(".so")[0] for file in group}  # libx.so and libx.so.3 are one
        if len(builds) > 1 and any(file.load_faults for file in group) and _are_alternatives(installation, group):
            yield group


def _for_another_torch(group: Sequence[CheckedFile]) -> list[CheckedFile]:
    return [file for file in group if file.load_faults and all(map(is_for_another_torch, file.load_faults))]


def _are_alternatives(installation: Installation, group: Sequence[CheckedFile]) -> bool:
    """Tells alternatives from numbered pieces of one whole: each alternative needs a library like the missing one."""

    def kind(library: str) -> str:
        return link_name(library)[:3]  # libmpi, libmpich

    subjects = [file.subject for file in group if file.subject]
    needs = [{kind(name) for loaded in subject.objects for name in loaded.needs} for subject in subjects]

    def has_counterparts(fault: Fault) -> bool:
        return fault.code == "abi-mismatch" or all(kind(fault.library) in kinds for kinds in needs)

    def may_be_chosen(file: CheckedFile) -> bool:
        packages, path = installation.packages, file.path
        is_always_loaded = packages.import_name(path) and installation.usage.of(path) is Use.AT_IMPORT
        return bool(packages.holding(path)) and not is_always_loaded and path not in installation.named

    failing = _for_another_torch(group) or [file for file in group if file.load_faults]
    return all(any(map(has_counterparts, file.load_faults)) and may_be_chosen(file) for file in failing)


def _judge_set(installation: Installation, group: Sequence[CheckedFile]) -> list[CheckedFile]:
    failing = [file for file in group if file.load_faults]
    log.debug("%d of the alternatives %s cannot load", len(failing), [file.path for file in group])
    if len(failing) < len(group):
        return [_summed_up(file, cause=SpareAlternative()).knowing(is_spare=True) for file in failing]
    spares = _for_another_torch(group)
    if len(spares) == len(group):  # the package picks one by torch's release, and may need none for this one
        return [file.knowing(is_conditional=True) for file in group]
    # What is left are the builds for this torch, and the fault is theirs.
    failing = [file for file in failing if file not in spares]
    judged = [file.knowing(is_spare=True) for file in spares]
    if len(failing) > 1 and any(fault.code == "missing-library" for file in failing for fault in file.load_faults):
        for file in failing:
            cause = NoAlternativeLoads(installation.packages.import_name(file.path) or os.path.dirname(file.path))
            judged.append(_summed_up(file, code="missing-library", cause=cause))
    return judged


def _summed_up(checked: CheckedFile, **changes: object) -> CheckedFile:
    """Replaces the file's load faults by one that lists what it lacks."""
    lead = max(checked.load_faults, key=lambda fault: fault.is_failure)
    facts = {"lacks": [fault.library for fault in checked.load_faults if fault.library]}
    summed_up = checked.with_load_faults([lead])
    return summed_up.changed(file=checked.path, symbols=(), remedies=(Advice(),), facts=facts, **changes)
