"""Audits a build's dependencies before it starts, loaded as the finished package will load them."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...auditing.auditor import find_faults
from ...auditing.request import Provenance, Request
from ...binary.loader.files import Files
from ...errors import UsageError
from ...findings.fault import Fault, not_checked
from ..description import SYSTEM_PREFIXES

_FIXED_AT_LINK_TIME = ("cuda-stub", "page-alignment")  # this build's environment neither causes nor fixes these


def check_dependencies(request: Request, uses_torch: bool) -> list[Fault]:
    """Audits the request's paths, which are the prefixes of all direct and indirect run-time dependencies."""
    prefixes = [prefix for prefix in request.paths if prefix.rstrip("/") not in SYSTEM_PREFIXES]
    paths = {
        os.path.realpath(path): None
        for prefix in dict.fromkeys(map(os.path.realpath, prefixes))
        for pattern in ("lib*/python*/*-packages", "lib*/lib*.so")
        for path in glob.glob(f"{glob.escape(prefix)}/{pattern}")
        if os.path.exists(path)
    }
    request = replace(request, paths=list(paths), provenance=Provenance.DEPENDENCY, confirm=True, files=Files())
    faults: list[Fault] = []
    try:
        if request.python and uses_torch:
            faults += _relevant(find_faults(replace(request, only_torch=True)).faults, "import-torch")
        if not any(fault.is_failure for fault in faults):  # whatever else needs torch would fail for the same reason
            faults += _relevant(find_faults(request).faults, "dependency")
    except UsageError as error:
        faults.append(not_checked("stage", "the dependencies", said=str(error)))
    return faults


def _relevant(faults: Iterable[Fault], consequence: str) -> Iterator[Fault]:
    """Keeps what is unchecked or would fail. Drops other warnings about dependencies: their builds reported them."""
    for fault in faults:
        if fault.is_unchecked:
            yield fault
        elif (fault.is_failure and (fault.fails or fault.prevents_loading)) or (
            fault.fails and consequence == "import-torch"
        ):
            yield replace(fault, consequence=consequence if fault.is_failure else "dependency-library")
        elif fault.is_failure and consequence == "import-torch" and fault.code not in _FIXED_AT_LINK_TIME:
            yield replace(fault, consequence="torch-in-use")
