"""The mixin. Spack writes globals such as `cmake` and `python` into this module, so it holds nothing else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import spack.package_base


class TorchHooksMixin(spack.package_base.PackageBase):
    """Put it first: `class Foo(TorchHooksMixin, CMakePackage)`. The attributes are settings for this recipe."""

    torchhooks_targets: Mapping[str, Mapping[str, Any]] = {}
    torchhooks_waive: Sequence[Mapping[str, str]] = ()
    torchhooks_settings: Mapping[str, Any] = {}

    def do_stage(self, *args: Any, **kwargs: Any) -> Any:
        # Every source build passes through here. Callbacks would not do: a builder class replaces the package's.
        from .installation import attach

        attach(self)
        return super().do_stage(*args, **kwargs)
