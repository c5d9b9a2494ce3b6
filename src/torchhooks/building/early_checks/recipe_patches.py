"""The faults of a recipe's sources and patches. The adapters find them, each by trying with its tool's own code."""

import os
import re
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.severity import Grade
from ...host.children import Child

_TELLING = re.compile(r"^.*(FAILED|can't find file|No file to patch|malformed|garbage).*", re.M)
_LEVELS = range(5)
_LONGEST = 300


class PatchFails(NamedTuple):
    package: str
    patch: str


class PatchIsMerged(NamedTuple):
    package: str
    patch: str


class PatchIsAbsent(NamedTuple):
    package: str
    patch: str


class SourceIsAbsent(NamedTuple):
    package: str


def _grade(is_certain: bool) -> Grade:
    return Grade.SEEN if is_certain else Grade.GUESSED


def absent_patch(package: str, name: str, unsure: str = "") -> Fault:
    return Fault("bad-source", PatchIsAbsent(package, name), facts={"unsure": unsure}, grade=_grade(not unsure))


def absent_source(package: str, said: str, command: str, unsure: str = "") -> Fault:
    facts = {"said": " ".join(said.split())[:_LONGEST], "command": command, "unsure": unsure}
    return Fault("bad-source", SourceIsAbsent(package), facts=facts, grade=_grade(not unsure))


def failed_patch(package: str, patch: str, folder: str, said: str, unsure: str, is_certain: bool) -> Fault:
    kind = PatchIsMerged if any(_applies_in_reverse(patch, folder, level) for level in _LEVELS) else PatchFails
    telling = _TELLING.search(said)
    facts = {"said": (telling[0] if telling else said.partition("\n")[0])[:_LONGEST], "unsure": unsure}
    return Fault(
        "bad-source", kind(package, os.path.basename(patch)), file=patch, facts=facts, grade=_grade(is_certain)
    )


def _applies_in_reverse(patch: str, folder: str, level: int) -> bool:
    command = ["patch", "--dry-run", "--reverse", "--force", "--fuzz=0", f"--strip={level}", f"--input={patch}"]
    try:
        return Child(command, None, cwd=folder).finish(60).status == 0
    except OSError:
        return False
