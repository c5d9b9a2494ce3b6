"""The hook module that TORCHHOOKS_SPACK adds to Spack's own. Spack calls `pre_install` and `post_install` by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .switch import warn


@contextmanager
def _never_breaking(spec: Any) -> Iterator[None]:
    """Lets only a deliberate refusal through to Spack."""
    import spack.error

    try:
        yield
    except spack.error.InstallError:
        raise
    except Exception as error:
        from ..host.redaction import redacted

        warn(f"[internal-error] {spec.name} is not checked: {redacted(ascii(error))}")


def pre_install(spec: Any) -> None:
    with _never_breaking(spec):
        from .installation import attach, is_supervised

        if is_supervised(spec):
            attach(spec.package)


def post_install(spec: Any, explicit: object = None) -> None:
    """Only a package that is installed again, with --overwrite, can have installed dependents."""
    with _never_breaking(spec):
        if not spec.external and spec.installed:
            from .site import warn_about_dependents

            warn_about_dependents(spec)


def after_relocation(spec: Any) -> None:
    with _never_breaking(spec):
        from .installation import audit_binaries, is_supervised

        if is_supervised(spec):
            audit_binaries(spec)
