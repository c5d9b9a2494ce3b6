"""Gathers what is known of a file that cannot load. findings/roles.py turns that into the file's role."""

import logging
import os
from dataclasses import replace

from ..binary.loader.glibc import is_glibc
from ..findings.fault import Fault
from ..findings.roles import FileFacts, rule_for
from ..findings.severity import Grade, Role
from ..host.files import name_matches, read_text
from ..host.python.interpreter import SITE_FOLDER
from ..host.python.modules import is_module, stem_of
from ..host.python.usage import Use
from ..knowledge import table
from .checks.missing_library import HOST, NotFound, OptionalNeeds, OutOfReach
from .checks.torch_back_end import OtherBackEnd
from .installation.checked_file import CheckedFile, NoAlternativeLoads
from .installation.families import COMPILER_RUNTIMES, link_name
from .installation.installation import Installation
from .installation.subject import Subject, links_torch
from .request import Provenance

_ABSENT = (NotFound, OptionalNeeds, OtherBackEnd, NoAlternativeLoads)
log = logging.getLogger(__name__)


def with_facts(installation: Installation, checked: CheckedFile) -> CheckedFile:
    """Tells the file's load faults what is known of it. Those that its role makes a warning say what would fail."""
    if not (checked.path and checked.load_faults):
        return checked
    facts = _facts_of(installation, checked)
    rule = rule_for(facts)
    log.debug("the role of %s is %s, because %s", checked.path, rule.role.value, rule.reason)
    fails = checked.statement(installation) if rule.role is Role.UNKNOWN else ""
    return checked.with_load_faults(
        replace(fault, about=facts, fails=fault.fails or (fails if fault.is_failure else ""))
        for fault in checked.load_faults
    )


def _facts_of(installation: Installation, checked: CheckedFile) -> FileFacts:
    path, subject, request = checked.path, checked.subject, installation.request
    wheel = installation.prebuilt_wheel(path)
    facts = replace(
        checked.known,
        is_named=path in installation.named,
        is_in_a_build=request.is_in_a_build,
        is_compiled_here=installation.is_compiled_here(path),
        is_a_dependency=request.provenance is Provenance.DEPENDENCY,
    )
    if facts.broke_a_use or facts.is_spare:  # reading the package's source is slow, and would change nothing
        return facts
    if subject is None:
        return replace(facts, is_imported_at_once=installation.usage.of(path) is Use.AT_IMPORT)
    facts = replace(
        facts,
        is_from_source=wheel is None,
        needs_outside_library=all(_is_about_outside(installation, subject, fault) for fault in checked.load_faults),
    )
    if subject.file.is_program:
        return _as_a_program(installation, subject, facts)
    return _as_a_library(installation, checked, subject, facts)


def _as_a_program(installation: Installation, subject: Subject, facts: FileFacts) -> FileFacts:
    name, wheel = os.path.basename(subject.path), installation.prebuilt_wheel(subject.path)
    facts = replace(facts, may_be_a_plugin=bool(SITE_FOLDER.match(subject.path)))
    if wheel is None:
        return facts
    if f"\n{name}=" in read_text(f"{wheel.folder}/entry_points.txt").replace(" ", ""):
        return replace(facts, is_entry_point=True)
    package = installation.packages.holding(subject.path)
    return replace(facts, is_stray="test" in name.lower() or not (package and package.has_string(name)))


def _as_a_library(installation: Installation, checked: CheckedFile, subject: Subject, facts: FileFacts) -> FileFacts:
    path, faults = checked.path, checked.load_faults
    use, package = installation.usage.of(path), installation.packages.holding(path)
    is_guarded = use is Use.GUARDED or (use is Use.UNNAMED and _is_opened_under_a_guard(installation, subject))
    is_an_extra = not subject.must_load and all(map(_is_expected_of_a_plugin, faults))
    lacks_more = any(isinstance(fault.cause, _ABSENT) for fault in faults)  # then it may be meant for other machines
    return replace(
        facts,
        is_damaged=not (is_guarded or lacks_more) and any(_is_cut_off(installation, path, fault) for fault in faults),
        is_stray=is_an_extra and not facts.is_from_source and not (package and package.may_open(path)),
        may_be_a_plugin=not subject.must_load,
        links_torch=links_torch(subject.file),
        is_imported_at_once=use is Use.AT_IMPORT and not facts.was_survived,
        is_guarded=is_guarded or _has_a_sound_copy(installation, subject),
        is_conditional=facts.is_conditional or use is Use.CONDITIONAL,
    )


def _is_cut_off(installation: Installation, path: str, fault: Fault) -> bool:
    """Whether a wheel's file cannot find a library that the same wheel holds."""
    wheel = installation.prebuilt_wheel(path)
    is_out_of_reach = isinstance(fault.cause, OutOfReach) and fault.grade is not Grade.GUESSED
    return bool(wheel and is_out_of_reach and wheel.installed(fault.facts["found"]))


def _is_expected_of_a_plugin(fault: Fault) -> bool:
    """Whether the file lacks only what its host loads, or a library that few machines have, such as MPI's."""
    if isinstance(fault.cause, OptionalNeeds):
        return any(name_matches(link_name(fault.library), glob) for glob in table("libraries")["plugins"]["back_ends"])
    return bool(fault.facts.get("opener") == HOST)


def _is_about_outside(installation: Installation, subject: Subject, fault: Fault) -> bool:
    """Whether the fault is about a library that is nowhere, or about the system's copy, which is no better."""
    if isinstance(fault.cause, _ABSENT) or fault.facts.get("opener") == HOST:
        return True
    for loaded in subject.objects:
        name = os.path.basename(loaded.name)
        if loaded.place.via in ("ld.so.cache", "default") and not is_glibc(name):
            family = installation.families.of_library(name)
            if link_name(name) not in COMPILER_RUNTIMES and fault.library in (name, family and family.name):
                return True
    return False


def _is_opened_under_a_guard(installation: Installation, subject: Subject) -> bool:
    """Whether a source file names the file in a string, and catches a failure to load or import a computed name."""
    if links_torch(subject.file):  # packages swallow the failure of their operators, and then fail without them
        return False
    owner, package = installation.distributions.owning(subject.path), installation.packages.holding(subject.path)
    stem = stem_of(subject.path)
    word = stem if is_module(subject.path, subject.file) else stem.partition("_")[0]
    sources = list(owner.loose_sources if owner else ())
    if package and subject.must_load:
        sources += package.source_files
    found = installation.packages.sources.holding(sources, word)
    return any(facts.guards_loads and any(word in text for text in facts.strings) for facts in found)


def _has_a_sound_copy(installation: Installation, subject: Subject) -> bool:
    """Whether the library's Python package may fall back on a copy of it. Wheels hold copies in place of links."""
    path, soname, folder = subject.path, subject.file.soname, os.path.dirname(subject.path)
    if not (soname and installation.packages.holding(path)) or is_module(path, subject.file):
        return False
    return any(
        os.path.dirname(other) == folder and installation.would_load(other, subject)
        for other, file in installation.present.items()
        if file.soname == soname and file is not subject.file
    )
