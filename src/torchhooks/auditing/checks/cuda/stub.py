"""cuda-stub: an RPATH, RUNPATH or search path leads to the toolkit's stub of the GPU driver."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ....binary.loader.files import Files
from ....findings.fault import Fault
from ....findings.remedy import Advice
from ...installation.installation import Installation
from ...installation.subject import Subject, is_driver

_STUBBED = ("libcuda.so.1", "libnvidia-ml.so.1")


class StubDriver(NamedTuple):
    folder: str


def is_stub(files: Files, path: str) -> bool:
    return any("stubs" in spelling.split("/")[-3:-1] for spelling in (os.path.normpath(path), files.real(path)))


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    files, file = installation.files, subject.file
    for loaded in subject.objects:
        if is_driver(loaded.name) and loaded.parent and is_stub(files, loaded.path):
            # Build nodes often have the stubs in LD_LIBRARY_PATH on purpose.
            yield _fault(files, loaded.parent.path, loaded.path, loaded.search_rule, bool(loaded.place.owner))
    if subject.path not in installation.audited:
        return
    # The CUDA runtime opens the driver with dlopen, so a file need not link it to be harmed.
    search = installation.system.search_for(file.machine)
    for folder in search.folders(file.runpath or file.rpath, os.path.dirname(subject.path)):
        for name in _STUBBED:
            if name in (files.names(folder) or ()) and is_stub(files, f"{folder}/{name}"):
                stub = os.path.normpath(f"{folder}/{name}")
                yield _fault(files, subject.path, stub, f"from its {'RUNPATH' if file.runpath else 'RPATH'}", True)


def stub_on_the_path(files: Files, environment: Mapping[str, str], has_gpu: bool) -> Iterator[Fault]:
    """Yields a fault if the CUDA runtime would open a stub from LD_LIBRARY_PATH. Without a GPU that does no harm."""
    paths = (f"{folder}/{_STUBBED[0]}" for folder in environment.get("LD_LIBRARY_PATH", "").split(":") if folder)
    first = next(filter(os.path.isfile, paths), None)
    if first and is_stub(files, first):
        fault = _fault(files, first, first, "from LD_LIBRARY_PATH", by_run_path=False)
        yield replace(fault, facts={**fault.facts, "is_only_on_search_path": not has_gpu})


def _fault(files: Files, user: str, stub: str, rule: str, by_run_path: bool) -> Fault:
    return Fault(
        "cuda-stub",
        StubDriver(files.real(os.path.dirname(stub))),
        (Advice(rebuilds=True) if by_run_path else Advice("search_path"),),
        user,
        library=os.path.basename(stub),
        facts={"stub": stub, "rule": rule, "is_only_on_search_path": not by_run_path},
    )
