"""Loads many modules side by side, each from the same clean environment."""

from __future__ import annotations

import logging
import os
import queue
import select
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ..children import Child
from .tool import Answer, ModuleTool, parse_answer

Chain = tuple[str, ...]  # the words after `module load`

log = logging.getLogger(__name__)


class Loader:
    def __init__(self, tool: ModuleTool, environment: Mapping[str, str], jobs: int, seconds: float) -> None:
        self.tool, self.environment, self.jobs, self.seconds = tool, environment, jobs, seconds
        self._may_fork, self._forks_agree = tool.is_lmod and "LUA_INIT" not in environment, False
        self._is_closed = False
        self._idle: queue.SimpleQueue[ForkingLmod] = queue.SimpleQueue()

    def load_all(self, chains: Sequence[Chain]) -> Iterator[tuple[Chain, Answer]]:
        pool = ThreadPoolExecutor(self.jobs)
        try:
            yield from zip(chains, pool.map(self._load, chains))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        self._is_closed = True
        while not self._idle.empty():
            self._idle.get().close()

    def _load(self, chain: Chain) -> Answer:
        """Uses forks of Lmod once one has given the same answer as the plain tool. A refusal is asked again."""
        quick = self._by_fork(chain) if self._may_fork else None
        if quick and self._forks_agree:
            return quick
        if self._is_closed:  # by Ctrl-C, which has ended the fork
            return Answer({}, is_refusal=True)
        plain = self.tool.ask(["load", *chain], self.environment, self.seconds)
        if not (plain.is_refusal or self._forks_agree):
            self._may_fork = self._forks_agree = quick is not None and quick.changes == plain.changes
            log.debug("forks of the module tool are %s", "used" if self._may_fork else "not used")
        return plain

    def _by_fork(self, chain: Chain) -> Answer | None:
        try:
            lmod = self._idle.get_nowait()
        except queue.Empty:
            lmod = ForkingLmod(self.tool, self.environment)
        answer = lmod.load(chain, self.seconds)
        if answer and not answer.timed_out:
            self._idle.put(lmod)
        else:
            lmod.close()
        return None if answer and answer.is_refusal and not answer.timed_out else answer


class ForkingLmod:
    """An Lmod process that forks for each load. See forking_lmod.lua."""

    def __init__(self, tool: ModuleTool, environment: Mapping[str, str]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="torchhooks-")
        self._output = f"{self._folder.name}/output"
        script = os.path.join(os.path.dirname(os.path.abspath(__file__)), "forking_lmod.lua")
        self._child = Child(
            [tool.command, "python", "load", "torchhooks-no-such-module/0"],
            {**environment, "LUA_INIT": f"@{script}", "TORCHHOOKS_LMOD_OUTPUT": self._output},
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )

    def load(self, chain: Chain, seconds: float) -> Answer | None:
        """Returns None if this Lmod cannot be forked."""
        requests, replies = self._child.input, self._child.output
        assert requests and replies
        with suppress(OSError):
            requests.write(os.fsencode("\t".join(chain)) + b"\n")
            if not select.select([replies], [], [], seconds)[0]:
                return Answer({}, is_refusal=True, timed_out=True)
            reply = replies.readline()
            if reply.startswith((b"exited ", b"killed ")):
                with open(self._output, "rb") as output:
                    answer = parse_answer(output.read())
                has_loaded = reply == b"exited 0\n" and answer.changes  # a fork that crashes exits with 0 too
                return answer if has_loaded else Answer({}, is_refusal=True)
        return None

    def close(self) -> None:
        with self._folder:
            self._child.end()
