"""Assigns a role to each file that cannot load. A file is required unless its package shows that it may be optional."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..binary.elf.dynamic import ElfFile
from ..findings.fault import Fault, isolating_bugs
from ..findings.remedy import Advice
from ..findings.severity import Role
from ..host.files import read_text
from ..host.python.modules import is_module, stem_of
from ..host.python.packages import Package
from .checks.missing_library import NotFound, OptionalNeeds, OutOfReach
from .checks.other_python import has_a_fitting_twin, is_for_another_python
from .checks.torch_back_end import OtherBackEnd
from .installation.checked_file import CheckedFile, NoAlternativeLoads
from .installation.families import link_name
from .installation.installation import Installation
from .installation.subject import Kind, links_torch

# The part of a path in which alternative builds differ: a release number, or an MPI implementation.
_VARIANT = re.compile(r"\d+(?:[._]\d+)*|openmpi|mpich|ompi|impi|mvapich")

_LACKS = ("missing-library", "undefined-symbol", "underlinked")

log = logging.getLogger(__name__)


class SpareAlternative(NamedTuple):
    """The file cannot load, but an alternative build of it can."""


def with_roles(installation: Installation, checked_files: Sequence[CheckedFile]) -> list[CheckedFile]:
    results = []
    for checked in checked_files:
        bugs: list[Fault] = []
        with isolating_bugs(checked.path, bugs):
            if checked.load_faults and _is_an_extra_of_a_wheel(installation, checked):
                checked = checked.changed(role=Role.OPTIONAL)
            elif checked.load_faults and _leaves_torch_to_the_process(installation, checked):
                checked = checked.changed(role=Role.OPTIONAL)._replace(is_spare=True)
            elif any(each.is_failure for each in checked.load_faults):
                checked = _with_role(installation, checked)
        results.append(checked._replace(faults=(*checked.faults, *bugs)))
    groups = _alternatives(installation, results)
    replaced = {each.path: each for group in groups for each in _judge_set(installation, group)}
    return [replaced.get(each.path, each) for each in results]


def _with_role(installation: Installation, checked: CheckedFile) -> CheckedFile:
    path, subject, usage = checked.path, checked.subject, installation.usage
    if subject is None or subject.kind is Kind.PROGRAM or path in installation.named:
        return checked
    if is_for_another_python(subject) and has_a_fitting_twin(installation, subject):
        log.debug("%s is for another Python, and this one has its own build", path)
        return checked.changed(role=Role.OPTIONAL)._replace(is_spare=True)
    is_guarded = usage.is_guarded(path) or (not subject.must_load and _is_opened_under_a_guard(installation, path))
    is_guarded = is_guarded or _has_a_sound_copy(installation, checked)
    if is_guarded or _is_unreached_in_a_wheel(installation, checked) or _python_could_supply(installation, checked):
        log.debug("%s may be optional, or its package's Python code may make it load", path)
        return checked.with_role(Role.UNKNOWN, installation)
    return checked


def _has_a_sound_copy(installation: Installation, checked: CheckedFile) -> bool:
    """Whether the library's Python package may fall back on a copy of it. Wheels hold copies in place of links."""
    path, subject = checked.path, checked.subject
    if not (subject and subject.file.soname and installation.packages.holding(path)) or is_module(path, subject.file):
        return False
    beside = (
        (each, file) for each, file in installation.present.items() if os.path.dirname(each) == os.path.dirname(path)
    )
    copies = [each for each, file in beside if file.soname == subject.file.soname and file is not subject.file]
    return any(installation.would_load(each, subject) for each in copies)


def _is_unreached_in_a_wheel(installation: Installation, checked: CheckedFile) -> bool:
    """Whether a wheel's import does not certainly load the file, and its faults leave room for an optional part."""
    path, subject = checked.path, checked.subject
    if subject is None or not installation.prebuilt_wheel(path):
        return False
    is_a_plain_module = is_module(path, subject.file) and not links_torch(subject.file)
    may_expect_a_host = _LACKS if is_a_plain_module else ()
    return not installation.usage.is_loaded_at_import(path) and all(
        isinstance(fault.cause, (NotFound, OtherBackEnd)) or fault.code in may_expect_a_host
        for fault in checked.load_faults
    )


def _python_could_supply(installation: Installation, checked: CheckedFile) -> bool:
    """Whether packages that the file's package imports, directly or not, hold all that the file lacks."""
    package, subject = installation.packages.holding(checked.path), checked.subject
    faults = [each for each in checked.load_faults if each.is_failure]
    if not (package and subject) or package.name == "torch" or any(each.code not in _LACKS for each in faults):
        return False
    search_path = installation.python_at(os.path.dirname(package.folder), subject.file.machine).interpreter.path
    imported = installation.remembered(
        ("imported by", package.folder), lambda: installation.packages.imported_by(package, search_path)
    )

    def binaries(packages: Iterable[Package]) -> Iterator[tuple[Package, str, ElfFile]]:
        paths = ((each, path) for each in packages for path in each.libraries)
        return ((each, path, file) for each, path in paths if (file := installation.files.elf(path)))

    def is_held(fault: Fault) -> bool:
        if fault.code == "missing-library":
            held = ((file.soname, os.path.basename(path), *file.needed) for _, path, file in binaries(imported))
            is_opened = isinstance(fault.cause, OutOfReach) and any(
                each.names_library(fault.library) for each in imported
            )
            return is_opened or any(fault.library in names for names in held)
        if package.binds_lazily:  # a function that is never called then need not exist
            return True
        # A library keeps the symbols that it was bound to when another module of the package first loaded it.
        holders = [*imported, package] if fault.file != subject.root.path else imported
        # gloo or abseil in some other library is no accident that a package may rely on, unless it is made global.
        is_known = any(map(installation.families.of_symbol, fault.symbols))
        files = [file for each, _, file in binaries(holders) if each.loads_globally or not is_known]
        return all(any(file.symbols.defines(name.encode()) for file in files) for name in fault.symbols)

    return all(map(is_held, faults))


