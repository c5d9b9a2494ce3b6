"""The mixin, or a plain word on how to get it."""

import sys

try:
    from torchhooks.spack import TorchHooksMixin
except ImportError as error:
    raise ImportError(
        f"the torchhooks repository needs the torchhooks package in Spack's Python ({error}). "
        f"Install it with: {sys.executable} -m pip install /path/to/the/torchhooks/checkout"
    ) from None

__all__ = ["TorchHooksMixin"]
