"""Finds the parameters that take compiler flags, for an easyconfig and for each of its extensions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from easybuild.tools.config import build_option
from easybuild.tools.version import VERSION

from ..findings.recipe import CommandPrefix, Part, Recipe
from .parameters import extensions_of, raw

_RUN_PIP = ("PythonPackage", "TorchExtension")
_EXTENDED_BY_FIXES = ("modextrapaths", "modextravars", "postinstallcmds", "local_torchhooks")
_IS_EASYBUILD_5 = not str(VERSION).startswith("4.")


def recipe_of(cfg: Any) -> Recipe:
    stated = cfg.parser.get_config_dict(validate=False)  # easyblocks modify the parsed values
    prefixes = tuple(CommandPrefix(name, stated.get(name) or "", name in stated) for name in _flag_parameters(cfg))
    return Recipe(
        Part(str(raw(cfg, "name")), str(raw(cfg, "version")), False, prefixes),
        tuple(extension_part(cfg, *entry) for entry in extensions_of(cfg)),
        filtered_variables=tuple(build_option("filter_env_vars", default=None) or ()),
        dependency_names=tuple(
            str(entry[0]) for entry in stated.get("dependencies", ()) if isinstance(entry, tuple) and entry
        ),
        stated={name: stated[name] for name in _EXTENDED_BY_FIXES if name in stated},
        globs_paths=_IS_EASYBUILD_5,
    )


def _flag_parameters(cfg: Any) -> tuple[str, ...]:
    """Returns the parameters that can carry flags. The easyblock's type is inferred from the parameters it adds."""
    if "components" in cfg:  # a bundle compiles nothing itself
        return ()
    if "generator" in cfg:  # CMake
        return ("preconfigopts",)
    if "use_pip" in cfg:
        return _python_prefixes(raw(cfg, "use_pip"), raw(cfg, "buildcmd"))
    if "files_to_copy" in cfg and not raw(cfg, "with_configure"):
        return ("prebuildopts",)
    return ("preconfigopts",) if "configure_cmd" in cfg else ()


def _python_prefixes(use_pip: bool | None, build_command: str | None) -> tuple[str, ...]:
    only_pip = (_IS_EASYBUILD_5 if use_pip is None else use_pip) and not build_command
    return ("preinstallopts",) if only_pip else ("prebuildopts", "preinstallopts")


def extension_part(cfg: Any, name: str, version: str, options: Mapping[str, Any]) -> Part:
    own = options if isinstance(options, Mapping) else {}
    stated = {**(raw(cfg, "exts_default_options") or {}), **own}

    def value(key: str) -> Any:
        return stated.get(key, raw(cfg, key))

    easyblock = stated.get("easyblock") or raw(cfg, "exts_defaultclass")
    is_python = easyblock in _RUN_PIP if easyblock else "use_pip" in cfg
    names = _python_prefixes(value("use_pip"), value("buildcmd")) if is_python else ()
    return Part(name, version, True, tuple(CommandPrefix(key, value(key) or "", key in own) for key in names))
