"""Starts child processes, and keeps each one's deadline, process group and clean-up from outside it.

A child may cancel alarms, block signals or start daemons, so nothing here needs its help.
"""

from __future__ import annotations

import os
import resource
import select
import signal
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

from .processes import adopt_orphans, descendants, kill_descendants, libc, send, signal_when_orphaned
from .redaction import redacted

_END = signal.SIGRTMIN  # tells a keeper to end everything below it
_SECONDS_TO_END, _SECONDS_BETWEEN_LOOKS = 2.0, 0.05
_LONGEST_OUTPUT, _LARGEST_PIPE = 1 << 24, 1 << 20
_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}  # subprocess restores these


class Finished(NamedTuple):
    status: int | None  # None if it ran out of time, and negative for a signal
    output: bytes
    errors: bytes


class Child:
    """A process in a session of its own. Leaving the `with` block ends it, and all that it has started."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None,
        may_start_daemons: bool = False,
        prepare: Callable[[], None] | None = None,
        **options: Any,
    ) -> None:
        """`prepare` runs in the child before the command. `options` are Popen's; output goes to pipes by default.

        A child that may start daemons, as any that runs a package's code may, gets a keeper: see `_keep`.
        """
        import subprocess  # an audit that asks no Python never needs it

        ignored = {number for number in signal.valid_signals() if signal.getsignal(number) is signal.SIG_IGN}
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        if may_start_daemons or prepare or blocked or ignored - _IGNORED_BY_PYTHON:  # this rules out the fast vfork
            libc()
            options["preexec_fn"] = partial(_before_command, ignored, may_start_daemons, prepare)
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        try:
            self._process = subprocess.Popen(command, env=environment, start_new_session=True, **options)
        except subprocess.SubprocessError as error:
            raise OSError(0, "its process could not be set up") from error
        self.input, self.output, self.errors = self._process.stdin, self._process.stdout, self._process.stderr
        self._has_keeper, self._has_ended, self._deadline = may_start_daemons, False, float("inf")

    def allow(self, seconds: float) -> None:
        """Sets the deadline to that many seconds from now."""
        self._deadline = time.monotonic() + seconds

    @property
    def status(self) -> int | None:
        """The exit status, which is negative for a signal, or None while the child runs."""
        return self._process.poll()

    @property
    def is_over(self) -> bool:
        """Whether the child has exited or its deadline has passed."""
        return self.status is not None or time.monotonic() > self._deadline

    def finish(self, seconds: float) -> Finished:
        """Collects the output until the child exits or the time is up, and then ends it."""
        with self:
            self.allow(seconds)
            output, errors = self._read_pipes()
            self._wait(self._deadline - time.monotonic())
            return Finished(self.status, output, errors)

    def _read_pipes(self) -> tuple[bytes, bytes]:
        """Does not wait for the end of the pipes, since a process that the child left behind may hold them open."""
        pipes = [pipe.fileno() if pipe else -1 for pipe in (self._process.stdout, self._process.stderr)]
        kept, open_pipes, is_over = {pipe: bytearray() for pipe in pipes}, set(pipes) - {-1}, False
        while open_pipes and not is_over:
            is_over, waiting = self.is_over, select.poll()
            for pipe in open_pipes:
                waiting.register(pipe, select.POLLIN)
            for pipe, _ in waiting.poll(0 if is_over else _SECONDS_BETWEEN_LOOKS * 1000):
                if chunk := os.read(pipe, _LARGEST_PIPE):
                    kept[pipe] += chunk[: _LONGEST_OUTPUT - len(kept[pipe])]
                else:
                    open_pipes.remove(pipe)
        return bytes(kept[pipes[0]]), bytes(kept[pipes[1]])

    def signal_descendant(self, process: int, number: int) -> bool:
        """Signals a process only if it is still running below this child, and returns whether it is."""
        return process in descendants(self._process.pid) and send([process], number)

    def interrupt(self) -> None:
        """Does what Ctrl-C would do, and gives the child a moment to clean up."""
        if self.status is None:
            send([-self._process.pid], signal.SIGINT)
            self._wait(_SECONDS_TO_END)

    def end(self) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        if self._has_keeper:
            self._process.send_signal(_END)
            self._wait(_SECONDS_TO_END)
        send([-self._process.pid], signal.SIGKILL)
        self._wait(_SECONDS_TO_END)  # a process that waits for a dead file server cannot even be killed
        for pipe in filter(None, (self.input, self.output, self.errors)):
            pipe.close()

    def _wait(self, seconds: float) -> None:
        import subprocess

        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()


def output_of(command: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
    """Returns all that a quick command prints, or nothing if it cannot be run or does not finish."""
    import subprocess

    try:
        finished = Child(command, environment, stderr=subprocess.STDOUT).finish(60)
    except OSError:
        return ""
    return "" if finished.status is None else redacted(os.fsdecode(finished.output))


def _before_command(ignored: Iterable[int], has_keeper: bool, prepare: Callable[[], None] | None) -> None:
    for number in ignored:  # a shell starts a background job with SIGINT ignored, and that would be inherited
        signal.signal(number, signal.SIG_DFL)
    if has_keeper:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        adopt_orphans()
        signal_when_orphaned(_END)
        if command := os.fork():
            _keep(command)
    if prepare:
        prepare()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _keep(command: int) -> NoReturn:
    """Stays behind as the command's parent, kills all that it leaves, and then exits as it did.

    A daemon leaves its process group and its session, but it still comes to the nearest ancestor that adopts orphans.
    That must not be the caller, which may be EasyBuild or Spack, with children of its own.
    """
    status = -signal.SIGKILL.value
    try:
        os.closerange(0, max(map(int, os.listdir("/proc/self/fd"))) + 1)
        with suppress(ChildProcessError):  # raised if nothing is left, which saves the search of /proc
            is_running = True
            while is_running and signal.sigwait({signal.SIGCHLD, _END}) != _END:
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    if ended[0] == command:
                        status, is_running = os.waitstatus_to_exitcode(ended[1]), False
            kill_descendants()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        if status < 0:
            _die_of(-status)
    finally:
        os._exit(status)


def _die_of(number: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
