"""Decides what the trial of one package means for its files: which faults are cleared or seen, and each file's role."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ...findings.fault import Fault, not_checked
from ...findings.severity import Grade, Role
from ...host.files import is_within
from ...host.python.modules import stem_of
from ..checks.missing_library import may_be_met_later
from ..checks.other_python import OtherPython
from ..installation.checked_file import CheckedFile, NoAlternativeLoads
from ..installation.installation import Installation
from ..installation.subject import Kind
from ..request import Provenance, Request
from .explanation import PROGRAM_FAULTS, Explainer, is_for_another_processor, matching
from .outcome import Outcome
from .plan import Candidate, assumes_preloads

_OF_PYTHON = ("missing-dependency", "import-failure")

log = logging.getLogger(__name__)


def required_if(condition: object) -> Role:
    return Role.REQUIRED if condition else Role.UNKNOWN


def _ends_on_purpose(outcome: Outcome, path: str) -> bool:
    """Whether the module may have ended the process itself, as MPI_Init does outside a job."""
    is_a_bug = outcome.death in PROGRAM_FAULTS or matching("uncaught", outcome)
    is_in_a_constructor = outcome.death.startswith("SIG") and outcome.has_tried(path) and not outcome.has_loaded(path)
    return bool(outcome.death) and not is_a_bug and (not is_in_a_constructor or bool(matching("no_job", outcome)))


def is_compiled_here(installation: Installation, request: Request, path: str) -> bool:
    is_own = path in installation.audited and any(
        is_within(installation.files.real(path), os.path.realpath(top)) for top in request.paths
    )
    return request.provenance is Provenance.COMPILED and is_own and not installation.prebuilt_wheel(path)


def untried(installation: Installation, request: Request, checked: CheckedFile) -> CheckedFile:
    """Judges an untried file. It stops a build only if it was compiled there, is damaged, or loads at import."""
    path = checked.path
    if not (request.is_in_a_build and any(fault.is_failure for fault in checked.load_faults)):
        return checked
    if checked.subject is None and request.provenance is not Provenance.DEPENDENCY:
        return checked
    if is_compiled_here(installation, request, path) or installation.usage.is_loaded_at_import(path):
        return checked
    return checked.with_role(Role.UNKNOWN, installation)


def _with_spares(before: Sequence[CheckedFile], after: Sequence[CheckedFile]) -> list[CheckedFile]:
    """If one of a set of alternatives has really loaded, the others are spare."""

    def sets_of(checked: CheckedFile) -> set[object]:
        return {fault.cause for fault in checked.load_faults if isinstance(fault.cause, NoAlternativeLoads)}

    served = {each for old, new in zip(before, after) if not new.load_faults for each in sets_of(old)}
    return [each.with_load_faults(())._replace(is_spare=True) if sets_of(each) & served else each for each in after]


class PackageVerdict:
    def __init__(
        self, candidate: Candidate, outcomes: Mapping[str, Outcome], request: Request, explainer: Explainer
    ) -> None:
        self.candidate, self.outcomes, self.request, self.explainer = candidate, outcomes, request, explainer
        self.installation = explainer.installation
        tried = [outcomes[name] for name in candidate.imports if name in outcomes]
        self.failure = next((each for each in tried if not each.worked), None)
        # The state of the process after the imports. A crash leaves none.
        self.imported = tried[-1] if tried and not tried[-1].death else Outcome("")
        self.obstacles = {step: gap for step, each in outcomes.items() if (gap := explainer.obstacle(candidate, each))}
        self.gaps = list(self.obstacles.values())  # the faults for what could not be checked
        is_seen = self.failure and self.failure.step not in self.obstacles
        self.culprits = explainer.explain(candidate, self.failure) if self.failure and is_seen else []

    @property
    def works(self) -> bool:
        return self.failure is None and self.candidate.target.name in self.outcomes

    def checked_files(self) -> Iterator[CheckedFile]:
        is_waiting = self.request.is_interim and any(may_be_met_later(f) for each in self.culprits for f in each.faults)
        blamed = {each.path for each in self.culprits}
        files = [
            each.with_load_faults(()) if is_waiting or each.path in blamed else self._judged(each)
            for each in self.candidate.files
        ]
        files = _with_spares(self.candidate.files, files) if not self.culprits else files
        if self._has_lost_its_only_module(files):
            files = [each if each.is_spare else each.changed(role=Role.REQUIRED) for each in files]
        yield from files
        if not is_waiting:
            yield from map(self._culprit, self.culprits)
        yield CheckedFile("", None, tuple(self.gaps))

    def _has_lost_its_only_module(self, files: Sequence[CheckedFile]) -> bool:
        """Whether a wheel has one module in several builds, as mpi4py's does, and none of the builds loads."""
        stems = {stem_of(each.path) for each in files}
        if self.request.is_in_a_build or not self.works or len(stems) != 1:
            return False
        if not all(each.load_faults and not self.installation.usage.is_guarded(each.path) for each in files):
            return False
        wheel = self.installation.prebuilt_wheel(files[0].path)
        return bool(wheel and len(wheel.builds_of(*stems)) > 1)

    def _culprit(self, culprit: CheckedFile) -> CheckedFile:
        assert self.failure
        failure, statement = self.failure, f"import {self.failure.step}"

        def with_role(fault: Fault) -> Fault:
            if fault.code == "crash" and self.request.is_in_a_build and _ends_on_purpose(failure, fault.file):
                return replace(fault, role=Role.UNKNOWN)
            if fault.code not in _OF_PYTHON:
                return fault
            if not (self.candidate.is_binary or self.candidate.target.name in self.request.must_import):
                return not_checked("other_dependency", statement=statement)
            # In a build, the import may only lack a GPU, a licence or a display.
            return replace(fault, role=required_if(not self.request.is_in_a_build))

        return culprit._replace(faults=tuple(with_role(replace(each, fails=statement)) for each in culprit.faults))

    def _judged(self, checked: CheckedFile) -> CheckedFile:
        outcome = self.outcomes.get(checked.path)
        failure = outcome if outcome and not (outcome.worked or checked.path in self.obstacles) else None
        if failure and self.works and is_for_another_processor(failure):  # the package chooses among its builds
            self.gaps.append(not_checked("other_processor", file=checked.path))
            return untried(self.installation, self.request, checked)
        if failure and self._may_need_its_host(checked):
            self.gaps.append(not_checked("plugin", file=checked.path))
            return checked.with_role(Role.OPTIONAL, self.installation) if failure.death else checked
        if failure and failure.death and not matching("registered_twice", failure):
            return self._crashed(checked, failure)
        is_for_this_python = not any(isinstance(fault.cause, OtherPython) for fault in checked.load_faults)
        if is_for_this_python and any(each and each.has_loaded(checked.path) for each in (self.imported, outcome)):
            log.debug("%s really loads, which overrules %d faults", checked.path, len(checked.load_faults))
            checked = checked.with_load_faults(())
            return self._raised(checked, failure) if failure and failure.errors and self.works else checked
        if failure and failure.errors:
            return self._refused(checked, failure)
        if self.works and checked.subject and not (checked.is_spare or self._is_needed(checked)):
            return checked.with_role(Role.UNKNOWN, self.installation)
        return untried(self.installation, self.request, checked)

    def _may_need_its_host(self, checked: CheckedFile) -> bool:
        """Whether this may be a plugin: no program or module loads it, and it is outside the library directories."""
        subject, outcome = checked.subject, self.outcomes[checked.path]
        if subject is None or subject.must_load or not outcome.death or is_for_another_processor(outcome):
            return False
        folder = os.path.basename(os.path.dirname(checked.path))
        return subject.kind is Kind.PLUGIN or not folder.startswith("lib") or self.installation.hosts.use_dlopen

    def _raised(self, checked: CheckedFile, outcome: Outcome) -> CheckedFile:
        """Judges a module that loads, and whose import then raises an exception."""
        statement = checked.statement(self.installation)
        is_imported = self.installation.usage.is_imported(checked.path)
        # A private module may work only when its own package imports it, in its own order.
        is_out_of_turn = "circular import" in outcome.said or ("._" in statement and not is_imported)
        is_another_build = matching("registered_twice", outcome) and self.installation.prebuilt_wheel(checked.path)
        if is_out_of_turn or is_another_build or matching("module", outcome) or not outcome.was_prepared:
            self.gaps.append(not_checked("other_dependency", statement=statement))
            return checked
        is_certain = is_imported and not self.request.is_in_a_build
        return self._explained(checked, outcome, required_if(is_certain and self._is_needed(checked)))

    def _is_needed(self, checked: CheckedFile) -> bool:
        """Whether a file is required even though its package's import does without it."""
        installation, path = self.installation, checked.path
        if self.request.is_in_a_build:
            return is_compiled_here(installation, self.request, path)
        if path in installation.named or not self.works:
            return True
        is_survived = self.imported.has_tried(path)
        is_an_extra = installation.prebuilt_wheel(path) and not self._is_what_users_import(checked)
        return not (is_survived or is_an_extra or installation.usage.is_guarded(path))

    def _is_what_users_import(self, checked: CheckedFile) -> bool:
        """Whether the package's top level loads no binary, so that users import this one, or a module that does."""
        outcome = self.outcomes.get(checked.path)
        has_loaded_a_binary = any(self.imported.has_loaded(each.path) for each in self.candidate.files)
        if has_loaded_a_binary or outcome is None or outcome.lacks_a_package:
            return False
        statement = checked.statement(self.installation)
        is_public = statement.startswith("import ") and not re.search(r"\.(_|test)", statement)
        return is_public or bool(self.installation.usage.importer(checked.path))

    def _refused(self, checked: CheckedFile, outcome: Outcome) -> CheckedFile:
        """Judges a file that the real loader would not load."""
        subject, statement = checked.subject, checked.statement(self.installation)
        was_a_failure = any(fault.is_failure for fault in checked.load_faults)
        if subject is None or not (subject.must_load or was_a_failure):
            return checked  # a plugin, whose host would not open it as the trial did
        if checked.load_faults:
            role = required_if(self._is_needed(checked) and (self.works or was_a_failure))
            return checked.changed(grade=Grade.SEEN, role=role, fails=statement)
        if not (self.candidate.may_import and outcome.was_prepared):  # its package might have made it load
            self.gaps.append(not_checked("other_dependency", statement=statement))
            return checked
        # If no source file imports it, some function may first open the libraries that it needs.
        is_fair = not assumes_preloads(checked) or bool(self.installation.usage.importer(checked.path))
        return self._explained(checked, outcome, required_if(is_fair and self._is_needed(checked)))

    def _crashed(self, checked: CheckedFile, outcome: Outcome) -> CheckedFile:
        role = required_if(not _ends_on_purpose(outcome, checked.path) and self._is_needed(checked))
        return self._explained(checked, outcome, role)

    def _explained(self, checked: CheckedFile, outcome: Outcome, role: Role) -> CheckedFile:
        statement = checked.statement(self.installation)
        found = [fault for each in self.explainer.explain(self.candidate, outcome) for fault in each.faults]
        return checked.with_load_faults(replace(fault, role=role, fails=statement) for fault in found)
