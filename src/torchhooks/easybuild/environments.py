"""The environment that the module's users will have: the module loaded, its build dependencies not."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from easybuild.framework.easyconfig.easyconfig import ActiveMNS
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option

from .recipe import resolved, roots

_FOOTER_SETTING = re.compile(r"""(setenv|prepend[_-]path)\W+(\w+)\W+?["' ]([^"'\n)]+)""")


@contextmanager
def _put_back(block: Any) -> Iterator[None]:
    """clean_up_fake_module would also remove the fake module that the extensions step is still using."""
    environment, module_paths = dict(os.environ), list(block.modules_tool.mod_paths or ())
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        block.modules_tool.mod_paths = module_paths


def installed_environment(block: Any) -> dict[str, str]:
    with _put_back(block):
        if build_option("sanity_check_only"):
            block.load_module(verbose=False)
        else:
            block.load_fake_module(purge=True)
        return dict(os.environ)


def build_dependency_roots(block: Any) -> list[str]:
    """For when no step has loaded them. They may have been removed since."""
    with _put_back(block), suppress(EasyBuildError):
        block.modules_tool.load([each["short_mod_name"] for each in block.cfg.dependencies(build_only=True)])
        return roots(os.environ)
    return []


def future_environment(block: Any) -> dict[str, str]:
    """Before the build, many easyblocks cannot write their module yet. So this loads what it will load."""
    cfg, tool = block.cfg, block.modules_tool
    modules = [each["short_mod_name"] for each in cfg.dependencies() if not each["build_only"]]
    if not block.toolchain.is_system_toolchain():
        modules.insert(0, block.toolchain.det_short_module_name())
    with _put_back(block):
        tool.load(modules, mod_paths=ActiveMNS().det_init_modulepaths(cfg), purge=True, init_env=block.initial_environ)
        environment = dict(os.environ)

    def prepend(name: str, value: str) -> None:
        environment[name] = ":".join(filter(None, (value, environment.get(name))))

    def expanded(value: object) -> str:
        return re.sub(r"\$\{?(\w+)\}?", lambda found: environment.get(found[1], found[0]), resolved(cfg, value))

    for name, value in cfg.get_ref("modextravars").items():
        environment[name] = expanded(value)
    for name, value in cfg.get_ref("modextrapaths").items():
        paths = value.get("paths", ()) if isinstance(value, dict) else value
        for path in [paths] if isinstance(paths, str) else paths:
            prepend(name, os.path.join(block.installdir, expanded(path)))
    for action, name, value in _FOOTER_SETTING.findall(f"{cfg.get_ref('modluafooter')}\n{cfg.get_ref('modtclfooter')}"):
        if action == "setenv":
            environment.pop(name, None)
        prepend(name, expanded(value.strip()))
    return environment
