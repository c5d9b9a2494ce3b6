"""Decides what the trial of one package means for its files: which faults are cleared, and which were seen."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...findings.fault import not_checked
from ...findings.severity import Grade
from ...host.python.modules import stem_of
from ..checks.missing_library import may_be_met_later
from ..checks.other_python import OtherPython
from ..installation.checked_file import CheckedFile, NoAlternativeLoads
from ..installation.subject import Kind
from ..request import Request
from .explanation import PROGRAM_FAULTS, Explainer, PartNotBuilt, is_for_another_processor, matching
from .outcome import Outcome
from .plan import Candidate, assumes_preloads

_OF_PYTHON = ("missing-dependency", "import-failure")

log = logging.getLogger(__name__)


def _ends_on_purpose(outcome: Outcome, path: str) -> bool:
    """Whether the module may have ended the process itself, as MPI_Init does outside a job."""
    is_a_bug = outcome.death in PROGRAM_FAULTS or matching("uncaught", outcome)
    is_in_a_constructor = outcome.death.startswith("SIG") and outcome.has_tried(path) and not outcome.has_loaded(path)
    return bool(outcome.death) and not is_a_bug and (not is_in_a_constructor or bool(matching("no_job", outcome)))


def _with_spares(before: Sequence[CheckedFile], after: Sequence[CheckedFile]) -> list[CheckedFile]:
    """If one of a set of alternatives has really loaded, the others are spare."""

    def sets_of(checked: CheckedFile) -> set[object]:
        return {fault.cause for fault in checked.load_faults if isinstance(fault.cause, NoAlternativeLoads)}

    served = {cause for old, new in zip(before, after) if not new.load_faults for cause in sets_of(old)}
    return [checked.with_load_faults(()) if sets_of(checked) & served else checked for checked in after]


class PackageVerdict:
    def __init__(
        self, candidate: Candidate, outcomes: Mapping[str, Outcome], request: Request, explainer: Explainer
    ) -> None:
        self.candidate, self.outcomes, self.request, self.explainer = candidate, outcomes, request, explainer
        self.installation = explainer.installation
        tried = [outcomes[name] for name in candidate.imports if name in outcomes]
        self.failure = next((outcome for outcome in tried if not outcome.worked), None)
        # The state of the process after the imports. A crash leaves none.
        self.imported = tried[-1] if tried and not tried[-1].death else Outcome("")
        self.obstacles = {
            step: gap for step, outcome in outcomes.items() if (gap := explainer.obstacle(candidate, outcome))
        }
        self.gaps = list(self.obstacles.values())  # the faults for what could not be checked
        is_seen = self.failure and self.failure.step not in self.obstacles
        self.culprits = explainer.explain(candidate, self.failure) if self.failure and is_seen else []

    @property
    def works(self) -> bool:
        return self.failure is None and self.candidate.target.name in self.outcomes

    def checked_files(self) -> Iterator[CheckedFile]:
        is_waiting = self.request.is_interim and any(
            may_be_met_later(f) for culprit in self.culprits for f in culprit.faults
        )
        blamed = {culprit.path for culprit in self.culprits}
        files = [
            checked.with_load_faults(()) if is_waiting or checked.path in blamed else self._judged(checked)
            for checked in self.candidate.files
        ]
        files = _with_spares(self.candidate.files, files) if not self.culprits else files
        yield from (self._with_what_was_seen(checked, files) for checked in files)
        if not is_waiting:
            yield from map(self._culprit, self.culprits)
        yield CheckedFile("", None, tuple(self.gaps))

    def _culprit(self, culprit: CheckedFile) -> CheckedFile:
        """Returns the file at fault for the package's own import, whose faults are certain unless it chose to stop."""
        assert self.failure
        failure, candidate, is_in_a_build = self.failure, self.candidate, self.request.is_in_a_build
        statement, faults = f"import {failure.step}", []
        is_judged = candidate.is_binary or candidate.target.name in self.request.must_import
        for fault in culprit.changed(fails=statement).faults:
            if isinstance(fault.cause, PartNotBuilt) and (is_judged or candidate.is_main or not self._has_records()):
                faults.append(fault)
            elif fault.code in _OF_PYTHON and not is_judged:
                faults.append(not_checked("other_dependency", statement=statement))
            elif fault.code in _OF_PYTHON or (fault.code == "crash" and _ends_on_purpose(failure, fault.file)):
                # In a build, the import may only lack a GPU, a licence, a display or a job.
                faults.append(replace(fault, is_only_a_risk=is_in_a_build))
            else:
                faults.append(fault)
        return culprit._replace(faults=tuple(faults)).knowing(broke_a_use=True)

    def _has_records(self) -> bool:
        return bool(self.installation.distributions.providing(*self.candidate.target))

    def _judged(self, checked: CheckedFile) -> CheckedFile:
        """Only a load of that very file clears its faults. That its package imports says nothing of it."""
        outcome = self.outcomes.get(checked.path)
        if outcome is None or outcome.worked or checked.path in self.obstacles:
            return checked.with_load_faults(()) if self._has_loaded(checked) else checked
        if self.works and is_for_another_processor(outcome):  # the package chooses among its builds
            self.gaps.append(not_checked("other_processor", file=checked.path))
            return checked
        if self._may_need_its_host(checked, outcome):
            self.gaps.append(not_checked("plugin", file=checked.path))
            return checked
        if outcome.death and not matching("registered_twice", outcome):
            return self._explained(checked, outcome, is_only_a_risk=_ends_on_purpose(outcome, checked.path))
        if self._has_loaded(checked):
            checked = checked.with_load_faults(())
            return self._raised(checked, outcome) if outcome.errors and self.works else checked
        return self._refused(checked, outcome) if outcome.errors else checked

    def _has_loaded(self, checked: CheckedFile) -> bool:
        if any(isinstance(fault.cause, OtherPython) for fault in checked.load_faults):
            return False  # it loads, but no import finds it
        outcomes = filter(None, (self.imported, self.outcomes.get(checked.path)))
        has_loaded = any(outcome.has_loaded(checked.path) for outcome in outcomes)
        if has_loaded and checked.load_faults:
            log.debug("%s really loads, which overrules %d faults", checked.path, len(checked.load_faults))
        return has_loaded

    def _may_need_its_host(self, checked: CheckedFile, outcome: Outcome) -> bool:
        """Whether this may be a plugin: no program or module loads it, and it is outside the library directories."""
        subject = checked.subject
        if subject is None or subject.must_load or not outcome.death or is_for_another_processor(outcome):
            return False
        folder = os.path.basename(os.path.dirname(checked.path))
        return subject.kind is Kind.PLUGIN or not folder.startswith("lib") or self.installation.hosts.use_dlopen

    def _raised(self, checked: CheckedFile, outcome: Outcome) -> CheckedFile:
        """Judges a module that loads, and whose import then raises an exception."""
        statement = checked.statement(self.installation)
        is_imported = self.installation.usage.is_imported(checked.path)
        # A private module may work only when its own package imports it, in its own order.
        lacks_a_sibling = (
            "._" in statement and f"module '{self.candidate.target.name}' has no attribute" in outcome.said
        )
        is_out_of_turn = "circular import" in outcome.said or lacks_a_sibling or ("._" in statement and not is_imported)
        is_another_build = matching("registered_twice", outcome) and self.installation.prebuilt_wheel(checked.path)
        has_own_reasons = matching("module", outcome) or matching("switched_off", outcome)
        if is_out_of_turn or is_another_build or has_own_reasons or not outcome.was_prepared:
            self.gaps.append(not_checked("other_dependency", statement=statement))
            return checked
        return self._explained(checked, outcome, is_only_a_risk=self.request.is_in_a_build or not is_imported)

    def _refused(self, checked: CheckedFile, outcome: Outcome) -> CheckedFile:
        """Judges a file that the real loader would not load."""
        subject, statement = checked.subject, checked.statement(self.installation)
        if subject is None or not (subject.must_load or checked.cannot_load):
            return checked  # a plugin, whose host would not open it as the trial did
        if checked.load_faults:
            # Without its package's import, the file did not get the help that it may count on.
            is_fair = self.works or checked.cannot_load
            return checked.changed(grade=Grade.SEEN, is_only_a_risk=not is_fair, fails=statement).knowing(
                was_refused=True
            )
        if not (self.candidate.may_import and outcome.was_prepared):  # its package might have made it load
            self.gaps.append(not_checked("other_dependency", statement=statement))
            return checked
        # If no source file imports it, some function may first open the libraries that it needs.
        is_fair = not assumes_preloads(checked) or bool(self.installation.usage.importer(checked.path))
        return self._explained(checked, outcome, is_only_a_risk=not is_fair)

    def _explained(self, checked: CheckedFile, outcome: Outcome, is_only_a_risk: bool) -> CheckedFile:
        culprits = self.explainer.explain(self.candidate, outcome)
        checked = checked.with_load_faults(fault for culprit in culprits for fault in culprit.faults)
        statement = checked.statement(self.installation)
        return checked.changed(is_only_a_risk=is_only_a_risk, fails=statement).knowing(was_refused=True)

    def _with_what_was_seen(self, checked: CheckedFile, files: Sequence[CheckedFile]) -> CheckedFile:
        if not (self.works and checked.load_faults):
            return checked
        is_guarded = self.installation.usage.is_guarded(checked.path)
        is_only_binary = all(other.load_faults for other in files)
        return checked.knowing(
            was_survived=is_guarded or self.imported.has_tried(checked.path),
            is_only_binary=is_only_binary,
            is_what_users_import=self._is_what_users_import(checked) or (is_only_binary and self._has_builds(files)),
        )

    def _is_what_users_import(self, checked: CheckedFile) -> bool:
        """Whether the package's top level loads no binary, so that users import this one, or a module that does."""
        outcome = self.outcomes.get(checked.path)
        has_loaded_a_binary = any(self.imported.has_loaded(other.path) for other in self.candidate.files)
        if has_loaded_a_binary or outcome is None or outcome.lacks_a_package:
            return False
        statement = checked.statement(self.installation)
        is_public = statement.startswith("import ") and not re.search(r"\.(_|test)", statement)
        return is_public or bool(self.installation.usage.importer(checked.path))

    def _has_builds(self, files: Sequence[CheckedFile]) -> bool:
        """Whether these are the builds of a wheel's one module, as mpi4py has one for each MPI."""
        stems, wheel = {stem_of(checked.path) for checked in files}, self.installation.prebuilt_wheel(files[0].path)
        return bool(wheel and len(stems) == 1 and len(wheel.builds_of(*stems)) > 1)
