"""Tries the packages that the audit does not doubt in one process, so that torch is not imported for each."""

from collections.abc import Mapping, Sequence

from .outcome import Outcome
from .plan import Candidate, Import, Planner, together
from .runner import Runner, Trial

_MOST_ROUNDS = 4


class SharedTrial:
    """Whatever fails here is tried again alone, unless its own trial would make the very same imports."""

    def __init__(self, planner: Planner, runner: Runner) -> None:
        self.planner, self.runner = planner, runner
        self.outcomes: dict[Import, Mapping[str, Outcome]] = {}  # of the packages that need no trial of their own
        self.orders: set[tuple[str, ...]] = set()  # sequences of imports that work in one process

    def run(self, candidates: Sequence[Candidate]) -> None:
        named = sorted(
            (candidate for candidate in candidates if candidate.target.name and candidate.may_import),
            key=lambda candidate: candidate.target,
        )
        sound = [
            candidate for candidate in named if candidate.python == named[0].python and not self._is_doubted(candidate)
        ]
        binary, pure = ([candidate for candidate in sound if bool(candidate.files) is kind] for kind in (True, False))
        for _ in range(_MOST_ROUNDS):
            if not binary or len(binary) + len(pure) < 2:
                return
            failed = self._round(binary, pure)
            if not failed:
                return
            binary = [candidate for candidate in binary if failed not in candidate.imports]

    def _is_doubted(self, candidate: Candidate) -> bool:
        return candidate.is_doubted or len(self.planner.trial(candidate).then) > 1

    def _round(self, binary: Sequence[Candidate], pure: Sequence[Candidate]) -> str:
        """Returns the import that ended the round early, if any."""
        steps = {candidate.target: self.planner.trial(candidate).then[0] for candidate in binary}
        forward = Trial(
            binary[0].python,
            together([*binary, *pure]).folders,
            together(binary).imports,
            tuple(steps.values()),
            tuple(candidate.target.name for candidate in pure),
        )
        known = len(self.runner.gaps)
        # The search for clashes will want the other order too, and a second core is probably idle.
        backward = together(binary[::-1])
        results = dict(self.runner.run([forward] if backward.imports == forward.imports else [forward, backward]))
        if self.runner.gaps[known:]:  # the separate trials will meet the same obstacle, and say what it is
            del self.runner.gaps[known:]
            return ""
        for trial, outcomes in results.items():
            if _all_work(outcomes, trial.imports):
                self.orders.add(trial.imports)
        outcomes = results[forward]
        if any(outcome.death or outcome.timed_out for name, outcome in outcomes.items() if "/" not in name):
            return ""  # any of the packages may have caused that, as with a crash while Python exits
        if failed := next((name for name in forward.imports if not _all_work(outcomes, [name])), ""):
            return failed
        for candidate in (*binary, *pure):
            names = [*candidate.imports, *(step.path for step in steps.get(candidate.target, ()))]
            is_as_if_alone = (candidate.imports, (candidate.target.folder,)) == (forward.imports, forward.folders)
            if _all_work(outcomes, names) or (is_as_if_alone and outcomes.keys() >= set(names)):
                self.outcomes[candidate.target] = {name: outcomes[name] for name in names}
        return ""


def _all_work(outcomes: Mapping[str, Outcome], steps: Sequence[str]) -> bool:
    return all(step in outcomes and outcomes[step].worked for step in steps)
