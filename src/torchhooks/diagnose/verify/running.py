"""Runs exercises in the user's Python, through child.py, and collects how each one ended."""

from __future__ import annotations

import glob
import json
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ...auditing.trial.confinement import confined_environment, confinement, outermost
from ...auditing.trial.outcome import death_of
from ...host.files import read_text
from ...host.redaction import redacted
from ...settings.layers import Settings
from ..doctor.caches import real_caches, stand_ins
from .exercises import Exercise

_MOST_AT_ONCE, _MOST_THREADS = 8, 4
_LONGEST_OUTPUT = 1 << 20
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


CPU = Device("cpu")


@dataclass(frozen=True)
class Result:
    status: str = "unchecked"  # or ok, failed, skipped
    seconds: float = 0.0
    said: str = ""  # the exception, or the reason for skipping
    output: str = ""  # all that was printed, and then the traceback
    death: str = ""  # such as SIGILL; SIGALRM means that the time ran out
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
    def back_end(self) -> str:
        return str(self.torch.answer["back_end"]) if self.torch.answer else ""


def run_exercises(stack: Stack, exercises: Sequence[Exercise], on_loopback: bool = True) -> Run:
    with ExitStack() as cleanup:
        scratch = os.path.realpath(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="torchhooks-verify-")))
        caches = real_caches(stack.environment)
        if stack.read_only:
            used = {name: f"{scratch}/{name}" for name in caches}
        else:
            used = cleanup.enter_context(stand_ins(caches))
        # Several lanes with a thread for each core would exceed a login node's limit on processes.
        threads = {"OMP_NUM_THREADS": str(min(len(os.sched_getaffinity(0)), _MOST_THREADS))}
        environment = {**threads, **confined_environment(stack.environment, scratch), **used, **_SWITCHES}
        _write_plan(stack, exercises, scratch)
        status = _run_child(stack, {**environment, **(_loopback(environment) if on_loopback else {})}, scratch)
        real_names = {} if stack.read_only else {used[name]: path for name, path in caches.items()}
        return _Records(scratch, real_names, stack.environment).collect(exercises, status)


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


def _write_plan(stack: Stack, exercises: Sequence[Exercise], scratch: str) -> None:
    steps = []
    for number, each in enumerate(exercises):
        with open(f"{scratch}/exercise_{number}.py", "w", encoding="utf-8") as file:  # Triton reads a kernel's source
            file.write(each.code)
        steps.append({**each._asdict(), "file": file.name, "seconds": each.seconds(stack.settings)})
    names = {
        "cuda_cc": list(map(str, stack.settings.cuda_cc)),
        "amdgpu": list(map(str, stack.settings.amdgpu)),
        "seconds": stack.settings.trial_seconds,
        # A socket's path has a limit, which the scratch directory's name must not be the one to break.
        "socket_folder": "/proc/self/cwd" if stack.read_only else tempfile.gettempdir(),
    }
    plan = {
        "exercises": steps,
        "names": names,
        "folders": list(stack.folders),
        "has_torch": bool(stack.places.get("torch")),
        "seconds": stack.settings.trial_seconds,
        "at_once": min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE),
    }
    with open(f"{scratch}/plan.json", "w") as file:
        json.dump(plan, file)


def _run_child(stack: Stack, environment: Mapping[str, str], scratch: str) -> int:
    """Returns the child's wait status. It needs no time limit here, because each of its steps sets an alarm."""
    program = read_text(os.path.join(os.path.dirname(__file__), "child.py"))
    with open(f"{scratch}/torch.out", "ab") as output:
        process = subprocess.Popen(
            [stack.python, "-B", "-c", program, scratch],
            env=environment,
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=confinement(outermost(stack.read_only), scratch),
        )
    try:
        code = process.wait()
    finally:
        _end_session(process.pid)
        process.wait()
    return -code if code < 0 else code << 8


def _end_session(leader: int) -> None:
    """Goes by the session, because ninja puts each compiler into a process group of its own."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if os.getsid(int(name)) == leader:
                os.kill(int(name), signal.SIGKILL)


class _Records:
    def __init__(self, scratch: str, real_names: Mapping[str, str], environment: Mapping[str, str]) -> None:
        self.scratch, self.real_names, self.environment = scratch, real_names, environment

    def collect(self, exercises: Sequence[Exercise], status: int) -> Run:
        torch, gpu_start = self._result("torch"), self._result("gpus")
        if torch.status == "unchecked" and status:
            torch = replace(torch, status="failed", death=death_of(status))
        gpus = [Device(each["device"], each["name"], each["target"]) for each in gpu_start.answer or ()]
        run = Run(torch, gpu_start, gpus)
        for number, exercise in enumerate(exercises):
            for device in [CPU] * ("cpu" in exercise.devices) + gpus * ("gpu" in exercise.devices):
                stem = f"{number}-{device.device.replace(':', '')}"
                paths = sorted(glob.glob(f"{glob.escape(self.scratch)}/{stem}-*.json"))
                ranks = [self._result(os.path.basename(path).removesuffix(".json")) for path in paths] or [Result()]
                run.results.append((exercise, device, next((one for one in ranks if one.status == "failed"), ranks[0])))
        return run

    def _result(self, stem: str) -> Result:
        record = json.loads(read_text(f"{self.scratch}/{stem}.json", _LONGEST_OUTPUT * 16) or "{}")
        printed = read_text(f"{self.scratch}/{stem}.out", _LONGEST_OUTPUT)
        return Result(
            "unchecked" if record.get("status", "running") == "running" else record["status"],
            round(record.get("seconds", 0.0), 3),
            self._as_the_user_sees_it(record.get("said", "")),
            self._as_the_user_sees_it(f"{printed}\n{record.get('traceback', '')}"),
            death_of(record["death"]) if "death" in record else "",
            record.get("in_import", False),
            record.get("lacks_a_name", False),
            record.get("answer"),
        )

    def _as_the_user_sees_it(self, text: str) -> str:
        for stand_in, real in self.real_names.items():
            text = text.replace(stand_in, real)
        return redacted(text, self.environment)
