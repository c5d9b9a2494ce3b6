"""What the early checks are told about a build that has started."""

import hashlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from ..host.files import read_stream
from ..settings.layers import Settings
from .cmake.generated import Project
from .cuda.nvcc.verdict import Expectation
from .description import Build


class RunningBuild(NamedTuple):
    folder: str  # the session's directory, through which the build's processes talk to the Supervisor
    build: Build
    settings: Settings
    expected: Expectation
    environment: Mapping[str, str]

    def lines(self, name: str) -> list[str]:
        """Returns the distinct lines that the build's processes have written to one of the session's files."""
        return list(dict.fromkeys(read_stream(f"{self.folder}/{name}").splitlines()))

    def passed_file(self, project: Project, what: str) -> str:
        """Returns the path of a file that marks a check as passed until the project is configured again."""
        return f"{self.folder}/passed-{hashlib.sha256(os.fsencode(project.build)).hexdigest()}-{what}"
