"""The script that goes on with a run of eb or spack. It is on disk from the first build to the last."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from ...host.files import read_stream
from ...host.redaction import redacted
from ..history import state_folder

_VARIABLE = "TORCHHOOKS_RESUME"
_OURS = ("TORCHHOOKS_CONFIG", "TORCHHOOKS_MODE", "TORCHHOOKS_SPACK")
_OF_THE_JOB = ("BUILDPATH", "TMPDIR", "TMP_LOGDIR")


def is_resumed() -> bool:
    return bool(os.environ.get(_VARIABLE))


def _setting(name: str, value: str) -> str:
    export = f"export {name}={shlex.quote(value)}"
    if name in _OURS:  # the maintainer may have added a settings file, or chosen another mode
        return f'[ -n "${{{name}+set}}" ] || {export}'
    if name.endswith(_OF_THE_JOB):  # another node may not have it
        return f"[ ! -d {shlex.quote(value)} ] || {export}"
    return export


class ResumeCommand:
    def __init__(self, path: str, lines: Sequence[str] = (), words: Sequence[str] = ()) -> None:
        """Without `words`, it is a script that has been written already."""
        self.path, self._lines, self._words = path, lines, words
        self.is_written, self.is_resumed, self._lock = not words, is_resumed(), -1
        self._unwritten_notes: list[tuple[str, str]] = []

    @classmethod
    def of_this_process(cls, tool: str, words: Sequence[str], prefix: str) -> ResumeCommand:
        """`prefix` is that of the environment variables that configure the tool."""
        if is_resumed():
            return cls(os.environ[_VARIABLE])
        variables = sorted(item for item in os.environ.items() if item[0].startswith((prefix, *_OURS)))
        lines = [
            f"cd {shlex.quote(os.getcwd())} || exit",
            *(_setting(*item) for item in variables if item[0].isidentifier()),
        ]
        key = hashlib.sha256(ascii([words, lines]).encode()).hexdigest()[:8]
        return cls(f"{state_folder()}/resume/{tool}-{key}.sh", lines, words)

    def write(self) -> None:
        if self.is_written:
            return
        with suppress(OSError):
            try:
                self._write_to(self.path)
            except OSError:  # without a home directory, it is at least there for another try on the same node
                self._write_to(f"{tempfile.mkdtemp(prefix='torchhooks-', dir='/tmp')}/resume.sh")

    def _write_to(self, path: str) -> None:
        first = "# Goes on with a build that has failed. Further arguments go to the tool."
        last = f'{_VARIABLE}={shlex.quote(path)} exec {shlex.join(self._words)} "$@"\n'
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:  # it may hold a secret
            file.write(os.fsencode("\n".join([first, *self._lines, last])))
        self.path, self.is_written = path, True
        if self.claim():
            open(f"{path}.notes", "w").close()
        for note in self._unwritten_notes:
            self.note(*note)

    def __str__(self) -> str:
        return f"sh {shlex.quote(self.path)}" if self.is_written else redacted(shlex.join(self._words))

    def claim(self) -> bool:
        """Holds a lock until this process ends. Returns False if another attempt is still running."""
        try:
            if self._lock < 0:
                self._lock = os.open(self.path, os.O_RDWR)
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in (errno.EAGAIN, errno.EACCES)
        return True

    def note(self, event: str, subject: str) -> None:
        if not self.is_written:  # it may turn out only later that the run has a package in scope
            self._unwritten_notes.append((event, subject))
            return
        with suppress(OSError), open(f"{self.path}.notes", "a", errors="surrogateescape") as notes:
            print(event, subject, file=notes)

    def noted(self, event: str) -> set[str]:
        lines = read_stream(f"{self.path}.notes").splitlines() if self.is_written else ()
        notes = [*self._unwritten_notes, *(line.partition(" ")[::2] for line in lines)]
        return {subject for kind, subject in notes if kind == event}

    def remove(self) -> None:
        if self.is_written:
            for path in (self.path, f"{self.path}.notes"):
                with suppress(OSError):
                    os.remove(path)
            self.is_written, self._lock = False, -1
