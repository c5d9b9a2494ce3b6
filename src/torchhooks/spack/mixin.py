"""The mixin. Spack writes globals such as `cmake` and `python` into this module, so it holds nothing else."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from .api import from_spack, say_what_is_lacking
from .switch import watch_installers

PackageBase: Any = from_spack("PackageBase")


class TorchHooksMixin(PackageBase):
    """List this base first: `class Foo(TorchHooksMixin, CMakePackage)`. Its attributes are the recipe's settings."""

    torchhooks_targets: Mapping[str, Mapping[str, Any]] = {}
    torchhooks_waive: Sequence[Mapping[str, str]] = ()
    torchhooks_settings: Mapping[str, Any] = {}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        say_what_is_lacking()
        with suppress(ImportError, AttributeError):  # this Spack's installs are then checked only one by one
            watch_installers()

    def do_stage(self, *args: Any, **kwargs: Any) -> Any:
        # Every source build passes through here. Callbacks would not work: a builder class replaces the package's.
        from .installation import attach

        attach(self)
        return super().do_stage(*args, **kwargs)
