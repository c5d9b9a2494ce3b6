"""Judges a library that its module offers as one that programs link, and not as a possible plugin."""

import os
from dataclasses import replace

from ..auditing.checks.missing_library import NotFound, OptionalNeeds
from ..auditing.checks.symbols.underlinking import HostSymbols, UndefinedSymbols
from ..auditing.installation.families import COMPILER_RUNTIMES, link_name
from ..findings.fault import Cause, Fault
from ..findings.remedy import AddDependency, Advice, Remedy
from ..findings.severity import Grade
from ..host.python.modules import is_tagged_as_module
from .blame import Blame
from .inspection import Inspection
from .module import Module


def as_for_a_site(fault: Fault, blame: Blame, module: Module, inspection: Inspection) -> Fault:
    path = fault.user or fault.file
    folder, name = os.path.split(path)
    is_offered = name.startswith("lib") and folder in module.library_folders
    if fault.code == "unreadable-file" and not fault.is_opened_later:
        return fault.knowing(is_named=True) if is_offered or folder in module.own_entries("PATH") else fault
    return _of_an_offered_library(fault, blame, module, inspection) if is_offered else fault


def _of_an_offered_library(fault: Fault, blame: Blame, module: Module, inspection: Inspection) -> Fault:
    path = fault.user or fault.file
    is_only_offered = not fault.user and not is_tagged_as_module(path)
    if is_only_offered and fault.code == "underlinked" and link_name(fault.library) in COMPILER_RUNTIMES:
        return fault.as_a_risk()  # every program that links it brings that runtime
    has_worked = blame.why in ("changed", "lost")
    if isinstance(fault.cause, HostSymbols) and has_worked:
        return _certain(fault, UndefinedSymbols(min(fault.symbols)), Advice(rebuilds=True))
    if isinstance(fault.cause, HostSymbols):  # its user links what it leaves open
        return fault.as_a_risk() if is_only_offered else fault
    if not has_worked and not module.is_named(link_name(path)) and set(inspection.opens_plugins) - {path}:
        return fault  # it may be a plugin of the module's own
    if isinstance(fault.cause, OptionalNeeds):
        return _certain(fault, NotFound(fault.library), AddDependency((fault.library,)))
    return fault.knowing(may_be_a_plugin=False) if fault.about else fault


def _certain(fault: Fault, cause: Cause, remedy: Remedy) -> Fault:
    grade = Grade.DERIVED if fault.grade is Grade.GUESSED else fault.grade
    return replace(fault.knowing(is_named=True), cause=cause, remedies=(remedy,), grade=grade)
