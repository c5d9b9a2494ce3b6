"""Puts what came of the tried fixes into the finding for a failed build."""

import io
import os
from dataclasses import replace

from ...diagnose.explain.failure import Scene, causes_in
from ...diagnose.explain.pasted import bare, readable
from ...findings.fault import Fault
from ...findings.remedy import Advice
from .fixes import Trial

_BUILD_STOPPED = "make: *** [all] Error 1"  # an error counts only in a log that ends with a failure


def with_tried_fix(faults: list[Fault], trial: Trial, scene: Scene) -> list[Fault]:
    """Returns the faults as they are if the build went on after the tried command, and failed later."""
    if not (faults and _is_about(trial.said, faults[0])):
        is_unknown = not faults or faults[0].code == "build-failure"
        if not (is_unknown or any(_is_about(said, faults[0]) for said in trial.others)):
            return faults
        log = io.BytesIO(os.fsencode(f"{trial.said}\n{_BUILD_STOPPED}\n"))
        faults = [_without_a_place_in_the_log(fault) for fault in causes_in(log, scene).faults] or faults
    return [_with_trial(fault, trial) for fault in faults]


def _without_a_place_in_the_log(fault: Fault) -> Fault:
    """The fault was read from one command's output, so its step and line number are not those of the build's log."""
    rows = [row for row in fault.facts.get("rows", ()) if row[0] not in ("step", "line")]
    quote = fault.facts.get("quote", _BUILD_STOPPED)
    rows = rows if quote == _BUILD_STOPPED else [("shows", quote), *rows]
    keys = {key: value for key, value in fault.facts.get("keys", {}).items() if key != "line"}
    return replace(fault, facts={**fault.facts, "rows": rows, "keys": keys})


def _is_about(said: str, fault: Fault) -> bool:
    """Whether a fault that was read from the build's log quotes what this command said."""
    quote = bare(fault.facts.get("quote", ""))
    return bool(quote) and quote in " ".join(bare(readable(line)) for line in said.splitlines())


def _with_trial(fault: Fault, trial: Trial) -> Fault:
    """Returns the fault with the remedy that worked or, if none did, without the advice that is known not to."""
    rows = list(fault.facts.get("rows", ()))
    without_doubts = [row for row in rows if row[0] not in ("or", "check", "ask")]
    if trial.remedy:
        rows = [*without_doubts, ("tried", "with this fix the failed command succeeds; nothing has been changed")]
        facts = {**fault.facts, "rows": rows, "keys": {**fault.facts.get("keys", {}), "tried": True}}
        return replace(fault, remedies=(trial.remedy,), facts=facts)
    tried = [
        ("tried", f"{change}, it fails later: {then}" if then else f"{change}, in vain")
        for change, then in trial.useless
    ]
    flags = [flag.partition("=")[0] for change, _ in trial.useless for flag in (*change.added, change.removed) if flag]
    if (fault.code == "cxx-standard" and "-std" in flags) or any(
        flag in fault.facts.get("advice", "") for flag in flags
    ):
        advice = "patch the source, or use another release of it, of its dependency or of the compiler"
        return replace(
            fault, remedies=(Advice(),), facts={**fault.facts, "rows": without_doubts + tried, "advice": advice}
        )
    return replace(fault, facts={**fault.facts, "rows": rows + tried})
