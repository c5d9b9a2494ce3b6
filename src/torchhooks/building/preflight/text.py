"""Formats the result of a preflight as text."""

import textwrap
from collections.abc import Iterator

from ...findings.formats.text import render_finding
from ...findings.wording.phrases import count, plain
from .forecast import Forecast, PackageForecast, Preflight

_WIDTH = 110
_HEADINGS = {"stopped": "would be stopped", "unchecked": "could not be checked", "ok": "nothing stops it so far"}


def render_package(package: PackageForecast, colour: bool = False) -> str:
    lines = [f"{plain(package.name)}: {_HEADINGS[package.status]}"]
    alike = {tuple(_lines(package.dependencies, colour)): ["its dependencies"]}
    for source in package.sources:
        alike.setdefault(tuple(_lines(source, colour)), []).append(f"{source.name} {source.version}".strip())
    for texts, names in alike.items():
        if texts:
            lines += textwrap.wrap(plain(", ".join(names)), _WIDTH, initial_indent="  ", subsequent_indent="  ")
            lines += [textwrap.indent(text, "    ") for text in texts]
    return "\n".join(lines)


def _lines(forecast: Forecast, colour: bool) -> Iterator[str]:
    yield from (render_finding(finding, colour) for finding in forecast.findings)
    if forecast.variables:
        yield plain("would set " + " ".join(f"{name}={value}" for name, value in forecast.variables.items()))
    yield from (f"would {plain(change)}" for change in forecast.changes)
    yield from (f"not known yet: {plain(text)}" for text in forecast.unknown)


def render_preflight(preflight: Preflight, colour: bool = False) -> str:
    stopped = [plain(package.name) for package in preflight.packages if package.is_stopped]
    closing = f"{count(preflight.to_build, 'package')} to build, {len(preflight.packages)} in scope, "
    unchecked = sum(package.status == "unchecked" for package in preflight.packages)
    closing += f"{len(stopped)} would be stopped, {unchecked} unchecked" + "".join(f"\n  {name}" for name in stopped)
    notes = [f"note: {plain(note)}" for note in preflight.notes]
    return "\n\n".join([*(render_package(package, colour) for package in preflight.packages), *notes, closing])
