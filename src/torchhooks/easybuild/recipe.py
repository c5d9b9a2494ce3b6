"""Reads an easyconfig's scope, its GPUs, its sources and the variables that it sets."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from easybuild.framework.easyconfig.templates import template_constant_dict
from easybuild.tools.config import build_option
from easybuild.tools.version import VERSION

from ..building.cuda.plan import ARCH_LIST
from ..building.description import Build, Job
from ..building.resuming.command import is_resumed
from ..building.shell import assignments
from ..gpu.sources import Survey, survey
from ..host.python.distributions import normal_name
from ..host.python.interpreter import find_python
from ..host.python.torch import find_torch
from ..settings.layers import Settings
from .gpus import gpus_for, stated_gpus
from .layers import Layers, component_layers, extension_layers, recipe_layers
from .parameters import extensions_of, raw, resolved
from .wrapping import site_settings

_COMMAND_PREFIXES = ("preconfigopts", "prebuildopts", "preinstallopts", "custom_opts")
_COMMAND_OPTIONS = ("configopts", "buildopts", "installopts", "buildcmd", "install_target")
_ROCM_MODULES = ("HIP", "ROCm")


def dependencies(cfg: Any, runtime_only: bool = False) -> dict[str, str]:
    """Returns the names and versions of the direct dependencies."""
    named = [dep for dep in cfg.dependencies() if dep["name"] and not (runtime_only and dep["build_only"])]
    return {dep["name"]: dep["version"] for dep in named}


def names_torch(cfg: Any) -> bool:
    parts = [entry[0] for entry in raw(cfg, "components") or ()] + [name for name, _, _ in extensions_of(cfg)]
    is_r = "RPackage" in str(raw(cfg, "exts_defaultclass"))  # R has a package named torch
    return "torch" in map(normal_name, [cfg["name"], *dependencies(cfg), *([] if is_r else parts)])


def has_torch_loaded(environment: Mapping[str, str]) -> bool:
    """Whether a loaded module provides torch, even as an indirect dependency."""
    lists = [value for name, value in environment.items() if re.match("EBEXTSLIST(?!R$|RMIN)", name)]
    is_module = "EBROOTPYTORCH" in environment or "EBVERSIONPYTORCH" in environment
    return is_module or any(re.search(r"(^|,)torch-\d", value) for value in lists)


def has_rocm(cfg: Any, environment: Mapping[str, str]) -> bool:
    return any(f"EBVERSION{name.upper()}" in environment or name in dependencies(cfg) for name in _ROCM_MODULES)


def copied_list(cfg: Any) -> str:
    """Returns EasyBuild's CUDA capabilities as the PyTorch and torchvision easyblocks set TORCH_CUDA_ARCH_LIST."""
    stated = build_option("cuda_compute_capabilities") or raw(cfg, "cuda_compute_capabilities") or ()
    return stated if isinstance(stated, str) else ";".join(map(str, stated))


def not_importable(cfg: Any) -> list[str]:
    """Returns the names of the extensions, or of the package itself, that have `modulename: False`."""
    default, extensions = raw(cfg, "exts_default_options") or {}, extensions_of(cfg)
    names = [name for name, _, options in extensions if {**default, **options}.get("modulename") is False]
    if (raw(cfg, "options") or {}).get("modulename") is False:
        names.append(cfg["name"] if extensions else "*")
    return names


def own_variables(cfg: Any, options: Mapping[str, Any]) -> dict[str, str]:
    """Returns the variables that the recipe assigns in front of its build commands."""
    variables = {}
    for key in _COMMAND_PREFIXES:
        value = options.get(key, raw(cfg, key)) or ""
        text = resolved(cfg, value if isinstance(value, str) else " ".join(value))
        variables.update(assignments(text))
    # EasyBuild has no value for these templates when no GPU is named.
    return {name: value for name, value in variables.items() if not re.search(r"%\((cuda|amdgcn)_c", value)}


def roots(environment: Mapping[str, str]) -> list[str]:
    """Returns the loaded modules' prefixes, in the order in which CMake would search them."""
    found = [value for name, value in environment.items() if name.startswith("EBROOT") and os.path.isabs(value)]
    order = environment.get("CMAKE_PREFIX_PATH", "").split(":")
    return sorted(dict.fromkeys(found), key=lambda root: order.index(root) if root in order else len(order))


