"""The file for `eb --hooks`. The hooks themselves are in the torchhooks package."""

import importlib.machinery
import importlib.util
import os
import sys


def _import_package() -> None:
    # `eb` puts the working folder on sys.path, where this file would be found instead of the package.
    if hasattr(sys.modules.get("torchhooks"), "__path__"):
        return
    here = os.path.dirname(os.path.abspath(__file__))
    beside = [os.path.dirname(os.path.dirname(os.path.dirname(here)))] if "/_shipped/" in here else []
    for folder in [*sys.path, *beside]:
        spec = importlib.machinery.PathFinder.find_spec("torchhooks", [folder])
        if spec and spec.loader and spec.submodule_search_locations and spec.origin:
            sys.modules["torchhooks"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["torchhooks"])
            return
    raise ImportError("No module named 'torchhooks'")


try:
    _import_package()
    from torchhooks.easybuild import chain_hooks

    chain_hooks(globals())
except ImportError as error:
    raise ImportError(
        f"the Python that runs eb lacks the torchhooks package or a dependency of it ({error}). "
        f"Install it with: {sys.executable} -m pip install /path/to/the/torchhooks/checkout"
    ) from None
