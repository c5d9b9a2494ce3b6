"""driver-too-old: the nodes' driver is too old for the CUDA runtime, or for the PTX that a GPU depends on."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ....binary.elf.source import ElfError
from ....binary.loader.search import Loaded
from ....findings.fault import Fault
from ....findings.remedy import Advice
from ....findings.severity import Grade
from ....gpu.cuda.coverage import driver_needs
from ....gpu.cuda.driver import Version, is_older, ptx_floor, runtime_floor, spell_driver, version_in_name
from ....knowledge import table
from ...installation.installation import Installation
from ...installation.subject import Subject
from ..device_code import coverage_of
from .runtime_major import RUNTIME_SONAME
from .stub import is_stub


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
    needs = ((each, RUNTIME_SONAME.fullmatch(name)) for each in subject.objects for name in each.needs)
    runtimes = [(user, found[1]) for user, found in needs if found]
    has_gpus_to_serve = installation.request.gpus and subject.path in installation.audited
    coverage = coverage_of(installation, subject.path) if has_gpus_to_serve else ""
    by_ptx = {} if isinstance(coverage, str) else coverage.ptx_needed
    own_major, has_zstd = _own_needs(installation, subject)
    if not (runtimes or by_ptx or own_major or has_zstd):
        return
    driver = _driver(installation, subject, runtimes[0][0] if runtimes else None)
    fault = partial(Fault, "driver-too-old", grade=driver.grade)
    named = spell_driver(driver.version) if driver.version else ""
    if (
        driver.path
        and installation.request.settings.driver
        and driver.version[0] < installation.request.settings.driver[0]
    ):
        facts = {"driver": named, "kernel": spell_driver(installation.request.settings.driver)}
        yield fault(StaleCompatibilityPackage(driver.path), file=subject.path, facts=facts)
        return
    users = [(user.path, major) for user, major in runtimes] + [(subject.path, own_major)] * bool(own_major)
    below = [(user, major) for user, major in users if named and is_older(driver.version, runtime_floor(major))]
    for user, major in below:
        facts = {"needed": spell_driver(runtime_floor(major)), "path": driver.path}
        yield fault(BelowRuntimeFloor(major, named), (Advice(), Advice("other_build")), user, facts=facts)
    if has_zstd and named and not below and is_older(driver.version, (table("driver")["zstd"],)):
        yield fault(CompressionTooNew(named), file=subject.path, facts={"needed": table("driver")["zstd"]})
    for gpu, isa in () if below else by_ptx.items():
        toolkit, needed = ptx_floor(isa)
        facts = {"isa": "{}.{}".format(*isa), "toolkit": toolkit, "path": driver.path}
        if needed and named and is_older(driver.version, needed):
            facts["needed"] = spell_driver(needed)
            yield fault(PtxTooNew(str(gpu), named), (Advice(), Advice("other_build")), subject.path, facts=facts)
        elif needed and not installation.request.settings.driver:
            yield fault(PtxAlone(str(gpu), spell_driver(needed)), file=subject.path)


def _own_needs(installation: Installation, subject: Subject) -> tuple[str, bool]:
    """Returns the major version of the file's static CUDA runtime, if it has one, and whether it has zstd code."""
    if not (installation.request.settings.driver and subject.path in installation.audited):
        return "", False
    try:
        major, has_zstd = driver_needs(installation.files.openable(subject.path))
    except (OSError, ElfError):
        return "", False  # the check of device code reports that
    is_dynamic = any(each.name == b"__cudaRegisterFatBinary" for each in subject.file.references)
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
