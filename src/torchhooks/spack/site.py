"""Describes the installations in a Spack store as modules, for the site audit."""

from collections.abc import Callable, Sequence
from typing import Any

from ..host.redaction import redacted
from ..settings.layers import load_build_settings
from ..site.dependents import warnings_about
from ..site.module import Module, Options, Progress, Refusal, for_the_audit
from ..site.rebuilding import SPACK
from . import specs
from .api import from_spack


def modules_of(selected: Sequence[Any], options: Options, progress: Progress) -> list[Module]:
    every = {node.dag_hash(): node for spec in selected for node in (spec, *_dependencies(spec))}
    # Spack registers an external again for each way in which it was declared. It is still one installation.
    externals = sorted((spec for spec in every.values() if spec.external), key=specs.label)
    labels = {(spec.name, str(spec.prefix)): specs.label(spec) for spec in externals}

    def name_of(spec: Any) -> str:
        return labels[spec.name, str(spec.prefix)] if spec.external else specs.label(spec)

    wanted, modules = {spec.dag_hash() for spec in selected}, dict[str, Module]()
    for key, spec in every.items():
        progress("loading", len(modules), len(every))
        modules[name_of(spec)] = _module(spec, name_of, options, key in wanted)
    return sorted(modules.values(), key=lambda module: module.name)


def warn_about_dependents(spec: Any) -> None:
    settings = load_build_settings()
    above = from_spack("store").db.installed_relatives(spec, "parents", transitive=True, deptype=("link", "run"))
    selected = [node for node in above if settings.check("dependents") and specs.is_in_scope(node, settings)]
    if selected:
        for text in warnings_about(modules_of(selected, Options(settings), lambda *_: None), settings, "spack"):
            print(f"==> torchhooks: {text}", flush=True)


def _dependencies(spec: Any) -> list[Any]:
    """Returns the link and run dependencies, without the externals that are part of the system."""
    below = spec.traverse(root=False, deptype=("link", "run"))
    return [node for node in below if not node.external or specs.prefixes([node])]


def _module(spec: Any, name_of: Callable[[Any], str], options: Options, is_selected: bool) -> Module:
    if spec.external:
        return Module(name_of(spec), (str(spec.prefix),), is_selected=False, is_external=True)
    dependencies, recipe = tuple(map(name_of, _dependencies(spec))), (SPACK, f"/{spec.dag_hash(12)}")
    module = Module(specs.label(spec), (), {}, dependencies, is_selected, recipe=recipe)
    try:
        request = specs.audit_request(spec, options.settings)
    except Exception as error:  # its recipe is gone, or its setup_run_environment fails, and so would `spack load`
        return module._replace(refusal=Refusal(redacted(f"{type(error).__name__}: {error}"), str(spec.prefix)))
    return module._replace(
        roots=(str(spec.prefix),),
        environment=request.environment if options.confirm else for_the_audit(request.environment),
        may_be_absent=tuple(request.may_be_absent),
    )
