"""Computes the environment that the module's users will have: the module loaded, without its build dependencies."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from easybuild.framework.easyblock import EasyBlock
from easybuild.framework.easyconfig.easyconfig import ActiveMNS
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option

from ..building.shell import assignments
from .parameters import resolved
from .recipe import roots

_FOOTER_MODULE = "torchhooks-footer/0"


@contextmanager
def _restoring(tool: Any) -> Iterator[None]:
    """Restores the environment. clean_up_fake_module would also remove the fake module that extensions still use."""
    environment, module_paths = dict(os.environ), list(tool.mod_paths or ())
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        tool.mod_paths = module_paths


def installed_environment(block: Any) -> dict[str, str]:
    with _restoring(block.modules_tool):
        if build_option("sanity_check_only"):
            block.load_module(verbose=False)
        else:
            block.load_fake_module(purge=True)
        return dict(os.environ)


def build_dependency_roots(block: Any) -> list[str]:
    """Loads the build dependencies and returns their prefixes, or none if they have been uninstalled."""
    with _restoring(block.modules_tool), suppress(EasyBuildError):
        block.modules_tool.load([dep["short_mod_name"] for dep in block.cfg.dependencies(build_only=True)])
        return roots(os.environ)
    return []


def environment_with(cfg: Any, tool: Any, modules: Sequence[str], start: Mapping[str, str]) -> dict[str, str]:
    if not modules:
        return dict(start)
    with _restoring(tool):
        _load(cfg, tool, modules, start)
        return dict(os.environ)


def _load(cfg: Any, tool: Any, modules: Sequence[str], start: Mapping[str, str]) -> None:
    tool.load(list(modules), mod_paths=ActiveMNS().det_init_modulepaths(cfg), purge=True, init_env=dict(start))


def future_environment(block: Any, modules: Sequence[str] | None = None) -> dict[str, str]:
    """Predicts the module's environment from its dependencies: many easyblocks cannot write it before the build."""
    if modules is None:
        toolchain = [] if block.toolchain.is_system_toolchain() else [block.toolchain.det_short_module_name()]
        modules = toolchain + [dep["short_mod_name"] for dep in block.cfg.dependencies() if not dep["build_only"]]
    with _restoring(block.modules_tool):
        _load(block.cfg, block.modules_tool, modules, block.initial_environ)
        _apply_extra_variables(block)
        _apply_footer(block)
        return dict(os.environ)


def environment_of_tests(block: Any, cfg: Any) -> dict[str, str]:
    """Returns the build's environment, with what the module will add and what `pretestopts` assigns."""
    with _restoring(block.modules_tool):
        _apply_extra_variables(block)
        _apply_footer(block)
        for name, value in assignments(resolved(cfg, cfg.get_ref("pretestopts") or "").lstrip("{")).items():
            os.environ[name] = os.path.expandvars(value)
        return dict(os.environ)


def _apply_extra_variables(block: Any) -> None:
    def expanded(value: object) -> str:
        return os.path.expandvars(resolved(block.cfg, value))

    for name, value in block.cfg.get_ref("modextravars").items():
        os.environ[name] = expanded(value)
    for name, value in block.cfg.get_ref("modextrapaths").items():
        paths = value.get("paths", ()) if isinstance(value, dict) else value
        for path in [paths] if isinstance(paths, str) else paths:
            entry = os.path.join(block.installdir, expanded(path))
            os.environ[name] = ":".join(filter(None, (entry, os.environ.get(name))))


def _apply_footer(block: Any) -> None:
    """Has the module tool run the recipe's footer and the site's --modules-footer, since footers are programs."""
    if not (block.cfg.get_ref("modluafooter") or block.cfg.get_ref("modtclfooter") or build_option("modules_footer")):
        return
    generator = block.module_generator
    is_lua = generator.SYNTAX == "Lua"
    header = f"local root = [==[{block.installdir}]==]" if is_lua else f"#%Module\nset root {{{block.installdir}}}"
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/{_FOOTER_MODULE}{generator.MODULE_FILE_EXTENSION}"
        os.mkdir(os.path.dirname(path))
        with open(path, "w", encoding="utf-8") as file:
            file.write(f"{header}\n{EasyBlock.make_module_footer(block)}")
        block.modules_tool.load([_FOOTER_MODULE], mod_paths=[folder])
