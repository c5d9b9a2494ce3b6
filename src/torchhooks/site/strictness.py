"""Judges a library that its module offers as one that programs link, and not as a possible plugin."""

import os
from dataclasses import replace

from ..auditing.checks.missing_library import NotFound, OptionalNeeds
from ..auditing.checks.symbols.underlinking import HostSymbols, UndefinedSymbols
from ..auditing.installation.families import link_name
from ..findings.fault import Fault
from ..findings.remedy import AddDependency, Advice
from ..findings.severity import Role
from .blame import COMPILER_RUNTIMES, Blame
from .inspection import Inspection
from .module import Module


def as_for_a_site(fault: Fault, blame: Blame, module: Module, inspection: Inspection) -> Fault:
    path = fault.user or fault.file
    folder, name = os.path.split(path)
    is_offered = name.startswith("lib") and folder in module.library_folders
    if fault.code == "unreadable-file" and not fault.is_opened_later:
        return replace(fault, role=Role.REQUIRED) if is_offered or folder in module.own_entries("PATH") else fault
    is_only_offered = is_offered and not fault.user and not name.endswith((".abi3.so", "-gnu.so"))
    if is_only_offered and fault.code == "underlinked" and link_name(fault.library) in COMPILER_RUNTIMES:
        return replace(fault, role=Role.UNKNOWN)
    has_worked = blame.why in ("changed", "lost")
    if is_offered and isinstance(fault.cause, HostSymbols) and has_worked:
        cause = UndefinedSymbols(min(fault.symbols))
        return replace(fault, cause=cause, remedies=(Advice(rebuilds=True),), role=Role.REQUIRED)
    if is_only_offered and isinstance(fault.cause, HostSymbols):  # its user links what it leaves open
        return replace(fault, role=Role.UNKNOWN) if fault.is_failure else fault
    may_be_a_plugin = not module.is_named(link_name(path)) and any(each != path for each in inspection.opens_plugins)
    if is_offered and isinstance(fault.cause, OptionalNeeds) and (has_worked or not may_be_a_plugin):
        remedy = AddDependency((fault.library,))
        return replace(fault, cause=NotFound(fault.library), remedies=(remedy,), role=Role.REQUIRED)
    return fault
