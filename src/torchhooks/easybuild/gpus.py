"""Makes EasyBuild's own GPU settings follow a package's list, so that upstream's easyconfig need not change."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from easybuild.tools.config import build_option, update_build_option

from ..gpu.interface import Gpu
from ..settings.layers import Settings
from .parameters import raw, resolved

_OPTIONS = {"cuda_cc": "cuda_compute_capabilities", "amdgpu": "amdgcn_capabilities"}  # EasyBuild 4 lacks the second
_GPU_TEMPLATE = re.compile(r"%\(((?:cuda|amdgcn)_\w+)\)s")


@cache
def _given_to_easybuild() -> dict[str, Any]:
    return {key: build_option(option, default=None) for key, option in _OPTIONS.items()}


def stated_gpus(cfg: Any) -> dict[str, Any]:
    """Returns the GPUs in EasyBuild's configuration, or else in the easyconfig, under the names of our settings."""
    return {key: _given_to_easybuild()[key] or raw(cfg, option) for key, option in _OPTIONS.items()}


def gpus_for(cfg: Any, settings: Settings) -> Sequence[Gpu]:
    """Returns the package's own GPUs, else EasyBuild's, else those of the site's settings."""
    return settings.with_default_gpus(**stated_gpus(cfg)).gpus


@contextmanager
def package_gpus(cfg: Any, settings: Settings) -> Iterator[None]:
    """Gives the package's own GPUs to its easyblock and to its templates, such as %(cuda_cc_cmake)s."""
    _given_to_easybuild()
    is_allowed = settings.changes_builds and settings.cure("cuda")
    own = {
        option: [str(gpu).removesuffix("+PTX") for gpu in getattr(settings, key)]
        for key, option in _OPTIONS.items()
        if is_allowed and key in settings.chosen and option in cfg and getattr(settings, key)
    }
    before = {option: update_build_option(option, value) for option, value in own.items()}
    try:
        if own:
            cfg.generate_template_values()
        yield
    finally:
        for option, value in before.items():
            update_build_option(option, value)


def restore_gpu_templates(extension: Any, stated: Mapping[str, Any]) -> None:
    """Puts the GPU templates back into an extension's options, where EasyBuild has filled in the bundle's GPUs."""
    for key, text in stated.items():
        if isinstance(text, str) and isinstance(current := raw(extension.cfg, key), str):
            for word in filter(_GPU_TEMPLATE.search, text.split()):
                current = current.replace(resolved(extension.master.cfg, word), word)
            extension.cfg[key] = current
