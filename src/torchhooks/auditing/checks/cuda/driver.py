"""driver-too-old: the nodes' driver is too old for the CUDA runtime, or for the PTX that a GPU depends on."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ....binary.elf.source import ElfError
from ....binary.loader.search import Loaded
from ....findings.fault import Fault
from ....findings.remedy import Advice
from ....findings.severity import Grade
from ....gpu.cuda.coverage import driver_needs
from ....gpu.cuda.driver import Version, is_older, ptx_floor, runtime_floor, spell_driver, version_in_name
from ....gpu.interface import Gpu
from ....knowledge import table
from ...installation.installation import Installation
from ...installation.subject import Subject
from ..device_code import coverage_of
from .runtime_major import RUNTIME_SONAME
from .stub import is_stub

_CODE, _REMEDIES = "driver-too-old", (Advice(), Advice("other_build"))


class BelowRuntimeFloor(NamedTuple):
    major: str
    driver: str


class PtxTooNew(NamedTuple):
    gpu: str
    driver: str


class CompressionTooNew(NamedTuple):
    driver: str


class PtxAlone(NamedTuple):
    gpu: str
    needed: str


class StaleCompatibilityPackage(NamedTuple):
    path: str


class Driver(NamedTuple):
    version: Version
    path: str = ""  # of a libcuda that replaces the nodes' own
    grade: Grade = Grade.DERIVED  # GUESSED where the nodes are assumed to have this machine's driver


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    needs = ((user, RUNTIME_SONAME.fullmatch(name)) for user in subject.objects for name in user.needs)
    runtimes = [(user, found[1]) for user, found in needs if found]
    has_gpus_to_serve = installation.request.gpus and subject.path in installation.audited
    coverage = coverage_of(installation, subject.path) if has_gpus_to_serve else ""
    by_ptx = {} if isinstance(coverage, str) else coverage.ptx_needed
    own_major, has_zstd = _own_needs(installation, subject)
    if not (runtimes or by_ptx or own_major or has_zstd):
        return
    driver = _driver(installation, subject, runtimes[0][0] if runtimes else None)
    majors = [(user.path, major) for user, major in runtimes]
    if own_major:
        majors.append((subject.path, own_major))
    stated = installation.request.settings.driver
    faults = _unusable_driver(subject.path, driver, stated, majors)
    for fault in faults or _code_too_new(subject.path, driver, stated, has_zstd, by_ptx):
        yield replace(fault, grade=driver.grade)


def _unusable_driver(path: str, driver: Driver, stated: Version, majors: list[tuple[str, str]]) -> list[Fault]:
    """Returns the faults that keep CUDA from starting at all. `majors` pairs each file with its runtime's release."""
    if not driver.version:
        return []
    named = spell_driver(driver.version)
    if driver.path and stated and driver.version[0] < stated[0]:
        facts = {"driver": named, "kernel": spell_driver(stated)}
        return [Fault(_CODE, StaleCompatibilityPackage(driver.path), file=path, facts=facts)]
    faults = []
    for user, major in majors:
        if is_older(driver.version, runtime_floor(major)):
            facts = {"needed": spell_driver(runtime_floor(major)), "path": driver.path}
            faults.append(Fault(_CODE, BelowRuntimeFloor(major, named), _REMEDIES, user, facts=facts))
    return faults


def _code_too_new(
    path: str, driver: Driver, stated: Version, has_zstd: bool, by_ptx: Mapping[Gpu, tuple[int, int]]
) -> Iterator[Fault]:
    named, zstd = spell_driver(driver.version) if driver.version else "", table("driver")["zstd"]
    if has_zstd and named and is_older(driver.version, (zstd,)):
        yield Fault(_CODE, CompressionTooNew(named), file=path, facts={"needed": zstd})
    for gpu, isa in by_ptx.items():
        toolkit, needed = ptx_floor(isa)
        if needed and named and is_older(driver.version, needed):
            facts = {
                "isa": "{}.{}".format(*isa),
                "toolkit": toolkit,
                "path": driver.path,
                "needed": spell_driver(needed),
            }
            yield Fault(_CODE, PtxTooNew(str(gpu), named), _REMEDIES, path, facts=facts)
        elif needed and not stated:
            yield Fault(_CODE, PtxAlone(str(gpu), spell_driver(needed)), file=path)


def _own_needs(installation: Installation, subject: Subject) -> tuple[str, bool]:
    """Returns the major version of the file's static CUDA runtime, if it has one, and whether it has zstd code."""
    if not (installation.request.settings.driver and subject.path in installation.audited):
        return "", False
    try:
        major, has_zstd = driver_needs(installation.files.openable(subject.path))
    except (OSError, ElfError):
        return "", False  # the check of device code reports that
    is_dynamic = any(reference.name == b"__cudaRegisterFatBinary" for reference in subject.file.references)
    return "" if is_dynamic else major, has_zstd


def _driver(installation: Installation, subject: Subject, caller: Loaded | None) -> Driver:
    """Returns the driver that the file gets. A forward-compatibility package's libcuda wins over the system's."""
    process = subject.process if subject.load else installation.system.start_host(subject.file.machine)
    libcuda = process.fork().dlopen("libcuda.so.1", caller=caller)
    if isinstance(libcuda, Loaded) and not is_stub(installation.files, libcuda.path):
        version = version_in_name(installation.files.real(libcuda.path))
        is_the_systems = libcuda.place.via in ("ld.so.cache", "default") and "compat" not in libcuda.path
        if version and not is_the_systems:
            return Driver(version, os.path.normpath(libcuda.path))
        if version and not installation.request.settings.driver:
            return Driver(version, grade=Grade.GUESSED)
    return Driver(installation.request.settings.driver)
