"""Adds to a fault the package that it belongs to, and drops the remedies that a prebuilt wheel rules out."""

from __future__ import annotations

import logging
import os
from dataclasses import replace

from ..findings.fault import Fault
from ..findings.remedy import Remedy, ReplaceWheel, rebuilds
from .installation.installation import Installation, module_of
from .installation.subject import Subject
from .owners import owners_of

log = logging.getLogger(__name__)


def attributed(fault: Fault, installation: Installation, subject: Subject | None, own_name: str) -> Fault:
    path, user = fault.file, fault.user
    if subject and path and path != subject.path:
        file = installation.files.elf(path)
        if file and file in installation.path_of:
            path = subject.path if file is subject.file else installation.path_of[file]
        elif file is not subject.file:
            user = user or subject.path
    return replace(
        fault,
        file=path,
        user=user,
        package=_package_of(installation, path, own_name),
        user_package=_package_of(installation, user, own_name),
        owners=(*_owners(installation, path, own_name), *_owners(installation, user, own_name)),
        remedies=_possible_remedies(fault.remedies, installation, path),
    )


def _owners(installation: Installation, path: str, own_name: str) -> tuple[tuple[str, str], ...]:
    """Returns nothing for a file of the package being built: the settings know its recipe's name and version."""
    if not path or (own_name and installation.request.is_in_a_build and path in installation.present):
        return ()
    return installation.remembered(("owners", path), lambda: owners_of(installation, path))


def _package_of(installation: Installation, path: str, own_name: str) -> str:
    def compute() -> str:
        if distribution := installation.distributions.owning(path):
            return distribution.name
        if package := installation.packages.holding(path):
            return os.path.basename(package.folder)
        return own_name if path in installation.present and own_name else module_of(path, installation.environment)

    return installation.remembered(("package", path), compute) if path else ""


def _possible_remedies(remedies: tuple[Remedy, ...], installation: Installation, path: str) -> tuple[Remedy, ...]:
    possible = tuple(remedy for remedy in remedies if not rebuilds(remedy))
    wheel = installation.prebuilt_wheel(path) if path and len(possible) < len(remedies) else None
    if wheel is None:
        return remedies
    log.debug("%s is from a prebuilt wheel, so no remedy that rebuilds it is offered", path)
    return (*possible, ReplaceWheel(wheel.name, wheel.version))
