"""Goes through what `eb ARGUMENTS` would build. Only EasyBuild's parsing is used, so no option can start anything."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from easybuild.framework.easyconfig import easyconfig as easyconfigs
from easybuild.framework.easyconfig.tools import categorize_files_by_type, det_easyconfig_paths, parse_easyconfigs
from easybuild.framework.easyconfig.tweak import tweak
from easybuild.framework.easystack import parse_easystack
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.environment import restore_env
from easybuild.tools.modules import modules_tool
from easybuild.tools.options import opts_dict_to_eb_opts, set_up_configuration

from ..building.preflight.forecast import PackageForecast, Preflight
from ..building.preflight.sources import ONLY_IN_THE_BUILD
from ..errors import UsageError
from ..host.redaction import redacted
from .forecast import foresee
from .graph import Graph


def preflight(arguments: Sequence[str]) -> Preflight:
    packages: dict[str, PackageForecast | None] = {}
    notes = [ONLY_IN_THE_BUILD]
    try:
        for names, options, settings in _runs(list(arguments)):
            graph, start = Graph(modules_tool()), dict(os.environ)
            wanted = _parsed(names, settings, graph)
            is_forced = options.force or options.rebuild
            installed = [entry for entry in wanted if not is_forced and graph.is_installed(entry)]
            notes += [f"{entry['full_mod_name']} is installed; eb skips it without --rebuild" for entry in installed]
            wanted = [entry for entry in wanted if entry not in installed]
            order = [entry for entry in graph.build_order(wanted) if entry["full_mod_name"] not in packages]
            if not options.robot and any(entry not in wanted for entry in order):
                notes.append("some dependencies are not installed, and eb builds them only with --robot")
            packages.update({entry["full_mod_name"]: foresee(entry["ec"], graph, start) for entry in order})
    except EasyBuildError as error:
        raise UsageError(f"EasyBuild says: {' '.join(redacted(str(error.msg)).split())}") from None
    return Preflight([package for package in packages.values() if package], len(packages), list(dict.fromkeys(notes)))


def _runs(arguments: list[str]) -> Iterator[tuple[list[str], Any, Any]]:
    """Yields easyconfig names with their configuration: once, or once for each entry of an easystack."""
    with _configured(arguments, again=False) as (parser, settings):
        if not parser.options.easystack:
            yield parser.args, parser.options, settings
            return
        entries = parse_easystack(parser.options.easystack).ec_opt_tuples
    for name, options in entries:
        easyconfigs._easyconfigs_cache.clear()
        easyconfigs._easyconfig_files_cache.clear()
        with _configured(arguments + opts_dict_to_eb_opts(options or {}), again=True) as (parser, settings):
            yield [name], parser.options, settings


@contextmanager
def _configured(arguments: list[str], again: bool) -> Iterator[tuple[Any, Any]]:
    environment = dict(os.environ)
    parser, settings = set_up_configuration(args=arguments, silent=True, reconfigure=again)
    try:
        yield parser, settings
    finally:
        shutil.rmtree(settings[5], ignore_errors=True)  # EasyBuild's temporary directory
        restore_env(environment)
        tempfile.tempdir = None


def _parsed(names: Sequence[str], settings: Any, graph: Graph) -> list[Any]:
    build_specs, is_tried, tweaked_folders = settings[0], settings[6], settings[8]
    paths = det_easyconfig_paths(categorize_files_by_type(names)["easyconfigs"])
    if not paths:
        raise UsageError("preflight needs an easyconfig or an easystack, as in: torchhooks preflight -- --robot my.eb")
    parsed, _ = parse_easyconfigs([(path, False) for path in paths], validate=False)
    if is_tried and build_specs:
        parsed = tweak(parsed, build_specs, graph.modules_tool, targetdirs=tweaked_folders)
    return list(parsed)
