"""The program that runs the exercises in the user's Python. It may import only that Python's standard library.

The first process imports torch and never touches a GPU. Each lane of exercises runs in a fork of it, so a crash or a
hang costs one exercise. Each step has a name, its stem. The last record with that stem is its result, and STEM.out
has what it printed. running.py keeps the time limits.
"""

from __future__ import annotations

import faulthandler
import json
import os
import runpy
import signal
import sys
import time
import traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

TOLERANCE = 0.02  # of the largest expected value; GPUs convolve in reduced precision by default


class Skipped(Exception):
    pass


def skip(reason: str) -> None:
    raise Skipped(reason)


def check(actual: Any, expected: Any) -> None:
    """Raises AssertionError unless two tensors, or a tensor and a list, hold nearly the same values."""
    torch = sys.modules["torch"]
    actual, expected = (torch.as_tensor(value).detach().cpu().to(torch.complex128) for value in (actual, expected))
    if actual.shape != expected.shape:
        raise AssertionError(f"a wrong value: its shape is {tuple(actual.shape)}, not {tuple(expected.shape)}")
    error, largest = float((actual - expected).abs().max()), float(expected.abs().max())
    if not error <= TOLERANCE * largest:
        raise AssertionError(f"a wrong value: it is off by {error:.3g}, where the largest is {largest:.3g}")


def write(stem: str, result: dict[str, object]) -> None:
    with open(f"{SCRATCH}/records", "ab", buffering=0) as records:  # one write, so that lanes do not mix their lines
        records.write(json.dumps({**result, "stem": stem}).encode() + b"\n")


def read(stem: str) -> dict[str, Any]:
    with open(f"{SCRATCH}/records") as records:
        lines = [line for line in records if line.endswith(f'"stem": "{stem}"}}\n')]
    return json.loads(lines[-1]) if lines else {}


