"""Reads the torchhooks settings of an easyconfig and its extensions, which override the site's."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ..findings.recipe import Part, Recipe
from ..settings.layers import Settings
from .parameters import extensions_of, raw, resolved
from .parts import extension_part, recipe_of
from .wrapping import site_settings

# The parameters of TorchExtension and TorchBundle, and the settings that they stand for.
PARAMETERS = {
    "torchhooks_targets": ("targets", "Further bare link names to give CMake targets, as {name: row}"),
    "torchhooks_cxx_standard": ("cxx_standard", "Lowest C++ standard for every CMake target, such as 17"),
    "torchhooks_cuda_cc": ("cuda_cc", "CUDA capabilities to build for, instead of the site's"),
    "torchhooks_amdgpu": ("amdgpu", "AMD GPUs to build for, instead of the site's"),
    "torchhooks_waive": ("waive", "Waivers, as a list of {'code': ..., 'file': ..., 'reason': ...}"),
}

_OWN, _WAIVERS = "local_torchhooks", "local_torchhooks_waive"

# Pairs of settings and their origin. A Recipe or Part in place of settings names the package that they apply to.
Layers = list[tuple[Any, str]]


def _file_name(cfg: Any) -> str:
    return os.path.basename(cfg.path or "the easyconfig")


def _layers(own: Any, parameters: Mapping[str, Any], origin: str) -> Layers:
    given = {key: parameters[name] for name, (key, _) in PARAMETERS.items() if parameters.get(name) is not None}
    return [(data, origin) for data in (own, given or None) if data is not None]


def _local_settings(cfg: Any) -> dict[str, Any]:
    variables = cfg.parser.get_config_dict(validate=False) if _OWN in cfg.rawtxt else {}
    return {name: value for name, value in variables.items() if name == _OWN or name.startswith(_WAIVERS)}


def recipe_layers(cfg: Any) -> Layers:
    origin, waivers = _file_name(cfg), _local_settings(cfg)
    layers = [(recipe_of(cfg), origin), *_layers(waivers.pop(_OWN, None), {}, origin)]
    layers += [({"waive": value}, f"{origin}: {name}") for name, value in waivers.items()]
    return layers + parameter_layers(cfg)


def parameter_layers(cfg: Any) -> Layers:
    return _layers(None, {name: _without_templates(cfg, raw(cfg, name)) for name in PARAMETERS}, _file_name(cfg))


def component_layers(cfg: Any) -> Layers:
    return [(Part(str(cfg["name"]), str(cfg["version"])), _file_name(cfg)), *parameter_layers(cfg)]


def _without_templates(cfg: Any, value: Any) -> Any:
    """Resolves templates, because EasyBuild's copies replace the name and version with %(name)s and %(version)s."""
    if isinstance(value, dict):
        return {_without_templates(cfg, key): _without_templates(cfg, inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return [_without_templates(cfg, inner) for inner in value]
    return resolved(cfg, value) if isinstance(value, str) else value


def extension_layers(cfg: Any, name: str) -> Layers:
    _, version, options = next((entry for entry in extensions_of(cfg) if entry[0] == name), (name, "", {}))
    origin = f"extension {name}"
    own = _layers(options.get("torchhooks"), options, origin) if isinstance(options, Mapping) else []
    return [(extension_part(cfg, name, version, options), origin), *own]


def layered(layers: Layers) -> Settings:
    settings, parts = site_settings(), []
    for data, origin in layers:
        if isinstance(data, (Recipe, Part)):
            recipe = data if isinstance(data, Recipe) else settings.recipe._replace(part=data)
            settings = replace(settings, recipe=recipe).with_rows_for(recipe.part.name, recipe.part.version)
            parts.append(recipe.part)
        else:
            settings = settings.layered(data, origin)
    for part in parts:
        settings = settings.for_package(part.name, part.version)
    return settings


def sets_apart(outer: Layers, own: Layers) -> bool:
    """Whether an extension has settings of its own, in the easyconfig or in the site's file."""
    outside = layered(outer)
    return replace(layered(outer + own), recipe=outside.recipe) != outside


def check_recipe_settings(cfg: Any) -> None:
    if "torchhooks" in cfg.rawtxt:
        layered(
            recipe_layers(cfg) + [layer for name, _, _ in extensions_of(cfg) for layer in extension_layers(cfg, name)]
        )


def keep_settings_in_copies(cfg: Any) -> None:
    """Keeps local_torchhooks in EasyBuild's copies (--try-toolchain, reprod/), which drop local variables."""
    if "dump" not in vars(cfg.parser) and (variables := _local_settings(cfg)):
        lines = "".join(f"{name} = {value!a}\n" for name, value in variables.items())
        cfg.parser.dump = partial(_dump_with, lines, cfg.parser.dump)


def _dump_with(lines: str, dump: Callable[..., str], *args: Any, **kwargs: Any) -> str:
    return f"{dump(*args, **kwargs).rstrip()}\n\n{lines}"
