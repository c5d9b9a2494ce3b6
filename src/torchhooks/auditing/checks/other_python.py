"""abi-mismatch: the only build of an extension module is for another Python."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.remedy import Advice
from ...findings.severity import Grade
from ...host.python.modules import has_module_name, module_files, stem_of, tag_version
from ..installation.installation import Installation
from ..installation.subject import Subject

_LAYOUT = re.compile(r"/lib(?:64)?/python(\d\.\d+t?)/(?:site|dist)-packages/")


class OtherPython(NamedTuple):
    ours: str
    theirs: str


def python_version_for(subject: Subject) -> str:
    """Returns the version of the Python that the user named, or else the one in the file's path."""
    layout = _LAYOUT.search(subject.path)
    return (subject.load and subject.load.python_version) or (layout[1] if layout else "")


def is_for_another_python(subject: Subject) -> bool:
    built_for, version = tag_version(subject.path), python_version_for(subject)
    return bool(built_for and version and built_for != version)


def has_a_fitting_twin(installation: Installation, subject: Subject) -> bool:
    builds = module_files(installation.files, [os.path.dirname(subject.path)], stem_of(subject.path))
    return any(tag_version(build) in ("", python_version_for(subject)) for build in builds)


def check(installation: Installation, subject: Subject) -> Iterator[Fault]:
    path = subject.path
    if path not in installation.audited or not is_for_another_python(subject) or not has_module_name(path):
        return
    if not has_a_fitting_twin(installation, subject):
        cause = OtherPython(tag_version(path), python_version_for(subject))
        grade = Grade.DERIVED if installation.usage.is_imported(path) else Grade.GUESSED  # it may be a leftover
        yield Fault("abi-mismatch", cause, (Advice(rebuilds=True),), path, library="Python", grade=grade)
