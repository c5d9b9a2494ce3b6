"""Names a finding for the address of the page, so that a link to it lasts while its cause does."""

import re
from collections.abc import Sequence

from ..findings.report import Finding
from .cache import digest
from .evidence import ModuleFault


def links_to(finding: Finding, faults: Sequence[ModuleFault]) -> list[str]:
    """Returns a name for each code that the cause shows as. None depends on which modules share the cause."""
    _, fault, blame = faults[0]
    if not fault.is_failure:  # warnings of one kind are one finding, whatever they are blamed on
        return [f"{finding.severity}-{finding.code}-{digest(fault.cause)[:6]}"]
    parts = blame.cause if isinstance(blame.cause, tuple) else (blame.cause,)
    codes = dict.fromkeys([finding.code, *(found.fault.code for found in faults)])
    words = [_word(part) for part in parts if part and part not in ("changed", *codes)]
    return [re.sub(r"[^\w.+-]", "-", "-".join([code, *words])) for code in codes]


def _word(part: object) -> str:
    """A module's or a library's name stays readable. A cause with all its fields would be too long."""
    return part if isinstance(part, str) and "(" not in part else digest(part)[:6]
