"""Finds the names and versions of the packages that a file belongs to, from what is on disk."""

from __future__ import annotations

import glob
import json
import os

from ..host.files import folders_above, read_text
from ..host.python.distributions import normal_name, spellings
from .installation.installation import Installation, module_of


def owners_of(installation: Installation, path: str) -> tuple[tuple[str, str], ...]:
    """Where a recipe and a distribution share a name, the recipe's version counts, as it does in the build."""
    distribution = installation.distributions.owning(path)
    found = [
        (distribution.name, distribution.version) if distribution else None,
        _name_and_version(module_of(path, installation.environment)),
        next(filter(None, map(_installed_in, folders_above(os.path.abspath(path)))), None),
    ]
    by_name = {normal_name(owner[0]): owner for owner in found if owner}
    return tuple((spelling, version) for name, version in by_name.values() for spelling in spellings(name))


def _name_and_version(module: str) -> tuple[str, str] | None:
    """Splits `name/version-toolchain-suffix` into the name and the bare version."""
    folder, version = os.path.split(module)
    return (os.path.basename(folder), version.partition("-")[0]) if folder else None


def _installed_in(prefix: str) -> tuple[str, str] | None:
    if glob.glob(f"{glob.escape(prefix)}/easybuild/*.eb"):
        return _name_and_version(prefix)
    try:
        root = json.loads(read_text(f"{prefix}/.spack/spec.json", 1 << 26))["spec"]["nodes"][0]
        return str(root["name"]), str(root["version"])
    except (ValueError, LookupError, TypeError):
        return None
