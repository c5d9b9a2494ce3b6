"""Lets fewer compilers run at once after one was killed for memory. each_command.sh starts this, so it imports little.

The session's file `jobs` has a line for each start and each end of a command, and `most-jobs` has the limit.
"""

from __future__ import annotations

import fcntl
import os
import re
import sys
import time

from ...host.files import read_stream

STOP = 3
_SECONDS_BETWEEN_LOOKS = 0.1
_NO_MEMORY = re.compile(
    r"Killed signal terminated|Killed \(program|^Killed$|command: Killed|(due to|with) signal 9\b|memory exhausted"
    r"|out of memory|Cannot allocate memory|Memory allocation failure",
    re.M,
)
_ERROR_IN_A_SOURCE = re.compile(r":\d+:\d+: (fatal )?error: ")


def without_colours(said: str) -> str:
    """Many projects force the compiler's colours on, as Ninja would otherwise lose them."""
    return re.sub(r"\x1b\[[\d;]*[mK]|\x1b\]8;;[^\x07\x1b]*(?:\x07|\x1b\\)", "", said)


def ran_out_of_memory(status: int, said: str) -> bool:
    return status == 137 or (bool(_NO_MEMORY.search(said)) and not _ERROR_IN_A_SOURCE.search(said))


def most_jobs(session: str) -> int:
    """Returns the limit on the commands that run at once, or 0 if there is none."""
    return min(map(int, read_stream(f"{session}/most-jobs").split()), default=0)


def main(session: str, action: str, process: str, status: str = "0") -> int:
    """`action` is "wait", or "retry" with what the failed command said on standard input."""
    try:
        said = without_colours(os.fsdecode(sys.stdin.buffer.read())) if action == "retry" else ""
        if action == "retry" and not (ran_out_of_memory(int(status), said) and _lower_the_limit(session, process)):
            return STOP
        _wait_for_a_turn(session, process)
    except KeyboardInterrupt:
        return 130
    except OSError:  # without the queue, a first try goes ahead and a second does not
        return STOP if action == "retry" else 0
    return 0


def _append(session: str, name: str, line: str) -> None:
    with open(f"{session}/{name}", "a") as file:
        print(line, file=file)


def _running(session: str, since_the_start_of: str = "") -> tuple[set[str], int]:
    """Returns the commands that run now, and the most that have run at once since that one started."""
    running, most = set[str](), 0
    for line in read_stream(f"{session}/jobs").splitlines():
        event, _, process = line.partition(" ")
        if event == "start":
            running.add(process)
            most = len(running) if process == since_the_start_of else max(most, len(running))
        else:
            running.discard(process)
    return running, most


def _lower_the_limit(session: str, process: str) -> bool:
    """Halves the number of jobs, and returns whether the command had company, so that this can help."""
    company = _running(session, process)[1]
    if company <= 1:
        _append(session, "killed-alone", process)
        return False
    _append(session, "jobs", f"end {process}")
    _append(session, "most-jobs", str(company // 2))
    _append(session, "killed", str(company))
    message = f"a compiler ran out of memory among {company} jobs, so the build goes on with {most_jobs(session)}"
    print(f"torchhooks: {message}", file=sys.stderr)
    return True


def _wait_for_a_turn(session: str, process: str) -> None:
    with open(f"{session}/turn", "a") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)  # only the next in line polls
        while len(running := _running(session)[0]) >= most_jobs(session) > 0:
            for gone in (other for other in running if not os.path.exists(f"/proc/{other}")):
                _append(session, "jobs", f"end {gone}")
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        _append(session, "jobs", f"start {process}")