def attempt(stem: str, seconds: int, work: Callable[[], object]) -> bool:
    """Runs `work` with its output in a file of its own. Records how long it may take, and then how it ended."""
    output = os.open(f"{SCRATCH}/{stem}.out", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable(2, all_threads=False)
    faulthandler.register(PLAN["time_is_up"], 2, all_threads=False, chain=True)
    write(stem, {"status": "running", "process": os.getpid(), "limit": seconds})
    result: dict[str, object] = {"status": "ok"}
    began = time.monotonic()
    try:
        result["answer"] = work()
    except Skipped as reason:
        result = {"status": "skipped", "said": str(reason)}
    except BaseException as error:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        lacks_a_name = isinstance(error, (AttributeError, ModuleNotFoundError)) or "cannot import name" in str(error)
        result = {
            "status": "failed",
            "said": f"{type(error).__name__}: {str(error).strip()[:2000]}",
            "traceback": traceback.format_exc(),
            "lacks_a_name": lacks_a_name and files[-1].startswith(SCRATCH),
        }
    sys.stdout.flush()
    sys.stderr.flush()
    write(stem, {**result, "seconds": time.monotonic() - began})
    return result["status"] == "ok"


def start(work: Callable[[], object]) -> int:
    process = os.fork()
    if process == 0:
        try:
            work()
        finally:
            os._exit(0)
    return process


def note_death(stem: str, status: int) -> None:
    if read(stem).get("status", "running") == "running":
        write(stem, {"status": "failed", "death": -os.WTERMSIG(status) or os.WEXITSTATUS(status)})


def describe_gpus() -> list[dict[str, object]]:
    """Returns the GPUs that torch can use. The exception says why there is none."""
    torch = sys.modules["torch"]
    torch.cuda.init()
    gpus: list[dict[str, object]] = []
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        # A ROCm torch 2.1 may not tell the target.
        target = getattr(gpu, "gcnArchName", "") if torch.version.hip else f"{gpu.major}.{gpu.minor}"
        is_first = all(other["name"] != gpu.name for other in gpus)
        name = gpu.name if is_first else f"{gpu.name} (cuda:{index})"
        gpus.append({"device": f"cuda:{index}", "name": name, "target": target, "is_first": is_first})
    return gpus


def import_torch() -> dict[str, object]:
    torch = __import__("torch")
    version = getattr(torch, "version", None)
    back_end = "hip" if getattr(version, "hip", None) else "cuda" if getattr(version, "cuda", None) else ""
    return {"version": str(getattr(torch, "__version__", "")), "back_end": back_end}


def exercise(step: dict[str, Any]) -> None:
    os.makedirs(f"{SCRATCH}/{step['stem']}")
    os.chdir(f"{SCRATCH}/{step['stem']}")
    names = {"check": check, "skip": skip, "torch": sys.modules.get("torch"), **PLAN["names"], **step["names"]}
    if hasattr(names["torch"], "manual_seed"):
        names["torch"].manual_seed(0)
    runpy.run_path(step["file"], names)


def run_lane(package: str, steps: list[dict[str, Any]]) -> None:
    """Runs the steps until one fails, because a failure may spoil the process for the next one."""
    if not attempt(steps[0]["stem"], PLAN["seconds"], lambda: bool(__import__(package))):
        write(steps[0]["stem"], {**read(steps[0]["stem"]), "in_import": True})
        return
    for step in steps:
        attempt(step["stem"], step["seconds"], lambda step=step: exercise(step))  # type: ignore[misc]
        if read(step["stem"])["status"] == "failed":
            return


def lanes_on(device: str, gpus: int, is_first: bool = True) -> list[list[list[dict[str, Any]]]]:
    """Returns groups of lanes. The lanes of one group are the ranks of a collective, so they must start together."""
    groups: dict[object, list[list[dict[str, Any]]]] = {}
    for number, step in enumerate(PLAN["exercises"]):
        if ("cpu" if device == "cpu" else "gpu") not in step["devices"] or (step["compiles"] and not is_first):
            continue
        stem = f"{number}-{device.replace(':', '')}"
        ranks = step["ranks"] if device == "cpu" else min(step["ranks"], gpus)  # NCCL takes one rank for each GPU
        is_alone = step["compiles"] or step["ranks"] > 1
        group = groups.setdefault(number if is_alone else step["package"], [[] for _ in range(ranks)])
        for rank, lane in enumerate(group):
            own = device if device == "cpu" else f"cuda:{(int(device[5:]) + rank) % gpus}"
            names = {"device": own, "rank": rank, "ranks": ranks, "rendezvous": f"file://{SCRATCH}/{stem}.store"}
            lane.append({**step, "stem": f"{stem}-{rank}", "names": {**names, **step["names"]}})
    return list(groups.values())


def gpus_of(lanes: Iterable[list[dict[str, Any]]]) -> set[str]:
    return {lane[0]["names"]["device"] for lane in lanes} - {"cpu"}


def run_groups(waiting: list[list[list[dict[str, Any]]]]) -> None:
    waiting.sort(key=lambda group: group[0][0]["compiles"])  # these take longest, so they start first
    running: dict[int, tuple[list[dict[str, Any]], list[int]]] = {}
    while waiting or running:
        while len(running) < PLAN["at_once"]:
            # A GPU in exclusive mode takes one process at a time.
            busy = gpus_of(lane for lane, _ in running.values())
            ready = [group for group in waiting if busy.isdisjoint(gpus_of(group))]
            if not ready:
                break
            waiting.remove(ready[-1])
            peers: list[int] = []
            for lane in ready[-1]:
                peers.append(start(lambda lane=lane: run_lane(lane[0]["package"], lane)))  # type: ignore[misc]
                running[peers[-1]] = lane, peers
        process, status = os.wait()
        lane, peers = running.pop(process, ([], []))
        begun = [step for step in lane if read(step["stem"])] or lane[:1]
        if not begun:
            continue
        note_death(begun[-1]["stem"], status)
        last = read(begun[-1]["stem"])
        if last["status"] == "failed":
            for peer in filter(running.__contains__, peers):  # they would wait for this rank
                os.kill(peer, signal.SIGKILL)
                del running[peer]
        if len(begun) < len(lane) and not last.get("in_import"):
            waiting.append([lane[len(begun) :]])


def main() -> None:
    sys.path[:] = [*(folder for folder in PLAN["folders"] if folder not in sys.path), *sys.path]
    del sys.argv[1:]
    if PLAN["has_torch"] and not attempt("torch", PLAN["seconds"], import_torch):
        return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # an import may have set it to be ignored
    if PLAN["has_torch"] and read("torch")["answer"]["back_end"]:
        note_death("gpus", os.waitpid(start(lambda: attempt("gpus", PLAN["seconds"], describe_gpus)), 0)[1])
    gpus = read("gpus").get("answer") or []
    on_gpus = [group for gpu in gpus for group in lanes_on(gpu["device"], len(gpus), gpu["is_first"])]
    run_groups(lanes_on("cpu", 0) + on_gpus)


if __name__ == "__main__":
    sys.path[:] = filter(None, sys.path)
    SCRATCH = os.path.realpath(sys.argv[1])
    with open(f"{SCRATCH}/plan.json") as file:
        PLAN = json.load(file)
    main()
    os._exit(0)
