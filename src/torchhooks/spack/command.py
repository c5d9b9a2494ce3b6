"""spack torchhooks audit|preflight|site [SPEC...]"""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any

from ..auditing.reporting import report_on
from ..building.preflight.text import render_preflight
from ..cli.options import add_options, add_site_options
from ..cli.verbose import show_decisions
from ..errors import UsageError
from ..findings.fault import Fault, not_checked
from ..findings.formats.text import render_audit, wants_colour
from ..findings.judging import judge
from ..findings.waivers import Policy
from ..findings.wording.phrases import plain
from ..host.processes import run_interruptibly
from ..settings.layers import Settings, load_build_settings, load_settings
from . import specs
from .api import from_spack, lacking_for_the_command
from .externals import check_externals
from .recipe import recipe_settings


def setup_parser(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="torchhooks_command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, options: str) -> ArgumentParser:
        sub: ArgumentParser = commands.add_parser(name, help=purpose)
        add_options(sub, options)
        sub.add_argument("--config", dest="settings", metavar="FILE", help="the settings (default: $TORCHHOOKS_CONFIG)")
        sub.add_argument("--verbose", dest="show_decisions", action="store_true", help="show what is searched, and why")
        sub.add_argument("specs", nargs="*", metavar="SPEC")
        return sub

    command(
        "audit",
        "audit installed specs, or the active environment",
        "--format --cuda-cc --amdgpu --driver --confirm --exit-zero",
    )
    command(
        "preflight", "show what would be changed or stopped in installing specs, or the active environment", "--format"
    )
    add_site_options(command("site", "audit the whole store: what is broken, by what, and what to rebuild", ""))


def run(arguments: Namespace) -> int:
    if arguments.show_decisions:
        show_decisions()
    try:
        for finding in judge(lacking_for_the_command(), Policy(), "spack").findings:
            raise UsageError(finding.message)
        command = {"audit": _audit, "preflight": _preflight, "site": _site}[arguments.torchhooks_command]
        settings = (load_build_settings if command is _preflight else load_settings)(arguments.settings)
        return run_interruptibly(lambda: command(arguments, settings))
    except UsageError as error:
        print(f"torchhooks: {plain(str(error))}", file=sys.stderr)
        return 2


def _audit(arguments: Namespace, settings: Settings) -> int:
    if not arguments.specs and from_spack("active_environment")() is None:
        raise UsageError("name a spec, or activate an environment")
    site, gpus = settings.with_driver(arguments.driver), Settings().with_gpus(arguments.cuda_cc, arguments.amdgpu).gpus
    requests, declared = {}, list[Fault]()
    for spec in _installed(arguments.specs):
        request = specs.audit_request(spec, recipe_settings(site, spec.package))
        if spec.external and not os.path.exists(spec.prefix):
            said = f"its prefix {spec.prefix} does not exist; correct that entry of packages.yaml, or remove it"
            declared.append(not_checked("stage", spec.format("the external {name}@{version}"), said=said))
            continue
        declared += check_externals(spec) if spec.external else ()
        if all(map(os.path.exists, request.paths or [""])):
            requests[specs.label(spec)] = replace(request, gpus=gpus or request.gpus, confirm=arguments.confirm)
        else:
            declared.append(not_checked("stage", specs.label(spec), said=f"none of its files is in {spec.prefix}"))
    report = report_on(requests, site, "spack", declared)
    print(report.to_json() if arguments.format == "json" else render_audit(report, wants_colour(sys.stdout)))
    return 0 if report.ok or arguments.exit_zero else 1


def _preflight(arguments: Namespace, settings: Settings) -> int:
    from .preflight import preflight

    with redirect_stdout(sys.stderr):  # the solver and recipes may print
        result = preflight(arguments.specs, settings)
    is_json = arguments.format == "json"
    print(result.as_report().to_json() if is_json else render_preflight(result, wants_colour(sys.stdout)))
    return 0 if result.ok else 1


def _site(arguments: Namespace, settings: Settings) -> int:
    from ..site.command import audit_site
    from .site import modules_of

    selected = [spec for spec in _installed(arguments.specs) if not spec.external]
    if not selected:
        raise UsageError("Spack has installed nothing")
    return audit_site(arguments, settings, lambda options, _, show: modules_of(selected, options, show), "spack")


def _installed(words: list[str]) -> list[Any]:
    environment = from_spack("active_environment")()
    pool = environment.all_specs() if environment else from_spack("store").db.query()
    pool = [spec for spec in pool if spec.external or spec.installed]
    if not words:
        return [spec for spec in pool if not spec.external]
    found = []
    for wanted in from_spack("parse_specs")(words):
        matches = [spec for spec in pool if spec.satisfies(wanted)]
        if not matches and from_spack("configuration")(f"packages:{wanted.name}:externals"):
            # Spack registers an external only when something is installed over it.
            matches = [spec for spec in from_spack("parse_specs")([str(wanted)], concretize=True) if spec.external]
        if not matches:
            raise UsageError(f"nothing that Spack has installed matches {wanted}")
        found += matches
    return found
