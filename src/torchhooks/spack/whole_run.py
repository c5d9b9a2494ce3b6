"""Checks every package of a `spack install` before the first is built, and makes the run resumable."""

from __future__ import annotations

import glob
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ..building.description import Build
from ..building.early_checks.recipe_patches import absent_patch, absent_source, failed_patch
from ..building.early_checks.source_tree import needed_submodules
from ..building.resuming import advice
from ..building.resuming.command import ResumeCommand
from ..building.resuming.kept import SUFFIX, Kept
from ..building.supervisor import SECONDS_FOR_SOURCES, Supervisor
from ..errors import BuildStopped, UsageError
from ..findings.fault import Fault, not_checked
from ..findings.report import errors_in
from ..gpu.sources import survey
from ..host.children import Child
from ..host.files import read_text
from ..host.redaction import redacted
from ..settings.layers import Settings, load_build_settings
from . import specs, switch
from .account import account_of
from .api import from_spack
from .recipe import recipe_settings

SCRIPT = "TORCHHOOKS_RESUME_SCRIPT"  # tells the builds' processes


def _say(text: str) -> None:
    print(f"==> torchhooks: {text}", flush=True)


def _is_supervised(spec: Any, settings: Settings) -> bool:
    is_covered = specs.has_mixin(spec) or (switch.is_on() and specs.is_in_scope(spec, settings))
    return is_covered and recipe_settings(settings, spec.package).mode != "off"


def _to_compile(roots: Sequence[Any], options: Mapping[str, Any]) -> list[Any]:
    """Returns the specs that will be built from source, each after its dependencies."""
    found: dict[str, Any] = {}
    seen, overwritten = set(), set(options.get("overwrite") or ())

    def visit(spec: Any, is_root: bool) -> None:
        if spec.external or spec.dag_hash() in seen:
            return
        seen.add(spec.dag_hash())
        is_wanted = options.get("install_package" if is_root else "install_deps", True)
        is_there = spec.installed and spec.dag_hash() not in overwritten
        compiles = not (is_there or _comes_from_a_cache(spec, is_root, options))
        for dependency in spec.dependencies(deptype=("build", "link", "run") if compiles else ("link", "run")):
            visit(dependency, is_root=False)
        if compiles and is_wanted:
            found[spec.dag_hash()] = spec

    for root in roots:
        visit(root, is_root=True)
    return list(found.values())


def _comes_from_a_cache(spec: Any, is_root: bool, options: Mapping[str, Any]) -> bool:
    import spack.binary_distribution

    kind = "package" if is_root else "dependencies"
    policy = options.get("root_policy" if is_root else "dependencies_policy")
    if policy == "cache_only" or options.get(f"{kind}_cache_only"):
        return True
    may_use_one = policy != "source_only" and options.get(f"{kind}_use_cache", True)
    return bool(may_use_one and spack.binary_distribution.get_mirrors_for_spec(spec))


@contextmanager
def installing(packages: Sequence[Any], options: Mapping[str, Any]) -> Iterator[None]:
    """Wraps the installer's whole run."""
    supervised: list[Any] = []
    command = ResumeCommand.of_this_process("spack", [os.path.abspath(sys.argv[0]), *sys.argv[1:]], "SPACK_")
    try:
        with suppress(UsageError):  # the package's own turn reports bad settings
            settings, roots = load_build_settings(), [package.spec for package in packages]
            nodes = (node for root in roots for node in root.traverse() if not node.external)
            if not options.get("fake") and any(_is_supervised(node, settings) for node in nodes):
                to_compile = _to_compile(roots, options)
                supervised = [spec for spec in to_compile if _is_supervised(spec, settings)]
            if supervised:
                _begin(command, supervised)
                _check(to_compile, supervised, settings, options)
        yield
    except BaseException:
        if supervised:
            _say(advice.after_a_failure(command, filter(None, map(specs.kept_of, supervised))))
        raise
    if supervised or command.is_resumed:
        command.remove()


def _begin(command: ResumeCommand, supervised: Sequence[Any]) -> None:
    command.write()
    os.environ[SCRIPT] = command.path if command.is_written else ""
    if command.is_resumed and command.claim():
        own = {spec.package.stage.path for spec in supervised}
        for spec in supervised:
            _take_over_a_stage(spec, command, own)
            if kept := specs.kept_of(spec):
                kept.set_aside()
            if spec.name in command.noted("started"):
                _say(advice.on_resuming(spec.name, kept))
    _say(advice.at_the_start(command))


