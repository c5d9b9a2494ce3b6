"""Times whole processes."""

import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

from lab import environment

TORCHHOOKS = [sys.executable, "-m", "torchhooks"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    status: int


def once(command, cwd=None, **variables):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), cwd=cwd, env=environment(**variables), **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024, process.returncode)


def medians(*commands, runs=5, **options):
    """In turns, after one run that fills the operating system's page cache for all alike."""
    rounds = [[once(command, **options) for command in commands] for _ in range(runs + 1)][1:]
    return [Cost(*map(statistics.median, zip(*costs))) for costs in zip(*rounds)]
