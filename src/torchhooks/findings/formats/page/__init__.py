"""A site's report as one HTML file that needs no network."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ....binary.elf.mangling import demangle
from ....errors import UsageError
from ...report import Finding, Report
from ...wording.phrases import abridged, count, plain
from ..site import headline
from .spread import draw

_HOME = Path(__file__).parent
_STATUS_ORDER = {"broken": 0, "unloadable": 1, "unchecked": 2, "skipped": 3, "ok": 4}
_MOST_SYMBOLS = 200  # of one finding
_SHOWN_AS_LISTS = ("breaks", "in", "rebuild")


def _lasting_names(findings: Sequence[Finding]) -> Iterator[str]:
    """Yields names for the address bar, which stay the same from night to night while the cause does."""
    seen = Counter[str]()
    for finding in findings:
        kind = finding.code if finding.extra["affects"] else f"{finding.severity}-{finding.code}"
        where = finding.extra["origin"] or next(iter(finding.extra.get("libraries", ())), "site")
        name = re.sub(r"[^\w.+-]", "-", f"{kind}-{where}")
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}~{seen[name]}"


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
    causes = [finding for finding in findings if finding.extra["affects"]]
    others = [finding for finding in findings if not finding.extra["affects"]]
    named = dict(zip(_lasting_names([*causes, *others]), [*causes, *others]))
    by_module: dict[str, list[str]] = {}
    for name, finding in named.items():
        for module in finding.extra["affects"] or finding.extra["seen_in"]:
            by_module.setdefault(module, []).append(name)
    page = templates.from_string((_HOME / "page.html").read_text("utf-8")).render(
        report=report,
        headline=headline(report),
        statuses=Counter(row["status"] for row in report.extra["modules"]),
        modules=sorted(report.extra["modules"], key=lambda row: _STATUS_ORDER[row["status"]]),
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
