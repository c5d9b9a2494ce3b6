"""A site's report as one HTML file that needs no network."""

import base64
import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ....binary.elf.mangling import demangle
from ....errors import UsageError
from ...report import Finding, Report
from ...severity import WARNING
from ...wording.phrases import abridged, count, plain
from ..site import headline
from .spread import draw

_HOME = Path(__file__).parent
_STATUS_ORDER = ("gone", "broken", "unloadable", "unchecked", "skipped", "ok")
_VERDICTS = {"none": "no code", "ptx": "by PTX", "absent": "none of its own"}
_MOST_SYMBOLS = 200  # of one finding
_SHOWN_AS_LISTS = ("breaks", "in", "rebuild")


def _by_link(findings: Sequence[Finding]) -> dict[str, Finding]:
    """Gives each finding its name in the address bar. Only findings that a waiver has split can share one."""
    named, seen = {}, Counter[str]()
    for finding in findings:
        name = finding.extra["links"][0]
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}~{seen[name]}"] = finding
    return named


def _search_words(finding: Finding, demangled: Mapping[str, str]) -> str:
    """Returns all that a card says of libraries and symbols. Its list of modules would make each find the others."""
    symbols = finding.symbols[:_MOST_SYMBOLS]
    mentioned = [word for word in f"{finding.message} {finding.fix}".split() if ".so" in word]
    libraries = [*finding.extra.get("libraries", ()), *map(os.path.basename, [*finding.files, *mentioned])]
    words = [finding.extra["origin"] or "", finding.code, finding.summary, *libraries, *symbols]
    return " ".join(dict.fromkeys([*words, *map(demangled.__getitem__, symbols)]))


def _gpu_cell(module: Mapping[str, Any], gpu: str) -> tuple[str, str]:
    """Returns the cell's class and its text. A module without a verdict has no code, if all of it was read."""
    was_read = module["status"] == "ok" or (
        module["status"] == "broken" and {"not-audited", "missing-installation"}.isdisjoint(module["codes"])
    )
    verdict = module["gpus"].get(gpu) or ("absent" if was_read else "unchecked")
    return verdict, _VERDICTS.get(verdict, verdict)


def _rows(report: Report) -> list[Mapping[str, Any]]:
    """Returns the table's rows, the worst first. The modules of a tree that has vanished are among them."""
    listed = {row["name"] for row in report.extra["modules"]}
    vanished = [name for finding in report.findings for name in finding.extra["affects"] if name not in listed]
    gone = [{"name": name, "status": "gone", "gpus": {}, "built_for": [], "partitions": {}} for name in vanished]
    return sorted([*gone, *report.extra["modules"]], key=lambda row: _STATUS_ORDER.index(row["status"]))


def render_page(report: Report) -> str:
    try:
        import jinja2
    except ImportError:
        raise UsageError("--format html needs Jinja2: python -m pip install jinja2") from None

    def as_text(value: object) -> object:
        return plain(value) if type(value) is str else value

    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=as_text)
    script, findings = (_HOME / "page.js").read_text(), report.worst_first()
    symbols = demangle(name for finding in findings for name in finding.symbols[:_MOST_SYMBOLS])
    templates.filters.update(abridged=abridged, counted=count, demangled=symbols.__getitem__)
    templates.globals.update(search_words=partial(_search_words, demangled=symbols), gpu_cell=_gpu_cell)
    named = _by_link(sorted(findings, key=lambda finding: (not finding.extra["affects"], not finding.extra.get("new"))))
    by_module: dict[str, list[str]] = {}
    for name, finding in named.items():
        for module in finding.extra["affects"] or finding.extra["seen_in"]:
            by_module.setdefault(module, []).append(name)
    warnings = [finding for finding in findings if finding.severity == WARNING]
    rows = _rows(report)
    page = templates.from_string((_HOME / "page.html").read_text("utf-8")).render(
        report=report,
        headline=f"{headline(report)}; {count(len(warnings), 'warning')}",
        statuses=Counter(row["status"] for row in rows),
        modules=rows,
        new=dict.fromkeys(name for finding in findings for name in finding.extra.get("newly_affects", ())),
        warned={name for finding in warnings for name in finding.extra["seen_in"]},
        named=named,
        causes={name: finding for name, finding in named.items() if finding.extra["affects"]},
        others={name: finding for name, finding in named.items() if not finding.extra["affects"]},
        by_module=by_module,
        shown_as_lists=_SHOWN_AS_LISTS,
        most_symbols=_MOST_SYMBOLS,
        draw=draw,
        style=(_HOME / "page.css").read_text(),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()
