"""The target of Spack's `spack.config` entry point, which every Spack command loads. TORCHHOOKS_SPACK turns it on.

Spack has no public way to add a hook, so this extends its list of hook modules. It must not read Spack's
configuration, which is being created when it runs, and it imports nothing while the variable is off.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VARIABLE = "TORCHHOOKS_SPACK"
HEIR = "heir-"  # with a hash, the name of a file that gives a kept stage to that spec
_HOOKS = "torchhooks.spack.hooks"


def _value() -> str:
    return os.environ.get(VARIABLE, "").strip().lower()


def is_on() -> bool:
    return _value() in ("on", "1", "true", "yes")


def register() -> None:
    if is_on():
        add_hooks()
    elif _value() not in ("", "off", "0", "false", "no"):
        warn(f"{VARIABLE} must be on or off, not {_value()!a}, so nothing is cured or checked")


def warn(text: str) -> None:
    print(f"==> torchhooks: warning: {text}", file=sys.stderr, flush=True)


def add_hooks() -> None:
    try:
        import spack.binary_distribution
        import spack.config
        import spack.hooks

        order, relocate = spack.hooks._HookRunner.HOOK_ORDER, spack.binary_distribution.relocate_package
        if _HOOKS in order:
            return
        order.insert(0, _HOOKS)
        # A runner keeps the modules that it has imported.
        spack.hooks.pre_install._hooks = spack.hooks.post_install._hooks = None
        spack.config.Configuration.__getstate__ = _state_with_carrier
        spack.binary_distribution.relocate_package = _followed_by_an_audit(relocate)
        watch_installers()
        if os.environ.get("TORCHHOOKS_CONFIG"):  # a build starts in its source directory
            os.environ["TORCHHOOKS_CONFIG"] = os.path.abspath(os.environ["TORCHHOOKS_CONFIG"])
    except Exception as error:
        warn(f"[unsupported-tool] {VARIABLE} has no effect in this Spack, so nothing is cured or checked: {error!a}")


def watch_installers() -> None:
    """Wraps the start and the end of each install, for which Spack has no hook. A second call adds nothing."""
    import importlib

    import spack.stage

    if hasattr(spack.stage.compute_stage_name, "torchhooks"):
        return
    spack.stage.compute_stage_name = _or_that_of_a_kept_stage(spack.stage.compute_stage_name)
    for name in ("installer", "new_installer"):
        if os.path.exists(f"{os.path.dirname(spack.stage.__file__)}/{name}.py"):
            _watch_installer(importlib.import_module(f"spack.{name}").PackageInstaller)


def _or_that_of_a_kept_stage(compute: Any) -> Any:
    def compute_stage_name(spec: Any) -> Any:
        import glob

        import spack.stage

        is_resumed = os.environ.get("TORCHHOOKS_RESUME") and spec.concrete
        heirs = (
            glob.glob(f"{glob.escape(spack.stage.get_stage_root())}/*/{HEIR}{spec.dag_hash()}") if is_resumed else []
        )
        return os.path.splitext(heirs[0].split("/")[-2])[0] if heirs else compute(spec)

    vars(compute_stage_name)["torchhooks"] = True
    return compute_stage_name


def _watch_installer(installer: Any) -> None:
    create, install = installer.__init__, installer.install

    def create_and_note(self: Any, packages: Any, *args: Any, **options: Any) -> None:
        create(self, packages, *args, **options)
        self.torchhooks = (list(packages), options)

    def watched_install(self: Any) -> Any:
        from .hooks import around_the_run

        with around_the_run(*self.torchhooks):
            return install(self)

    installer.__init__, installer.install = create_and_note, watched_install


class _Carrier:
    """Adds the hooks in a build process that was not forked, to which Spack sends its configuration as a pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        return add_hooks, ()


def _state_with_carrier(configuration: Any) -> dict[str, Any]:
    return {**vars(configuration), "_torchhooks": _Carrier()}


def _followed_by_an_audit(relocate: Any) -> Any:
    """Binaries are audited here, because Spack's old installer has registered them by the time of post_install."""

    def relocate_and_audit(spec: Any, *args: Any, **kwargs: Any) -> Any:
        from .hooks import after_relocation

        result = relocate(spec, *args, **kwargs)
        after_relocation(spec)
        return result

    return relocate_and_audit
