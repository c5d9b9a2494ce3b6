"""Predicts what torchhooks would change or stop in one easyconfig, for preflight and for `eb -x`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from easybuild.framework.easyblock import get_easyblock_instance
from easybuild.framework.easyconfig.easyconfig import EasyConfig
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import update_build_option
from easybuild.tools.filetools import convert_name

from ..building.preflight.forecast import Forecast, PackageForecast
from ..building.preflight.sources import foresee_dependencies, foresee_source, unchecked_dependencies
from ..settings.layers import Settings
from . import recipe
from .environments import environment_with, future_environment
from .gpus import package_gpus
from .graph import Dependency, Graph
from .layers import layered, recipe_layers
from .parameters import extensions_of, raw
from .requests import request_for
from .unpacking import unpack

_OWN_EASYBLOCKS = ("TorchExtension", "TorchBundle")


def foresee(cfg: Any, graph: Graph, start: Mapping[str, str]) -> PackageForecast | None:
    """Returns the forecast, or None if the easyconfig is out of scope. `start` is eb's initial environment."""
    settings = layered(recipe_layers(cfg))
    if settings.mode == "off":
        return None
    with without_dry_run():
        loaded = list(graph.loaded_for(cfg, with_build_dependencies=True))
        try:
            environment = _build_environment(cfg, graph, loaded, start)
        except EasyBuildError as error:
            unknown = unchecked_dependencies(error.msg, settings, "easybuild")
            return PackageForecast(cfg.full_mod_name, unknown, ()) if recipe.names_torch(cfg) else None
        in_scope = settings.covers(cfg["name"], recipe.names_torch(cfg) or recipe.has_torch_loaded(environment))
        if not (in_scope or any(name in cfg.rawtxt for name in _OWN_EASYBLOCKS)):
            return None
        # An easyblock modifies its easyconfig, so give it a fresh copy.
        own = EasyConfig(cfg.path, validate=False, hidden=cfg.hidden)
        block = get_easyblock_instance({"ec": own, "spec": cfg.path})
        block.initial_environ = dict(start)
        try:
            sources = [
                source for source in recipe.stated_sources(block) if in_scope or _has_our_easyblock(block, source)
            ]
            forecasts = [_foresee_source(block, source, environment, loaded) for source in sources]
            is_covered = in_scope or type(block).__name__ in _OWN_EASYBLOCKS
            dependencies = _foresee_dependencies(block, graph, settings) if is_covered else Forecast()
        finally:
            block.close_log()
        return PackageForecast(cfg.full_mod_name, dependencies, forecasts) if is_covered or forecasts else None


@contextmanager
def without_dry_run() -> Iterator[None]:
    """Turns dry-run mode off for the block, because in it EasyBuild only pretends to load modules and unpack files."""
    quiet = {"extended_dry_run": False, "trace": False, "silent": True}
    before, folder = {key: update_build_option(key, value) for key, value in quiet.items()}, os.getcwd()
    try:
        yield
    finally:
        os.chdir(folder)
        for key, value in before.items():
            update_build_option(key, value)


def _has_our_easyblock(block: Any, source: recipe.StatedSource) -> bool:
    names = [type(block).__name__, source.value("easyblock"), raw(block.cfg, "exts_defaultclass")]
    return any(name in _OWN_EASYBLOCKS for name in names)


def _build_environment(
    cfg: Any, graph: Graph, loaded: Sequence[tuple[Dependency, Any]], start: Mapping[str, str]
) -> dict[str, str]:
    """Loads the installed dependencies, and adds the variables that the other dependencies' modules will set."""
    installed = [dep["short_mod_name"] for dep, _ in loaded if graph.is_installed(dep)]
    environment = environment_with(cfg, graph.modules_tool, installed, start)
    for dep, easyconfig in loaded:
        if dep["name"] and not graph.is_installed(dep):
            name = convert_name(dep["name"], upper=True)
            environment.pop(f"EBROOT{name}", None)
            environment[f"EBVERSION{name}"] = dep["version"]
            extensions = extensions_of(easyconfig) if easyconfig else ()
            environment[f"EBEXTSLIST{name}"] = ",".join(f"{part}-{version}" for part, version, _ in extensions)
            if name == "CUDA":
                environment["CUDA_HOME"] = "$EBROOTCUDA"
    return environment


def _foresee_source(
    block: Any, source: recipe.StatedSource, environment: Mapping[str, str], loaded: Sequence[tuple[Dependency, Any]]
) -> Forecast:
    settings = layered(source.layers)
    with package_gpus(source.cfg, settings):
        build = recipe.stated_build(source.cfg, source.name, source.version, source.options, settings, environment)
    source.cfg.generate_template_values()
    absent = {dep["name"]: easyconfig for dep, easyconfig in loaded if easyconfig}
    if "PyTorch" in absent and not {"CUDA", "CUDAcore"} & recipe.dependencies(absent["PyTorch"]).keys():
        build = replace(build, wants_cuda=False, wants_rocm=recipe.has_rocm(source.cfg, environment))
    with tempfile.TemporaryDirectory(prefix="torchhooks-") as scratch:
        folder, lacking, faults = unpack(block, source, scratch)
        # Until the build's own Python and torch are installed, do not ask the ones on this machine.
        build = recipe.with_source(build, folder, ask_python=absent.keys().isdisjoint(("Python", "PyTorch")))
        return foresee_source(build, settings, lacking, faults)


def _foresee_dependencies(block: Any, graph: Graph, settings: Settings) -> Forecast:
    needed = [dep for dep, _ in graph.loaded_for(block.cfg, with_build_dependencies=False)]
    absent = [dep for dep in needed if not graph.is_installed(dep)]
    installed = [dep["short_mod_name"] for dep in needed if graph.is_installed(dep)]
    try:
        environment = future_environment(block, installed) if installed and settings.check("dependencies") else {}
    except EasyBuildError as error:
        return unchecked_dependencies(error.msg, settings, "easybuild")
    request = replace(request_for(block, recipe.roots(environment), environment, settings), never_import=())
    names = {dep["name"] for dep in absent}
    request = replace(request, search=request.paths, python=None if "Python" in names else request.python)
    uses_torch = "PyTorch" not in names and not recipe.builds_torch(block)
    direct = [dep["short_mod_name"] for dep in absent if dep["name"] in recipe.dependencies(block.cfg)]
    return foresee_dependencies(request, "easybuild", uses_torch, direct)