def is_for_another_torch(fault: Fault) -> bool:
    return fault.code == "abi-mismatch" and fault.library == "torch"


def _for_another_torch(group: Sequence[CheckedFile]) -> list[CheckedFile]:
    return [each for each in group if each.load_faults and all(map(is_for_another_torch, each.load_faults))]


def without_variant(path: str) -> str:
    return os.path.join(os.path.dirname(path), _VARIANT.sub("#", stem_of(path)))


def _leaves_torch_to_the_process(installation: Installation, checked: CheckedFile) -> bool:
    """Whether this is a wheel's bridge to torch, which the package loads only in a process that has torch."""
    families = [
        installation.families.of_symbol(name) for fault in checked.load_faults for name in fault.symbols or [""]
    ]
    if not checked.subject or links_torch(checked.subject.file) or not all(each and each.is_torch for each in families):
        return False
    return bool(installation.prebuilt_wheel(checked.path)) and not installation.usage.is_loaded_at_import(checked.path)


def _is_an_extra_of_a_wheel(installation: Installation, checked: CheckedFile) -> bool:
    """Whether this is a plugin or a stray program of a prebuilt wheel, and lacks only a dependency."""
    subject, path = checked.subject, checked.path
    is_program = subject and subject.file.is_program
    lacks_a_dependency = all(
        each.code == "missing-library" if is_program else isinstance(each.cause, OptionalNeeds)
        for each in checked.load_faults
    )
    wheel = installation.prebuilt_wheel(path) if lacks_a_dependency and path not in installation.named else None
    if subject is None or wheel is None:
        return False
    if is_program:
        return f"\n{os.path.basename(path)}=" not in read_text(f"{wheel.folder}/entry_points.txt").replace(" ", "")
    package = installation.packages.holding(path)
    return not (package and package.may_open(path))


def _is_opened_under_a_guard(installation: Installation, path: str) -> bool:
    """Whether a top-level module of the file's distribution opens the file and catches a failure to load it."""
    owner, stem = installation.distributions.owning(path), stem_of(path)
    found = installation.packages.sources.holding(owner.loose_sources if owner else (), stem.partition("_")[0])
    return any(
        facts.guards_loads and any(text.startswith(stem.partition("_")[0]) for text in facts.strings) for facts in found
    )


def _alternatives(installation: Installation, checked_files: Sequence[CheckedFile]) -> Iterator[list[CheckedFile]]:
    """Yields groups of files that differ only in what they were built for, such as an FFmpeg, MPI or torch release."""
    if not any(each.load_faults for each in checked_files):
        return
    alike: dict[tuple[str, str], list[CheckedFile]] = {}
    for each in checked_files:
        if each.subject and each.subject.load and not (each.is_spare or each.subject.file.is_program):
            home = installation.packages.import_folder(each.path)
            name = os.path.join(os.path.dirname(each.path), stem_of(each.path))[len(home) :]
            alike.setdefault((home, _VARIANT.sub("#", name)), []).append(each)
    for group in alike.values():
        builds = {each.path.rpartition(".so")[0] for each in group}  # libx.so and libx.so.3 are one
        if len(builds) > 1 and any(each.load_faults for each in group) and _are_alternatives(installation, group):
            yield group


def _are_alternatives(installation: Installation, group: Sequence[CheckedFile]) -> bool:
    """Tells alternatives from numbered pieces of one whole: each alternative needs a library like the missing one."""

    def kind(library: str) -> str:
        return link_name(library)[:3]  # libmpi, libmpich

    needs = [{kind(name) for loaded in each.subject.objects for name in loaded.needs} for each in group if each.subject]

    def has_counterparts(fault: Fault) -> bool:
        return fault.code == "abi-mismatch" or all(kind(fault.library) in each for each in needs)

    failing = _for_another_torch(group) or [each for each in group if each.load_faults]
    return all(
        any(map(has_counterparts, each.load_faults))
        and each.path not in installation.named
        and not (installation.packages.import_name(each.path) and installation.usage.is_loaded_at_import(each.path))
        and installation.packages.holding(each.path)
        for each in failing
    )


def _judge_set(installation: Installation, group: Sequence[CheckedFile]) -> Iterator[CheckedFile]:
    working = [each.path for each in group if not each.load_faults]
    log.debug("of the alternatives %s, these load: %s", [each.path for each in group], working)
    spares = _for_another_torch(group)
    if not working and len(spares) < len(group):  # the others are the builds for this torch, and theirs is the fault
        yield from (each.changed(role=Role.OPTIONAL)._replace(is_spare=True) for each in spares)
        group = [each for each in group if each not in spares]
    lacks_a_library = any(fault.code == "missing-library" for each in group for fault in each.load_faults)
    if not working and not (lacks_a_library and len(group) > 1):
        return
    for each in (each for each in group if each.load_faults):
        lacks = [fault.library for fault in each.load_faults if fault.library]
        fault = replace(each.load_faults[0], file=each.path, symbols=(), remedies=(Advice(),), facts={"lacks": lacks})
        if working:
            spare = replace(fault, cause=SpareAlternative(), role=Role.OPTIONAL, fails="")
            yield each.with_load_faults([spare])._replace(is_spare=True)
        else:
            cause = NoAlternativeLoads(installation.packages.import_name(each.path) or os.path.dirname(each.path))
            role = Role.REQUIRED if any(fault.is_failure for fault in each.load_faults) else Role.UNKNOWN
            yield each.with_load_faults([replace(fault, code="missing-library", cause=cause, role=role)])
