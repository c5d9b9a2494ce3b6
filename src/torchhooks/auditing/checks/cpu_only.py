"""cpu-only-build: a GPU build whose device sources were silently skipped."""

from collections.abc import Iterator
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.remedy import Advice
from ...findings.severity import Grade
from ...gpu.vendors import vendor_of_source
from ..installation.installation import Installation
from ..installation.subject import Subject
from .device_code import coverage_of


class DeviceSourcesSkipped(NamedTuple):
    """The build had CUDA or HIP sources, and installed no device code."""


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    """A package without binaries is never checked here, since it compiled nothing."""

    def has_device_code() -> bool:
        coverages = (coverage_of(installation, path) for path in installation.audited)
        return any(isinstance(coverage, str) or coverage.terms for coverage in coverages)

    if not installation.device_sources or subject.path not in installation.audited:
        return
    if not installation.remembered("has device code", has_device_code):
        vendor = vendor_of_source(installation.device_sources[0])
        facts = {"sources": tuple(installation.device_sources), **vendor.terms._asdict()}
        grade = Grade.GUESSED if installation.request.may_skip_kernels else Grade.DERIVED
        remedies = (Advice(vendor.back_end),)
        yield Fault("cpu-only-build", DeviceSourcesSkipped(), remedies, subject.path, facts=facts, grade=grade)
