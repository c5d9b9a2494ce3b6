"""Recognises the error of a torch that lacks a part of itself, and names the build option that leaves the part out."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..host.python.torch import Torch
from ..knowledge import table
from .fault import Fault
from .severity import Grade
from .versions import is_in_range


class PartLeftOut(NamedTuple):
    part: str
    option: str


def part_left_out(error: str, torch: Torch | None, traceback: str = "") -> Fault | None:
    """Returns the fault that the error shows, if it is of this kind. `torch` is None if only a log is at hand."""
    error, version = re.sub("['\"]", "", error), torch and torch.version
    for option, row in table("torch_parts").items():
        if not re.search(row["match"], error):
            continue
        since = row.get("since")
        if since and version and not is_in_range(version, f">={since}.dev0"):  # a build from git calls itself 1.13.0a0
            return None
        is_certain = not since or version or re.search(row["proof"], traceback)
        facts = {"note": row.get("note", ""), "older_than": "" if is_certain else since}
        file = torch.folder if torch else ""
        return Fault("missing-feature", PartLeftOut(row["part"], option), file=file, facts=facts, grade=Grade.SEEN)
    return None
