"""Lets the ranks that srun, mpiexec or torchrun has started exchange JSON, with no need for a torch that works.

torch's store would not do. A rank whose torch does not import is what most needs reporting, and if that were rank 0
there would be no store at all. Of the launchers only torchrun has a store, and its client is torch too; those of srun
and mpiexec are reached through a PMI library that differs from site to site. The collective uses torch's store.
"""

from __future__ import annotations

import hashlib
import ipaddress
import json
import os
import re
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
_LOOPBACK = "127.0.0.1"


class Launch(NamedTuple):
    rank: int
    ranks: int
    leader: str  # the host of rank 0
    job: str  # the same on all ranks, and different for each launch
    local_rank: int = 0


def launch_in(environment: Mapping[str, str]) -> Launch | None:
    """Returns None for a single process, as in a batch script or an interactive shell."""
    # torchrun and mpiexec may have been started by srun, whose variables then describe them and not their ranks.
    for launcher in (_of_torchrun, _of_open_mpi, _of_mpich, _of_srun):
        with suppress(KeyError, ValueError):
            launch = launcher(environment)
            return launch if launch.ranks > 1 else None
    return None


def _of_torchrun(environment: Mapping[str, str]) -> Launch:
    rank, ranks, get = int(environment["RANK"]), int(environment["WORLD_SIZE"]), environment.get
    job = f"{environment['TORCHELASTIC_RUN_ID']} {get('MASTER_PORT')} {get('TORCHELASTIC_RESTART_COUNT')}"
    leader = _LOOPBACK if get("LOCAL_WORLD_SIZE") == str(ranks) else environment["MASTER_ADDR"]
    return Launch(rank, ranks, leader, job, int(get("LOCAL_RANK", 0)))


def _of_open_mpi(environment: Mapping[str, str]) -> Launch:
    names = (f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"))
    return _of_mpiexec(environment, *(int(environment[name]) for name in names))


def _of_mpich(environment: Mapping[str, str]) -> Launch:
    names = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
    return _of_mpiexec(environment, *(int(environment[name]) for name in names))


def _of_mpiexec(environment: Mapping[str, str], rank: int, ranks: int, local_rank: int, local_ranks: int) -> Launch:
    """mpiexec does not tell where rank 0 is. If the guess is wrong, the ranks report each other as unchecked."""
    get = environment.get
    leader = _LOOPBACK if local_ranks == ranks else get("MASTER_ADDR") or _first_host(get("SLURM_JOB_NODELIST", ""))
    job = f"{get('PMIX_NAMESPACE')} {get('SLURM_JOB_ID')} {os.getuid()} {ranks}"
    return Launch(rank, ranks, leader or os.uname().nodename, job, local_rank)


def _of_srun(environment: Mapping[str, str]) -> Launch:
    rank, ranks, get = int(environment["SLURM_PROCID"]), int(environment["SLURM_STEP_NUM_TASKS"]), environment.get
    # The tasks that are started from the shell of `srun --pty` inherit its variable, but not its terminal.
    if ranks < 2 or (get("SLURM_PTY_PORT") and _has_a_terminal()):
        return Launch(0, 1, _LOOPBACK, "")
    leader = _LOOPBACK if get("SLURM_STEP_NUM_NODES") == "1" else _first_host(environment["SLURM_STEP_NODELIST"])
    return Launch(rank, ranks, leader, f"{get('SLURM_JOB_ID')}.{get('SLURM_STEP_ID')}", int(get("SLURM_LOCALID", 0)))


def _has_a_terminal() -> bool:
    with suppress(OSError), open("/dev/tty"):
        return True
    return False


def _first_host(nodes: str) -> str:
    """Returns the address of the first node of a list such as gpu[03-07,09],cpu1. A container may lack scontrol."""
    name = re.sub(r"\[(\w+)[^\]]*\]", r"\1", nodes).partition(",")[0]
    address = name and re.search(r"\bNodeAddr=(\S+)", output_of(["scontrol", "show", "node", name]))
    return address[1] if address else name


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
