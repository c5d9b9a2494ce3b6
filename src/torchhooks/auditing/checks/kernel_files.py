"""missing-device-code: a library keeps its kernels in files beside it, and has none for one of the site's GPUs."""

from collections.abc import Iterator
from typing import NamedTuple

from ...findings.fault import Fault
from ...gpu.vendors import VENDORS
from ..installation.installation import Installation
from ..installation.subject import Subject


class NoKernelFiles(NamedTuple):
    folder: str


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    if not installation.request.gpus or subject.path not in installation.audited:
        return
    for vendor in VENDORS:
        for kernels in vendor.kernel_files(
            installation.files, subject.path, installation.environment, installation.request.gpus
        ):
            facts = {
                "unserved": list(map(str, kernels.lacking)),
                "found": ", ".join(kernels.found),
                **kernels.terms._asdict(),
            }
            if kernels.lacking:
                facts["torch_does_without"] = not kernels.is_required
                yield Fault("missing-device-code", NoKernelFiles(kernels.folder), file=subject.path, facts=facts)
