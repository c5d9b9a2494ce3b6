"""What this user's earlier builds of a package have shown. It only guides warnings and the order, so it may be lost."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote

from ..host.files import read_text
from ..host.python.distributions import normal_name

_MOST_FAILED = 20


class History(NamedTuple):
    failed: Sequence[str] = ()  # the ends of the paths of the sources that did not compile, the latest first
    most_jobs: int = 0  # with more, a compiler ran out of memory ...
    memory_then: int = 0  # ... when the job had this many bytes
    peak_memory: int = 0  # of the largest process, in bytes
    build_bytes: int = 0
    install_bytes: int = 0
    seconds: float = 0
    jobs: int = 0  # with which it took that long
    had_tests: bool = False


def state_folder() -> str:
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "torchhooks")


class Histories:
    def __init__(self) -> None:
        self._folder = f"{state_folder()}/builds"  # read now, because a recipe may change the environment

    def _path(self, package: str) -> str:
        return f"{self._folder}/{quote(os.fsencode(normal_name(package)), safe='')[-200:]}.json"

    def of(self, package: str) -> History:
        with suppress(ValueError, TypeError):
            history = History(**json.loads(read_text(self._path(package))))
            if all(isinstance(number, (int, float)) for number in history[1:]):
                return history._replace(failed=tuple(map(str, history.failed)))
        return History()

    def update(self, package: str, failed: Sequence[str] = (), **facts: Any) -> None:
        old, path = self.of(package), self._path(package)
        new = old._replace(failed=tuple(dict.fromkeys([*failed, *old.failed]))[:_MOST_FAILED], **facts)
        if new != old:
            with suppress(OSError):  # a compute node may have no writable home
                os.makedirs(self._folder, exist_ok=True)
                with open(f"{path}.{os.getpid()}", "w") as file:
                    json.dump(new._asdict(), file)
                os.replace(file.name, path)
