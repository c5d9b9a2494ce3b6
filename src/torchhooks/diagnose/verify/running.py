"""Runs exercises in the user's Python, through child.py, and collects how each one ended."""

from __future__ import annotations

import os
import signal
import socket
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...auditing.trial.confinement import confined_environment, outermost
from ...auditing.trial.launch import SECONDS_BETWEEN_LOOKS, Records, launch, scratch_directory
from ...auditing.trial.outcome import death_of
from ...host.children import Child
from ...host.files import read_text
from ...host.redaction import redacted
from ...settings.layers import Settings
from ..doctor.caches import real_caches, stand_ins
from .exercises import Exercise

_MOST_AT_ONCE, _MOST_THREADS = 8, 4
_PROGRAM = os.path.join(os.path.dirname(__file__), "child.py")
_TIME_IS_UP = signal.SIGRTMAX  # makes a step print its stack and die; packages have uses of their own for SIGALRM
_SECONDS_TO_DIE = 1
_LEAST_SPACE = 1 << 16
_SWITCHES = {
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",  # they take 150 MB and five seconds
    "USE_PYTORCH_KERNEL_CACHE": "0",  # so that NVRTC really runs
    "CUDA_CACHE_DISABLE": "1",
    "CCACHE_DISABLE": "1",
}


@dataclass(frozen=True)
class Stack:
    """The software to exercise, and the circumstances."""

    python: str
    environment: Mapping[str, str]
    settings: Settings
    places: Mapping[str, str]  # the directory or file of each package that is installed
    folders: Sequence[str] = ()  # directories to add to sys.path
    # In a build or for `site`: the trees to protect. The caches are then not judged, as they are no user's.
    read_only: Sequence[str] = ()


class Device(NamedTuple):
    device: str  # as torch names it
    name: str = "CPU"
    target: str = ""  # 9.0 or gfx90a
    is_first: bool = True  # of its model; the others get only the exercises that compile nothing


CPU = Device("cpu")


@dataclass(frozen=True)
class Result:
    status: str = "unchecked"  # or ok, failed, skipped
    seconds: float = 0.0
    said: str = ""  # the exception, or the reason for skipping
    output: str = ""  # all that was printed, and then the traceback
    death: str = ""  # such as SIGILL
    is_late: bool = False  # it was ended because its time ran out
    in_import: bool = False
    lacks_a_name: bool = False  # the exercise itself asked for a name that this release does not have
    answer: Any = None


@dataclass
class Run:
    torch: Result  # of its import
    gpu_start: Result
    gpus: list[Device]
    results: list[tuple[Exercise, Device, Result]] = field(default_factory=list)

    @property
    def models(self) -> list[Device]:
        return [gpu for gpu in self.gpus if gpu.is_first]

    @property
    def back_end(self) -> str:
        return str(self.torch.answer["back_end"]) if self.torch.answer else ""


def run_exercises(stack: Stack, exercises: Sequence[Exercise], on_loopback: bool = True) -> Run:
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(scratch_directory("verify"))
        caches = real_caches(stack.environment)
        if stack.read_only:
            used = {name: f"{scratch}/{name}" for name in caches}
        else:
            used = cleanup.enter_context(stand_ins(caches))
        # Several lanes with a thread for each core would exceed a login node's limit on processes.
        threads = {"OMP_NUM_THREADS": str(min(len(os.sched_getaffinity(0)), _MOST_THREADS))}
        environment = {**threads, **confined_environment(stack.environment, scratch), **used, **_SWITCHES}
        if on_loopback:
            environment.update(_loopback(environment))
        records = Records(scratch)
        with launch(stack.python, _PROGRAM, _plan(stack, exercises, scratch), scratch, environment) as child:
            late = _keep_time(child, records, stack.settings.trial_seconds)
            status = child.status
        records.read_new()
        last_records = {event["stem"]: event for event in records.events}
        _require_space(scratch)
        real_names = {} if stack.read_only else {used[name]: path for name, path in caches.items()}
        results = {
            stem: _result(record, stem in late, f"{scratch}/{stem}.out", real_names, stack.environment)
            for stem, record in last_records.items()
        }
    torch = results.get("torch", Result())
    if stack.places.get("torch") and torch.status == "unchecked" and status:
        torch = replace(torch, status="failed", death=death_of(status))
    return _collect(exercises, torch, results)


def _require_space(scratch: str) -> None:
    """Raises OSError if the directory is full, in which case a step may have failed, or lost its record, for that."""
    with suppress(FileNotFoundError), open(f"{scratch}/space", "wb") as file:  # a package may empty its TMPDIR
        file.write(os.urandom(_LEAST_SPACE))


