"""abi-mismatch: the library has the symbol under another mangling, or belongs to another torch release."""

import logging
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from ....binary.elf.symbols import Reference
from ....binary.loader.glibc import is_glibc
from ....findings.fault import Cause, Fault
from ....findings.remedy import Advice, RebuildForTorch, Recompile, Remedy, ReplaceWheel, UseTorch
from ....host.python.torch import Torch
from ...installation.catalog import Exports
from .twins import Difference, Twin, find_twins
from .unbound import Diagnosis, Unbound

log = logging.getLogger(__name__)


class OtherTorch(NamedTuple):
    built_for: str
    torch: str


class OtherStringAbi(NamedTuple):
    ours: str
    theirs: str


class OtherAbseil(NamedTuple):
    ours: str
    theirs: str


class OtherCxxStandard(NamedTuple):
    theirs: str


class OtherCxxLibrary(NamedTuple):
    ours: str
    theirs: str


class OtherLinkage(NamedTuple):
    ours: str
    theirs: str
    twin_library: str


class OtherSignature(NamedTuple):
    name: str  # the family's name, or else the library's path


def diagnose(unbound: Unbound) -> Diagnosis:
    families = unbound.installation.families
    others = {library.path: library.file for library in unbound.loaded.scope if library is not unbound.loaded}

    def is_evidence(twin: Twin) -> bool:
        if twin.difference is Difference.LINKAGE:  # glibc's headers get linkage right, and its names are common words
            return unbound.subject.must_load and not is_glibc(os.path.basename(twin.library))
        if twin.difference is not Difference.SIGNATURE:
            return True
        # Any library may carry a weak copy of an inline function or a template.
        if others[twin.library].symbols.is_weak(twin.symbol.encode()):
            return False
        return unbound.subject.must_load or families.of_symbol(twin.symbol) is not None

    exports = (Exports(path, file.symbols) for path, file in others.items())
    twins = list(filter(is_evidence, find_twins(unbound.references, exports)))
    rest = unbound.without(twin.reference for twin in twins)
    # Symbols that were renamed or dropped share the cause of their family's twins.
    for twin in {twin.difference: twin for twin in twins if twin.is_abi}.values():
        family = families.of_symbol(twin.symbol)
        alike = [reference for reference in rest.references if family and families.of_symbol(reference.text) == family]
        twins += [twin._replace(reference=reference) for reference in alike]
        rest = rest.without(alike)
    return faults_for(unbound, twins), rest


def faults_for(unbound: Unbound, twins: Sequence[Twin]) -> list[Fault]:
    families = unbound.installation.families
    groups: dict[tuple[Any, ...], list[Twin]] = {}
    abi_twin = next((twin for twin in twins if twin.is_abi), None)
    for twin in sorted(twins, key=lambda twin: twin.difference is Difference.SIGNATURE):
        log.debug("%s has %s for %s: another %s", twin.library, twin.symbol, twin.reference.text, twin.difference.value)
        # Under another ABI, signatures differ too.
        telling = abi_twin if abi_twin and twin.difference is Difference.SIGNATURE else twin
        family = families.of_symbol(telling.symbol)
        owner = "" if telling.is_abi else family.name if family else telling.library
        groups.setdefault((telling.difference, telling.sides, owner), []).append(twin)
    return [_fault(unbound, group) for group in groups.values()]


def _fault(unbound: Unbound, twins: Sequence[Twin]) -> Fault:
    installation, references = unbound.installation, [twin.reference for twin in twins]
    in_torch = [
        twin for twin in twins if (family := installation.families.of_library(twin.library)) and family.is_torch
    ]
    # A wheel takes its ABI from the torch that it was built with, so another ABI means another torch.
    if in_torch and (not twins[0].is_abi or installation.prebuilt_wheel(unbound.loaded.path)):
        return other_torch(
            unbound, references, in_torch[0].library, twin=in_torch[0].symbol, twin_library=in_torch[0].library
        )
    lead = twins[0]
    cause, remedy = _cause_and_remedy(unbound, lead)
    name = os.path.basename(lead.library)
    return unbound.fault(
        "abi-mismatch", cause, references, name, (remedy,), twin=lead.symbol, twin_library=lead.library
    )


def _cause_and_remedy(unbound: Unbound, twin: Twin) -> tuple[Cause, Remedy]:
    ours, theirs = twin.sides
    if twin.difference is Difference.STRING_ABI:
        return OtherStringAbi(ours, theirs), Recompile(f"-D_GLIBCXX_USE_CXX11_ABI={theirs}")
    if twin.difference is Difference.ABSEIL_RELEASE:
        return OtherAbseil(ours, theirs), Advice(rebuilds=True)
    if twin.difference is Difference.CXX_STANDARD:
        return OtherCxxStandard(theirs), Recompile("-std=c++17") if theirs == "17" else Advice()
    if twin.difference is Difference.CXX_LIBRARY:
        return OtherCxxLibrary(ours, theirs), Recompile(f"-stdlib={theirs}")
    if twin.difference is Difference.LINKAGE:
        return OtherLinkage(ours, theirs, twin.library), Advice(rebuilds=True) if theirs == "C" else Advice("export")
    family = unbound.installation.families.of_symbol(twin.symbol)
    return OtherSignature(family.name if family else twin.library), Advice(rebuilds=True)


def other_torch(unbound: Unbound, references: Sequence[Reference], torch_library: str, **facts: str) -> Fault:
    version = Torch(os.path.dirname(os.path.dirname(torch_library))).version or ""
    wheel = unbound.installation.prebuilt_wheel(unbound.loaded.path)
    requirement = wheel.torch_requirement if wheel else ""
    remedies: list[Remedy] = [ReplaceWheel(wheel.name, wheel.version, version) if wheel else RebuildForTorch()]
    if requirement.startswith(">=") and "," not in requirement:  # assume that it was built with that lower bound
        requirement = "==" + requirement[2:]
    remedies += [UseTorch(requirement)] if requirement else []
    stated = f"its metadata says torch{wheel.torch_requirement}" if wheel and requirement else ""
    return unbound.fault("abi-mismatch", OtherTorch(stated, version), references, "torch", tuple(remedies), **facts)
