"""Tries the imports, and collects what a support ticket needs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...auditing.auditor import find_faults
from ...auditing.checks.cuda.stub import stub_on_the_path
from ...auditing.installation.checked_file import CheckedFile
from ...auditing.installation.subject import Subject, links_torch
from ...auditing.request import Request
from ...auditing.trial.outcome import Outcome
from ...auditing.trial.plan import Planner
from ...auditing.trial.runner import Runner, Trial
from ...binary.loader.files import Files
from ...errors import UsageError
from ...findings.fault import Fault
from ...findings.judging import judge
from ...findings.report import Report
from ...findings.severity import Effect, Role
from ...findings.waivers import Policy
from ...gpu.vendors import visible_gpus
from ...host.files import is_within
from ...host.python.distributions import Distributions
from ...host.python.packages import Packages
from ...settings.layers import Settings
from .caches import stale_locks
from .causes import causes_of, from_the_message
from .cures import Cures, working_change
from .origins import Origins
from .pins import pin_faults
from .probe import CannotStart, Python, probe


def importable(name: str) -> str:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name} is not a name that Python can import; give it as in `import torch_scatter`")
    return name


def examine(names: Sequence[str], command: str | None, environment: Mapping[str, str], settings: Settings) -> Report:
    names = list(map(importable, names))
    try:
        python = probe(command, ["torch", *names], environment, settings.trial_seconds)
    except CannotStart as failure:
        said = failure.said
        if faults := from_the_message(said, settings, environment):
            return _report([replace(fault, fails=f"starting {failure.command}") for fault in faults])
        reason = (said or "it was killed, or it is not Python 3").splitlines()[-1]
        raise UsageError(f"cannot start {failure.command}: {reason}") from None
    if names:
        return Examination(python, environment, settings).report(names)
    extensions, unchecked = extensions_of(python, environment, settings)
    python = probe(command, ["torch", *extensions], environment, settings.trial_seconds)
    return Examination(python, environment, settings).report(["torch", *extensions], "torch", unchecked)


def extensions_of(python: Python, environment: Mapping[str, str], settings: Settings) -> tuple[list[str], list[Fault]]:
    """Returns the packages whose files link torch (their metadata often omits it), and faults for unreadable files."""
    folders = [folder for folder in python.path if folder.endswith("-packages") and os.path.isdir(folder)]
    faults, installation, _ = find_faults(Request(folders, environment, settings, only=lambda _: False))
    files = [
        CheckedFile(path, Subject(path, file), ()) for path, file in installation.present.items() if links_torch(file)
    ]
    names = {candidate.target.name for candidate in Planner(installation, ()).candidates(files, ())}
    return sorted(names - {"", "torch"}), [fault for fault in faults if fault.is_unchecked]


def _report(faults: Sequence[Fault], **extra: Any) -> Report:
    """The waivers that a package was installed with hold, unless an import fails: then its cause is what was asked."""
    policy = Policy(can_waive=False, heeds_stored_waivers=not any(fault.fails and fault.is_failure for fault in faults))
    return replace(judge(faults, policy, "shell"), extra=extra)


class Examination:
    def __init__(self, python: Python, environment: Mapping[str, str], settings: Settings) -> None:
        self.python, self.environment, self.settings = python, environment, settings
        files = Files()
        self.origins, self.distributions = Origins(python, environment), Distributions(files, Packages(files))
        self.cures = Cures(self.origins, self.distributions)
        self._visible = visible_gpus(environment)

    def report(self, names: Sequence[str], first: str = "", earlier: Sequence[Fault] = ()) -> Report:
        """Tries to import each name. `first` is imported before each of them, as their users would do."""
        here = (os.getcwd(),) if os.getcwd() in self.python.path else ()
        steps = {name: tuple(dict.fromkeys([first or name, name])) for name in names}
        trials = {Trial(self.python.command, here, steps[name], directory=os.getcwd()): name for name in names}
        runner = Runner(self.environment, (), self.settings.trial_seconds)
        results = dict(runner.run(list(trials)))
        last = {trial: list(outcomes.values())[-1] for trial in trials if (outcomes := results[trial])}
        faults, works = [*earlier, *runner.gaps], dict[str, bool]()
        for trial, outcome in last.items():
            own = list(self._faults(trial, outcome)) if outcome.step == trials[trial] else []
            faults += own
            if outcome.worked or not own or any(fault.is_failure for fault in own):
                works[trials[trial]] = outcome.worked
        shown = dict.fromkeys(["torch", *names] if self._place("torch") else names)
        origin = str(self.origins.of(self.python.command))
        return _report(
            [*faults, *self._faults_of_the_shell(list(last.values()))],
            python={"path": self.python.command, "version": self.python.version, "from": origin},
            imports=[{**self._whereabouts(name), "works": works.get(name)} for name in shown],
            libraries=self.origins.libraries_put_first({path for outcome in last.values() for path in outcome.mapped}),
        )

    def _faults_of_the_shell(self, outcomes: Sequence[Outcome]) -> Iterator[Fault]:
        if any(outcome.timed_out for outcome in outcomes):
            yield from stale_locks(self.environment, self._place("torch"))
        if any(os.path.basename(path).startswith("libcudart") for outcome in outcomes for path in outcome.mapped):
            yield from stub_on_the_path(Files(), self.environment, has_gpu=bool(self._visible))

    def _place(self, name: str) -> str:
        return self.python.places[name.partition(".")[0]]

    def _whereabouts(self, name: str) -> dict[str, str]:
        place = self._place(name)
        owner = self.distributions.owning_package(place)
        origin = str(self.origins.of(place)) if os.path.isabs(place) else ""
        return {"name": name, "version": owner.version if owner else "", "path": place, "from": origin}

    def _faults(self, trial: Trial, outcome: Outcome) -> Iterator[Fault]:
        place = self._place(outcome.step)
        owner = self.distributions.owning_package(place)
        if outcome.worked:
            yield from (self.cures.fitted(fault, ()) for fault in self._faults_beyond_the_import(place, outcome))
            yield from pin_faults(owner, [], self.distributions, self.python)
            return
        causes = causes_of(outcome, self.python, self.environment, self.settings)
        tried = working_change(trial, self.origins, self.settings.trial_seconds) if causes[0].is_failure else None
        torch, involved = self._place("torch"), [place]
        if any(opening.name.startswith(f"{torch}/") for opening in outcome.openings):
            involved.append(torch)
        for cause in causes:
            yield replace(self.cures.fitted(cause, involved, tried), fails=f"import {outcome.step}")
        yield from pin_faults(owner, [cause.file for cause in causes], self.distributions, self.python)

    def _faults_beyond_the_import(self, place: str, outcome: Outcome) -> Iterator[Fault]:
        """Yields the faults that a working import cannot show, such as a cuDNN that fails at the first convolution."""
        tried = [opening.name for opening in outcome.openings if opening.step == outcome.step]
        swallowed = [
            path for path in filter(os.path.isfile, tried) if os.path.isabs(path) and not outcome.has_loaded(path)
        ]
        paths = list(filter(os.path.exists, [place, *(path for path in swallowed if not is_within(path, place))]))
        gpus = self.settings.gpus or self._visible
        request = Request(paths, self.environment, self.settings, self.python.command, gpus=gpus)
        for fault in find_faults(request).faults:
            if fault.prevents_loading and fault.role is not Role.OPTIONAL and (fault.user or fault.file) in swallowed:
                said = f"import {outcome.step} tries to load it, and goes on without it"
                yield replace(fault.as_a_risk(), facts={**fault.facts, "rows": [("hidden", said)]})
            elif not fault.prevents_loading:
                if fault.effect is not Effect.RISK:
                    yield fault
            elif not outcome.has_loaded(fault.user or fault.file):
                yield fault.as_a_risk()
