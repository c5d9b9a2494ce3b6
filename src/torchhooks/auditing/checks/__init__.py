"""The checks. Each is a module with `check(installation, subject)`, and has a row in knowledge/checks.toml.

A check yields faults and changes nothing. It knows nothing of tools, waivers or wording.
"""

import importlib
from collections.abc import Callable, Iterable

from ...findings.fault import Fault
from ...knowledge import table
from ..installation.installation import Installation
from ..installation.subject import Subject

Check = Callable[[Installation, Subject], Iterable[Fault]]


def all_checks() -> list[Check]:
    return [importlib.import_module(f".{name}", __name__).check for name in table("checks")]
