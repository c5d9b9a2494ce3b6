"""Reads a Spack recipe's settings and environment from plain values. This module does not need Spack."""

import glob
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..building.cuda.plan import ARCH_LIST
from ..building.description import SYSTEM_PREFIXES
from ..findings.recipe import Part, Recipe
from ..settings.layers import Settings

_LOADING_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "PYTHONHOME")


def recipe_settings(site: Settings, package: Any) -> Settings:
    """Returns the site's settings with the recipe's own on top. `package` need not have the mixin."""
    origin, recipe = f"the recipe of {package.name}", _recipe_of(package)
    site = site.with_rows_for(recipe.part.name, recipe.part.version)
    own = {"targets": getattr(package, "torchhooks_targets", {}), "waive": getattr(package, "torchhooks_waive", ())}
    settings = site.layered(getattr(package, "torchhooks_settings", {}), origin).layered(own, origin)
    for name in dir(package):
        if name.startswith("torchhooks_waive_"):
            settings = settings.layered({"waive": getattr(package, name)}, f"{origin}: {name}")
    return replace(settings, recipe=recipe).for_package(recipe.part.name, recipe.part.version)


def _recipe_of(package: Any) -> Recipe:
    spec = getattr(package, "spec", None)
    if spec is None or not spec.concrete:
        return Recipe(Part(package.name))
    prefixes = [(node.name, str(node.prefix)) for node in spec.traverse(root=False, deptype=("link", "run"))]
    tools = [node for node in spec.dependencies(deptype="build") if str(node.prefix) not in SYSTEM_PREFIXES]
    return Recipe(
        Part(package.name, str(spec.version)),
        prefix=str(spec.prefix),
        dependency_names=tuple(node.name for node in spec.dependencies(deptype=("link", "run"))),
        dependencies=tuple((name, prefix) for name, prefix in prefixes if prefix not in SYSTEM_PREFIXES),
        build_dependencies=tuple((tool.name, f"{tool.prefix}/") for tool in tools),
    )


def first_named(*values: Iterable[str]) -> list[str]:
    """Returns the first of the values of `cuda_arch` or `amdgpu_target` that names a GPU."""
    named = ([arch for arch in arches if arch != "none"] for arches in values)
    return next(filter(None, named), [])


def without_inherited_list(environment: Mapping[str, str], set_by_recipe: Iterable[str]) -> dict[str, str]:
    """Drops the TORCH_CUDA_ARCH_LIST that py-torch passes to every dependent, unvalidated and without PTX."""
    return {name: value for name, value in environment.items() if name != ARCH_LIST or name in set_by_recipe}


def clean_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Drops the variables through which build dependencies, views and the installing shell affect loading."""
    return {
        **{name: value for name, value in environment.items() if name not in _LOADING_VARIABLES},
        "PYTHONNOUSERSITE": "1",
    }


def with_site_packages(environment: Mapping[str, str], prefixes: Iterable[str], python_version: str) -> dict[str, str]:
    """Appends the prefixes' site-packages to PYTHONPATH, where Spack puts only recipes with `extends("python")`."""
    pattern = f"lib*/python{python_version}/*-packages"
    found = [folder for prefix in prefixes for folder in sorted(glob.glob(f"{glob.escape(prefix)}/{pattern}"))]
    folders = dict.fromkeys(filter(None, [*environment.get("PYTHONPATH", "").split(os.pathsep), *found]))
    return {**environment, "PYTHONPATH": os.pathsep.join(folders)} if folders else dict(environment)
