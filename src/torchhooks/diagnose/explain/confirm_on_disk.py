"""Audits the files that a log names, if they still exist, to settle what the log cannot. None of them is run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...auditing.auditor import find_faults
from ...auditing.checks.missing_library import NotFound, OptionalNeeds
from ...auditing.request import Request
from ...binary.elf.mangling import demangle
from ...errors import UsageError
from ...findings.fault import Fault
from ...knowledge import table
from ...settings.layers import Settings
from .patterns import Hit

_MOST_FILES = 3
_PACKAGE_IN_TRACEBACK = re.compile(r"^File (/.*/(?:site|dist)-packages/\w+)/.*, line \d+", re.M)


def audited_faults(
    logged: Sequence[Fault], hit: Hit, settings: Settings, environment: Mapping[str, str]
) -> list[Fault]:
    """Returns the audit's faults for the same symbol or library, if any. The environment may differ from the log's."""
    lead = logged[0]
    paths = _named_paths(logged, hit) if any(lead.code in check["codes"] for check in table("checks").values()) else []
    try:
        found = find_faults(Request(paths, environment, settings)).faults if paths else []
    except UsageError:
        return []
    symbols = {symbol.partition("@")[0] for fault in logged for symbol in fault.symbols}
    library = os.path.basename(hit.fields.get("library") or lead.file)

    def is_the_same(fault: Fault) -> bool:
        is_vaguer = fault.code == "undefined-symbol" and lead.code != fault.code
        if is_vaguer or not (fault.prevents_loading or fault.is_opened_later):
            return False
        if symbols:
            own = [symbol.partition("@")[0] for symbol in fault.symbols]
            return not symbols.isdisjoint([*own, *demangle(own).values()])
        names = (fault.library, os.path.basename(fault.file))
        return library in names and (fault.code == "missing-library") == (lead.code == "missing-library")

    same = [fault for fault in found if not _only_shows_absence(fault)]
    rows = [*(row for row in lead.facts["rows"] if row[0] in ("step", "line")), ("note", "audited in this environment")]
    facts = {"rows": rows, "quote": lead.facts["quote"], "keys": {**lead.facts["keys"], "certain": True}}
    return [replace(fault.as_the_cause(), facts={**fault.facts, **facts}) for fault in filter(is_the_same, same)]


def _only_shows_absence(fault: Fault) -> bool:
    """Whether the fault only says that something is absent here. The log's own finding may then say more."""
    if fault.code == "underlinked":
        return fault.library == "torch" and not fault.facts["providers"]
    return isinstance(fault.cause, (NotFound, OptionalNeeds))


def _named_paths(logged: Sequence[Fault], hit: Hit) -> list[str]:
    named = [hit.fields.get("user", ""), *(fault.file for fault in logged)]
    files = [path for path in dict.fromkeys(named) if os.path.isabs(path) and os.path.isfile(path)]
    if "user" in hit.fields:  # then `file` is a library that the user loaded
        files = files[:1] if files[:1] == named[:1] else []
    packages = [path for path in _PACKAGE_IN_TRACEBACK.findall(hit.line.bare_before) if os.path.isdir(path)]
    files = [path for path in files if not path.endswith((".a", ".o"))]
    return files[:_MOST_FILES] or (packages[-1:] if "library" in hit.fields else [])
