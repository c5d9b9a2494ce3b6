"""Audits a build's dependencies before it starts, loaded as the finished package will load them."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...auditing.auditor import find_faults
from ...auditing.request import Provenance, Request
from ...auditing.trial.plan import top_level_names
from ...binary.loader.files import Files
from ...errors import UsageError
from ...findings.fault import Fault, not_checked
from ...host.python.distributions import normal_name
from ...host.python.interpreter import SITE_FOLDER
from ...host.python.packages import Packages
from ...host.python.reach import reach_from
from ...host.python.source import Certainty, Import
from ..description import SYSTEM_PREFIXES, Build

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
            found = _relevant(find_faults(request).faults, "dependency")
            faults += [fault.as_a_risk() for fault in found]  # until a source turns out to import it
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


def imported_by(build: Build, faults: Sequence[Fault]) -> list[Fault]:
    """Returns, as failures, the faults of the dependencies that this source's own package certainly imports."""
    broken = [
        (fault, path) for fault in faults if fault.consequence == "dependency" for path in (fault.user, fault.file)
    ]
    homes = {path: site[0] for _, path in broken if (site := SITE_FOLDER.match(path))}
    if not (homes and build.source):
        return []
    packages, folders = Packages(Files()), [build.source, f"{build.source}/src"]
    names = [name for folder in folders for name in top_level_names(packages, folder)]
    starts = [
        Import(name, (), Certainty.CERTAIN, False) for name in names if normal_name(name) == normal_name(build.name)
    ]
    reached = reach_from(packages, starts, [*folders, *dict.fromkeys(homes.values())], Certainty.CERTAIN)

    def package_of(path: str) -> str:
        package = packages.holding(path)
        return package.folder if package else path

    imported = set(map(package_of, reached))
    needed = {id(fault): fault for fault, path in broken if path in homes and package_of(path) in imported}
    return [replace(fault, is_only_a_risk=False) for fault in needed.values()]
