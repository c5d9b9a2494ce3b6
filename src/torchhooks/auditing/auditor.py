"""`find_faults` is the one way to audit files: it loads them, runs every check, assigns roles and runs the trial."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..binary.elf.dynamic import ElfFile
from ..findings.fault import Fault, isolating_bugs, not_checked, our_bug
from ..findings.severity import Effect
from ..host.files import failed_reads
from .alternatives import with_spares
from .attribution import attributed
from .checks import all_checks
from .checks.missing_library import may_be_met_later
from .damage import with_lost_files
from .file_facts import with_facts
from .installation.checked_file import CheckedFile
from .installation.installation import Installation
from .installation.subject import Subject
from .left_out import without_intended_gaps
from .parallel import Share, in_forks, shares_of
from .python_excuses import with_excuses
from .request import Provenance, Request
from .requirements import unmet_requirements
from .scan import read_installation
from .subjects import Subjects, torch_subjects

log = logging.getLogger(__name__)


class Audit(NamedTuple):
    faults: list[Fault]
    installation: Installation
    files: Sequence[CheckedFile]  # with the faults from before the trial; incomplete if the request may fork


def find_faults(request: Request) -> Audit:
    """Raises UsageError for a path or an interpreter that the user must correct."""
    with failed_reads() as unread:
        installation, files = read_installation(request)
        if request.only_torch:
            files = []
        if request.may_fork and not request.confirm:
            faults = _judge(request, installation, files)
            for found, failures in in_forks(
                partial(_judge_share, request, installation), shares_of(installation.audited)
            ):
                faults += found
                unread.update(failures)
        else:
            files += _check_all(request, installation, installation.audited)
            faults = _judge(request, installation, files)
        if not (request.only_torch or request.failed_import or request.provenance is Provenance.DEPENDENCY):
            with isolating_bugs("", faults):
                faults = with_lost_files(faults, installation)
                faults += unmet_requirements(installation)
    faults = [part for fault in faults for part in without_intended_gaps(fault, request)] + unread_files(unread)
    return Audit([fault for fault in faults if _is_due(fault, installation)], installation, files)


def _is_due(fault: Fault, installation: Installation) -> bool:
    """Whether this audit reports the fault, and not a later one, or that of a dependency's own build."""
    request = installation.request
    if fault.code in request.postponed or (request.is_interim and may_be_met_later(fault)):
        return False
    is_installing = request.provenance in (Provenance.COMPILED, Provenance.UNPACKED)
    return not (is_installing and _is_a_warning_about_a_dependency(fault, installation))


def _is_a_warning_about_a_dependency(fault: Fault, installation: Installation) -> bool:
    is_outside = fault.user and installation.files.elf(fault.file) not in installation.path_of
    return bool(is_outside) and fault.effect is Effect.RISK and fault.code != "duplicate-runtime"


def unread_files(reasons: Mapping[str, str]) -> list[Fault]:
    return [not_checked("unreadable", reason, path) for path, reason in reasons.items()]


def _judge(request: Request, installation: Installation, files: list[CheckedFile]) -> list[Fault]:
    tried = _run_trial(request, installation, files)
    return [
        fault
        for checked in tried
        for fault in _attributed(request, installation, _isolated(with_facts, installation, checked))
    ]


def _judge_share(request: Request, installation: Installation, share: Share) -> tuple[list[Fault], dict[str, str]]:
    with failed_reads() as unread:
        return _judge(request, installation, _check_all(request, installation, share)), unread


def _check_all(request: Request, installation: Installation, share: Mapping[str, ElfFile]) -> list[CheckedFile]:
    if request.only_torch:
        path = installation.interpreter.path if installation.interpreter else ()
        return [
            _check(installation, subject)
            for home in path[:1]
            for subject in torch_subjects(installation.python_at(home))
        ]
    files, bugs, total = list[CheckedFile](), list[Fault](), len(share)
    for subject in Subjects(installation).all(share, bugs):
        request.tell_progress("loading", min(len(files), total), total)
        files.append(_check(installation, subject))
    return [*files, CheckedFile("", None, tuple(bugs))]


def _check(installation: Installation, subject: Subject) -> CheckedFile:
    faults: list[Fault] = []
    for check in installation.remembered("checks", all_checks):
        try:  # isolating_bugs would take longer than most checks
            faults += check(installation, subject)
        except Exception as error:
            faults.append(our_bug(error, "the audit", subject.path))
    return CheckedFile(subject.path, subject, tuple(faults))


def _run_trial(request: Request, installation: Installation, files: list[CheckedFile]) -> list[CheckedFile]:
    files = with_spares(installation, [_isolated(with_excuses, installation, checked) for checked in files])
    if not (request.confirm or request.failed_import):
        return files
    from .trial.confirmation import Confirmation  # a plain audit starts faster without it

    return Confirmation(request, installation, partial(_check, installation)).confirm(files)


def _isolated(
    step: Callable[[Installation, CheckedFile], CheckedFile], installation: Installation, checked: CheckedFile
) -> CheckedFile:
    bugs: list[Fault] = []
    with isolating_bugs(checked.path, bugs):
        return step(installation, checked)
    return checked._replace(faults=(*checked.faults, *bugs))


def _attributed(request: Request, installation: Installation, checked: CheckedFile) -> list[Fault]:
    done: list[Fault] = []
    for fault in checked.faults:
        log.debug("%s: %s, because of %r", fault.file, fault.code, fault.cause)
        with isolating_bugs(fault.file, done):
            fault = attributed(fault, installation, checked.subject, request.package)
        done.append(fault)
    return done