def stated_build(
    cfg: Any, name: str, version: str, options: Mapping[str, Any], settings: Settings, environment: Mapping[str, str]
) -> Build:
    """Describes a build from the easyconfig and the loaded modules, before any source is unpacked."""
    direct, own = dependencies(cfg), own_variables(cfg, options)
    cuda_version = environment.get("EBVERSIONCUDA") or direct.get("CUDA") or direct.get("CUDAcore")
    cuda_home = environment.get("EBROOTCUDA") or environment.get("EBROOTCUDACORE")
    if name == "PyTorch" and (copied := _list_of_pytorchs_easyblock(cfg, environment)):
        own.setdefault(ARCH_LIST, copied)
    return Build(
        name,
        version,
        "easybuild",
        dict(environment),
        prefixes=roots(environment),
        dependencies=list(direct),
        own=own,
        torch_version=environment.get("EBVERSIONPYTORCH") or direct.get("PyTorch") or _bundled_torch(cfg),
        options=" ".join(resolved(cfg, options.get(key, raw(cfg, key)) or "") for key in _COMMAND_OPTIONS),
        gpus=gpus_for(cfg, settings),
        site_gpus=gpus_for(cfg, site_settings()),
        gcc_version=environment.get("EBVERSIONGCCCORE"),
        has_toolchain="EBROOTGCCCORE" in environment or "EBVERSIONGCCCORE" not in environment,
        wants_cuda=True if cuda_version or cuda_home else None,
        cuda_home=cuda_home or ("$EBROOTCUDA" if cuda_version else None),
        cuda_version=cuda_version,
        wants_rocm=has_rocm(cfg, environment) or (name != "PyTorch" and bool(stated_gpus(cfg)["amdgpu"])) or None,
        rocm_home=environment.get("EBROOTHIP") or environment.get("EBROOTROCM"),
        excuses_device_code=bool(raw(cfg, "cuda_sanity_ignore_files")),
    )


def _bundled_torch(cfg: Any) -> str | None:
    return next((version for name, version, _ in extensions_of(cfg) if name == "torch"), None)


def _list_of_pytorchs_easyblock(cfg: Any, environment: Mapping[str, str]) -> str:
    is_used = raw(cfg, "easyblock") in (None, "EB_PyTorch") and not has_rocm(cfg, environment)
    return copied_list(cfg) if is_used else ""


def with_source(build: Build, source: str | None, python: str | None = None, ask_python: bool = True) -> Build:
    """Adds the source, which is a directory or a wheel, and the installed torch to a build's description."""
    torch = find_torch(find_python(build.environment, python), build.environment) if ask_python else None
    folder = source if source and os.path.isdir(source) else None
    return replace(build, source=folder, torch=torch, survey=survey(source) if source else Survey())


class StatedSource(NamedTuple):
    """One source that an easyconfig compiles: the package itself, a component or an extension."""

    kind: str  # "package", "component" or "extension"
    cfg: Any  # a component has its own easyconfig object
    name: str
    version: str
    options: Mapping[str, Any]  # an extension's options, merged with exts_default_options
    layers: Layers

    def value(self, key: str) -> Any:
        """Returns a parameter or extension option, with its templates resolved."""
        found = self.options.get(key) if self.kind == "extension" else raw(self.cfg, key)
        return self._resolved(found)

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._resolved(inner) for key, inner in value.items()}
        if isinstance(value, (list, tuple)):
            return type(value)(map(self._resolved, value))
        own = template_constant_dict({"name": self.name, "version": self.version}) if "%(" in str(value) else {}
        return resolved(self.cfg, value, own) if isinstance(value, str) else value

    @property
    def archives(self) -> list[Any]:
        """The source archives, in the form of the `sources` parameter."""
        stated = self.value("sources") or []
        if self.kind == "extension" and not (stated or self.value("nosource")):
            return [self.value("source_tmpl") or f"{self.name}-{self.version}.tar.gz"]
        return list(stated) if isinstance(stated, (list, tuple)) else [stated]

    @property
    def patches(self) -> list[Any]:
        return list(self.value("patches") or ())


def stated_sources(block: Any) -> list[StatedSource]:
    """Returns the sources in build order. An extension without a version is not built, so it is left out."""
    cfg, outer = block.cfg, recipe_layers(block.cfg)
    components = [component for component, _ in getattr(block, "comp_instances", ())] or getattr(block, "comp_cfgs", [])
    sources = [
        StatedSource("component", own, own["name"], own["version"], {}, outer + component_layers(own))
        for own in components
    ]
    if "components" not in cfg:
        sources.append(StatedSource("package", cfg, cfg["name"], cfg["version"], {}, outer))
    defaults = raw(cfg, "exts_default_options") or {}
    return sources + [
        StatedSource("extension", cfg, name, version, {**defaults, **options}, outer + extension_layers(cfg, name))
        for name, version, options in extensions_of(cfg)
        if version
    ]


def builds_torch(block: Any) -> bool:
    return any(normal_name(source.name) == "torch" for source in stated_sources(block))


def has_tests(block: Any) -> bool:
    is_skipped = build_option("skip_test_step") or "test" in raw(block.cfg, "skipsteps")
    return bool(raw(block.cfg, "runtest")) and not is_skipped


def job_of(block: Any) -> Job:
    if not block.cfg.get_ref("parallel") if str(VERSION).startswith("4.") else not block.cfg.is_parallel_set:
        block.set_parallel()
    jobs = block.cfg["parallel"] if str(VERSION).startswith("4.") else block.cfg.parallel
    folders = (block.builddir, tempfile.gettempdir(), block.installdir)
    return Job(block.name, *folders, int(jobs or 1), has_tests(block), dict(os.environ), is_resumed())


def build_commands(cfg: Any) -> str:
    """Returns the recipe's own text for the commands that configure and build."""
    return " ".join(
        str(raw(cfg, key)) for key in ("preconfigopts", "configopts", "prebuildopts", "buildopts", "build_cmd")
    )
