"""Runs the user's command in our place: it gets the signals that are sent to us, and decides when it ends."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from ...errors import UsageError
from ...host.files import read_stream
from ...host.processes import ENDING_SIGNALS, descendants, libc, send, signal_when_orphaned
from .output_copy import CAT, Output

_PASSED_ON = {*ENDING_SIGNALS, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGURG}
_PASSED_ON |= {signal.SIGXCPU, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)}
_SECONDS_TO_REACH_ALL = 0.1  # Slurm signals the processes of a job one by one


class Ending(NamedTuple):
    status: int  # as a shell gives it
    output: bytes  # nothing if the command was told to end, since its output then shows no cause


def run_in_foreground(
    command: Sequence[str], environment: Mapping[str, str], outputs: Sequence[Output], is_a_wrapper: bool = False
) -> Ending:
    """`is_a_wrapper` says that the command is a script of ours, whose children must get the signals too."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})

    def prepare() -> None:
        signal_when_orphaned(signal.SIGKILL)  # the one signal that cannot be passed on
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    libc()
    try:
        with closing(_Witness()) as witness:
            stdout, stderr = (outputs[0].end, outputs[-1].end) if outputs else (None, None)
            # The descriptors stay open for make's jobserver.
            process = subprocess.Popen(
                command, env=environment, stdout=stdout, stderr=stderr, close_fds=False, preexec_fn=prepare
            )
            for output in outputs:
                output.start()
            status, received = _wait(process.pid, witness, is_a_wrapper)
            process.returncode = status
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
    finally:  # Ctrl-C ends our own last checks, but a warning that was meant for the command does not
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {*ENDING_SIGNALS, signal.SIGCHLD} - mask)
    copy = b"".join([output.finish() for output in outputs])
    if status == 0 and any(output.is_lost for output in outputs):
        status = -signal.SIGPIPE
    return Ending(status if status >= 0 else 128 - status, copy if received.isdisjoint(ENDING_SIGNALS) else b"")


def _wait(command: int, witness: _Witness, is_a_wrapper: bool) -> tuple[int, set[int]]:
    """Passes signals on until the command exits. Returns its status and those signals."""
    received: set[int] = set()
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)  # this also reaps adopted orphans
        if ended == command:
            return os.waitstatus_to_exitcode(status), received | _take_pending()
        if not ended and (number := signal.sigwait({*_PASSED_ON, signal.SIGCHLD})) != signal.SIGCHLD:
            time.sleep(_SECONDS_TO_REACH_ALL)
            numbers, sent_to_all = {number, *_take_pending()}, witness.take_signals()
            received |= numbers
            for unseen in sorted(numbers - sent_to_all if os.getpgid(command) == os.getpgrp() else numbers):
                send([command, *descendants(command)] if is_a_wrapper else [command], unseen)


def _take_pending() -> set[int]:
    return {info.si_signo for info in iter(lambda: signal.sigtimedwait(_PASSED_ON, 0), None)}


class _Witness:
    """An idle process that shows which signals went to our whole process group or job, and so to the command too.

    A signal does not say whether it was sent to us alone. This `cat` inherits them blocked, so they stay pending.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._cat = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen([CAT], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)

    def take_signals(self) -> set[int]:
        """Returns the signals since the last call. Only a new `cat` has none pending, so this replaces it."""
        old = self._cat
        with suppress(OSError):  # no more processes are allowed
            self._cat = self._start()
        pending = re.search(r"^ShdPnd:\s*(\w+)", read_stream(f"/proc/{old.pid}/status"), re.M)
        with old:
            old.kill()
        seen = self._seen | {number for number in _PASSED_ON if pending and int(pending[1], 16) >> (number - 1) & 1}
        self._seen = seen & signal.sigpending()  # these came just now, and our next call is about them
        return seen

    def close(self) -> None:
        with self._cat:
            self._cat.kill()
