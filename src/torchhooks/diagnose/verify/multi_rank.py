"""Lets the ranks that srun or torchrun has started exchange JSON, with no need for a torch that works."""

from __future__ import annotations

import hashlib
import ipaddress
import json
import socket
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from io import BufferedRWPair
from typing import Any, NamedTuple

from ...host.children import output_of

_FIRST_PORT, _PORTS, _TRIED_PORTS = 20000, 12000, 8  # below the ports that the kernel hands out
_LONGEST_MESSAGE = 1 << 24
_SECONDS_TO_GREET = 5


class Launch(NamedTuple):
    rank: int
    ranks: int
    leader: str  # the host of rank 0
    job: str  # the same on all ranks, and different for each launch


def launch_in(environment: Mapping[str, str]) -> Launch | None:
    """Returns None for a single process, as in a batch script or an interactive shell."""
    get = environment.get
    with suppress(KeyError, ValueError, IndexError):
        if get("TORCHELASTIC_RUN_ID"):
            job = " ".join(
                get(name, "") for name in ("TORCHELASTIC_RUN_ID", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")
            )
            launch = Launch(int(environment["RANK"]), int(environment["WORLD_SIZE"]), environment["MASTER_ADDR"], job)
            is_one_node = get("LOCAL_WORLD_SIZE") == get("WORLD_SIZE")
        else:
            rank, ranks = int(environment["SLURM_PROCID"]), int(environment["SLURM_STEP_NUM_TASKS"])
            is_one_node = get("SLURM_STEP_NUM_NODES") == "1"
            if get("SLURM_PTY_PORT") or ranks < 2:
                return None
            hosts = (
                "-" if is_one_node else output_of(["scontrol", "show", "hostnames", environment["SLURM_STEP_NODELIST"]])
            )
            launch = Launch(rank, ranks, hosts.split()[0], f"{get('SLURM_JOB_ID')}.{get('SLURM_STEP_ID')}")
        if launch.ranks > 1:
            return launch._replace(leader="127.0.0.1") if is_one_node else launch
    return None


class Meeting:
    """Rank 0 listens on a port that follows from the job's name. A rank that is lost is left out."""

    def __init__(self, launch: Launch, seconds: float) -> None:
        self.launch = launch
        self._token = hashlib.sha256(launch.job.encode()).hexdigest()
        self._ports = [_FIRST_PORT + (int(self._token, 16) + step) % _PORTS for step in range(_TRIED_PORTS)]
        self._deadline = time.monotonic() + seconds
        self._peers: dict[int, tuple[socket.socket, BufferedRWPair]] = {}
        self._open = ExitStack()

    def __enter__(self) -> Meeting:
        with suppress(OSError):
            self._admit() if self.launch.rank == 0 else self._join()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._open.close()

    def gather(self, message: object, seconds: float) -> dict[int, Any]:
        """Returns to rank 0 the message of each rank that answers in time, and to any other rank only its own."""
        gathered, deadline = {self.launch.rank: message}, time.monotonic() + seconds
        for rank, (connection, stream) in list(self._peers.items()):
            try:
                connection.settimeout(max(deadline - time.monotonic(), 1))
                if self.launch.rank:
                    _send(stream, message)
                else:
                    gathered[rank] = _receive(stream)
            except (OSError, ValueError):
                del self._peers[rank]
        return dict(sorted(gathered.items()))

    def announce(self, message: object, seconds: float) -> Any:
        """Returns rank 0's message to every rank, or None to one that has lost rank 0."""
        for connection, stream in self._peers.values():
            with suppress(OSError, ValueError):
                connection.settimeout(seconds)
                if self.launch.rank:
                    return _receive(stream)
                _send(stream, message)
        return None if self.launch.rank else message

    def _greeted(self, connection: socket.socket) -> BufferedRWPair:
        self._open.enter_context(connection).settimeout(_SECONDS_TO_GREET)
        return self._open.enter_context(connection.makefile("rwb"))

    def _listen(self) -> socket.socket:
        host = ""
        with suppress(ValueError):
            host = self.launch.leader if ipaddress.ip_address(self.launch.leader).is_loopback else ""
        for port in self._ports[:-1]:
            with suppress(OSError):
                return socket.create_server((host, port), backlog=self.launch.ranks)
        return socket.create_server((host, self._ports[-1]), backlog=self.launch.ranks)

    def _admit(self) -> None:
        with self._listen() as server:
            while len(self._peers) < self.launch.ranks - 1:
                server.settimeout(max(self._deadline - time.monotonic(), 0.01))
                connection = server.accept()[0]
                with suppress(OSError, ValueError, TypeError):
                    stream = self._greeted(connection)
                    _send(stream, self._token[:32])
                    token, rank = _receive(stream)
                    if token == self._token[32:] and rank in range(1, self.launch.ranks):
                        self._peers[rank] = connection, stream

    def _join(self) -> None:
        while time.monotonic() < self._deadline:
            for port in self._ports:
                with suppress(OSError, ValueError):
                    connection = socket.create_connection((self.launch.leader, port), _SECONDS_TO_GREET)
                    stream = self._greeted(connection)
                    if _receive(stream) == self._token[:32]:  # nothing is sent to another program's port
                        _send(stream, [self._token[32:], self.launch.rank])
                        self._peers[0] = connection, stream
                        return
            time.sleep(0.2)


def _send(stream: BufferedRWPair, message: object) -> None:
    stream.write(json.dumps(message).encode() + b"\n")
    stream.flush()


def _receive(stream: BufferedRWPair) -> Any:
    return json.loads(stream.readline(_LONGEST_MESSAGE))
