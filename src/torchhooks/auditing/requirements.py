"""Finds the requirements of the audited distributions that are not met. The package may work without them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..findings.fault import Fault
from ..findings.remedy import AddDependency
from ..host.python.distributions import Distribution, is_met
from ..host.python.interpreter import Interpreter
from .attribution import attributed
from .installation.installation import Installation


class RequirementAbsent(NamedTuple):
    name: str


class RequirementDiffers(NamedTuple):
    found: str


def unmet_requirements(installation: Installation) -> Iterator[Fault]:
    request = installation.request
    if request.is_interim:
        return
    for folder in installation.import_folders:
        interpreter = installation.python_at(folder).interpreter
        # A Python that was only guessed need not have the package's dependencies on its path.
        if interpreter.executable is None or interpreter.doubtful:
            continue
        for holder in installation.distributions.in_folder(folder):
            if holder.requirement_lines and request.selects(f"{holder.folder}/METADATA"):
                for fault in _unmet(installation, holder, interpreter):
                    yield attributed(fault, installation, None, request.package)


def _unmet(installation: Installation, holder: Distribution, interpreter: Interpreter) -> Iterator[Fault]:
    search_path = (*interpreter.path, holder.folder.rpartition("/")[0])
    for requirement in holder.requirements(interpreter.version.rstrip("t")):
        name, found = requirement.name, installation.distributions.first_named(requirement.name, search_path)
        facts = {"holder": f"{holder.name} {holder.version}", "wanted": f"{name}{requirement.specifier}"}
        file = f"{holder.folder}/METADATA"
        if found is None:
            yield Fault("missing-dependency", RequirementAbsent(name), (AddDependency((name,)),), file, (), name, facts)
        elif found.version and not is_met(requirement, found.version):
            cause = RequirementDiffers(f"{found.name} {found.version}")
            yield Fault("version-conflict", cause, file=file, library=name, facts=facts)
