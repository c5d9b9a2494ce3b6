"""TorchBundle: a PythonBundle with torchhooks' cures, early checks and audit. It needs no --hooks."""

from __future__ import annotations

import sys
from typing import Any

from easybuild.easyblocks.generic.pythonbundle import PythonBundle
from easybuild.tools.build_log import EasyBuildError

try:
    from torchhooks.easybuild.easyblocks import supervise, with_parameters
except ImportError as error:
    raise EasyBuildError(
        "TorchBundle needs the torchhooks package installed for %s: %s", sys.executable, error
    ) from None


class TorchBundle(PythonBundle):
    @staticmethod
    def extra_options(extra_vars: dict[str, Any] | None = None) -> Any:
        return PythonBundle.extra_options(with_parameters(extra_vars))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        supervise(self)