def _keep_time(child: Child, records: Records, seconds_between_steps: float) -> set[str]:
    """Waits for the child, and ends each step that overruns its limit. Returns the stems of those steps."""
    running: dict[str, tuple[int, float]] = {}  # the process and the deadline of each step
    late: set[str] = set()
    child.allow(seconds_between_steps)
    while not child.is_over:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        events, now = records.read_new(), time.monotonic()
        for event in events:
            running.pop(event["stem"], None)
            if event["status"] == "running":
                running[event["stem"]] = event["process"], now + event["limit"]
        for stem in [stem for stem, (_, deadline) in running.items() if now > deadline]:
            process, _ = running.pop(stem)
            if stem in late:
                child.signal_descendant(process, signal.SIGKILL)
            elif child.signal_descendant(process, _TIME_IS_UP):
                late.add(stem)
                running[stem] = process, now + _SECONDS_TO_DIE
        if events or running:
            child.allow(seconds_between_steps)
    return late


def _loopback(environment: Mapping[str, str]) -> dict[str, str]:
    """Keeps collectives on loopback. A setting that names no interface stays, since it fails before it connects."""
    present = [name for _, name in socket.if_nameindex()]
    gloo, nccl = (environment.get(f"{name}_SOCKET_IFNAME", "") for name in ("GLOO", "NCCL"))
    wanted = nccl.lstrip("=").split(",")
    fits_nccl = any(name in wanted if nccl[:1] == "=" else name.startswith(tuple(wanted)) for name in present)
    return {
        "GLOO_SOCKET_IFNAME": next((name for name in gloo.split(",") if name and name not in present), "lo"),
        "NCCL_SOCKET_IFNAME": "lo" if fits_nccl or nccl[:1] == "^" else nccl,
    }


def _plan(stack: Stack, exercises: Sequence[Exercise], scratch: str) -> dict[str, object]:
    steps = []
    for number, exercise in enumerate(exercises):
        with open(f"{scratch}/exercise_{number}.py", "w", encoding="utf-8") as file:  # Triton reads a kernel's source
            file.write(exercise.code)
        steps.append({**exercise._asdict(), "file": file.name, "seconds": exercise.seconds(stack.settings)})
    names = {
        "cuda_cc": list(map(str, stack.settings.cuda_cc)),
        "amdgpu": list(map(str, stack.settings.amdgpu)),
        "seconds": stack.settings.trial_seconds,
        # A socket's path has a limit, which the scratch directory's name must not be the one to break.
        "socket_folder": "/proc/self/cwd" if stack.read_only else tempfile.gettempdir(),
    }
    return {
        "exercises": steps,
        "names": names,
        "folders": list(stack.folders),
        "has_torch": bool(stack.places.get("torch")),
        "seconds": stack.settings.trial_seconds,
        "at_once": min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE),
        "read_only": outermost(stack.read_only),
        "time_is_up": _TIME_IS_UP,
    }


def _collect(exercises: Sequence[Exercise], torch: Result, results: Mapping[str, Result]) -> Run:
    gpu_start = results.get("gpus", Result())
    gpus = [Device(**gpu) for gpu in gpu_start.answer or ()]
    run = Run(torch, gpu_start, gpus)
    for number, exercise in enumerate(exercises):
        for device in (CPU, *gpus):
            if ("cpu" if device == CPU else "gpu") in exercise.devices and (device.is_first or not exercise.compiles):
                start = f"{number}-{device.device.replace(':', '')}-"
                ranks = [results[stem] for stem in sorted(results) if stem.startswith(start)] or [Result()]
                run.results.append((exercise, device, max(ranks, key=lambda rank: rank.status == "failed")))
    return run


def _result(
    record: Mapping[str, Any], is_late: bool, output: str, real_names: Mapping[str, str], environment: Mapping[str, str]
) -> Result:
    def as_the_user_sees_it(text: str) -> str:
        for stand_in, real in real_names.items():
            text = text.replace(stand_in, real)
        return redacted(text, environment)

    return Result(
        "failed" if is_late else record["status"].replace("running", "unchecked"),
        round(record.get("seconds", 0.0), 3),
        as_the_user_sees_it(record.get("said", "")),
        as_the_user_sees_it(f"{read_text(output)}\n{record.get('traceback', '')}"),
        death_of(record["death"]) if "death" in record else "",
        is_late,
        record.get("in_import", False),
        record.get("lacks_a_name", False),
        record.get("answer"),
    )
