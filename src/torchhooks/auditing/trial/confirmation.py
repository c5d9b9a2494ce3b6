"""Runs the trial of an installation: the sound packages together, the others alone, then all that work together."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...findings.fault import Fault, isolating_bugs, not_checked
from ...host.python.interpreter import SITE_FOLDER
from ..installation.checked_file import CheckedFile
from ..installation.installation import Installation
from ..installation.subject import Subject
from ..request import Provenance, Request
from .explanation import Explainer
from .outcome import Outcome
from .plan import Candidate, Import, Planner, together
from .runner import Runner, Trial
from .sharing import SharedTrial
from .verdicts import PackageVerdict


class Confirmation:
    def __init__(self, request: Request, installation: Installation, check: Callable[[Subject], CheckedFile]) -> None:
        seconds = request.settings.trial_seconds
        self.request, self.installation = request, installation
        self.planner = Planner(installation, request.never_import)
        self.explainer = Explainer(installation, check, seconds)
        self.runner = Runner(request.environment, _installed_software(installation), seconds)
        self.shared = SharedTrial(self.planner, self.runner)
        self.is_dependency = request.provenance is Provenance.DEPENDENCY
        self.gaps: list[Fault] = []

    def confirm(self, files: Sequence[CheckedFile]) -> list[CheckedFile]:
        """Returns the files with what the trial saw of them, and the faults of what it could not try."""
        request = self.request
        if request.failed_import:
            return self._explained(request.failed_import, files)
        if request.settings.check("trial"):
            tried = self._tried(files)
        else:
            tried = list(files)
            self.gaps.append(not_checked("switched_off" if request.is_in_a_build else "trial_off", "the trial"))
        return [
            *sorted(tried, key=lambda checked: checked.path),
            CheckedFile("", None, (*self.gaps, *self.runner.gaps)),
        ]

    def _explained(self, failure: Outcome, files: Sequence[CheckedFile]) -> list[CheckedFile]:
        """Explains an import that is known to fail. Here a missing GPU driver is the answer, not a reason to skip."""
        target = Import(os.path.dirname(next(iter(self.request.paths), "")), failure.step)
        candidate = Candidate(target, "", list(files))
        obstacle = self.explainer.obstacle(candidate, failure)
        if obstacle and obstacle.is_unchecked and not failure.errors:
            return [CheckedFile("", None, (obstacle,))]
        return [culprit.knowing(broke_a_use=True) for culprit in self.explainer.explain(candidate, failure)]

    def _tried(self, files: Sequence[CheckedFile]) -> list[CheckedFile]:
        request = self.request
        passed, trials = self._plan(files)
        alone = ((trials[trial], outcomes) for trial, outcomes in self.runner.run(list(trials)))
        confirmed, working, tried = list[CheckedFile](), list[Candidate](), set[str]()
        for done, (candidate, outcomes) in enumerate(itertools.chain(passed, alone)):
            request.tell_progress("trying", done, len(passed) + len(trials))
            found = candidate.files
            tried.update(checked.path for checked in found)
            with isolating_bugs(found[0].path if found else "", self.gaps):
                verdict = PackageVerdict(candidate, outcomes, request, self.explainer)
                found = list(verdict.checked_files())
                if verdict.works and candidate.files:
                    working.append(candidate)
            confirmed += found
        confirmed += [checked for checked in files if checked.path not in tried]
        if not (self.is_dependency or request.is_interim) and len(working) > 1:
            confirmed += self._clashes(sorted(working, key=lambda candidate: candidate.target))
        return confirmed

    def _plan(
        self, files: Sequence[CheckedFile]
    ) -> tuple[list[tuple[Candidate, Mapping[str, Outcome]]], dict[Trial, Candidate]]:
        """Tries the sound packages together. Returns those that passed, and a trial for each of the others."""
        # The packages in these directories are tried even if they have no binary file.
        trees = () if self.request.only_torch or self.request.is_interim else self.installation.import_folders
        candidates = self.planner.candidates(files, trees)
        for candidate in candidates:
            if candidate.target.name and not candidate.may_import:
                self.gaps.append(not_checked("not_importable", candidate.target.name))
            if not self.planner.has_a_host(candidate):
                self.gaps.append(not_checked("no_host"))
        if self.is_dependency:  # of a dependency, only the import is tried
            packages = [candidate for candidate in candidates if candidate.target.name]
            return [], {together([candidate]): candidate for candidate in self._to_try_alone(packages)}
        self.shared.run(candidates)
        outcomes = self.shared.outcomes
        passed = [(candidate, outcomes[candidate.target]) for candidate in candidates if candidate.target in outcomes]
        left = [candidate for candidate in candidates if candidate.target not in outcomes]
        return passed, {self.planner.trial(candidate): candidate for candidate in self._to_try_alone(left)}

    def _to_try_alone(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Returns the packages to try alone. Pure Python and sound dependencies share a process unless they fail."""
        alone, sharing = [], []
        for candidate in candidates:
            if candidate.is_doubted if self.is_dependency else candidate.files or candidate.is_binary:
                alone.append(candidate)
            elif candidate.may_import and (candidate.is_binary or not self.is_dependency):
                sharing.append(candidate)
        return alone + [candidate for candidate, _, _ in self._failures_together(sharing)]

    def _failures_together(
        self, candidates: Sequence[Candidate]
    ) -> Iterator[tuple[Candidate, Outcome, list[Candidate]]]:
        """Imports the packages in turn, and yields each that fails, its outcome, and those before it in its process."""
        for python in dict.fromkeys(candidate.python for candidate in candidates):
            waiting = [candidate for candidate in candidates if candidate.python == python]
            while waiting and together(waiting).imports not in self.shared.orders:
                ((_, outcomes),) = self.runner.run([together(waiting)])
                failures = (
                    (index, outcomes[name])
                    for index, candidate in enumerate(waiting)
                    for name in candidate.imports
                    if name in outcomes and not outcomes[name].worked
                )
                index, outcome = next(failures, (len(waiting), None))
                if outcome:
                    yield waiting[index], outcome, waiting[:index]
                waiting = waiting[index + 1 :]

    def _clashes(self, working: Sequence[Candidate]) -> Iterator[CheckedFile]:
        """Imports the working packages together in both orders, since the first to load a library picks the copy."""
        seen: set[frozenset[str]] = set()
        for order in (working, working[::-1]):
            for second, outcome, earlier in self._failures_together(order):
                obstacle = self.explainer.obstacle(second, outcome)
                self.gaps += filter(None, [obstacle])
                first = self._first_to_clash(earlier, second) if earlier and not obstacle else None
                pair = frozenset((first.target.name, second.target.name)) if first else frozenset()
                if first and pair not in seen:
                    seen.add(pair)
                    yield from self._clash(first, second, outcome)

    def _first_to_clash(self, earlier: Sequence[Candidate], second: Candidate) -> Candidate:
        """Bisects `earlier` for the package whose import makes `second` fail."""
        enough, too_few = len(earlier), 0
        while enough - too_few > 1:
            middle = (enough + too_few) // 2
            ((_, outcomes),) = self.runner.run([together([*earlier[:middle], second])])
            enough, too_few = (
                (enough, middle) if all(outcome.worked for outcome in outcomes.values()) else (middle, too_few)
            )
        return earlier[enough - 1]

    def _clash(self, first: Candidate, second: Candidate, outcome: Outcome) -> Iterator[CheckedFile]:
        """Each package works alone, so only a crash is an error, and in a build only in a file that it compiled."""
        statement = f"import {first.target.name}, {second.target.name}"
        for culprit in self.explainer.explain(second, outcome):
            is_ours = not self.request.is_in_a_build or self.installation.is_compiled_here(culprit.path)
            clash = culprit.changed(
                is_only_a_risk=not (outcome.death and is_ours), fails=statement, consequence="clash"
            )
            yield clash.knowing(broke_a_use=True)


def _installed_software(installation: Installation) -> list[str]:
    """Returns the directories that the trial must not change: the audited ones, and those of their dependencies."""
    packages = filter(None, map(installation.packages.holding, installation.named))
    python_path = filter(SITE_FOLDER.match, installation.interpreter.path if installation.interpreter else ())
    return [*installation.trees, *installation.search, *(package.folder for package in packages), *python_path]
