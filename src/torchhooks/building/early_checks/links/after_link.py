"""Checks a shared library, right after it is linked, for undefined symbols of a known library family."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....auditing.checks.symbols.underlinking import by_family, underlinked
from ....auditing.installation.catalog import Catalog
from ....auditing.installation.families import Families, link_name
from ....auditing.installation.subject import absent_needs
from ....binary.elf.symbols import Reference
from ....binary.loader.binding import Binder
from ....binary.loader.files import Files
from ....binary.loader.process import System
from ....binary.loader.search import Loaded, closure
from ....findings.fault import Fault
from ....findings.severity import Grade
from ....host.python.modules import is_module
from ....settings.layers import Settings
from ...cmake.generated import expand_responses, project_around
from ...cmake.goals import of_running_build
from ...description import Build
from .command import inputs, link_folders
from .inputs import LinkInputs
from .linker import Linker
from .rehearsal import Rehearsal


def library_folders(words: Sequence[str], start: str, environment: Mapping[str, str]) -> list[str]:
    """Returns the directories that the linker searched, because RPATH or RUNPATH may be set only at install time."""
    folders = [os.path.dirname(each.path) for each in inputs(Files(), words, start, ()) if each.path]
    variables = (environment.get(name, "") for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH"))
    return list(filter(None, dict.fromkeys([*folders, *link_folders(words, start), *":".join(variables).split(":")])))


def undefined_in(library: str, folders: Sequence[str]) -> list[Reference] | None:
    """Returns the library's undefined symbols, or None if a library that it needs is missing and might define them."""
    files = Files()
    file = files.elf(library)
    root = file and System(files, {"LD_LIBRARY_PATH": ":".join(folders)}).start_host(file.machine).dlopen(library)
    if not isinstance(root, Loaded) or any(map(absent_needs, closure(root))):
        return None
    return list(Binder().unresolved(root))


def check_library(
    output: str, command: Sequence[str], build: Build, settings: Settings, environment: Mapping[str, str]
) -> list[Fault]:
    files, output, start = Files(), os.path.abspath(output), os.getcwd()
    file = files.elf(output)
    if file is None or is_module(output, file):
        return []
    folders = library_folders(expand_responses(list(command), start), start, environment)
    catalog = Catalog(files, build.prefixes)
    has_cuda_torch = bool(build.torch and build.torch.cuda)
    faults = []
    for family, group in by_family(Families(settings.families), undefined_in(output, folders) or ()).items():
        if family is None or family.has_library(output) or (family.loaded_by_torch and has_cuda_torch):
            continue
        left = _undefined_in_project(output, group, environment)
        if left == []:
            continue
        group = left or group
        glibc = System(files, environment).search_for(file.machine).glibc
        libraries = catalog.libraries_in([*catalog.near_folders, *folders]) + catalog.system_libraries(glibc)
        providers = catalog.providers(group, filter(family.has_library, libraries), file.machine)
        if any(link_name(path) in map(link_name, file.needed) for path in providers):
            continue  # it links that library, but got another copy; the audit tells which copy the module will load
        # Anyone may call a C function cudaSomething, but a namespace is its family's.
        belongs_to_family = bool(providers) or any(each.name.startswith(b"_Z") for each in group)
        fault = underlinked(output, group, family, list(providers), environment)
        faults.append(replace(fault, grade=Grade.DERIVED if left is not None and belongs_to_family else Grade.GUESSED))
    return faults


def _undefined_in_project(
    output: str, references: list[Reference], environment: Mapping[str, str]
) -> list[Reference] | None:
    """Returns the references that no later link of the project will satisfy, or None if that is not known."""
    project = project_around(".")
    if project is None:
        return None
    link_inputs = LinkInputs(project, of_running_build(), environment)
    line = next((each for each in link_inputs.links if os.path.realpath(each.output) == os.path.realpath(output)), None)
    with tempfile.TemporaryDirectory(prefix="torchhooks-") as scratch:
        return Rehearsal(link_inputs, Linker(scratch, environment)).left_undefined(line, references) if line else None
