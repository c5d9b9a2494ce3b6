"""Loads many modules side by side, each from the same clean environment."""

from __future__ import annotations

import logging
import os
import select
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from ..children import Child
from .tool import Answer, ModuleTool, answer_of

Chain = tuple[str, ...]  # the words after `module load`

_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_CLOSE = 0.05, 5
_LONGEST_OUTPUT, _LARGEST_PIPE = 1 << 24, 1 << 20

log = logging.getLogger(__name__)


class Loader:
    def __init__(self, tool: ModuleTool, environment: Mapping[str, str], jobs: int, seconds: float) -> None:
        self.tool, self.environment, self.jobs, self.seconds = tool, environment, jobs, seconds
        self._may_fork = tool.is_lmod and "LUA_INIT" not in environment
        self._confirmed: set[tuple[str, ...]] = set()  # the kinds of answer on which a fork and plain Lmod agree
        self._is_closed = False
        self._idle: SimpleQueue[ForkingLmod] = SimpleQueue()
        self._busy: set[Child] = set()
        self._threads: list[threading.Thread] = []

    def load_all(self, chains: Sequence[Chain]) -> Iterator[tuple[Chain, Answer]]:
        """Uses daemon threads and SimpleQueue: Ctrl-C can leave a lock of ThreadPoolExecutor held, and exit waits."""
        answers = [(chain, SimpleQueue["Answer | Exception"]()) for chain in chains]
        waiting = deque(answers)

        def work() -> None:
            with suppress(IndexError):
                while not self._is_closed:
                    chain, slot = waiting.popleft()
                    try:
                        slot.put(self._load(chain))
                    except Exception as error:
                        slot.put(error)

        for _ in chains[: self.jobs]:
            self._threads.append(threading.Thread(target=work, daemon=True))
            self._threads[-1].start()
        for chain, slot in answers:
            answer = slot.get()
            if isinstance(answer, Exception):
                raise answer
            yield chain, answer

    def close(self) -> None:
        """Also ends the loads that are under way, among them any that has started since Ctrl-C."""
        self._is_closed, deadline = True, time.monotonic() + _SECONDS_TO_CLOSE
        for thread in self._threads:
            while thread.is_alive() and time.monotonic() < deadline:
                for child in self._busy.copy():
                    child.allow(0)
                thread.join(_SECONDS_BETWEEN_LOOKS)
        while not self._idle.empty():
            self._idle.get().close()

    def _load(self, chain: Chain) -> Answer:
        """Believes a fork of Lmod once plain Lmod has confirmed an answer of the same kind."""
        quick = self._by_fork(chain) if self._may_fork else None
        if quick and (quick.timed_out or _kind_of(quick) in self._confirmed):
            return quick
        if self._is_closed:  # by Ctrl-C, which has ended the fork
            return Answer({}, is_refusal=True)
        child = self.tool.start(["load", *chain], self.environment)
        self._busy.add(child)
        plain = answer_of(child.finish(self.seconds), self.environment)
        self._busy.remove(child)
        if quick and quick.is_refusal == plain.is_refusal and (plain.is_refusal or quick.changes == plain.changes):
            self._confirmed.add(_kind_of(quick))
            return quick
        if self._may_fork and not (plain.is_refusal or () in self._confirmed):
            self._may_fork = False
            log.debug("forks of the module tool are not used")
        return plain

    def _by_fork(self, chain: Chain) -> Answer | None:
        try:
            lmod = self._idle.get_nowait()
        except Empty:
            lmod = ForkingLmod(self.tool, self.environment)
        self._busy.add(lmod.child)
        answer = lmod.load(chain, self.seconds)
        self._busy.remove(lmod.child)
        if answer and not answer.timed_out:
            self._idle.put(lmod)
        else:
            lmod.close()
        # A fork that has crashed or was killed has neither loaded nor refused anything.
        is_an_answer = answer and (answer.timed_out or (answer.complaint if answer.is_refusal else answer.changes))
        return answer if is_an_answer else None


def _kind_of(answer: Answer) -> tuple[str, ...]:
    """All loads are of one kind. Refusals are of one kind if only the names and paths in them differ."""
    return ("refusal", *filter(str.isalpha, answer.complaint.split())) if answer.is_refusal else ()


class ForkingLmod:
    """An Lmod process that forks for each load; see forking_lmod.lua. It needs no file, so TMPDIR may be full."""

    def __init__(self, tool: ModuleTool, environment: Mapping[str, str]) -> None:
        script = os.path.join(os.path.dirname(os.path.abspath(__file__)), "forking_lmod.lua")
        self._environment, self._end = environment, os.urandom(16).hex()
        self.child = tool.start(
            ["load", "torchhooks-no-such-module/0"],
            {**environment, "LUA_INIT": f"@{script}", "TORCHHOOKS_END_OF_ANSWER": self._end},
            stdin=subprocess.PIPE,
            bufsize=0,
        )

    def load(self, chain: Chain, seconds: float) -> Answer | None:
        """Returns None if this Lmod cannot be forked."""
        assert self.child.input and self.child.output and self.child.errors
        output, errors, end = bytearray(), bytearray(), f"\n{self._end}\n".encode()
        unfinished = {self.child.output.fileno(): output, self.child.errors.fileno(): errors}
        self.child.allow(seconds)
        try:
            self.child.input.write(os.fsencode("\t".join(chain)) + b"\n")
        except OSError:
            return None
        while unfinished:
            if self.child.is_over and self.child.status is None:
                return Answer({}, is_refusal=True, timed_out=True)
            ready = select.select(list(unfinished), [], [], _SECONDS_BETWEEN_LOOKS)[0]
            if self.child.status is not None:
                return None
            for pipe in ready:
                unfinished[pipe] += (chunk := os.read(pipe, _LARGEST_PIPE))
                if not chunk or len(unfinished[pipe]) > _LONGEST_OUTPUT:
                    return None
                if end in unfinished[pipe]:
                    del unfinished[pipe]
        printed, _, status = bytes(output).partition(end)[0].rpartition(b"\n")
        said = bytes(errors).partition(end)[0]
        return answer_of((int(status != b"exited 0"), printed, said), self._environment)

    def close(self) -> None:
        self.child.end()
