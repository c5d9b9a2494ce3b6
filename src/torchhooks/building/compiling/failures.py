"""Reads the records that each_command.sh leaves of the compile and link commands that failed."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from ...host.files import read_stream
from ..cmake.generated import Compile, expand_responses
from .memory import without_colours

REFUSED_FLAG = re.compile(
    r"(?:unrecognized (?:command[- ]line )?option|unknown argument:?|unsupported option|Unknown option"
    r"|unrecognized argument in option) ['\u2018](?P<flag>-[^'\u2019]+)"
    r"|(?:bad value|unknown target CPU) \W*(?P<value>[\w.+-]+)"
)
_REFUSAL = re.compile(rf"^\S+ ?(?:fatal *)?(?:error)?: (?:error: )?(?:{REFUSED_FLAG.pattern})", re.M)


class Failure(NamedTuple):
    command: Compile
    said: str
    environment: Mapping[str, str]
    process: str

    @property
    def refuses_a_flag(self) -> bool:
        """Whether the compiler refused its command line, which no other step of the build can put right."""
        return bool(_REFUSAL.search(self.said))


def failures_in(session: str, since: float = 0) -> list[Failure]:
    """Returns the commands that failed and have not succeeded since, the earliest first."""
    latest: dict[str, Failure] = {}
    for path in sorted(glob.glob(f"{session}/failed/*[0-9]"), key=os.path.getmtime):
        fields = read_stream(path).split("\0")[:-1]
        if len(fields) < 3 or os.path.getmtime(path) < since:
            continue
        folder, said, words = fields[0], without_colours(fields[1]), fields[2:]
        words = words[2:] if words[1:] and words[1].endswith("/after_link.sh") else words
        command = Compile(tuple(expand_responses(words, folder)), folder)
        variables = (entry.partition("=") for entry in read_stream(f"{path}.environment").split("\0") if entry)
        has_succeeded = os.path.exists(command.output) and os.path.getmtime(command.output) > os.path.getmtime(path)
        if not has_succeeded:
            latest[command.output] = Failure(
                command, said, {name: value for name, _, value in variables}, os.path.basename(path)
            )
    return list(latest.values())
