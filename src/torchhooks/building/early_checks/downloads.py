"""Warns about a setup.py that downloads a wheel. It is not made to compile instead, as that could fail."""

import re
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.remedy import Advice, Remedy, SetBuildVariable
from ...findings.severity import Grade
from ...host.redaction import redacted
from ..description import Build
from ..running_build import RunningBuild

_SWITCH = re.compile(r"""["'](\w+_FORCE_BUILD)["']""")


class PrebuiltDownload(NamedTuple):
    package: str


def _switch(build: Build) -> str:
    found = _SWITCH.search(build.survey.scripts.get("setup.py", ""))
    return found[1] if found else ""


def may_download(build: Build) -> bool:
    return "urlretrieve" in build.survey.scripts.get("setup.py", "")


def expected_download(build: Build) -> list[Fault]:
    switch = _switch(build)
    is_forced = (build.variable(switch) or "").upper() in ("TRUE", "1")
    return [_download_fault(build)] if may_download(build) and switch and not is_forced else []


def check_downloaded(running: RunningBuild) -> list[Fault]:
    return [_download_fault(running.build, redacted(url)) for url in running.lines("downloads")]


def _download_fault(build: Build, url: str = "") -> Fault:
    """Returns the warning. With `url`, the build has really fetched that wheel."""
    switch = _switch(build)
    remedy: Remedy = SetBuildVariable(switch, "TRUE") if switch else Advice()
    if switch and not build.device_sources and build.survey.may_get_kernels:
        remedy = Advice("no_sources")
    facts = {"url": url, "would": "" if url else "would", "switch": switch}
    cause = PrebuiltDownload(build.name or "this package")
    return Fault("prebuilt-download", cause, (remedy,), facts=facts, grade=Grade.SEEN if url else Grade.GUESSED)
