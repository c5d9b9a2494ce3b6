"""underlinked: a file uses a library that it does not link. What no cause fits is an undefined-symbol."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ....binary.elf.symbols import Reference
from ....binary.loader.search import Loaded, closure
from ....findings.fault import Cause, Fault
from ....findings.remedy import Advice, Link, PackageName, RebuildAgainst, UseNewer
from ....findings.severity import Grade
from ...installation.catalog import without
from ...installation.families import Families, Family, by_soname, link_name
from ...installation.installation import module_of
from ...installation.subject import PYTHON_SYMBOL, Kind
from . import abi, openmp
from .twins import find_twins
from .unbound import Diagnosis, Unbound

_MPI_SYMBOL = (b"MPI_", b"PMPI_", b"mpi_", b"ompi_")

log = logging.getLogger(__name__)


class Underlinked(NamedTuple):
    name: str  # the family's name, or else the library's


class DroppedSymbols(NamedTuple):
    loaded: str


class UndefinedSymbols(NamedTuple):
    first: str  # files that lack the same symbol share a cause


class OtherPythonSymbols(NamedTuple):
    """All the undefined symbols belong to Python's C API."""


class HostSymbols(NamedTuple):
    """A possible plugin has undefined symbols, which its host may define."""


def by_family(
    families: Families, references: Iterable[Reference], beside: Sequence[str] = ()
) -> dict[Family | None, list[Reference]]:
    groups: dict[Family | None, list[Reference]] = {}
    for reference in references:
        groups.setdefault(families.of_symbol(reference.text, beside), []).append(reference)
    return groups


def underlinked(
    path: str,
    references: Iterable[Reference],
    family: Family | None,
    providers: Sequence[str],
    environment: Mapping[str, str],
    **facts: Any,
) -> Fault:
    """Returns an underlinked fault. It needs a family, or at least one provider."""
    names = tuple(dict.fromkeys(map(_name_to_link, providers)))
    providers = list(map(by_soname, providers))
    if family:
        name, remedy = family.name, family.link(names)
    else:
        name = os.path.basename(providers[0])
        remedy = Link(names, PackageName(module_of(providers[0], environment) or link_name(providers[0])))
    remedy = remedy._replace(archives=tuple(link_name(path) for path in providers if path.endswith(".a")))
    symbols = tuple(reference.text for reference in references)
    return Fault("underlinked", Underlinked(name), (remedy,), path, symbols, name, {"providers": providers, **facts})


def _name_to_link(path: str) -> str:
    """Returns what follows -l. Where only an alias or a symbolic link leads to the library, that is `:soname`."""
    own = by_soname(path)
    folder, name = os.path.split(own)
    if os.path.dirname(path) != folder:
        return link_name(path)  # the linker may search only the directory of the alias
    is_elsewhere = os.path.dirname(os.path.realpath(own)) != os.path.realpath(folder)
    has_short_name = own.endswith(".a") or os.path.exists(f"{folder}/lib{link_name(own)}.so")
    return f":{name}" if (own != path or is_elsewhere) and not has_short_name else link_name(own)


def excuse_for_hosts(unbound: Unbound) -> Diagnosis:
    """Drops the symbols that a possible host of this plugin defines. For a known family, only a program counts."""
    installation = unbound.installation
    references = () if unbound.subject.must_load else unbound.references
    # Libraries such as FFTW's leave MPI for their users to link, so that any implementation will do.
    unbound = unbound.without(reference for reference in references if reference.name.startswith(_MPI_SYMBOL))
    for family, group in by_family(installation.families, references).items():
        defined = installation.hosts.defined(group, only_programs=family is not None)
        log.debug("a possible host of %s defines %d of its undefined symbols", unbound.loaded.path, len(defined))
        unbound = unbound.without(defined)
    return [], unbound


def diagnose(unbound: Unbound) -> Diagnosis:
    families, faults = unbound.installation.families, []
    of_openmp = openmp.openmp_references(families, unbound.references)
    if of_openmp and (fault := _of_openmp(unbound, of_openmp)):
        faults.append(fault)
        unbound = unbound.without(of_openmp)
    beside = [name for library in unbound.loaded.scope for name in (library.path, *library.needs)]
    for family, group in by_family(families, unbound.references, beside).items():
        faults += [_of_family(unbound, family, group)] if family else _of_no_family(unbound, group)
    return faults, unbound.without(unbound.references)


def _candidates(unbound: Unbound, family: Family | None) -> Iterator[str]:
    """Yields the libraries that the file could have linked, nearest first, except other builds of those it links."""
    catalog, subject, loaded = unbound.installation.catalog, unbound.subject, unbound.loaded
    search, families = subject.process.search, unbound.installation.families

    def everywhere() -> Iterator[str]:
        yield from catalog.libraries_in(catalog.near_folders)
        if family is None and not subject.must_load:
            return
        paths = [*(library.path for library in subject.process.objects), *catalog.audited]
        yield from (path for path in paths if os.path.basename(path).startswith("lib"))
        yield from catalog.libraries_in([*search.run_path(loaded), *search.library_path(loaded.origin)])
        yield from catalog.libraries_in(catalog.all_folders)
        yield from catalog.libraries_in(os.path.dirname(library.path) for library in closure(loaded))
        # The system's torch is no substitute for the one that the software was built with.
        yield from (path for path in catalog.system_libraries(search.glibc) if not families.is_torch(path))

    linked = {link_name(library.path) for library in closure(loaded)}
    return (path for path in everywhere() if link_name(path) not in linked and (not family or family.has_library(path)))


