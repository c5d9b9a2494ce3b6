"""missing-device-code: none of a package's device code can run on one of the site's GPUs."""

from __future__ import annotations

import logging
import os
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from ...binary.elf.source import ElfError
from ...findings.fault import Fault, not_checked
from ...findings.remedy import Advice
from ...gpu.interface import Coverage, Gpu
from ...gpu.own_lists import numbers_in, own_lists
from ...gpu.vendors import read_coverage, spell
from ...host.python.interpreter import SITE_FOLDER
from ...knowledge import table
from ..installation.families import link_name
from ..installation.installation import Installation
from ..installation.subject import Subject
from ..request import Provenance

_NVIDIAS = ("libcu", "libnv", "libnpp", "libnccl")

log = logging.getLogger(__name__)


class NoDeviceCode(NamedTuple):
    gpus: str


class PartialDeviceCode(NamedTuple):
    gpus: str


def coverage_of(installation: Installation, path: str) -> Coverage | str:
    """Returns which GPUs the file's device code runs on, or the error that prevented reading it."""

    def read() -> Coverage | str:
        try:
            return read_coverage(installation.files.openable(path), installation.request.gpus)
        except (OSError, ElfError) as error:
            return str(error)

    return installation.remembered(("coverage", path), read)


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    path = subject.path
    if path not in installation.audited or not (installation.request.gpus or installation.device_sources):
        return
    if installation.any_gpus and installation.files.real(path) in installation.any_gpus:
        return
    coverage = coverage_of(installation, path)
    if isinstance(coverage, str):
        yield not_checked("device_code", coverage, path)
    elif coverage.unchecked and coverage.gpus:
        yield not_checked("device_code", coverage.unchecked, path)
    elif coverage.terms:
        yield from _gaps(installation, path, coverage)


def _gaps(installation: Installation, path: str, coverage: Coverage) -> Iterator[Fault]:
    lacking = coverage.lacking_sources if coverage.lacking_sources and _is_from_source(installation, path) else {}
    mostly = [gpu for gpu, count in lacking.items() if 2 * count > coverage.portable_sources]
    wanting = dict.fromkeys([*coverage.uncovered, *mostly])
    if unserved := [gpu for gpu in wanting if not _is_left_to_others(installation, path, coverage, gpu)]:
        yield _no_device_code(installation, path, coverage, unserved)
    # AMD's bundles are not counted by source file, and a feature such as xnack may be all that is lacking.
    suspects = coverage.partly_covered if coverage.terms and coverage.terms.platform == "ROCm" else tuple(lacking)
    if partly := [gpu for gpu in suspects if gpu not in wanting]:
        assert coverage.terms
        facts = {"lacking": max(lacking.get(gpu, 0) for gpu in partly) or "", "sources": coverage.portable_sources}
        yield Fault(
            "missing-device-code",
            PartialDeviceCode(spell(partly)),
            file=path,
            facts={**facts, **coverage.terms._asdict()},
        )


def _is_from_source(installation: Installation, path: str) -> bool:
    """Whether the site compiled the file. Vendors' libraries hold kernels for single GPUs, and choose among them."""
    is_unpacked = installation.request.provenance is Provenance.UNPACKED
    return not (is_unpacked or os.path.basename(path).startswith(_NVIDIAS) or installation.prebuilt_wheel(path))


def _no_device_code(installation: Installation, path: str, coverage: Coverage, unserved: list[Gpu]) -> Fault:
    assert coverage.terms
    source = installation.request.source or next(iter(installation.build_folders), None)
    built = numbers_in(" ".join(coverage.images))
    places = installation.remembered(
        ("own lists", *built), lambda: own_lists(source, built) or own_lists(source) if source else []
    )
    facts = {"images": ", ".join(coverage.images), "places": places, "wanted": spell(coverage.gpus, ";")}
    facts["unserved"] = list(map(str, unserved))
    topic = "own_list" if places else "ignored" if installation.build_folders else "advice"
    if setting := _own_setting(path, coverage):
        topic, facts["setting"] = "own_setting", setting
    remedy = Advice(topic, rebuilds=True)
    cause = NoDeviceCode(spell(unserved))
    return Fault("missing-device-code", cause, (remedy,), path, facts={**facts, **coverage.terms._asdict()})


def _own_setting(path: str, coverage: Coverage) -> str:
    """Returns the setting that names the GPUs, for a library such as NCCL that never reads torch's variable."""
    is_amd = bool(coverage.terms and coverage.terms.platform == "ROCm")
    row = table("rocm" if is_amd else "cuda")["own_settings"].get(link_name(path))
    names = [str(gpu).replace(".", "").removesuffix("+PTX") for gpu in coverage.gpus]
    return f"{row['name']}={shlex.quote(row['separator'].join(map(row['each'].format, names)))}" if row else ""


def _is_left_to_others(installation: Installation, path: str, coverage: Coverage, gpu: Gpu) -> bool:
    """Whether this is a library for some GPUs only, in a package whose general code runs on `gpu`."""
    serves_the_site = len(coverage.uncovered) < len(coverage.gpus)
    for sibling in _siblings(installation, path):
        theirs = coverage_of(installation, sibling)
        if (
            isinstance(theirs, str)
            or theirs.terms != coverage.terms
            or gpu in theirs.uncovered
            or not theirs.is_portable
        ):
            continue
        # A small helper that covers the GPU does not make up for the package's main library.
        if gpu in coverage.not_meant_for or (serves_the_site and theirs.sources >= coverage.sources):
            log.debug("%s has nothing for %s, and %s has general code for it", path, gpu, sibling)
            return True
    return False


def _siblings(installation: Installation, path: str) -> list[str]:
    def package_of(path: str) -> object:
        owner = installation.distributions.owning(path) or installation.packages.holding(path)
        return owner or (path if SITE_FOLDER.match(path) or path in installation.named else "the installation")

    def by_package() -> dict[object, list[str]]:
        packages: dict[object, list[str]] = {}
        for member in installation.present:
            packages.setdefault(package_of(member), []).append(member)
        return packages

    return [sibling for sibling in installation.remembered("packages", by_package)[package_of(path)] if sibling != path]