def _take_over_a_stage(spec: Any, command: ResumeCommand, taken: set[str]) -> None:
    """A mended recipe has a new hash, and so a new stage. Objects hold their paths, so it builds in the old one."""
    stage = spec.package.stage.path
    if os.path.isdir(stage + SUFFIX):
        return
    for home in glob.glob(f"{glob.escape(stage.rpartition('-')[0])}-*{SUFFIX}"):
        tree = Kept(home.removesuffix(SUFFIX)).tree
        if tree not in taken and read_text(f"{home}/script") == command.path:
            taken.add(tree)
            with open(f"{home}/{switch.HEIR}{spec.dag_hash()}", "w"):
                spec.package._stage = None
            return


def _check(
    to_compile: Sequence[Any], supervised: Sequence[Any], settings: Settings, options: Mapping[str, Any]
) -> None:
    supervisor = Supervisor(settings, "spack", _say)
    needed = {node.dag_hash() for spec in supervised for node in spec.traverse()}
    others = [spec for spec in to_compile if spec.dag_hash() in needed and spec not in supervised]
    tests = options.get("tests") or ()
    jobs = [specs.job_of(spec, tests is True or spec.name in tests) for spec in supervised]
    try:
        supervisor.run_started(_try_sources([*supervised, *others], settings, options), jobs)
    except BuildStopped as stop:
        raise from_spack("InstallError")(str(stop), account_of(errors_in(supervisor.report.findings), None)) from None


def _try_sources(
    to_try: Sequence[Any], site: Settings, options: Mapping[str, Any]
) -> Iterator[tuple[list[Fault], Settings]]:
    deadline = time.monotonic() + SECONDS_FOR_SOURCES
    for spec in to_try:
        settings = recipe_settings(site, spec.package)
        if time.monotonic() > deadline:
            yield [not_checked("late_sources", specs.label(spec))], settings
        elif settings.check("bad-source"):
            yield try_source(spec, with_patches=not options.get("skip_patch")), settings


def try_source(spec: Any, with_patches: bool = True) -> list[Fault]:
    """Fetches a source into Spack's cache and tries each patch on it, in a stage of our own."""
    import spack.error

    package, label = spec.package, f"{spec.name} {spec.version}"
    # Spack would ask the user before it fetches a version that it does not know, or a deprecated one.
    version = package.versions.get(spec.version)
    if not package.has_code or "dev_path" in spec.variants or version is None or version.get("deprecated"):
        return []
    patches = list(spec.patches) if with_patches else []
    with tempfile.TemporaryDirectory(prefix="torchhooks-", dir=os.path.dirname(package.stage.path)) as scratch:
        package = type(package)(spec)
        for number, stage in enumerate(package.stage):
            stage.path = f"{scratch}/{number}"
        try:
            package.do_stage() if patches else package.do_fetch()
        except spack.error.FetchError as error:
            said = redacted(f"{error.message} {error.long_message or ''}")
            return [absent_source(label, said, shlex.join(["spack", "fetch", spec.format("{name}@{version}")]))]
        if not patches:
            return []
        source = package.stage.source_path
        return [
            *_try_patches(package, label),
            *needed_submodules(Build("", "", "spack", {}, source, survey=survey(source))),
        ]


def _try_patches(package: Any, label: str) -> Iterator[Fault]:
    downloads, has_failed = iter(getattr(package, "_patch_stages", ())), False
    for patch in package.spec.patches:
        stage = next(downloads, None) if hasattr(patch, "url") else None
        path = stage.single_file if stage else patch.path
        if not (path and os.path.isfile(path)):
            yield from [absent_patch(label, os.path.basename(path))] if path else ()
            return  # the later ones may need it
        folder = os.path.join(package.stage.source_path, patch.working_dir)
        words = ["patch", "-p", str(patch.level), "-i", path, "-d", folder, *(["-R"] if patch.reverse else [])]
        finished = Child(words, None).finish(600)
        if finished.status:
            said, doubt = (
                os.fsdecode(finished.output + finished.errors),
                "it needs an earlier patch that failed" * has_failed,
            )
            has_failed = True
            yield failed_patch(label, path, folder, redacted(said), doubt, is_certain=True)
