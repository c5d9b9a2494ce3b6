"""Ends a command together with every process that it has started."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from .redaction import redacted

_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_CLEAN_UP = 1.0
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@cache
def libc() -> Any:
    """Returns the C library, or None in a Python that was built without ctypes."""
    try:
        import ctypes
    except ImportError:
        return None
    library = ctypes.CDLL(None)
    library.strstr.restype = ctypes.c_void_p
    return library


def output_of(command: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
    """Returns all that a quick command prints, or nothing if it cannot be run."""
    import subprocess

    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        return redacted(os.fsdecode(subprocess.run(command, env=environment, timeout=60, **streams).stdout))
    except (OSError, subprocess.SubprocessError):
        return ""


def adopt_orphans() -> None:
    """Makes orphaned descendants children of this process, so that they can still be found. See prctl(2)."""
    if libc():
        libc().prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[int]:
    """Returns the ids of this process's descendants that are still running."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as status:
            state, parent, *_ = status.read().rpartition(b")")[2].split()
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(name))
    found = list(children.get(os.getpid(), ()))
    for process in found:
        found += children.get(process, ())
    return found


def run_interruptibly(command: Callable[[], int]) -> int:
    """Returns the command's status, or after a signal 128 plus its number. Every `finally` of the command runs."""
    # nohup and background jobs ignore some of these on purpose.
    numbers = [each for each in _ENDING_SIGNALS if signal.getsignal(each) is not signal.SIG_IGN]
    ours = os.getpid()

    def interrupt(number: int, _: object) -> None:
        if os.getpid() != ours:  # a forked worker; its parent cleans up
            os._exit(128 + number)
        for each in numbers:
            signal.signal(each, lambda *_: None)  # people press Ctrl-C twice
        interrupt_descendants(number)  # do this first, so that none writes into a directory that is being removed
        raise KeyboardInterrupt(number)

    adopt_orphans()
    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        return command()
    except KeyboardInterrupt as interruption:
        before.clear()  # a second signal must not disturb the exit either
        return 128 + int(interruption.args[0])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def interrupt_descendants(number: int) -> None:
    """Passes the signal on, gives the descendants a moment to remove half-written files, and then kills them."""
    deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
    _send(descendants(), number)
    while descendants() and time.monotonic() < deadline:
        time.sleep(0.02)
    while _send(descendants(), signal.SIGKILL) and time.monotonic() < deadline + _SECONDS_TO_CLEAN_UP:
        time.sleep(0.02)


def _send(processes: list[int], number: int) -> bool:
    for process in processes:
        with suppress(OSError):
            os.kill(process, number)
    return bool(processes)
