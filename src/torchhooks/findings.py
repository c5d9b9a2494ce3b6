"""A finding: one cause, where it shows, and its fix."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

ERROR, WARNING, WAIVED = "error", "warning", "waived"

CODES = (
    "underlinked",
    "shadowed-library",
    "library-too-old",
    "abi-mismatch",
    "missing-library",
    "undefined-symbol",
    "static-tls",
    "unsafe-rpath",
    "cuda-stub",
    "executable-stack",
    "page-alignment",
    "duplicate-runtime",
    "cuda-arch",
    "cuda-version",
    "missing-device-code",
    "cpu-only-build",
    "disk-full",
    "unreadable-file",
    "cxx-standard",
    "build-failure",
    "injection-skipped",
    "patch-skipped",
    "unused-waiver",
    "internal-error",
)


class Site(NamedTuple):
    """One place where a cause shows."""

    file: str
    symbol: str = ""
    user: str = ""  # the audited file that loads `file`, when that is a dependency


@dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    summary: str
    fix: str
    sites: tuple[Site, ...] = ()
    details: tuple[tuple[str, str], ...] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)  # further keys of the JSON form
    cause: str = ""  # findings of one code with the same cause are one finding

    @property
    def files(self) -> list[str]:
        paths = [site.file for site in self.sites] + [site.user for site in self.sites]
        return [path for path in dict.fromkeys(paths) if path]

    @property
    def symbols(self) -> list[str]:
        return [symbol for symbol in dict.fromkeys(site.symbol for site in self.sites) if symbol]

    @property
    def message(self) -> str:
        return "; ".join([self.summary, *(f"{label} {text}" for label, text in self.details)])

    def changed(self, severity: str, **extra: Any) -> Finding:
        return replace(self, severity=severity, extra={**self.extra, **extra})

    def split(self, chosen: Callable[[Site], bool]) -> tuple[Finding | None, Finding | None]:
        """The part at the chosen sites, and the rest."""
        if not self.sites:
            return (self, None) if chosen(Site("")) else (None, self)
        inside = tuple(site for site in self.sites if chosen(site))
        outside = tuple(site for site in self.sites if not chosen(site))
        return (replace(self, sites=inside) if inside else None, replace(self, sites=outside) if outside else None)

    def to_dict(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
            "files": self.files,
            "symbols": self.symbols,
            "message": self.message,
            "fix": self.fix,
            **self.extra,
        }


class Causes:
    """Gathers findings so that each cause is reported once, with all its sites."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], list[Finding]] = {}
        self._listed: set[tuple[str, str]] = set()

    def __len__(self) -> int:
        return sum(map(len, self._found.values()))

    def add(self, cause: str, finding: Finding, keep_details: bool = False) -> None:
        """The first error speaks for the rest, unless `keep_details` makes a list of them all."""
        self._found.setdefault((finding.code, cause), []).append(finding)
        if keep_details:
            self._listed.add((finding.code, cause))

    def findings(self) -> list[Finding]:
        merged = []
        for key, same in self._found.items():
            lead = next((finding for finding in same if finding.severity == ERROR), same[0])
            sites = dict.fromkeys(site for finding in (lead, *same) for site in finding.sites)
            details = dict.fromkeys(row for each in (same if key in self._listed else [lead]) for row in each.details)
            merged.append(replace(lead, sites=tuple(sites), details=tuple(details), cause=key[1]))
        return merged


def one_per_cause(findings: Iterable[Finding]) -> list[Finding]:
    causes = Causes()
    for finding in findings:
        causes.add(finding.cause or finding.summary, finding, keep_details=finding.severity == WARNING)
    return causes.findings()


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == ERROR]


def our_bug(error: BaseException, activity: str, path: str = "") -> Finding:
    import traceback

    return Finding(
        "internal-error",
        ERROR,
        f"a bug in torchhooks, not in your software, interrupted {activity}: {type(error).__name__}: {error}",
        "report it to the torchhooks maintainers with the JSON report; TORCHHOOKS_MODE=warn lets builds go on",
        (Site(path),) if path else (),
        extra={"traceback": "".join(traceback.format_exception(type(error), error, error.__traceback__))},
    )
