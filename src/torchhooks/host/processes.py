"""Finds and ends the descendants of a process, and ends ours on Ctrl-C."""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36  # see prctl(2)
_SECONDS_TO_CLEAN_UP, _SECONDS_TO_LEAVE_A_HOOK = 1.0, 0.005
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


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


def adopt_orphans() -> None:
    """Makes orphaned descendants children of this process, so that they can still be found."""
    if libc():
        libc().prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_when_orphaned(number: int) -> None:
    """Has the kernel send this process the signal when its parent dies, even of SIGKILL."""
    if libc():
        libc().prctl(_SET_PARENT_DEATH_SIGNAL, number, 0, 0, 0)


def descendants(ancestor: int | None = None) -> list[int]:
    """Returns the ids of the running descendants of a process, by default of this one."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as status:
            state, parent, *_ = status.read().rpartition(b")")[2].split()
            if state != b"Z":
                children.setdefault(int(parent), []).append(int(name))
    found = list(children.get(ancestor or os.getpid(), ()))
    for process in found:
        found += children.get(process, ())
    return found


def run_interruptibly(command: Callable[[], int]) -> int:
    """Returns the command's status, or after a signal 128 plus its number. Every `finally` of the command runs."""
    # nohup and background jobs ignore some of these on purpose.
    numbers = [number for number in ENDING_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    ours = os.getpid()

    def interrupt(number: int, _: object) -> None:
        if os.getpid() != ours:  # a forked worker; its parent cleans up
            os._exit(128 + number)
        for ending in numbers:
            signal.signal(ending, lambda *_: None)  # people press Ctrl-C twice
        _interrupt_descendants(number)  # do this first, so that none writes into a directory that is being removed
        raise KeyboardInterrupt(number)

    def raise_again(lost: Any) -> None:
        """Python drops an exception from a hook that runs at a fork, or from a finalizer."""
        if isinstance(lost.exc_value, KeyboardInterrupt):
            number = lost.exc_value.args[0]
            signal.signal(signal.SIGALRM, lambda *_: interrupt(number, None))
            signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_LEAVE_A_HOOK)
        else:
            usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, raise_again
    adopt_orphans()
    if signal.getsignal(signal.SIGCHLD) is signal.SIG_IGN:  # the status of every child would be lost
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        return command()
    except KeyboardInterrupt as interruption:
        before.clear()  # a second signal must not disturb the exit either
        return 128 + int(interruption.args[0])
    finally:
        sys.unraisablehook = usual_hook
        for number, handler in before.items():
            signal.signal(number, handler)


def _interrupt_descendants(number: int) -> None:
    """Passes the signal on, gives the descendants a moment to remove half-written files, and then kills them."""
    deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
    send(descendants(), number)
    while descendants() and time.monotonic() < deadline:
        time.sleep(0.02)
    kill_descendants()


def kill_descendants() -> None:
    """Repeats until none is left, since one may fork while the others are killed."""
    deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
    while send(descendants(), signal.SIGKILL) and time.monotonic() < deadline:
        time.sleep(0.005)


def send(processes: list[int], number: int) -> bool:
    """Signals those of the processes that still exist. A negative id stands for a process group."""
    for process in processes:
        with suppress(OSError):
            os.kill(process, number)
    return bool(processes)
