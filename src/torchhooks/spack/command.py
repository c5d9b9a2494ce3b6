"""spack torchhooks audit [SPEC...]"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

import spack.cmd
import spack.environment
import spack.store

from ..auditing.survey import audit_each
from ..cuda.capability import parse_capabilities
from ..errors import UsageError
from ..render import plain, render_audit, wants_colour
from ..settings import load_settings
from . import specs
from .recipe import recipe_settings


def setup_parser(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="torchhooks_command", required=True, metavar="COMMAND")
    audit = commands.add_parser("audit", help="audit installed specs, or the active environment")
    audit.add_argument("--format", choices=("text", "json"), default="text")
    audit.add_argument("--cuda-cc", metavar="LIST", help="the site's GPUs (default: each spec's cuda_arch)")
    audit.add_argument(
        "--config", dest="settings", metavar="FILE", help="the settings file (default: $TORCHHOOKS_CONFIG)"
    )
    audit.add_argument("specs", nargs="*", metavar="SPEC")


def run(arguments: Namespace) -> int:
    try:
        site, gpus = load_settings(arguments.settings), parse_capabilities(arguments.cuda_cc or "")
        requests = {}
        for spec in _installed(arguments.specs):
            request = specs.audit_request(spec, recipe_settings(site, spec.package), has_globals=False)
            requests[spec.format("{name}@{version}/{hash:7}")] = replace(request, gpus=gpus or request.gpus)
        report = audit_each(requests, site)
    except UsageError as error:
        print(f"torchhooks: {plain(str(error))}", file=sys.stderr)
        return 2
    print(report.to_json() if arguments.format == "json" else render_audit(report, wants_colour(sys.stdout)))
    return 0 if report.ok else 1


def _installed(words: list[str]) -> list[Any]:
    environment = spack.environment.active_environment()
    if not words and environment is None:
        raise UsageError("name a spec, or activate an environment")
    pool = environment.all_specs() if environment else spack.store.STORE.db.query()
    pool = [spec for spec in pool if not spec.external and spec.installed]
    found = [] if words else pool
    for wanted in spack.cmd.parse_specs(words) if words else ():
        matches = [spec for spec in pool if spec.satisfies(wanted)]
        if not matches:
            raise UsageError(f"nothing that Spack has installed matches {wanted}")
        found += matches
    return found
