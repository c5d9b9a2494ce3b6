"""Adds our changes and findings to EasyBuild's test report, for which it has no hook."""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

from ..building.supervisor import Supervisor
from ..findings.formats.text import render_report
from ..findings.wording.phrases import plain

_IMPORTERS = ("easybuild.tools.testing", "easybuild.main", "__main__")  # each imports create_test_report itself
_NEXT_SECTION = "#### Time info"
_supervisors: dict[str, Supervisor] = {}


def add_to_test_report(module_name: str, supervisor: Supervisor) -> None:
    if not _supervisors:
        for module in dict.fromkeys(filter(None, map(sys.modules.get, _IMPORTERS))):
            if create := getattr(module, "create_test_report", None):
                vars(module)["create_test_report"] = _with_our_section(create)
    _supervisors[module_name] = supervisor


def _with_our_section(create: Callable[..., dict[str, str]]) -> Callable[..., dict[str, str]]:
    @functools.wraps(create)
    def create_test_report(message: str, results: Any, *args: Any, **kwargs: Any) -> dict[str, str]:
        report = create(message, results, *args, **kwargs)
        names = [easyconfig["full_mod_name"] for easyconfig, _ in results]
        sections = [_section_for(name) for name in names if name in _supervisors]
        if not sections:
            return report
        before, heading, after = report["full"].partition(_NEXT_SECTION)
        return {**report, "full": f"{before}#### torchhooks\n{''.join(sections)}{heading}{after}"}

    return create_test_report


def _section_for(name: str) -> str:
    report = _supervisors[name].report
    lines = [*map(plain, report.changes), *render_report(report)] or ["no change and no finding"]
    text = "\n".join([f"{plain(name)}:", *lines])
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}\n{text}\n{fence}\n\n"
