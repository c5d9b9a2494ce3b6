"""Lists the parts of Spack's API that torchhooks relies on: the public name first, then the name in Spack 0.23."""

import sys
from functools import cache
from typing import Any

from ..building.requirements import lacking, look_up
from ..findings.fault import Fault
from ..findings.formats.text import render_finding
from ..findings.judging import judge
from ..findings.severity import Occasion
from ..findings.waivers import Policy

_SUPPORTED = "0.23 to 1.3"
_NAMES = {
    "PackageBase": "spack.package:PackageBase|spack.package_base:PackageBase",
    "InstallError": "spack.package:InstallError|spack.error:InstallError",
    "Executable": "spack.package:Executable|spack.util.executable:Executable",
    "EnvironmentModifications": "spack.package:EnvironmentModifications"
    "|spack.util.environment:EnvironmentModifications",
    "create_builder": "spack.package:create_builder|spack.builder:create",
    "run_environment": "spack.package:environment_modifications_for_specs"
    "|spack.user_environment:environment_modifications_for_specs",
    # These have no public name.
    "version": "spack:spack_version",
    "do_stage": "spack.package_base:PackageBase.do_stage",
    "execute_phase": "spack.builder:InstallationPhase.execute",
    "parse_specs": "spack.cmd:parse_specs",
    "active_environment": "spack.environment:active_environment",
    "configuration": "spack.config:get",
    "store": "spack.store:STORE",
    "fetch_cache_location": "spack.caches:fetch_cache_location",
}
_FOR_INSTALLS = (
    "InstallError",
    "Executable",
    "EnvironmentModifications",
    "create_builder",
    "do_stage",
    "execute_phase",
)
_FOR_THE_COMMAND = ("parse_specs", "active_environment", "configuration", "store", "fetch_cache_location")


def from_spack(name: str) -> Any:
    return look_up(_NAMES[name])


def lacking_for_installs() -> list[Fault]:
    return _lacking(_FOR_INSTALLS, "the cures and every check")


@cache
def say_what_is_lacking() -> None:
    """Reports missing API once, before any phase, because a Spack without do_stage never calls the mixin again."""
    for finding in judge(lacking_for_installs(), Policy(occasion=Occasion.BUILD), "spack").findings:
        print(f"==> torchhooks: {render_finding(finding)}", file=sys.stderr, flush=True)


def lacking_for_the_command() -> list[Fault]:
    return _lacking(_FOR_THE_COMMAND, "spack torchhooks")


def _lacking(names: tuple[str, ...], purpose: str) -> list[Fault]:
    purposes = {_NAMES[name]: purpose for name in (*names, "run_environment")}
    return lacking(f"Spack {from_spack('version')}", _SUPPORTED, purposes)
