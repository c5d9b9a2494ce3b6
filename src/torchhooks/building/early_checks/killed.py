"""Reports the compilers that ran out of memory."""

import os
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.severity import Grade
from ...findings.wording.phrases import size
from ...host import limits
from ..compiling.failures import failures_in
from ..compiling.memory import most_jobs
from ..running_build import RunningBuild


class FewerJobs(NamedTuple):
    jobs: int


class OneJobIsTooMany(NamedTuple):
    name: str


def check_fewer_jobs(running: RunningBuild) -> list[Fault]:
    killed = running.lines("killed")
    facts = {"before": max(map(int, killed), default=0)}
    return (
        [Fault("out-of-memory", FewerJobs(most_jobs(running.folder)), facts=facts, grade=Grade.SEEN)] if killed else []
    )


def check_killed_alone(running: RunningBuild) -> list[Fault]:
    alone = running.lines("killed-alone")
    commands = [failure.command for failure in failures_in(running.folder) if failure.process in alone]
    names = [os.path.basename(command.source or command.output) for command in commands[:1]]
    facts = {"limit": size(limits.memory())}
    return [Fault("out-of-memory", OneJobIsTooMany(name), facts=facts, grade=Grade.SEEN) for name in names]
