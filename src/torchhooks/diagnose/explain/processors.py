"""Tells whether an option or a header that a compiler refuses belongs to another kind of processor."""

import os
import re
from fnmatch import fnmatchcase

from ...knowledge import table
from .scan import Line


def foreign_processor(name: str, line: Line, is_here: bool) -> str:
    """Returns the processor that `name` is for, if the compiler is for another, and otherwise an empty string."""
    for processor, row in table("logs/processors").items():
        if any(fnmatchcase(name, glob) for glob in row["always"]):
            return processor
        if any(fnmatchcase(name, glob) for glob in row["newer"]):
            targets = _targets(line, is_here)
            return processor if targets and processor not in targets else ""
    return ""


def _targets(line: Line, is_here: bool) -> list[str]:
    """Returns the processors that the paths around the line name, or else that of the machine."""
    processors, text = table("logs/processors"), f"{line.bare_before}\n{line.onward}"
    named = set(re.findall(r"\b(\w+)-(?:\w+-)?linux\b", text) + re.findall(r"\blinux[-_](\w+)", text))
    in_paths = [processor for processor, row in processors.items() if named.intersection(row["machines"])]
    here = [processor for processor, row in processors.items() if is_here and os.uname().machine in row["machines"]]
    return in_paths or here
