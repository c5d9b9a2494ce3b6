"""Checks that the running EasyBuild or Spack has the API that its adapter relies on."""

import importlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..findings.fault import Fault


class ToolLacks(NamedTuple):
    tool: str
    supported: str


def look_up(names: str) -> Any:
    """Returns the first object that exists among `|`-separated names like `module:Class.method`, or None."""
    for name in names.split("|"):
        module, _, attributes = name.partition(":")
        try:
            found = importlib.import_module(module)
            for attribute in attributes.split("."):
                found = getattr(found, attribute)
        except (ImportError, AttributeError):
            continue
        return found
    return None


def lacking(tool: str, supported: str, purposes: Mapping[str, str]) -> list[Fault]:
    """Returns a fault for each missing name. `purposes` maps names, in look_up's form, to what they are needed for."""
    return [
        Fault(
            "unsupported-tool",
            ToolLacks(tool, supported),
            facts={"name": names.partition("|")[0].replace(":", "."), "purpose": purpose},
        )
        for names, purpose in purposes.items()
        if look_up(names) is None
    ]
