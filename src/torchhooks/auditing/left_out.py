"""Sets apart the GPUs that a file lacks on purpose from those that it lacks by mistake."""

from collections.abc import Iterator
from dataclasses import replace

from ..findings.fault import Fault
from ..gpu.left_out import left_out, recorded_for
from .checks.device_code import NoDeviceCode
from .request import Request


def without_intended_gaps(fault: Fault, request: Request) -> Iterator[Fault]:
    if not isinstance(fault.cause, NoDeviceCode):
        yield fault
        return
    unserved = fault.facts["unserved"]
    for name, version in fault.owners:
        own = request.settings.with_rows_for(name, version)
        if own.gpus != request.settings.gpus:  # the site has given this package a list of its own
            unserved = [gpu for gpu in unserved if gpu in {str(wanted.plain) for wanted in own.gpus}]
    recorded = [*(request.left_out(fault.file) if request.left_out else ()), *recorded_for(fault.file)]
    intended = [gpu for gpu in unserved if gpu in recorded]
    if intended:
        warning = left_out(intended, "")
        yield replace(fault, cause=warning.cause, remedies=warning.remedies, facts=warning.facts)
    if mistaken := [gpu for gpu in unserved if gpu not in recorded]:
        yield replace(fault, cause=NoDeviceCode(", ".join(mistaken)), facts={**fault.facts, "unserved": mistaken})
