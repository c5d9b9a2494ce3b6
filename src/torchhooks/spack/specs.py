"""Translates a concrete spec into torchhooks' build descriptions and audit requests."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..auditing.request import Request
from ..building.description import SYSTEM_PREFIXES, Build, Job
from ..building.resuming.command import is_resumed
from ..building.resuming.kept import Kept
from ..gpu.interface import Gpu
from ..settings.layers import Settings
from .api import from_spack
from .externals import paths_of
from .recipe import clean_environment, first_named, with_site_packages


def dependency(spec: Any, name: str) -> Any:
    nearest = [*spec.dependencies(), *spec.traverse(root=False, deptype=("link", "run"))]
    return next((node for node in nearest if node.name == name), None)


def label(spec: Any) -> str:
    return str(spec.format("{name}@{version}/{hash:7}"))


def has_mixin(spec: Any) -> bool:
    return hasattr(spec.package, "torchhooks_settings")


def is_in_scope(spec: Any, settings: Settings) -> bool:
    """Whether this is py-torch or depends on it, unless [scope] says otherwise. Its globs may leave out `py-`."""
    names = (spec.name, spec.name.removeprefix("py-"))
    is_excluded = not all(settings.covers(name, True) for name in names)
    by_default = spec.name == "py-torch" or any(
        node.name == "py-torch" for direct in spec.dependencies() for node in direct.traverse(deptype=("link", "run"))
    )
    return has_mixin(spec) or (not is_excluded and any(settings.covers(name, by_default) for name in names))


def prefixes(specs: Any) -> list[str]:
    return [prefix for prefix in dict.fromkeys(str(spec.prefix) for spec in specs) if prefix not in SYSTEM_PREFIXES]


def build_prefixes(spec: Any) -> list[str]:
    return prefixes(
        [*spec.dependencies(), *(node for dep in spec.dependencies() for node in dep.traverse(deptype=("link", "run")))]
    )


def python_of(spec: Any) -> str | None:
    python = spec if spec.name == "python" else dependency(spec, "python")
    names = (f"python{python.version.up_to(2)}", "python3", "python") if python else ()
    return next(filter(os.path.exists, (os.path.join(python.prefix, "bin", name) for name in names)), None)


def _targets(spec: Any, variant: str) -> list[str]:
    holders = [node for node in (spec, dependency(spec, "py-torch")) if node and variant in node.variants]
    return first_named(*(holder.variants[variant].value for holder in holders))


def gpus_of(spec: Any, settings: Settings) -> Sequence[Gpu]:
    """Returns the spec's own GPUs, else the package's in the settings, else its py-torch's, else the site's."""
    variants = ("cuda_arch", "amdgpu_target")
    own = [first_named(spec.variants[variant].value) if variant in spec.variants else [] for variant in variants]
    return settings.with_default_gpus(*(_targets(spec, variant) for variant in variants)).with_gpus(*own).gpus


def _wants(spec: Any, switch: str, targets: str, toolkit: Any) -> bool | None:
    holder = next((node for node in (spec, dependency(spec, "py-torch")) if node and switch in node.variants), None)
    return bool(holder.satisfies(f"+{switch}")) if holder else bool(_targets(spec, targets) or toolkit) or None


def _run_environment(roots: Sequence[Any], paths: Sequence[str], python: Any) -> dict[str, str]:
    """Returns the environment of `spack load` for the roots, without a view, and with `paths` on PYTHONPATH."""
    environment = clean_environment(os.environ)
    if roots:
        with _recipe_globals_kept(roots):
            from_spack("run_environment")(*roots).apply_modifications(environment)
    if python is None:
        return environment
    others = [path for path in paths if path != str(python.prefix)]
    return with_site_packages(environment, others, str(python.version.up_to(2)))


@contextmanager
def _recipe_globals_kept(roots: Sequence[Any]) -> Iterator[None]:
    """Restores the recipe modules' globals, which Spack rewrites when it sets up run-only dependencies."""
    classes = {
        cls for root in roots for node in root.traverse(deptype=("link", "run")) for cls in type(node.package).__mro__
    }
    modules = {cls.module for cls in classes if hasattr(cls, "module")}
    saved = {module: dict(vars(module)) for module in modules}
    try:
        yield
    finally:
        for module, names in saved.items():
            vars(module).update(names)


def own_build_variables(builder: Any) -> Any:
    own = from_spack("EnvironmentModifications")()
    builder.setup_build_environment(own)
    return own


def stated_build(spec: Any, settings: Settings, environment: Mapping[str, str]) -> Build:
    """Describes a build from the spec alone, before any source is unpacked."""
    torch, cuda, hip, gcc = (dependency(spec, name) for name in ("py-torch", "cuda", "hip", "gcc"))
    return Build(
        spec.name,
        str(spec.version),
        "spack",
        environment,
        prefixes=build_prefixes(spec),
        dependencies=[node.name for node in spec.dependencies()],
        torch_version=str(torch.version) if torch else None,
        gpus=gpus_of(spec, settings),
        site_gpus=gpus_of(spec, replace(settings, chosen=frozenset())),
        gcc_version=str(gcc.version) if gcc else None,
        wants_cuda=_wants(spec, "cuda", "cuda_arch", cuda),
        cuda_home=str(cuda.prefix) if cuda else None,
        cuda_version=str(cuda.version) if cuda else None,
        wants_rocm=_wants(spec, "rocm", "amdgpu_target", hip),
        rocm_home=str(hip.prefix) if hip else None,
    )


def job_of(spec: Any, has_tests: bool) -> Job:
    jobs = from_spack("configuration")("config:build_jobs", 16) if spec.package.parallel else 1
    folders = (spec.package.stage.path, tempfile.gettempdir(), str(spec.prefix))
    return Job(spec.name, *folders, min(jobs, len(os.sched_getaffinity(0))), has_tests, dict(os.environ), is_resumed())


def kept_of(spec: Any) -> Kept | None:
    """A package under development builds in its own directory, which Spack keeps in any case."""
    return None if "dev_path" in spec.variants else Kept(spec.package.stage.path)


def dependencies_request(spec: Any, settings: Settings, only: Sequence[Any] | None = None) -> Request:
    """Requests an audit of the dependencies only: the package's setup_run_environment may need its empty prefix."""
    roots = spec.dependencies(deptype=("link", "run")) if only is None else only
    paths = prefixes(spec.traverse(root=False, deptype=("link", "run")) if only is None else only)
    environment = _run_environment(roots, paths, dependency(spec, "python"))
    return Request(paths, environment, settings, python=python_of(spec), search=build_prefixes(spec))


def audit_request(spec: Any, settings: Settings) -> Request:
    return Request(
        paths_of(spec) if spec.external else [str(spec.prefix)],
        _run_environment([spec], prefixes(spec.traverse(deptype=("link", "run"))), dependency(spec, "python")),
        settings,
        python=python_of(spec),
        search=build_prefixes(spec),
        gpus=gpus_of(spec, settings),
        package=spec.name,
        python_is_optional=True,
        may_be_absent=getattr(spec.package, "unresolved_libraries", ()),
    )
