"""Goes through what `spack install SPEC...` would build, and builds nothing."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any
from urllib.parse import unquote, urlparse

from ..building.preflight.forecast import Forecast, PackageForecast, Preflight
from ..building.preflight.sources import ONLY_IN_THE_BUILD, foresee_dependencies, foresee_source
from ..errors import UsageError
from ..findings.judging import judge
from ..findings.report import REPORT_NAME
from ..gpu.sources import survey
from ..host.python.torch import find_torch
from ..host.redaction import redacted
from ..settings.layers import Settings
from . import specs
from .api import from_spack
from .externals import check_externals
from .recipe import recipe_settings, without_inherited_list
from .switch import VARIABLE, is_on
from .whole_run import try_source


def preflight(words: Sequence[str], site: Settings) -> Preflight:
    every = {node.dag_hash(): node for root in _concrete(words) for node in root.traverse(order="post")}.values()
    in_scope = [spec for spec in every if not spec.external and specs.is_in_scope(spec, site)]
    to_build = [spec for spec in in_scope if not spec.installed]
    packages = [_foresee(spec, recipe_settings(site, spec.package)) for spec in to_build]
    # An external that no forecast above has checked, as when it is itself the spec that was asked for.
    below = {node.dag_hash() for spec in to_build for node in spec.traverse()}
    for spec in (node for node in every if node.external and node.name == "py-torch" and node.dag_hash() not in below):
        findings = judge(check_externals(spec), site.policy, "spack").findings
        packages += [PackageForecast(specs.label(spec), Forecast(findings=findings), ())] if findings else []
    notes = [*_unchecked(in_scope), ONLY_IN_THE_BUILD]
    return Preflight(packages, sum(not _is_installed(node) for node in every), notes)


def _unchecked(in_scope: Sequence[Any]) -> Iterator[str]:
    never = [spec for spec in in_scope if spec.installed and not os.path.exists(f"{spec.prefix}/.spack/{REPORT_NAME}")]
    if never:
        hashes = " ".join(f"/{spec.dag_hash(7)}" for spec in never)
        names = ", ".join(map(specs.label, never))
        yield f"installed, but never checked: {names}; run `spack torchhooks audit {hashes}`"
    uncovered = [spec for spec in in_scope if not (spec.installed or is_on() or specs.has_mixin(spec))]
    if uncovered:
        yield f"without {VARIABLE}=on, an install will neither cure nor check {', '.join(map(specs.label, uncovered))}"


def _concrete(words: Sequence[str]) -> list[Any]:
    environment = from_spack("active_environment")()
    if words:
        return list(from_spack("parse_specs")(list(words), concretize=True))
    if environment is None or not environment.concrete_roots():
        raise UsageError("name a spec, or activate an environment that has been concretized")
    return list(environment.concrete_roots())


def _is_installed(spec: Any) -> bool:
    return bool(spec.external or spec.installed)


def _foresee(spec: Any, settings: Settings) -> PackageForecast:
    needed = spec.dependencies(deptype=("link", "run"))
    installed = [node for node in spec.traverse(root=False, deptype=("link", "run")) if _is_installed(node)]
    request = specs.dependencies_request(spec, settings, installed)
    torch = specs.dependency(spec, "py-torch")
    has_torch = torch is not None and _is_installed(torch)
    absent = [node.format("{name}@{version}") for node in needed if not _is_installed(node)]
    dependencies = foresee_dependencies(request, "spack", has_torch or (not torch and spec.name != "py-torch"), absent)

    if settings.check("dependencies"):
        declared = judge(check_externals(spec), settings.policy, "spack").findings
        dependencies = dependencies._replace(findings=[*declared, *dependencies.findings])

    environment, lacking = without_inherited_list(os.environ, ()), []
    try:
        specs.own_build_variables(from_spack("create_builder")(spec.package)).apply_modifications(environment)
    except Exception as error:  # a recipe may look into its dependencies' prefixes
        lacking.append(f"what its setup_build_environment sets, which fails before the build: {redacted(str(error))}")
    build = specs.stated_build(spec, settings, environment)
    archive = _archive_of(spec.package)
    if spec.package.has_code and archive is None:
        lacking.append("what is in the source, which is not downloaded (spack fetch does that)")
    build = replace(
        build,
        torch=find_torch(request.python, request.environment) if has_torch or not torch else None,
        survey=survey(*filter(None, [archive])),
        has_toolchain=False,
    )
    is_all_here = archive and not any(hasattr(patch, "url") for patch in spec.patches) and not spec.package.resources
    with redirect_stdout(sys.stderr):
        of_patches = try_source(spec) if is_all_here and spec.patches else []
    forecast = foresee_source(build, settings, "; ".join(lacking), of_patches)
    return PackageForecast(specs.label(spec), dependencies, [forecast])


def _archive_of(package: Any) -> str | None:
    """Finds the source in Spack's cache, in a mirror on this machine, or at the package's own file:// URL."""
    if not package.has_code:
        return None
    stage = package.stage[0]
    urls = [getattr(getattr(stage, "default_fetcher", None), "url", None) or ""]
    paths = [getattr(stage, "dev_path", "")]
    if layout := getattr(stage, "mirror_layout", None):
        urls += [f"{mirror.fetch_url}/{layout.path}" for mirror in stage.mirrors]
        paths.append(os.path.join(str(from_spack("fetch_cache_location")()), layout.path))
    paths += [unquote(urlparse(url).path) for url in urls if url.startswith("file://")]
    return next(filter(os.path.exists, paths), None)
