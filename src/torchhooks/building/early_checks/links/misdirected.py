"""Finds imported targets that point at a different library than their name says, as PyTorch's gloo target does."""

import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from ....auditing.installation.families import link_name
from ....findings.fault import Fault
from ....findings.remedy import Advice
from ....findings.severity import Grade
from ...cmake.generated import LinkLine, Project
from ...cmake.goals import Goals
from ...cmake.injection import target_rows
from ...running_build import RunningBuild
from .inputs import LinkInputs
from .linker import Linker


class MisdirectedTarget(NamedTuple):
    target: str
    location: str
    wanted: str


def check_imported_targets(running: RunningBuild, project: Project) -> Iterator[Fault]:
    rows = target_rows(running.settings)
    libraries = {row["library"] for row in rows.values()}
    for name, location in project.imported.items():
        wanted, actual = rows[name]["library"], link_name(location)
        if actual == wanted or actual not in libraries:
            continue
        link_inputs = LinkInputs(project, Goals(), running.environment)
        cause = MisdirectedTarget(name, location, wanted)
        remedies = (Advice("gloo"), Advice()) if name == "gloo" else (Advice(),)
        # In PyTorch's FindGloo this is a mistake, and libtorch_cpu does need libgloo. Other projects may intend it.
        is_pytorchs = name == "gloo" and bool(project.native_gloo)
        for line in link_inputs.links:
            if location in line.words and not _links_wanted(link_inputs, line, cause, is_pytorchs):
                grade = Grade.DERIVED if is_pytorchs and line.target.always_built else Grade.GUESSED
                yield Fault("underlinked", cause, remedies, line.output, library=name, grade=grade)


def _links_wanted(link_inputs: LinkInputs, line: LinkLine, cause: MisdirectedTarget, uses_only_wanted: bool) -> bool:
    if any(library.name == cause.wanted for library in link_inputs.inputs_of(line)):
        return True
    if all(link_name(exports.path) != cause.wanted for exports in link_inputs.exports_of(cause.location)):
        return False
    with tempfile.TemporaryDirectory(prefix="torchhooks-") as scratch:
        return not uses_only_wanted or Linker(scratch, link_inputs.environment).keeps(line, cause.location)
