"""The predicted outcome of a build, as far as it can be told without starting the build."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...findings.report import Finding, Report, errors_in


class Forecast(NamedTuple):
    """The forecast for one package, component or extension or, if it has no name, for the dependencies."""

    name: str = ""
    version: str = ""
    changes: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    unknown: Sequence[str] = ()
    variables: Mapping[str, str] = {}

    @property
    def all_changes(self) -> list[str]:
        return [*(f"set {name}={value}" for name, value in self.variables.items()), *self.changes]

    @property
    def stopped_by(self) -> list[str]:
        return list(dict.fromkeys(finding.code for finding in errors_in(self.findings)))


class PackageForecast(NamedTuple):
    name: str  # the name of the module or spec
    dependencies: Forecast
    sources: Sequence[Forecast]

    @property
    def is_stopped(self) -> bool:
        return any(forecast.stopped_by for forecast in (self.dependencies, *self.sources))

    @property
    def status(self) -> str:
        findings = (finding for forecast in (self.dependencies, *self.sources) for finding in forecast.findings)
        if self.is_stopped:
            return "stopped"
        return "unchecked" if any(finding.is_unchecked for finding in findings) else "ok"


class Preflight(NamedTuple):
    packages: Sequence[PackageForecast]  # the packages in scope, in build order
    to_build: int  # also counts the packages that are out of scope
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        return all(package.status == "ok" for package in self.packages)

    def as_report(self) -> Report:
        """Returns a report in which a finding shared by several packages appears once, and names them all."""
        alike: dict[tuple[str, str, str], tuple[Finding, dict[str, None]]] = {}
        changes = []
        for package in self.packages:
            for forecast in (package.dependencies, *package.sources):
                changes += [f"{package.name}: {forecast.name}: would {change}" for change in forecast.all_changes]
                for finding in forecast.findings:
                    alike.setdefault((finding.severity, finding.message, finding.fix), (finding, {}))[1][
                        package.name
                    ] = None
        findings = [finding.with_keys(affects=list(names)) for finding, names in alike.values()]
        return Report(findings, 0, changes, list(self.notes), {"packages": list(map(_package_row, self.packages))})


def _package_row(package: PackageForecast) -> dict[str, Any]:
    return {
        "name": package.name,
        "status": package.status,
        "dependencies": {"stopped_by": package.dependencies.stopped_by, "unknown": list(package.dependencies.unknown)},
        "sources": [
            {
                "name": source.name,
                "version": source.version,
                "changes": source.all_changes,
                "stopped_by": source.stopped_by,
                "unknown": list(source.unknown),
            }
            for source in package.sources
        ],
    }
