"""Runs the trial of an installation: the sound packages together, the others alone, then all that work together."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ...findings.fault import Fault, isolating_bugs, not_checked
from ...host.python.interpreter import SITE_FOLDER
from ..installation.checked_file import CheckedFile
from ..installation.installation import Installation
from ..installation.subject import Subject
from ..request import Provenance, Request
from .explanation import Explainer
from .outcome import Outcome
from .plan import Candidate, Import, Planner, together
from .runner import Runner
from .sharing import SharedTrial
from .verdicts import PackageVerdict, is_compiled_here, required_if, untried


class Confirmation:
    def __init__(self, request: Request, installation: Installation, check: Callable[[Subject], CheckedFile]) -> None:
        seconds = request.settings.trial_seconds
        self.request, self.installation = request, installation
        self.planner = Planner(installation, request.never_import)
        self.explainer = Explainer(installation, check, seconds)
        self.runner = Runner(request.environment, _installed_software(installation), seconds)
        self.shared = SharedTrial(self.planner, self.runner)
        self.gaps: list[Fault] = []

    def confirm(self, files: Sequence[CheckedFile]) -> list[CheckedFile]:
        """Returns the files with what the trial saw of them, and the faults of what it could not try."""
        request = self.request
        if request.failed_import:
            return self._explained(request.failed_import, files)
        if request.settings.check("trial"):
            tried = self._tried(files)
        else:
            tried = [untried(self.installation, request, each) for each in files]
            self.gaps.append(not_checked("switched_off" if request.is_in_a_build else "trial_off", "the trial"))
        return [*sorted(tried, key=lambda each: each.path), CheckedFile("", None, (*self.gaps, *self.runner.gaps))]

    def _explained(self, failure: Outcome, files: Sequence[CheckedFile]) -> list[CheckedFile]:
        """Explains an import that is known to fail. Here a missing GPU driver is the answer, not a reason to skip."""
        target = Import(os.path.dirname(next(iter(self.request.paths), "")), failure.step)
        candidate = Candidate(target, "", list(files))
        obstacle = self.explainer.obstacle(candidate, failure)
        if obstacle and obstacle.is_unchecked and not failure.errors:
            return [CheckedFile("", None, (obstacle,))]
        return self.explainer.explain(candidate, failure)

    def _tried(self, files: Sequence[CheckedFile]) -> list[CheckedFile]:
        installation, request = self.installation, self.request
        # The packages in these directories are tried even if they have no binary file.
        trees = () if request.only_torch or request.is_interim else installation.import_folders
        candidates = self.planner.candidates(files, trees)
        self.gaps += [
            not_checked("not_importable", each.target.name)
            for each in candidates
            if each.target.name and not each.may_import
        ]
        self.gaps += [not_checked("no_host") for each in candidates if not self.planner.has_a_host(each)]
        is_dependency = request.provenance is Provenance.DEPENDENCY  # of a dependency, only the import is tried
        if not is_dependency:
            self.shared.run(candidates)
        passed = [
            (each, self.shared.outcomes[each.target]) for each in candidates if each.target in self.shared.outcomes
        ]
        trials = {
            together([each]) if is_dependency else self.planner.trial(each): each
            for each in self._to_try_alone([each for each in candidates if each.target not in self.shared.outcomes])
        }
        alone = ((trials[trial], outcomes) for trial, outcomes in self.runner.run(list(trials)))
        confirmed, working = list[CheckedFile](), list[Candidate]()
        for done, (candidate, outcomes) in enumerate(itertools.chain(passed, alone)):
            request.tell_progress("trying", done, len(passed) + len(trials))
            found = candidate.files
            with isolating_bugs(found[0].path if found else "", self.gaps):
                verdict = PackageVerdict(candidate, outcomes, request, self.explainer)
                found = list(verdict.checked_files())
                working += [candidate] if verdict.works and candidate.files else []
            confirmed += found
        tried = {checked.path for each in (*trials.values(), *(each for each, _ in passed)) for checked in each.files}
        confirmed += [untried(installation, request, each) for each in files if each.path not in tried]
        if not (is_dependency or request.is_interim):
            confirmed += self._clashes(sorted(working, key=lambda each: each.target))
        return confirmed

    def _to_try_alone(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Returns the packages to try alone. Pure Python and sound dependencies share a process unless they fail."""

        def may_share(candidate: Candidate) -> bool:
            if self.request.provenance is Provenance.DEPENDENCY:
                faults = (fault for each in candidate.files for fault in each.load_faults)
                return not any(fault.is_failure or fault.fails for fault in faults)
            return not (candidate.files or candidate.is_binary)

        is_dependency = self.request.provenance is Provenance.DEPENDENCY
        named = [each for each in candidates if each.target.name or not is_dependency]
        sharing = [
            each for each in named if may_share(each) and each.may_import and (each.is_binary or not is_dependency)
        ]
        failing = [candidate for candidate, _, _ in self._failures_together(sharing)]
        return [*(each for each in named if not may_share(each)), *failing]

    def _failures_together(
        self, candidates: Sequence[Candidate]
    ) -> Iterator[tuple[Candidate, Outcome, list[Candidate]]]:
        """Imports the packages in turn, and yields each that fails, its outcome, and those before it in its process."""
        for python in dict.fromkeys(each.python for each in candidates):
            waiting = [each for each in candidates if each.python == python]
            while waiting and together(waiting).imports not in self.shared.orders:
                ((_, outcomes),) = self.runner.run([together(waiting)])
                failures = (
                    (index, outcomes[name])
                    for index, each in enumerate(waiting)
                    for name in each.imports
                    if name in outcomes and not outcomes[name].worked
                )
                index, outcome = next(failures, (len(waiting), None))
                if outcome:
                    yield waiting[index], outcome, waiting[:index]
                waiting = waiting[index + 1 :]

    def _clashes(self, working: Sequence[Candidate]) -> Iterator[CheckedFile]:
        """Imports the working packages together in both orders, since the first to load a library picks the copy."""
        seen: set[frozenset[str]] = set()
        for order in (working, working[::-1]) if len(working) > 1 else ():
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
            enough, too_few = (enough, middle) if all(each.worked for each in outcomes.values()) else (middle, too_few)
        return earlier[enough - 1]

    def _clash(self, first: Candidate, second: Candidate, outcome: Outcome) -> Iterator[CheckedFile]:
        """Each package works alone, so only a crash is an error, and in a build only in a file that it compiled."""
        statement = f"import {first.target.name}, {second.target.name}"
        for culprit in self.explainer.explain(second, outcome):
            is_ours = not self.request.is_in_a_build or is_compiled_here(self.installation, self.request, culprit.path)
            role = required_if(outcome.death and is_ours)
            faults = (replace(fault, role=role, fails=statement, consequence="clash") for fault in culprit.faults)
            yield culprit._replace(faults=tuple(faults))


def _installed_software(installation: Installation) -> list[str]:
    """Returns the directories that the trial must not change: the audited ones, and those of their dependencies."""
    packages = filter(None, map(installation.packages.holding, installation.named))
    python_path = filter(SITE_FOLDER.match, installation.interpreter.path if installation.interpreter else ())
    return [*installation.trees, *installation.search, *(each.folder for each in packages), *python_path]
