"""Keeps a copy of what a command prints, while the command still sees a terminal where there is one."""

import fcntl
import os
import shutil
import subprocess
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SECONDS_TO_DRAIN = 2


@contextmanager
def copied_to(path: str) -> Iterator[tuple[int, int]]:
    """Yields the descriptors for the command's output and errors.

    The real tee copies them, so that a server that the build leaves running can still write after torchhooks has gone.
    """
    tee, ends, copiers = shutil.which("tee") or shutil.which("tee", path=os.defpath), dict[int, int](), []
    try:
        targets = [1] if os.path.sameopenfile(1, 2) else [1, 2]  # one channel keeps the order of the lines
    except OSError:
        targets = []
    for target in targets if tee else ():
        source, ends[target] = _terminal_like(target) if os.isatty(target) else os.pipe()
        copiers.append(
            subprocess.Popen([str(tee), "-ai", path], stdin=source, stdout=target, stderr=subprocess.DEVNULL)
        )
        os.close(source)
    try:
        yield ends.get(1, 1), ends.get(2, ends.get(1, 2))
    finally:
        for end in ends.values():
            os.close(end)
        for each in copiers:
            _drain(each, path)


def _drain(copier: "subprocess.Popen[bytes]", path: str) -> None:
    """Waits while the copy still grows, as it does behind a slow reader, but not for an idle server."""
    for _ in range(30):
        size = os.path.getsize(path)
        with suppress(subprocess.TimeoutExpired):
            copier.wait(_SECONDS_TO_DRAIN)
        if copier.returncode is not None or os.path.getsize(path) == size:
            return


def _terminal_like(terminal: int) -> tuple[int, int]:
    source, end = os.openpty()
    tty.setraw(end)
    fcntl.ioctl(end, termios.TIOCSWINSZ, fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8)))
    return source, end