def _providers(
    unbound: Unbound, references: list[Reference], family: Family | None
) -> tuple[dict[str, list[Reference]], list[str]]:
    """Returns the providers that would load, each with the references that it defines, and those that would not."""
    unusable = []

    def would_load(path: str) -> bool:
        if unbound.installation.would_load(path, unbound.subject):
            return True
        unusable.append(path)
        return False

    candidates, machine = _candidates(unbound, family), unbound.loaded.file.machine
    found = unbound.installation.catalog.providers(references, candidates, machine, would_load)
    return found, unusable if sum(map(len, found.values())) < len(references) else []


def _of_family(unbound: Unbound, family: Family, group: list[Reference]) -> Fault:
    installation, loaded = unbound.installation, unbound.loaded
    providers, unusable = _providers(unbound, group, family)
    members = [other for other in loaded.scope if other is not loaded and family.has_library(other.path)]
    # With only a side library, such as protobuf-lite, the main one may well define the symbols.
    member = next((other for other in members if family.has_main_library([other.path])), None)
    member = next(iter(members), None) if family.is_torch or not family.split else member
    if providers or member is None or (unusable and family.split and not family.is_torch):
        others = installation.catalog.exports(_candidates(unbound, family), loaded.file.machine)
        unfit = [] if providers else [twin.library for twin in find_twins(group[:5], others) if twin.is_abi]
        facts = {"unfit": unfit[:1], "unusable": unusable}
        return underlinked(loaded.path, group, family, list(providers), installation.environment, **facts)
    if family.is_torch:
        return abi.other_torch(unbound, group, member.path, loaded=member.path, rule=member.search_rule)
    return _dropped(unbound, group, member)


def _of_openmp(unbound: Unbound, group: list[Reference]) -> Fault | None:
    """Returns None where the file may have left the runtime to its process on purpose."""
    installation, loaded, families = unbound.installation, unbound.loaded, unbound.installation.families
    linked = openmp.linked_runtimes(families, loaded)
    if linked and not openmp.has_wrong_runtime(families, loaded, group):
        return _dropped(unbound, group, linked[0])
    if not (linked or unbound.subject.must_load):
        return None
    runtimes = families.openmp_runtimes([reference.text for reference in group])
    providers = next(filter(None, (list(_providers(unbound, group, runtime)[0])[:1] for runtime in runtimes)), [])
    if linked:
        return openmp.wrong_runtime(families, loaded, group, providers, os.path.dirname(loaded.path))
    runtime = families.of_library(by_soname(providers[0])) if providers else None
    return underlinked(loaded.path, group, runtime or runtimes[0], providers, installation.environment)


def _of_no_family(unbound: Unbound, group: list[Reference]) -> Iterator[Fault]:
    installation, loaded, must_load = unbound.installation, unbound.loaded, unbound.subject.must_load
    for name, library in loaded.needs.items():
        tied = [reference for reference in group if reference.version and reference.version.library == name]
        if tied and isinstance(library, Loaded):
            yield _dropped(unbound, tied, library)
            group = without(group, tied)
    providers, unusable = ({}, []) if unbound.subject.kind is Kind.PLUGIN else _providers(unbound, group, None)
    for path, satisfied in providers.items():
        family = installation.families.of_library(path)
        yield underlinked(loaded.path, satisfied, family, [path], installation.environment)
        group = without(group, satisfied)
    if group and must_load:
        catalog = installation.catalog
        near = catalog.exports(catalog.libraries_in(catalog.near_folders), loaded.file.machine)
        twins = [twin for twin in find_twins(group, near) if twin.is_abi]
        yield from abi.faults_for(unbound, twins)
        group = without(group, (twin.reference for twin in twins))
    if group and must_load:
        is_pythons = all(reference.name.startswith(PYTHON_SYMBOL) for reference in group)
        first = min(reference.text for reference in group)
        cause: Cause = OtherPythonSymbols() if is_pythons else UndefinedSymbols(first)
        yield unbound.fault("undefined-symbol", cause, group, unusable=unusable)
    elif group:
        yield replace(
            unbound.fault("undefined-symbol", HostSymbols(), group, remedies=(Advice(),)), grade=Grade.GUESSED
        )


def _dropped(unbound: Unbound, references: Sequence[Reference], library: Loaded) -> Fault:
    name = os.path.basename(library.name)
    remedies = (UseNewer(name), RebuildAgainst(library.path))
    cause = DroppedSymbols(library.path)
    return unbound.fault("undefined-symbol", cause, references, name, remedies, rule=library.search_rule)
