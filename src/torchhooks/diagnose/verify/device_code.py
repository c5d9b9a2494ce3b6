"""Judges the packages' device code against the GPUs: by the audit, and for extensions by asking the real driver."""

from __future__ import annotations

import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...auditing.auditor import find_faults
from ...auditing.checks.device_code import NoDeviceCode, coverage_of
from ...auditing.request import Request
from ...binary.elf.fatbin import has_kernels, read_containers
from ...binary.elf.source import ElfError, Source
from ...findings.fault import Fault, not_checked
from ...findings.remedy import Advice
from ...findings.severity import Grade
from ...gpu.interface import Coverage, Gpu
from ...gpu.vendors import parse_gpus
from ...host.children import Child
from ...host.files import is_within
from ...host.redaction import redacted
from .running import Device, Stack

_NO_BINARY, _NEWER_PTX = 209, 222
_OUT_OF_MEMORY = 2
_CODES = ("missing-device-code", "driver-too-old")
_TIMES_AS_LONG = 5  # the driver compiles PTX as it loads it


class DriverRefuses(NamedTuple):
    gpu: str
    status: int


def target_of(device: Device) -> Gpu:
    return parse_gpus("amdgpu" if device.target.startswith("gfx") else "cuda_cc", device.target)[0]


def device_code_faults(stack: Stack, packages: Sequence[str], devices: Sequence[Device]) -> list[Fault]:
    """Judges against the GPUs that are named, or else the visible ones. The driver is asked about all visible ones."""
    paths = [place for place in map(stack.places.__getitem__, packages) if os.path.exists(place)]
    visible = {device: target_of(device) for device in devices if device.target}
    gpus = tuple(dict.fromkeys([*stack.settings.gpus, *visible.values()]))
    if not (gpus and paths):
        return []
    faults, installation, _ = find_faults(Request(paths, stack.environment, stack.settings, stack.python, gpus=gpus))
    faults = [fault for fault in faults if fault.code in _CODES]
    torch = stack.places.get("torch")
    spans = {path: _spans(path) for path in installation.audited if not (torch and is_within(path, torch))}
    spans = {path: found for path, found in spans.items() if found}
    for device, gpu in visible.items() if spans else ():
        if not device.target.startswith("gfx"):
            answers, reason = _ask_the_driver(stack, device, spans)
            faults += [not_checked("driver_load", reason, path) for path in spans if path not in answers]
            for path, statuses in answers.items():
                faults = list(_corrected(faults, path, gpu, Counter(statuses), coverage_of(installation, path)))
    return faults


def _spans(path: str) -> list[tuple[int, int]]:
    with suppress(OSError, ElfError), Source(path) as source:  # the audit reports a file that cannot be read
        return [
            fatbin.span for fatbin in read_containers(source) if not fatbin.relocatable and has_kernels(source, fatbin)
        ]
    return []


def _ask_the_driver(stack: Stack, device: Device, spans: Mapping[str, object]) -> tuple[dict[str, list[int]], str]:
    """Returns the driver's status for each fatbin of each file, and the reason why any file has none."""
    seconds = stack.settings.trial_seconds * _TIMES_AS_LONG
    command = [stack.python, "-I", os.path.join(os.path.dirname(__file__), "driver_child.py")]
    environment = {**stack.environment, "CUDA_MODULE_LOADING": "EAGER", "CUDA_CACHE_DISABLE": "1"}
    with tempfile.TemporaryFile("w+") as question:
        json.dump([int(device.device.partition(":")[2]), spans], question)
        question.seek(0)
        status, output, errors = Child(command, environment, may_start_daemons=True, stdin=question).finish(seconds)
    said = redacted(errors.decode(errors="replace"), environment).strip().rpartition("\n")[2]
    reason = f"it did not finish within {seconds} seconds" if status is None else said or "it crashed"
    return dict(map(json.loads, output.split(b"\n")[:-1])), reason


def _corrected(
    faults: Sequence[Fault], path: str, gpu: Gpu, statuses: Counter[int], coverage: Coverage | str
) -> Iterator[Fault]:
    """Yields the faults as the driver's answer for one file leaves them.

    A fatbin without code for this GPU may be meant for another one, so only the audit can tell that it matters.
    """
    is_reported = False
    for fault in faults:
        is_about_it = fault.file == path and fault.code == "missing-device-code"
        is_only_about_it = is_about_it and fault.cause._asdict().get("gpus") == str(gpu)
        if is_about_it and statuses[_NO_BINARY]:
            is_reported = True
            said = f"the driver finds no code for {gpu} in {statuses[_NO_BINARY]} of {sum(statuses.values())} fatbins"
            grade = Grade.SEEN if isinstance(fault.cause, NoDeviceCode) else fault.grade
            yield replace(fault, grade=grade, facts={**fault.facts, "rows": [("tried", said)]})
        elif not (is_only_about_it and set(statuses) == {0}):
            yield fault
    is_a_gap = isinstance(coverage, Coverage) and gpu in coverage.lacking_sources and not is_reported
    yield from _refusals(faults, path, gpu, statuses, is_a_gap)


def _refusals(faults: Sequence[Fault], path: str, gpu: Gpu, statuses: Counter[int], is_a_gap: bool) -> Iterator[Fault]:
    """Yields a fault for each refusal by the driver that the audit's `faults` do not account for."""
    for status, number in statuses.items():
        if status == _OUT_OF_MEMORY:
            yield not_checked("driver_load", "the GPU's memory is full", path)
        elif status and (status != _NO_BINARY or is_a_gap):
            is_too_old = status == _NEWER_PTX
            if not (is_too_old and any(fault.file == path and fault.code == "driver-too-old" for fault in faults)):
                yield Fault(
                    "driver-too-old" if is_too_old else "missing-device-code",
                    DriverRefuses(str(gpu), status),
                    (Advice(rebuilds=True),),
                    path,
                    facts={"refused": number, "fatbins": sum(statuses.values())},
                    grade=Grade.SEEN,
                    is_only_a_risk=status == _NO_BINARY,
                )
