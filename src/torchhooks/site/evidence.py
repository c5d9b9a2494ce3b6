"""Gathers the faults of all modules, each with the module that it shows in and the module to blame."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..findings.fault import Fault, not_checked
from ..findings.remedy import Advice
from ..findings.severity import Grade
from .blame import Blame, Blamer
from .inspection import Inspection
from .module import Module
from .partitions import as_in
from .strictness import as_for_a_site


class Unloadable(NamedTuple):
    name: str


class ModuleFault(NamedTuple):
    module: str
    fault: Fault
    blame: Blame


class Evidence:
    def __init__(
        self, modules: Mapping[str, Module], inspections: Mapping[str, Inspection], removed: Sequence[str]
    ) -> None:
        self.modules, self.inspections, self.blamer = modules, inspections, Blamer(modules, inspections, removed)
        self.faults = [fault for module in modules.values() for fault in self._of(module)]
        self._share_with_owners()
        self.faults += list(self._through_device_code())

    def _of(self, module: Module) -> Iterator[ModuleFault]:
        if module.refusal:
            yield self._unloadable(module)
        if module.skipped_because:
            skipped = not_checked("withheld", said=f"{module.name}: {module.skipped_because}")
            yield ModuleFault(module.name, skipped, Blame("withheld"))
        inspection = self.inspections[module.name]
        there = {name: as_in(name, module, self.modules) for name in module.partitions}
        for fault in inspection.faults:
            blame = self.blamer.blame(there.get(fault.facts.get("partition", ""), module), fault)
            for holder in filter(None, [self.blamer.owner(path, module) for path in (fault.file, fault.user)]):
                fault = replace(fault, owners=(*fault.owners, *self.modules[holder].names_and_version))
            yield ModuleFault(module.name, as_for_a_site(fault, blame, module, inspection), blame)

    def _unloadable(self, module: Module) -> ModuleFault:
        """Blames the deepest dependency that does not load by itself, or else the module."""
        chain = [module]
        for user in chain:
            below = (self.modules[name] for name in user.dependencies)
            chain += [other for other in below if other.refusal and other not in chain and _is_why(other, user)][:1]
        name, refusal = chain[-1].name, chain[-1].refusal
        assert refusal
        remedy = Advice("absent" if refusal.absent else "advice")
        fault = Fault(
            "unloadable-module", Unloadable(name), (remedy,), refusal.file, facts=refusal._asdict(), grade=Grade.SEEN
        )
        blame = Blame(("absent", refusal.absent) if refusal.absent else ("unloadable", name), name, "own", mend=name)
        return ModuleFault(module.name, replace(fault, library=refusal.absent), blame)

    def _share_with_owners(self) -> None:
        """Turns a library's warning in its own module into an error if the same fault breaks another module."""
        failures: dict[str, list[ModuleFault]] = {}
        for found in self.faults:
            if found.fault.is_failure and found.fault.user:
                failures.setdefault(self.blamer.real(found.fault.file), []).append(found)
        for index, (module, fault, _) in enumerate(self.faults):
            is_doubted = fault.file and not (fault.is_failure or fault.is_unchecked or fault.user or fault.fails)
            proofs = failures.get(self.blamer.real(fault.file), ()) if is_doubted else ()
            if proof := next((found for found in proofs if is_the_same(found.fault, fault)), None):
                self.faults[index] = ModuleFault(module, replace(proof.fault, user="", user_package=""), proof.blame)

    def _through_device_code(self) -> Iterator[ModuleFault]:
        """Passes faults of device code on to the modules that load it, since each audit reads only its own module's."""
        by_path = {
            self.blamer.real(found.fault.file): found
            for found in self.faults
            if found.fault.code in ("missing-device-code", "driver-too-old") and found.fault.is_failure
            if self.modules[found.module].owns(found.fault.file)
        }
        for name, inspection in self.inspections.items():
            yield from (by_path[path]._replace(module=name) for path in sorted(inspection.uses & by_path.keys()))


def _is_why(dependency: Module, user: Module) -> bool:
    """Whether the dependency is why `user` does not load. Of several versions, the refusal must name this one."""
    assert dependency.refusal and user.refusal
    versions = [name for name in user.dependencies if os.path.dirname(name) == os.path.dirname(dependency.name)]
    is_named = dependency.name in user.refusal.said or dependency.refusal.said in user.refusal.said
    return not user.refusal.absent and (len(versions) == 1 or is_named)


def is_the_same(one: Fault, other: Fault) -> bool:
    """Whether two faults in one file are the same fault."""
    if one.symbols or other.symbols:
        return not set(one.symbols).isdisjoint(other.symbols)
    return one.code == other.code and one.library == other.library
