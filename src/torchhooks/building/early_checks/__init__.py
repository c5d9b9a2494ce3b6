"""The checks that can stop a build before its end. Each has a row in knowledge/early_checks.toml."""

import importlib

from ...findings.fault import Fault
from ...knowledge import table
from ...settings.layers import Settings
from ..stages import Stage


def run_checks(stage: Stage, settings: Settings, *arguments: object) -> list[Fault]:
    """Runs the stage's checks that are switched on. Each is imported only now, so a helper process starts quickly."""
    faults: list[Fault] = []
    for row in table("early_checks")["checks"]:
        if Stage(row["stage"]) is stage and ("switch" not in row or settings.check(row["switch"])):
            module, _, function = row["function"].rpartition(".")
            faults += getattr(importlib.import_module(f".{module}", __name__), function)(*arguments)
    return faults
