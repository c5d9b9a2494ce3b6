"""Creates audit requests that respect the easyconfig's and EasyBuild's own settings."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from easybuild.tools.config import build_option
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version

from ..auditing.request import Provenance, Request
from ..host.python.interpreter import find_python
from ..settings.layers import Settings
from .parameters import raw, resolved
from .recipe import not_importable

_ONLY_UNPACK = {"Binary", "Tarball", "Conda", "Rpm"}  # and their subclasses


def request_for(block: Any, paths: Sequence[str], environment: dict[str, str], settings: Settings) -> Request:
    has_python = "EBROOTPYTHON" in environment or hasattr(block, "python_cmd")
    compiles = _ONLY_UNPACK.isdisjoint(cls.__name__ for cls in type(block).__mro__)
    ignored = raw(block.cfg, "cuda_sanity_ignore_files") or ()
    sysroot = build_option("sysroot")
    only_to_build = tuple(
        (dep["short_mod_name"], f"/{folder}/")
        for dep in block.cfg.dependencies(build_only=True)
        for folder in _folder_names(dep)
    )
    recipe = settings.recipe._replace(prefix=block.installdir, build_dependencies=only_to_build)
    return Request(
        paths,
        environment,
        replace(settings, recipe=recipe),
        python=find_python(environment) if has_python else None,
        provenance=Provenance.COMPILED if compiles else Provenance.UNPACKED,
        never_import=not_importable(block.cfg),
        may_be_absent=build_option("filter_rpath_sanity_libs") or (),
        any_gpus=[os.path.join(block.installdir, resolved(block.cfg, path)) for path in ignored],
        sysroot=os.path.abspath(sysroot) if sysroot else None,
    )


def _folder_names(dependency: Any) -> list[str]:
    """In a hierarchy, a module's name lacks the toolchain that the name of its directory has."""
    built = [] if dependency["external_module"] else [f"{dependency['name']}/{det_full_ec_version(dependency)}"]
    return [dependency["short_mod_name"], *built]
