"""The hook module that TORCHHOOKS_SPACK adds to Spack's own. Spack calls `pre_install` and `post_install` by name."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from .switch import warn


@contextmanager
def _never_breaking(spec: Any) -> Iterator[None]:
    """Re-raises InstallError. Turns any other exception into a warning, so that our bugs never fail an install."""
    import spack.error

    try:
        yield
    except spack.error.InstallError:
        raise
    except Exception as error:
        from ..host.redaction import redacted

        warn(f"[internal-error] {spec.name} is not checked: {redacted(ascii(error))}")


@contextmanager
def around_the_run(packages: Sequence[Any], options: Mapping[str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        if packages:
            with _never_breaking(packages[0].spec):
                from .whole_run import installing

                stack.enter_context(installing(packages, options))
        yield


def pre_install(spec: Any) -> None:
    with _never_breaking(spec):
        from .installation import attach, is_supervised

        if is_supervised(spec):
            attach(spec.package)


def post_install(spec: Any, explicit: object = None) -> None:
    """Warns if this install broke the package's dependents, which only an install with --overwrite can have."""
    with _never_breaking(spec):
        if not spec.external and spec.installed:
            from .site import warn_about_dependents

            warn_about_dependents(spec)


def after_relocation(spec: Any) -> None:
    with _never_breaking(spec):
        from .installation import audit_binaries, is_supervised

        if is_supervised(spec):
            audit_binaries(spec)
