"""cuda-stub: the run path reaches the toolkit's stand-in for the GPU driver."""

from __future__ import annotations

import os

from ..elf.dynamic import ElfFile
from ..findings import ERROR, WARNING, Finding, Site
from ..loader.search import Search
from .context import Context, Subject, short, why
from .missing import is_driver

_STUBBED = ("libcuda.so.1", "libnvidia-ml.so.1")
_FIX = "keep the stubs folder out of the run path: give it to the linker with -L or -Wl,-rpath-link only"


def _is_stub(context: Context, path: str) -> bool:
    return any("stubs" in each.split("/")[-3:-1] for each in (os.path.normpath(path), context.files.real(path)))


def _report(context: Context, stub: str, sites: tuple[Site, ...], severity: str, rule: str, advice: str) -> None:
    summary = f"{short(sites[0].file)} gets a stub {short(stub)}, which hides the real driver on GPU nodes"
    finding = Finding("cuda-stub", severity, summary, advice, sites, (("loads", f"{stub}  {rule}"),))
    context.causes.add(context.files.real(os.path.dirname(stub)), finding)


def check_run_path(context: Context, search: Search, path: str, file: ElfFile) -> None:
    """The CUDA runtime opens the driver with dlopen, so a file need not link it to be harmed."""
    for folder in search.folders(file.runpath or file.rpath, os.path.dirname(path)):
        for name in _STUBBED:
            if name in (context.files.names(folder) or ()) and _is_stub(context, f"{folder}/{name}"):
                _report(context, os.path.normpath(f"{folder}/{name}"), (Site(path),), ERROR, "from its run path", _FIX)


def check(context: Context, subject: Subject) -> None:
    for loaded in subject.objects:
        if not (is_driver(loaded.name) and loaded.parent and _is_stub(context, loaded.path)):
            continue
        sites = subject.sites(context, loaded.parent)
        if loaded.place.owner:
            _report(context, loaded.path, sites, ERROR, why(loaded), _FIX)
        else:  # build nodes often do this on purpose
            advice = f"keep {os.path.dirname(loaded.path)} off the search path on GPU nodes"
            _report(context, loaded.path, sites, WARNING, why(loaded), advice)
