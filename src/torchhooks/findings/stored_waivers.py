"""A waiver that let a package be installed stays in its report, and goes on covering just what it covered then."""

import glob
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..host.files import folders_above, read_text
from .fault import Fault
from .report import REPORT_NAME
from .waiver import Waiver

_RECORDS = ("easybuild", ".spack")
_LARGEST_REPORT = 1 << 26


def covered_by(faults: Iterable[Fault], prefix: str) -> list[dict[str, Any]]:
    """Describes waived faults for the report. Paths below the prefix are relative, since a build cache moves it."""

    start = f"{prefix}/" if prefix else ""
    rows = dict.fromkeys(
        (fault.file.removeprefix(start), fault.library, fault.symbols) for fault in faults if fault.file
    )
    return [{"file": file, "library": library, "symbols": list(symbols)} for file, library, symbols in rows]


class StoredWaivers:
    def __init__(self) -> None:
        self._by_prefix: dict[str, list[Waiver]] = {}

    def around(self, fault: Fault) -> tuple[Waiver, ...]:
        """Returns the waivers of the installations that hold the faulty file, or the file that loads it."""
        prefixes = dict.fromkeys([*folders_above(fault.file), *folders_above(fault.user)])
        for prefix in prefixes:
            if prefix not in self._by_prefix:
                self._by_prefix[prefix] = list(_stored_in(prefix))
        return tuple(waiver for prefix in prefixes for waiver in self._by_prefix[prefix])


def _stored_in(prefix: str) -> Iterator[Waiver]:
    for folder in _RECORDS:
        text = read_text(f"{prefix}/{folder}/{REPORT_NAME}", _LARGEST_REPORT)
        with suppress(ValueError, LookupError, TypeError):  # a damaged report waives nothing
            for finding in json.loads(text or "{}")["findings"]:
                if finding["severity"] == "waived":
                    yield from _waivers_of(finding)


def _waivers_of(finding: Mapping[str, Any]) -> Iterator[Waiver]:
    # The first reports of schema 1 have only the finding's files and symbols.
    unnamed = [{"file": path, "library": "", "symbols": finding["symbols"]} for path in finding["files"]]
    for row in finding.get("covers", unnamed):
        # A library of another installation may have moved since, so only its name counts.
        tail = os.path.basename(row["file"]) if os.path.isabs(row["file"]) else row["file"]
        symbols = tuple(map(glob.escape, row["symbols"]))
        libraries = (glob.escape(row["library"]),) if row["library"] else ()
        yield Waiver(finding["code"], finding["reason"], (f"*/{glob.escape(tail)}",), symbols, libraries)
