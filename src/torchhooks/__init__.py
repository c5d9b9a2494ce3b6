"""Prevents and diagnoses link and CUDA faults in source builds of PyTorch and its extensions.

The public interface is what `__all__` lists, `torchhooks.easybuild.chain_hooks` and `torchhooks.spack.TorchHooksMixin`.
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .api import audit
    from .errors import UsageError
    from .findings.report import Finding, Report

__version__ = "0.2.0"
__all__ = ["Finding", "Report", "UsageError", "audit"]

_HOMES = {"audit": ".api", "UsageError": ".errors", "Finding": ".findings.report", "Report": ".findings.report"}


def __getattr__(name: str) -> object:
    # These are imported lazily, because builds start this package many times for small jobs.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
