"""Fixes that a user without root can follow. Those that only change the shell are tried before they are offered."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from ...auditing.trial.runner import Runner, Trial
from ...findings.fault import Fault
from ...findings.remedy import (
    AskSite,
    IgnoreUserSite,
    InstallOwn,
    LeaveFolder,
    LoadModule,
    Remedy,
    Unload,
    UnsetVariable,
    UseTorch,
    rebuilds,
)
from ...host.module_tools.directories import names_loaded_by
from ...host.module_tools.tool import ModuleTool, entries
from ...host.python.distributions import Distributions
from .origins import Origins


def working_change(trial: Trial, origins: Origins, seconds: float) -> Remedy | None:
    """Returns the first change to the shell that really makes the import work."""
    for remedy, changed, environment in chain(_restored_modules(trial, origins, seconds), _changes(trial, origins)):
        ((_, outcomes),) = Runner(environment, (), seconds).run([changed])
        if outcomes and all(outcome.worked for outcome in outcomes.values()):
            return remedy
    return None


def _restored_modules(
    trial: Trial, origins: Origins, seconds: float
) -> Iterator[tuple[Remedy, Trial, Mapping[str, str]]]:
    """Yields the environment after loading again each dependency of the package's module that is not loaded."""
    environment, tool = origins.environment, ModuleTool.find(origins.environment)
    loaded = dict(zip(entries(environment, "LOADEDMODULES"), entries(environment, "_LMFILES_")))
    own = origins.module_of(origins.python.places[trial.imports[-1].partition(".")[0]])
    if tool is None or own not in loaded:
        return
    for wanted in dict.fromkeys(name for name in names_loaded_by(loaded[own]) if "/" in name and name not in loaded):
        rivals = [name for name in loaded if os.path.dirname(name) == os.path.dirname(wanted)]
        for words in (("load", wanted), *(("swap", rival, wanted) for rival in rivals[:1])):
            answer = tool.ask(words, environment, seconds)
            if not answer.is_refusal:
                yield LoadModule(words, own), trial, answer.applied_to(environment)


def _changes(trial: Trial, origins: Origins) -> Iterator[tuple[Remedy, Trial, Mapping[str, str]]]:
    environment, user_site = origins.environment, origins.python.user_site
    if os.path.isdir(user_site):
        yield IgnoreUserSite(user_site), trial, {**environment, "PYTHONNOUSERSITE": "1"}
    if glob.glob("*.py") or glob.glob("*/__init__.py"):
        yield LeaveFolder(os.getcwd()), trial._replace(folders=(), directory="/"), environment
    for name in filter(environment.get, ("LD_PRELOAD", "PYTHONPATH", "LD_LIBRARY_PATH")):
        yield UnsetVariable(name), trial, {key: value for key, value in environment.items() if key != name}


class Cures:
    def __init__(self, origins: Origins, distributions: Distributions) -> None:
        self.origins, self.distributions = origins, distributions

    def fitted(self, fault: Fault, involved: Sequence[str], tried: Remedy | None = None) -> Fault:
        """Adapts the fault's remedies to a user. `involved` names other files or packages behind the failure."""
        own = list(dict.fromkeys(self._for_a_user(remedy, fault.file) for remedy in fault.remedies))
        in_user_site = [path for path in (fault.file, *involved) if self.origins.of(path).kind == "user-site"]
        owners = filter(None, map(self.distributions.owning_package, in_user_site))
        ignoring = IgnoreUserSite(self.origins.python.user_site, tuple(dict.fromkeys(owner.name for owner in owners)))
        if isinstance(tried, IgnoreUserSite):
            tried = ignoring
        elif in_user_site:
            own.append(ignoring)
        if tried is None:
            return replace(fault, remedies=tuple(own))
        # Removing one directory is gentler than unsetting the whole variable.
        remedies = (*own, tried) if isinstance(own[0], Unload) else (tried, *own)
        if isinstance(tried, LoadModule):  # nothing is wrong with what the site has installed
            remedies = (tried,)
        rows = [*fault.facts.get("rows", ()), ("tried", f"the import works {_with(tried)}")]
        return replace(fault, remedies=remedies, facts={**fault.facts, "rows": rows})

    def _for_a_user(self, remedy: Remedy, path: str) -> Remedy:
        if isinstance(remedy, Unload) and not remedy.module:
            return remedy._replace(module=self.origins.module_of(remedy.folder))
        if isinstance(remedy, UseTorch):
            return InstallOwn(f"torch{remedy.requirement}")
        origin = self.origins.of(path)
        if rebuilds(remedy) and origin.kind in ("module", "system"):
            return AskSite(origin.name or path)
        return remedy


def _with(tried: Remedy) -> str:
    if isinstance(tried, LoadModule):
        return f"after module {' '.join(tried.words)}"
    if isinstance(tried, UnsetVariable):
        return f"without {tried.name}"
    return "with PYTHONNOUSERSITE=1" if isinstance(tried, IgnoreUserSite) else "in another directory"
