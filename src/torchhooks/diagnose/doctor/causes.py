"""Finds why an import failed. The audit explains it if it can; otherwise `explain` reads the error message."""

import glob
import io
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ...auditing.auditor import find_faults
from ...auditing.request import Request
from ...auditing.trial.explanation import ImportRaises, ModuleNotFound, OpenedNotFound, matching
from ...auditing.trial.outcome import Outcome
from ...findings.fault import Fault
from ...findings.remedy import Advice
from ...findings.severity import Grade
from ...findings.torch_parts import PartLeftOut, part_left_out
from ...host.module_tools.tool import entries
from ...host.python.torch import Torch
from ...settings.layers import Settings
from ..explain.failure import Scene, causes_in
from .probe import Python


class NotInstalled(NamedTuple):
    name: str


def causes_of(outcome: Outcome, python: Python, environment: Mapping[str, str], settings: Settings) -> list[Fault]:
    top = outcome.step.partition(".")[0]
    place, absent = python.places[top], matching("module", outcome)
    torch = python.places["torch"]
    if absent and absent[1] == top:
        part = part_left_out(absent[0], Torch(torch)) if torch else None
        return [part or _not_installed(top, python, environment)]
    paths = [place] if os.path.exists(place) else []
    faults = find_faults(Request(paths, environment, settings, python.command, failed_import=outcome)).faults
    if isinstance(faults[0].cause, (ImportRaises, ModuleNotFound, OpenedNotFound)):
        known = from_the_message("\n".join(outcome.errors[::-1]), settings, environment, torch)
        return [replace(fault, file=fault.file or outcome.raised_in or faults[0].file) for fault in known or faults]
    return faults


def from_the_message(text: str, settings: Settings, environment: Mapping[str, str], torch: str = "") -> list[Fault]:
    """Returns the faults that `explain` recognises in an error message. `torch` is the directory of the torch used."""
    faults = []
    log = io.BytesIO(text.encode(errors="replace"))
    for fault in causes_in(log, Scene(settings, environment, is_here=True)).faults:
        if isinstance(fault.cause, PartLeftOut):  # the installed release settles what the message cannot
            part = part_left_out(fault.facts["quote"], Torch(torch)) if torch else None
            if part is None:
                continue
            fault = replace(part, facts={**fault.facts, **part.facts})
        rows = [(label, words) for label, words in fault.facts.get("rows", ()) if label not in ("line", "ask")]
        rows.insert(0, ("said", fault.facts.get("quote", "")))
        if fault.is_failure and fault.code != "build-failure":
            faults.append(replace(fault, facts={**fault.facts, "rows": rows, "keys": {}}))
    return faults


def _not_installed(name: str, python: Python, environment: Mapping[str, str]) -> Fault:
    user_base = environment.get("PYTHONUSERBASE") or f"{environment.get('HOME', '')}/.local"
    prefixes = [user_base, *entries(environment, "EBPYTHONPREFIXES")]
    globs = [f"{glob.escape(prefix)}/lib/python*/site-packages/{name}" for prefix in prefixes]
    copies = [path for pattern in globs for path in glob.glob(pattern)]
    version = re.search(r"/python([\d.]+)/site-packages/\w+$", copies[0]) if copies else None
    is_for_another = bool(version and not python.version.startswith(f"{version[1]}."))
    facts = {"python": python.version, "copies": copies, "theirs": version[1] if version else ""}
    remedies = (Advice("other_python"), Advice()) if is_for_another else (Advice(),)
    return Fault("missing-dependency", NotInstalled(name), remedies, facts=facts, grade=Grade.SEEN)
