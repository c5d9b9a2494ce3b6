"""`find_faults` is the one way to audit files: it loads them, runs every check, assigns roles and runs the trial."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ..binary.elf.dynamic import ElfFile
from ..findings.fault import Fault, isolating_bugs, not_checked
from ..findings.severity import Effect
from ..host.files import failed_reads
from .attribution import attributed
from .checks import all_checks
from .checks.missing_library import may_be_met_later
from .damage import RecordedFileGone, with_lost_files
from .installation.checked_file import CheckedFile
from .installation.installation import Installation
from .installation.subject import Subject
from .left_out import without_intended_gaps
from .parallel import Share, in_forks, shares_of
from .request import Provenance, Request
from .roles import with_roles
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
        installation, faults = read_installation(request)
        files = [] if request.only_torch else [CheckedFile(fault.file, None, (fault,)) for fault in faults]
        if request.may_fork and not request.confirm:
            answers = in_forks(partial(_judge_share, request, installation), shares_of(installation.audited))
            faults = _judge(request, installation, files) + [fault for found, _ in answers for fault in found]
            unread.update(each for _, failures in answers for each in failures.items())
        else:
            files += _check_all(request, installation, installation.audited)
            faults = _judge(request, installation, files)
        with isolating_bugs("", faults):
            faults = [
                attributed(each, installation, None, request.package)
                if isinstance(each.cause, RecordedFileGone)
                else each
                for each in with_lost_files(faults, installation)
            ]
    if request.provenance in (Provenance.COMPILED, Provenance.UNPACKED):
        faults = [each for each in faults if not _is_a_warning_about_a_dependency(each, installation)]
    faults = [each for fault in faults for each in without_intended_gaps(fault, request)] + unread_files(unread)
    due = [each for each in faults if each.code not in request.postponed]
    return Audit([each for each in due if not (request.is_interim and may_be_met_later(each))], installation, files)


def _is_a_warning_about_a_dependency(fault: Fault, installation: Installation) -> bool:
    """A build does not repeat these: the dependency's own build reported them."""
    is_outside = fault.user and installation.files.elf(fault.file) not in installation.path_of
    return bool(is_outside) and fault.effect is Effect.RISK and fault.code != "duplicate-runtime"


def unread_files(reasons: Mapping[str, str]) -> list[Fault]:
    return [not_checked("unreadable", reason, path) for path, reason in reasons.items()]


def _judge(request: Request, installation: Installation, files: list[CheckedFile]) -> list[Fault]:
    tried = _run_trial(request, installation, files)
    return [fault for each in tried for fault in _attributed(request, installation, each)]


def _judge_share(request: Request, installation: Installation, share: Share) -> tuple[list[Fault], dict[str, str]]:
    with failed_reads() as unread:
        return _judge(request, installation, _check_all(request, installation, share)), unread


def _check_all(request: Request, installation: Installation, share: Mapping[str, ElfFile]) -> list[CheckedFile]:
    if request.only_torch:
        path = installation.interpreter.path if installation.interpreter else ()
        return [
            _check(installation, each) for home in path[:1] for each in torch_subjects(installation.python_at(home))
        ]
    files, bugs, total = list[CheckedFile](), list[Fault](), len(share)
    for subject in Subjects(installation).all(share, bugs):
        request.tell_progress("loading", min(len(files), total), total)
        files.append(_check(installation, subject))
    return [*files, CheckedFile("", None, tuple(bugs))]


def _check(installation: Installation, subject: Subject) -> CheckedFile:
    faults: list[Fault] = []
    for check in installation.remembered("checks", all_checks):
        with isolating_bugs(subject.path, faults):
            faults += check(installation, subject)
    return CheckedFile(subject.path, subject, tuple(faults))


def _run_trial(request: Request, installation: Installation, files: list[CheckedFile]) -> list[CheckedFile]:
    files = with_roles(installation, files)
    if not (request.confirm or request.failed_import):
        return files
    from .trial.confirmation import Confirmation  # a plain audit starts faster without it

    return Confirmation(request, installation, partial(_check, installation)).confirm(files)


def _attributed(request: Request, installation: Installation, checked: CheckedFile) -> list[Fault]:
    done: list[Fault] = []
    for fault in checked.faults:
        log.debug("%s: %s, because of %r; the file's role is %s", fault.file, fault.code, fault.cause, fault.role.value)
        with isolating_bugs(fault.file, done):
            fault = attributed(fault, installation, checked.subject, request.package)
        done.append(fault)
    return done
