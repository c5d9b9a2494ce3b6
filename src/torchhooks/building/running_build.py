"""What the early checks are told about a build that has started."""

from __future__ import annotations

import glob
import hashlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from ..host.files import read_stream
from ..settings.layers import Settings
from .cmake.generated import Project, read_project
from .cuda.nvcc.verdict import Expectation
from .description import Build
from .history import History
from .resuming.kept import Kept


class RunningBuild(NamedTuple):
    folder: str  # the session's directory, through which the build's processes talk to the Supervisor
    build: Build
    settings: Settings
    expected: Expectation
    environment: Mapping[str, str]
    history: History
    kept: Kept | None  # None if the build cannot be resumed

    @property
    def compiles_first(self) -> bool:
        return self.settings.changes_builds and self.settings.check("compile_first")

    def projects(self) -> list[Project]:
        """Returns the CMake projects that this build has configured."""
        return list(map(read_project, glob.glob(f"{self.folder}/checked-*") + glob.glob(f"{self.folder}/configured/*")))

    def project_sources(self) -> list[str]:
        return [project.source for project in self.projects()]

    def lines(self, name: str) -> list[str]:
        """Returns the distinct lines that the build's processes have written to one of the session's files."""
        return list(dict.fromkeys(read_stream(f"{self.folder}/{name}").splitlines()))

    def passed_file(self, project: Project, what: str) -> str:
        """Returns the path of a file that marks a check as passed until the project is configured again."""
        return f"{self.folder}/passed-{hashlib.sha256(os.fsencode(project.build)).hexdigest()}-{what}"
