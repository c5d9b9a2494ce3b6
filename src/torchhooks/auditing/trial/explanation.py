"""Finds why a step of the trial failed, by auditing the process that the trial really had."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...binary.loader.files import Unusable
from ...binary.loader.search import Loaded
from ...findings.fault import Fault, not_checked
from ...findings.remedy import AddDependency, Advice
from ...findings.severity import Grade
from ...findings.torch_parts import part_left_out
from ...host.files import is_within
from ...host.python.modules import module_files, stem_of
from ...host.python.process import IMPORT_TORCH
from ...knowledge import table
from ..checks.unreadable import unreadable
from ..installation.checked_file import CheckedFile, NoAlternativeLoads
from ..installation.installation import Installation
from ..installation.subject import Kind, Load, Subject
from .outcome import Opening, Outcome
from .plan import Candidate

_LONGEST_QUOTE = 300
_LOOKUP_FAILED = "exit status 127"  # how the loader ends a process when a lazy symbol is undefined
PROGRAM_FAULTS = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL")
_ENDED_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGINT", "SIGXCPU", "SIGXFSZ", "exit status 0")


class OtherProcessor(NamedTuple):
    path: str


class Crash(NamedTuple):
    path: str
    death: str


class RegisteredTwice(NamedTuple):
    name: str


class OpenedNotFound(NamedTuple):
    name: str


class ModuleNotFound(NamedTuple):
    name: str


class PartNotBuilt(NamedTuple):
    name: str


class ImportRaises(NamedTuple):
    exception: str


def matching(kind: str, outcome: Outcome) -> re.Match[str] | None:
    return re.search(table("trial")["messages"][kind], outcome.said)


def is_for_another_processor(outcome: Outcome) -> bool:
    return outcome.death == "SIGILL" or bool(matching("other_processor", outcome))


def statement_of(outcome: Outcome) -> str:
    return f"loading {os.path.basename(outcome.step)}" if "/" in outcome.step else f"import {outcome.step}"


class Explainer:
    def __init__(self, installation: Installation, check: Callable[[Subject], CheckedFile], seconds: int) -> None:
        self.installation, self.check, self.seconds, self.files = installation, check, seconds, installation.files

    def obstacle(self, candidate: Candidate, outcome: Outcome) -> Fault | None:
        """Returns the reason why this outcome says nothing about the software, if there is one."""
        if outcome.worked or outcome.death in PROGRAM_FAULTS:
            return None
        absent = matching("library", outcome)
        if absent and self.installation.is_expected_absent(absent[1]):
            return not_checked("declared_absent", absent[1])
        reason = next((kind for kind in ("killed", "writes", "no_gpu") if matching(kind, outcome)), "")
        reason = "time_limit" if outcome.timed_out else "killed" if outcome.death in _ENDED_FROM_OUTSIDE else reason
        said = next(iter([*outcome.errors, outcome.death]))[:_LONGEST_QUOTE]
        path = self._source_of(candidate, outcome) if reason else ""
        return not_checked(reason, statement_of(outcome), path, said=said, seconds=self.seconds) if reason else None

    def explain(self, candidate: Candidate, outcome: Outcome) -> list[CheckedFile]:
        """Returns the files at fault, with their faults graded as seen."""
        opening = self._failed_opening(outcome)
        found = self._alternatives(candidate, opening) or self._replayed(candidate, outcome, opening)
        if outcome.death and outcome.death != _LOOKUP_FAILED:  # a file that is cut short gives SIGBUS
            found = [culprit for culprit in found if any(fault.code == "unreadable-file" for fault in culprit.faults)]
        found = found or ([] if outcome.death else self._mentioned(candidate.files, outcome))
        found = found or [self._from_the_message(candidate, outcome, opening)]
        return [checked.changed(grade=Grade.SEEN) for checked in found]

    def _failed_opening(self, outcome: Outcome) -> Opening | None:
        own = [opening for opening in outcome.openings if opening.step == outcome.step]
        if outcome.death:
            return own[-1] if own else None
        failed = [opening for opening in reversed(own) if not outcome.has_loaded(opening.name)]
        if matching("loader", outcome):
            return next(iter(failed), None)
        if matching("module", outcome):
            return None
        # A package may swallow the failure of its op library, and then trip over what that should have defined.
        usage = self.installation.usage
        return next(
            (opening for opening in failed if os.path.isfile(opening.name) and not usage.is_guarded(opening.name)), None
        )

    def _alternatives(self, candidate: Candidate, opening: Opening | None) -> list[CheckedFile]:
        in_a_set = [
            checked._replace(faults=tuple(checked.load_faults))
            for checked in candidate.files
            if any(isinstance(fault.cause, NoAlternativeLoads) for fault in checked.faults)
        ]
        if opening is None or not in_a_set:
            return []
        file = self.files.elf(opening.name)
        is_theirs = any(
            loaded.file is file for checked in in_a_set if checked.subject for loaded in checked.subject.objects
        )
        return in_a_set if is_theirs else []

    def _replayed(self, candidate: Candidate, outcome: Outcome, opening: Opening | None) -> list[CheckedFile]:
        if opening is None:
            return []
        python = self.installation.python_at(candidate.target.folder)
        process, binder = python.started, self.installation.binder
        for earlier in outcome.openings[: outcome.openings.index(opening)]:
            attempt = process.fork()
            is_torchs = python.torch and is_within(earlier.name, python.torch.folder)
            stage = IMPORT_TORCH if is_torchs else f"import {earlier.step}"
            root = attempt.dlopen(earlier.name, stage, earlier.is_global)
            if isinstance(root, Loaded) and (outcome.has_loaded(earlier.name) or binder.loads_cleanly(root)):
                process = attempt
        process = process.fork()
        path = os.path.normpath(opening.name) if "/" in opening.name else opening.name
        root = process.dlopen(path)
        if isinstance(root, Loaded):
            checked = self.check(Subject.loaded_as(Kind.EXTENSION, Load(process, root, not process.program.path)))
            faults = tuple(fault for fault in checked.faults if fault.is_failure and fault.prevents_loading)
            return [checked._replace(faults=faults)] if faults else []
        file = self.files.read(root.path or path)
        if isinstance(file, Unusable):
            return [CheckedFile(root.path or path, None, (unreadable(self.files, root.path or path),))]
        return []

    def _mentioned(self, binaries: Sequence[CheckedFile], outcome: Outcome) -> list[CheckedFile]:
        """Returns the files whose faults the error message names. A dlopen from native code leaves no other record."""
        words = set(re.findall(r"[\w.+-]*[\w+]", outcome.said))
        words |= {word.rpartition(".")[2] for word in words}

        def is_mentioned(path: str, fault: Fault) -> bool:
            if fault.library == "Python" or fault.code == "unreadable-file":  # the import did not get to open it
                return stem_of(path) in words
            return bool(matching("loader", outcome)) and not words.isdisjoint((fault.library, *fault.symbols))

        found = [
            checked._replace(faults=tuple(fault for fault in checked.load_faults if is_mentioned(checked.path, fault)))
            for checked in binaries
            if not checked.known.is_spare
        ]
        again = (self._as_required(checked) for checked in found if checked.faults)
        return [checked for checked in again if checked.faults]

    def _as_required(self, checked: CheckedFile) -> CheckedFile:
        """Checks the file again as a required one, since the audit finds no cause for a file that looks optional."""
        if checked.subject is None or checked.subject.must_load:
            return checked
        checked = self.check(replace(checked.subject, kind=Kind.EXTENSION))
        return checked._replace(faults=tuple(checked.load_faults))

    def _from_the_message(self, candidate: Candidate, outcome: Outcome, opening: Opening | None) -> CheckedFile:
        torch = self.installation.python_at(candidate.target.folder).torch
        if torch and (part := part_left_out("\n".join(outcome.errors), torch)):
            return CheckedFile(part.file, None, (replace(part, facts={**part.facts, "said": outcome.errors[0]}),))
        path = opening.name if opening and os.path.isfile(opening.name) else self._source_of(candidate, outcome)
        lines = [line.strip()[:_LONGEST_QUOTE] for line in outcome.output.splitlines() if line.strip()]
        facts = {
            "said": "; ".join(lines[-2:]),
            "step": statement_of(outcome),
            "sign": "it dies of SIGILL, an illegal instruction" if outcome.death else next(iter(outcome.errors), ""),
        }
        if twice := matching("registered_twice", outcome):
            name = next(filter(None, twice.groups()))
            fault = Fault("duplicate-registration", RegisteredTwice(name), library=name)
        elif is_for_another_processor(outcome):
            fault = Fault("crash" if outcome.death else "import-failure", OtherProcessor(path))
        elif outcome.death:
            fault = Fault("crash", Crash(path, outcome.death))
        elif absent := matching("library", outcome):
            name = os.path.basename(absent[1])
            remedy = Advice() if "/" in absent[1] else AddDependency((name,))
            fault = Fault("missing-library", OpenedNotFound(absent[1]), (remedy,), library=name)
        elif name := self._absent_part(candidate, outcome):
            fault = Fault("missing-dependency", PartNotBuilt(name), library=name)
        elif absent := matching("module", outcome):
            fault = Fault(
                "missing-dependency", ModuleNotFound(absent[1]), (AddDependency((absent[1],)),), library=absent[1]
            )
        else:
            fault = Fault("import-failure", ImportRaises(" ".join(outcome.errors[0].split())[:_LONGEST_QUOTE]))
        return CheckedFile(path, None, (replace(fault, file=path, facts=facts),))

    def _absent_part(self, candidate: Candidate, outcome: Outcome) -> str:
        """Returns the module of the package itself that the import did not find, such as p._C, _p or p_cuda."""
        package = candidate.target.name
        if absent := matching("module", outcome):
            name = absent[1]
        elif absent := matching("own_module", outcome):
            name = f"{absent[2]}.{absent[1]}"
            folder = os.path.join(candidate.target.folder, *absent[2].split("."))
            if not os.path.isdir(folder) or module_files(self.files, [folder], absent[1]):
                return ""  # it is a real circle of imports
        else:
            return ""
        is_own = re.match(rf"{re.escape(package)}\.|_{re.escape(package)}$|{re.escape(package)}_\w*(cuda|C|ext)$", name)
        return name if package and is_own else ""

    def _source_of(self, candidate: Candidate, outcome: Outcome) -> str:
        if "/" in outcome.step:
            return outcome.step
        *above, name = outcome.step.split(".")
        folder = os.path.join(candidate.target.folder, *above)
        return next(iter(module_files(self.files, [folder], name)), "")
