"""Looks for signs that a header which the compiler misses is one that the build itself makes."""

from __future__ import annotations

import os
import re

from .machine import Machine
from .scan import Line

_SEARCHED = re.compile(r"(?<!\S)-(?:I|isystem|iquote)[ =]?(\S+)")
_MADE_BY_A_TOOL = re.compile(r"\.pb\.h$|\.generated\.h$|_generated\.h$")


def sign_of_generation(header: str, line: Line, machine: Machine | None) -> str:
    """Returns the sign in words, or an empty string if there is none."""
    name = os.path.basename(header)
    step = rf"(?m)^(?:\[[^\]]*\] )?Generating (?:.*[ /])?{re.escape(header)}(?![^\s,])"
    if re.search(step, f"{line.bare_before}\n{line.onward}"):
        return f"the log has a step that generates {name}"
    for folder in _SEARCHED.findall(_failed_command(line)):
        if machine and os.path.isabs(folder) and os.path.isfile(f"{folder}/{header}"):
            return f"{name} is now in {folder}, which the command searched"
        if f"/build/{name.partition('.')[0]}/" in f"{folder}/":
            return f"the command searches {folder}, in the build's own directory"
    return f"{name} is named as a generated header is" if _MADE_BY_A_TOOL.search(name) else ""


def _failed_command(line: Line) -> str:
    """Returns the last command whose source the messages name. Under make, those of other jobs stand between."""
    messages = line.bare
    for text in reversed(line.bare_before.split("\n")):
        source = re.search(r"(?<!\S)-c (\S+)", text)
        if not source:
            messages += f"\n{text}"
        elif source[1] in messages:
            return text
    return ""
