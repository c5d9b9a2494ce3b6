"""underlinked, and undefined-symbol for what no cause fits."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from ..elf.symbols import Reference
from ..findings import ERROR, WARNING, Finding, Site
from ..knowledge import fixes
from ..knowledge.families import Families, Family, link_name
from ..loader.search import Loaded, closure
from . import abi
from .catalog import without
from .context import Context, Role, Subject, short, why
from .twins import find_twins


def by_family(families: Families, references: Sequence[Reference]) -> dict[Family | None, list[Reference]]:
    groups: dict[Family | None, list[Reference]] = {}
    for reference in references:
        groups.setdefault(families.of_symbol(reference.text), []).append(reference)
    return groups


def underlinked(
    subject: str,
    sites: tuple[Site, ...],
    family: Family | None,
    providers: Sequence[str],
    tool: str,
    environment: Mapping[str, str],
    *details: tuple[str, str],
) -> Finding:
    library = family.name if family else short(providers[0])
    found = [("defined", f"in {fixes.few(providers, 2)}")] if providers else []
    advice = fixes.link(tool, providers, family, environment)
    summary = f"{subject} uses {library} but does not link it"
    return Finding("underlinked", ERROR, summary, advice, sites, (*found, *details), cause=library)


def claim_for_host(context: Context, references: list[Reference]) -> list[Reference]:
    """What an audited file that could be this plugin's host defines. Only a program excuses a known family."""
    claimed: list[Reference] = []
    for family, group in by_family(context.families, references).items():
        claimed += context.hosts.defined(group, only_programs=family is not None)
    return claimed


def claim_rest(context: Context, subject: Subject, loaded: Loaded, references: list[Reference]) -> None:
    for family, group in by_family(context.families, references).items():
        if family:
            _claim_family(context, subject, loaded, family, group)
        else:
            _claim_unknown(context, subject, loaded, group)


def _candidates(context: Context, subject: Subject, loaded: Loaded, family: Family | None) -> Iterator[str]:
    """Libraries that `loaded` could have linked, nearest first. Other builds of what it has linked are not."""
    catalog, search = context.catalog, subject.process.search

    def everywhere() -> Iterator[str]:
        yield from catalog.libraries_in(catalog.near_folders)
        if family is None and not subject.must_load:
            return
        yield from (each.path for each in subject.process.objects if short(each.path).startswith("lib"))
        yield from (path for path in catalog.audited if short(path).startswith("lib"))
        yield from catalog.libraries_in([*search.run_path(loaded), *search.library_path(loaded.origin)])
        yield from catalog.libraries_in(catalog.all_folders)
        yield from catalog.libraries_in(os.path.dirname(each.path) for each in closure(loaded))
        yield from catalog.system_libraries(search.glibc)

    linked = {link_name(each.path) for each in closure(loaded)}
    return (path for path in everywhere() if link_name(path) not in linked and (not family or family.has_library(path)))


def _report(
    context: Context,
    subject: Subject,
    loaded: Loaded,
    family: Family | None,
    providers: Sequence[str],
    references: Sequence[Reference],
    *details: tuple[str, str],
) -> None:
    sites = subject.sites(context, loaded, references)
    finding = underlinked(short(loaded.path), sites, family, providers, context.tool, context.environment, *details)
    context.causes.add(family.name if family else providers[0], finding)


def _claim_family(context: Context, subject: Subject, loaded: Loaded, family: Family, group: list[Reference]) -> None:
    machine = loaded.file.machine
    providers = context.catalog.providers(group, _candidates(context, subject, loaded, family), machine)
    member = next((each for each in loaded.scope if each is not loaded and family.has_library(each.path)), None)
    if providers or member is None or (family.split and family.name != "torch"):
        others = context.catalog.exports(_candidates(context, subject, loaded, family), machine)
        twins = [] if providers else [twin for twin in find_twins(group[:5], others) if twin.kind != "signature"]
        notes = [("note", f"{twin.library} will not do: {twin.difference()[0]}") for twin in twins[:1]]
        _report(context, subject, loaded, family, list(providers), group, *notes)
    elif family.name == "torch":
        abi.report_other_torch(context, subject, loaded, group, ("loads", f"{member.path}  {why(member)}"))
    else:
        _report_undefined(context, subject, loaded, group, member)


def _claim_unknown(context: Context, subject: Subject, loaded: Loaded, group: list[Reference]) -> None:
    machine = loaded.file.machine
    tied = [reference for reference in group if reference.version]
    group = without(group, tied)
    for reference in tied:
        library = loaded.needs.get(reference.version.library if reference.version else "")
        _report_undefined(context, subject, loaded, [reference], library if isinstance(library, Loaded) else None)
    if subject.role is not Role.PLUGIN:
        for path, satisfied in context.catalog.providers(
            group, _candidates(context, subject, loaded, None), machine
        ).items():
            _report(context, subject, loaded, context.families.of_library(path), [path], satisfied)
            group = without(group, satisfied)
    if group and subject.must_load:
        near = context.catalog.exports(context.catalog.libraries_in(context.catalog.near_folders), machine)
        twins = [twin for twin in find_twins(group, near) if twin.kind != "signature"]
        abi.report_twins(context, subject, loaded, twins)
        group = without(group, (twin.reference for twin in twins))
    if group and subject.must_load:
        _report_undefined(context, subject, loaded, group, None)
    elif group:
        summary = "libraries that nothing here links have undefined symbols; that is harmless if a host defines them"
        advice = "if they are not plugins, link the library that defines these symbols"
        sites = subject.sites(context, loaded, group)
        context.causes.add("optional", Finding("undefined-symbol", WARNING, summary, advice, sites))


def _report_undefined(
    context: Context, subject: Subject, loaded: Loaded, references: Sequence[Reference], library: Loaded | None
) -> None:
    name, sites = short(loaded.path), subject.sites(context, loaded, references)
    if library:
        summary = f"{name} needs symbols that its {short(library.name)} does not define"
        details = (("loads", f"{library.path}  {why(library)}"),)
        advice = fixes.fix(context.tool, "newer", library=short(library.name))
        context.causes.add(library.path, Finding("undefined-symbol", ERROR, summary, advice, sites, details))
        return
    summary = f"{name} needs symbols that nothing defines, in its process or on the search path"
    advice = "rebuild it against the libraries that it loads, or add the source file or library that defines them"
    if all(reference.name.startswith((b"Py", b"_Py")) for reference in references):
        summary, advice = f"{name} was built for another Python", "rebuild it with the Python that will import it"
    # Files that lack the same symbol share a cause.
    cause = min(reference.text for reference in references)
    context.causes.add(cause, Finding("undefined-symbol", ERROR, summary, advice, sites))
