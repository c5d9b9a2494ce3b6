"""Finds the caches that torch compiles into, makes temporary ones beside them, and finds their stale locks."""

import getpass
import glob
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.severity import Grade
from ...host.files import read_text


class StaleLock(NamedTuple):
    path: str


def real_caches(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns each cache's directory in this environment, by the variable that moves it."""
    home = environment.get("HOME") or os.path.expanduser("~")
    cache = environment.get("XDG_CACHE_HOME") or f"{home}/.cache"
    user = f"uid_{os.getuid()}"
    with suppress(KeyError, OSError):  # a container may have no name for the user
        user = getpass.getuser()
    defaults = {
        "TORCHINDUCTOR_CACHE_DIR": f"{tempfile.gettempdir()}/torchinductor_{user}",
        "TORCH_EXTENSIONS_DIR": f"{cache}/torch_extensions",
        "TRITON_CACHE_DIR": f"{environment.get('TRITON_HOME') or home}/.triton/cache",
        "MIOPEN_USER_DB_PATH": f"{home}/.config/miopen",
        "MIOPEN_CUSTOM_CACHE_DIR": f"{home}/.cache/miopen",
    }
    return {name: os.path.abspath(environment.get(name) or default) for name, default in defaults.items()}


@contextmanager
def stand_ins(caches: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yields a temporary directory in the place of each cache. One that cannot be written stays, to fail for real."""
    with ExitStack() as folders:
        chosen = dict(caches)
        for name, path in caches.items():
            nearest = next(folder for folder in (Path(path), *Path(path).parents) if os.path.lexists(folder))
            with suppress(OSError):
                chosen[name] = folders.enter_context(tempfile.TemporaryDirectory(prefix=".torchhooks-", dir=nearest))
        yield chosen


def stale_locks(environment: Mapping[str, str], torch: str) -> Iterator[Fault]:
    """Yields the lock files that this torch would wait on for ever. Later releases lock the file instead."""
    cache = glob.escape(real_caches(environment)["TORCH_EXTENSIONS_DIR"])
    locks = sorted(filter(os.path.isfile, [*glob.glob(f"{cache}/*/lock"), *glob.glob(f"{cache}/*/*/lock")]))
    if not locks or "FileBaton(" not in read_text(f"{torch}/utils/cpp_extension.py"):
        return
    held = set(map(os.path.realpath, _open_files()))
    for path in (lock for lock in locks if os.path.realpath(lock) not in held):
        with suppress(OSError):  # its build has just ended
            facts = {"name": Path(path).parent.name, "since": time.ctime(os.path.getmtime(path))}
            yield Fault("run-time-compiler", StaleLock(path), file=path, facts=facts, grade=Grade.SEEN)


def _open_files() -> Iterator[str]:
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if (target := os.readlink(link)).endswith("/lock"):
                yield target
