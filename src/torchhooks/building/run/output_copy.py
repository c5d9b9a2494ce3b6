"""Passes a command's output on and keeps its end in memory, so that a failure can be explained."""

from __future__ import annotations

import fcntl
import os
import select
import shutil
import stat
import subprocess
import termios
import threading
import tty
from contextlib import suppress

CAT = shutil.which("cat", path=os.defpath) or "cat"
_MOST_KEPT = 1 << 26
_LARGEST_PIPE = 1 << 20
_LAST_READS = 64  # enough to empty a terminal, which gives 4 kB at a time


class Output:
    """The command writes straight to `target`, our own descriptor, and no copy is kept."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.end: int | None = None  # what the command writes to in place of `target`
        self.is_lost = False  # some of it could not be passed on

    def start(self) -> None:
        """Called once the command has started."""

    def finish(self) -> bytes:
        """Returns the copy, once the command has exited."""
        return b""


def outputs_to_copy() -> list[Output]:
    """Returns one output for stdout and one for stderr, or a single one if they lead to the same place."""
    with suppress(OSError):
        if os.path.sameopenfile(1, 2):  # one channel keeps the order of the lines
            return [_output_to(1)]
    return [_output_to(1), _output_to(2)]


def _output_to(target: int) -> Output:
    with suppress(OSError):
        os.write(target, b"")  # if this fails, the command must meet the error itself
        if os.get_inheritable(target):  # otherwise the caller has closed it, and the descriptor is ours
            return _File(target) if stat.S_ISREG(os.fstat(target).st_mode) else _Relay(target)
    return Output(target)


class _File(Output):
    """The command writes to the file itself, and so meets a full disk itself. The file serves as the copy."""

    def __init__(self, target: int) -> None:
        super().__init__(target)
        self._start = os.fstat(target).st_size
        self._reader = os.open(f"/proc/self/fd/{target}", os.O_RDONLY)

    def finish(self) -> bytes:
        with suppress(OSError), open(self._reader, "rb") as file:
            file.seek(max(self._start, os.fstat(self._reader).st_size - _MOST_KEPT))
            return file.read(_MOST_KEPT)
        return b""


class _Relay(Output):
    """A thread passes the output on. The command still sees a terminal where there is one."""

    def __init__(self, target: int) -> None:
        super().__init__(target)
        self._source, self.end = _terminal_like(target) if os.isatty(target) else os.pipe()
        self._has_exited, self._tell_exit = os.pipe()
        self._copy, self._thread = bytearray(), threading.Thread(target=self._relay, daemon=True)

    def start(self) -> None:
        assert self.end is not None
        os.close(self.end)
        self._thread.start()

    def finish(self) -> bytes:
        os.close(self._tell_exit)
        self._thread.join()
        return bytes(self._copy)

    def _relay(self) -> None:
        try:
            if self._pass_on_until_exit():
                # A server that the build leaves running must still be able to write after torchhooks has gone.
                subprocess.Popen([CAT], stdin=self._source, stdout=self.target, stderr=subprocess.DEVNULL)
        except OSError:
            self.is_lost = True
        finally:
            os.close(self._source)  # the command's next write fails, as it would without us

    def _pass_on_until_exit(self) -> bool:
        """Returns whether a process that the command left behind may write more."""
        waiting, reads_left = select.poll(), _LAST_READS
        waiting.register(self._source, select.POLLIN)
        waiting.register(self._has_exited, select.POLLIN)
        waiting.register(self.target, 0)  # this reports only that its reader has gone
        while reads_left:
            ready = dict(waiting.poll())
            if self._source not in ready:
                return self.target not in ready
            try:
                chunk = os.read(self._source, _LARGEST_PIPE)
            except OSError:  # a terminal ends with EIO
                return False
            if not chunk:
                return False
            self._copy += chunk
            del self._copy[:-_MOST_KEPT]
            self._write(chunk)
            reads_left -= self._has_exited in ready
        return True

    def _write(self, chunk: bytes) -> None:
        while chunk:
            select.select([], [self.target], [])  # another process may have made it non-blocking
            with suppress(BlockingIOError):
                chunk = chunk[os.write(self.target, chunk) :]


def _terminal_like(terminal: int) -> tuple[int, int]:
    source, end = os.openpty()
    tty.setraw(end)
    fcntl.ioctl(end, termios.TIOCSWINSZ, fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8)))
    return source, end
