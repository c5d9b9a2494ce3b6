"""Compares a report with an earlier one, to find what is newly broken and what works again."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from ..binary.loader.files import Files
from ..errors import UsageError
from ..findings.fault import Fault
from ..findings.judging import judge
from ..findings.report import Finding, Report
from ..findings.waivers import Policy
from ..host.files import is_within
from .cache import digest
from .inspection import Inspection, NoInstallation

_LARGEST = 1 << 27

Breakage = tuple[str, str, str]  # module, code, and a library or a file


class TreeVanished(NamedTuple):
    folder: str


def read_baseline(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            raw = file.read(_LARGEST + 1)
        if len(raw) > _LARGEST:
            raise UsageError(f"the baseline {path} is larger than 128 MB, which is the limit")
        data: dict[str, Any] = json.loads(raw)
        compared(Report(extra={"modules": []}), data)
        with_emptied({}, data)
    except OSError as error:
        raise UsageError(f"cannot read the baseline {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"the baseline {path} is not a JSON report of `torchhooks site`") from None
    return data


def _breakages(finding: Mapping[str, Any], folders: Mapping[str, Sequence[str]]) -> set[Breakage]:
    """Identifies what a finding breaks. Its origin and message are left out: they change as more modules break."""
    found: set[Breakage] = set()
    for module in finding["affects"]:
        own = [path for path in finding["files"] if any(is_within(path, top) for top in folders.get(module, ()))]
        marks = [*(finding.get("libraries") or [""]), *own]
        if len(own) == len(finding["files"]):
            marks += finding["symbols"]
        found.update((module, finding["code"], mark) for mark in marks)
    return found


def _known(finding: Mapping[str, Any]) -> set[Breakage]:
    marks = [*(finding.get("libraries") or [""]), *finding["files"], *finding["symbols"]]
    return {(module, finding["code"], mark) for module in finding["affects"] for mark in marks}


def _vanished_trees(rows: Sequence[Mapping[str, Any]], present: Mapping[str, Any]) -> Iterator[Finding]:
    """Yields an error for each directory of modules that the baseline had, and that is now gone or empty."""
    trees: dict[str, list[str]] = {}
    for row in (row for row in rows if row["name"] not in present and row.get("file")):
        depth = row["name"].split()[-1].count("/") + 1
        trees.setdefault(row["file"].rsplit("/", depth)[0], []).append(row["name"])
    for folder, names in trees.items():
        # A partition's own tree may be mounted only there.
        if not (Files().names(folder) or any(is_within(row["file"], folder) for row in present.values())):
            fault = Fault("missing-installation", TreeVanished(folder), file=folder, facts={"modules": names})
            for finding in judge([fault], Policy(can_waive=False), "shell").findings:
                keys = {"origin": None, "affects": names, "seen_in": names, "rebuild": [], "spread": []}
                links = [f"{finding.code}-{digest(folder)[:6]}"]
                yield finding.with_keys(**keys, links=links, new=True, newly_affects=names)


def with_emptied(inspections: Mapping[str, Inspection], baseline: Mapping[str, Any]) -> dict[str, Inspection]:
    """Makes it a failure that a module holds no file, where the baseline shows that it had some."""
    empty = {name for old in baseline["findings"] if old["code"] == "missing-installation" for name in old["affects"]}
    had_files = {row["name"] for row in baseline["modules"]} - empty

    def certain(fault: Fault) -> Fault:
        return replace(fault, is_only_a_risk=False) if isinstance(fault.cause, NoInstallation) else fault

    return {
        name: found._replace(faults=list(map(certain, found.faults))) if name in had_files else found
        for name, found in inspections.items()
    }


def _partitions_where(row: Mapping[str, Any], status: str) -> set[str]:
    return {name for name, found in row.get("partitions", {}).items() if found == status}


def compared(report: Report, baseline: Mapping[str, Any]) -> Report:
    folders = {row["name"]: row["folders"] for row in report.extra["modules"]}
    known = {breakage for finding in baseline["findings"] for breakage in _known(finding)}
    known_files = {pair for old in baseline["findings"] for pair in product(old["affects"], old["files"])}
    rows = {row["name"]: row for row in report.extra["modules"]}
    findings = list(_vanished_trees(baseline["modules"], rows))
    worked = {(row["name"], name) for row in baseline["modules"] for name in _partitions_where(row, "ok")}
    for finding in report.findings:
        changed = {module for module, _, _ in _breakages(finding.to_dict(), folders) - known}
        newly = []
        for name in finding.extra["affects"]:
            is_in_new_files = finding.files and all((name, path) not in known_files for path in finding.files)
            places = _partitions_where(rows[name], "broken") & set(finding.extra.get("partitions", ()))
            is_in_new_places = any((name, place) in worked for place in places)
            # An unchecked module always counts as new, since nobody knows that it is unchanged.
            if finding.is_unchecked or name in changed or is_in_new_files or is_in_new_places:
                newly.append(name)
        findings.append(finding.with_keys(new=bool(newly), newly_affects=newly))
    return replace(report, findings=findings, extra={**report.extra, **_mended_and_gone(rows, baseline)})


def _mended_and_gone(rows: Mapping[str, Any], baseline: Mapping[str, Any]) -> dict[str, list[str]]:
    was = {row["name"]: row["status"] for row in baseline["modules"]}
    mended = [name for name, row in rows.items() if row["status"] == "ok" and was.get(name) in ("broken", "unloadable")]
    return {"mended": mended, "gone": sorted(was.keys() - rows.keys())}


def fails(report: Report) -> bool:
    """Whether the report has an error. With a baseline, only new errors count."""
    return any(finding.severity == "error" and finding.extra.get("new", True) for finding in report.findings)
