"""Expresses this site's paths through EBROOT variables, so that they are valid at any site."""

from collections.abc import Mapping

from ...host.files import is_within


def split_root(path: str, roots: Mapping[str, str]) -> tuple[str, str]:
    """Returns the variable whose directory contains `path` and the rest of the path, or "" and the whole path."""
    holders = [name for name, folder in roots.items() if is_within(path, folder)]
    name = max(holders, key=lambda holder: len(roots[holder]), default="")
    return name, path[len(roots[name].rstrip("/")) :] if name else path
