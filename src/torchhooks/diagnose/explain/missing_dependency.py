"""Words the failure for a missing header, library, command or Python name, with the package that provides it."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from ...knowledge import table
from .machine import Found, Machine

Words = dict[str, str]  # a row's code, summary, fix and so on, already filled in

_LISTS = {"header": "headers", "library": "libraries", "soname": "libraries", "command": "commands"}
_VARIABLES = {"header": "CPATH", "library": "LIBRARY_PATH", "soname": "LD_LIBRARY_PATH", "command": "PATH"}
_SETTLED = {"unsure": "", "check": "", "ask": ""}


def words_for_lack(kind: str, fields: Mapping[str, Any], machine: Machine | None) -> Words:
    """Returns the words that replace the row's own. `fields` includes those of the context."""
    if kind == "name":
        return _for_a_python_name(fields)
    asked = fields.get("what") or fields["library"]
    name = os.path.basename(asked) if kind in ("command", "soname") else asked
    listed = name.removeprefix("lib").partition(".so")[0] if kind == "soname" else name
    rows = table("providers")["provider"]
    provider: Mapping[str, Any] = next(
        (row for row in rows if any(fnmatchcase(listed, glob) for glob in row.get(_LISTS[kind], ()))), {}
    )
    words: Words = {}
    if kind == "soname" and provider:
        words["summary"] = f"{asked}, which comes with {provider['name']}, is not found at run time"
    elif kind != "soname":
        words["summary"] = _summary(kind, asked, fields, provider)
        if provider:
            words.update(_SETTLED, fix=_general_fix(kind, fields, provider))
        if provider.get("often_bundled") and not fields.get("at_run_time"):
            words["unsure"] = f"the build makes its own {provider['name']}, and had not yet done so or has failed to"
        if fields.get("at_run_time"):
            words["code"] = "run-time-compiler"
    if machine and ".." not in name and not os.path.isabs(name):
        words.update(_from_the_machine(kind, asked, name, provider, machine))
    return words


def _summary(kind: str, asked: str, fields: Mapping[str, Any], provider: Mapping[str, Any]) -> str:
    tool = {"header": "the compiler", "library": "the linker", "command": "the build"}[kind]
    if fields.get("at_run_time"):
        tool = fields["who"] if kind == "command" else f"{fields['who']} compiles at run time, and {tool}"
    thing = f"lib{asked}" if kind == "library" else f"the {kind} {asked}"
    releases = f" {provider['since']} and later" if "since" in provider else ""
    releases += f" up to {provider['until']}" if "until" in provider else ""
    return f"{tool} cannot find {thing}" + (f", which comes with {provider['name']}{releases}" if provider else "")


def _general_fix(kind: str, fields: Mapping[str, Any], provider: Mapping[str, Any]) -> str:
    name = provider["name"]
    if "since" in provider or "until" in provider:
        release = f"{provider['since']} or later" if "since" in provider else f"{provider['until']} or earlier"
        return f"build with {name} {release}, or use a release of the source that was written for your {name}"
    where_to = " in the job too" if fields.get("at_run_time") else ", or add it to the dependencies"
    getting = provider.get("get", f"load or install {name}{where_to}")
    if kind == "command":
        return str(getting)
    variable = fields.get(_LISTS[kind], _VARIABLES[kind])
    adding = f"If it is there already, add its {'include' if kind == 'header' else 'lib'} directory to {variable}"
    fix = f"{getting}. {adding}" + (f": {provider['where']}" if "where" in provider else "")
    if kind == "library":
        fix += f". If only lib{fields['library']}.so.N exists, link lib{fields['library']}.so to it"
    return fix


def _from_the_machine(kind: str, asked: str, name: str, provider: Mapping[str, Any], machine: Machine) -> Words:
    file = f"lib{name}.so" if kind == "library" else name
    found = machine.find("library" if kind == "soname" else kind, file)
    own = provider.get("variable", "")
    is_named = kind == "command" and own and machine.environment.get(own) == asked
    if is_named and not shutil.which(asked, os.F_OK, machine.environment.get("PATH", "")):
        fix = f"{own} names {asked}, which does not exist: run `unset {own}`, or load the module that has it"
        return {**_SETTLED, "fix": fix}
    if not own.startswith("TRITON"):  # Triton does not look on PATH
        found = [place for place in found if not (place.is_loaded and machine.has_on(_VARIABLES[kind], place.folder))]
    if not found:
        return {}
    others = ", ".join(place.module or place.folder for place in found[1:])
    return {**_SETTLED, "fix": _fix_for(found[0], kind, file, own), "also": others and f"{file} is also in {others}"}


def _fix_for(found: Found, kind: str, file: str, own_variable: str) -> str:
    place = found.folder + (f", of the module {found.module}" if found.module else "")
    variable = _VARIABLES[kind]
    # It goes last, so that it hides nothing that is found now.
    setting = f"export {variable}=${{{variable}:+${variable}:}}{shlex.quote(found.folder)}"
    if own_variable.startswith("TRITON"):  # Triton does not look on PATH
        return f"{file} is in {place}: `export {own_variable}={shlex.quote(f'{found.folder}/{file}')}`"
    if found.is_loaded:
        return f"{file} is in {place}, which is not searched: `{setting}`"
    loading = f"run `module load {shlex.quote(found.module)}`, or make it a dependency"
    return f"{file} is in the module {found.module}, which is not loaded: {loading}; if need be, also `{setting}`"


def _for_a_python_name(fields: Mapping[str, Any]) -> Words:
    package, what = fields["package"], fields["what"]
    name = what if "." in what else f"{package}{fields.get('rest', '')}.{what}"
    since, until = (table("releases")[key].get(name) for key in ("since", "until"))
    user = "a release of the package that uses it which was written for"
    if since:
        summary = f"{name} came with {package} {since}, and the {package} that is installed is older"
        return {**_SETTLED, "summary": summary, "fix": f"use {package} {since} or later, or {user} your {package}"}
    if until:
        summary = f"{name} was removed after {package} {until}, and the {package} that is installed is newer"
        return {**_SETTLED, "summary": summary, "fix": f"use {user} your {package}, or {package} {until} or earlier"}
    return {}
