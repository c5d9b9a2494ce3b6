"""The range of versions that a waiver names, in pip's notation."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet


def parse_range(text: str) -> SpecifierSet:
    """Parses a range, in which a bare version means exactly that version. Raises ValueError."""
    from packaging.specifiers import SpecifierSet

    text = text.strip()
    return SpecifierSet(f"=={text}" if text[:1].isalnum() else text)


def is_in_range(version: str, text: str) -> bool:
    """Whether the version is in the range. One that pip cannot read, such as 1.2-patched, counts as 1.2."""
    from packaging.version import InvalidVersion, Version

    if text.strip().startswith("==="):
        return text.strip()[3:].strip() == version
    numbers = re.match(r"v?\d+(\.\d+)*", version)
    for spelling in (version, numbers[0]) if numbers else ():
        try:
            return parse_range(text).contains(Version(spelling), prereleases=True)
        except InvalidVersion:
            continue
    return False
