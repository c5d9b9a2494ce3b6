"""Audits the torch software above a package that has just been installed again."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..binary.loader.files import ParseCache
from ..findings.formats.text import render_finding
from ..findings.report import errors_in
from ..findings.severity import WARNING
from ..findings.wording.phrases import plain
from ..host.module_tools.directories import ModuleFolder, names_loaded_by
from ..host.python.distributions import normal_name
from ..settings.layers import Settings
from .inspection import inspect, tasks_for, without_an_audit
from .listing import Listing
from .module import Module, Options
from .report import Summary


def torch_modules_above(name: str, tree: str, environment: Mapping[str, str], settings: Settings) -> list[Module]:
    """Returns the modules in `tree` that load `name` and are or load PyTorch, with all that they depend on."""
    files = ModuleFolder(tree, reads_lua=True).modules
    # In a hierarchy, a module is loaded by the last two parts of its path.
    needs = [("/".join(path.split("/")[-2:]), set(names_loaded_by(file))) for path, file in files.items()]

    def above(found: set[str]) -> set[str]:
        while added := {module for module, names in needs if module not in found and not found.isdisjoint(names)}:
            found |= added
        return found

    with_torch = above({module for module, _ in needs if normal_name(os.path.dirname(module)) == "torch"})
    names = sorted((above({name}) - {name}) & with_torch)
    return Listing(environment, Options(settings), 1, lambda *_: None).selected_modules(names) if names else []


def warnings_about(modules: Sequence[Module], settings: Settings, tool: str) -> Iterator[str]:
    """Yields the selected modules' errors as warnings, and then the commands that rebuild what is broken."""
    options, parsed = Options(replace(settings, is_for_a_build=False)), ParseCache()
    inspections = {module.name: without_an_audit(module) for module in modules}
    inspections.update((task.module.name, inspect(task, options, parsed)) for task in tasks_for(modules))
    report = Summary(modules, inspections, options).report(tool)
    for finding in errors_in(report.findings):
        summary = f"installed software that depends on this package: {finding.summary}"
        yield render_finding(replace(finding, severity=WARNING, summary=summary))
    if report.extra["commands"]:
        yield "\n  ".join(["rebuild, in this order:", *map(plain, report.extra["commands"])])
