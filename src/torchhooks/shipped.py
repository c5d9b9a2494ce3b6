"""Finds the files that ship with the code: inside the package once it is installed, and above it in a checkout."""

import os

PLACES = {
    "hooks": "hooks/torchhooks.py",
    "easyblocks": "easyblocks",
    "patches": "patches",
    "spack-repo": "spack_files/spack_repo/torchhooks",
    "spack-extension": "spack_files/spack-torchhooks",
    "spack-warning": "spack_files/warning.yaml",
    "report-schema": "findings/report.schema.json",
}


def shipped_path(what: str) -> str:
    package = os.path.dirname(os.path.abspath(__file__))
    if what == "report-schema":
        return os.path.join(package, PLACES[what])
    installed = os.path.join(package, "_shipped")
    top = installed if os.path.isdir(installed) else os.path.dirname(os.path.dirname(package))
    return os.path.join(top, PLACES[what])


def spack_extension() -> str:
    """The target of Spack's `spack.extensions` entry point."""
    return shipped_path("spack-extension")
