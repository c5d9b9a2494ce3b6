"""Loads the modules in a Slurm job, and inspects them in a job array. Each task runs this module on its shard."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack

from ..errors import UsageError
from ..host.children import output_of
from ..host.files import read_text
from ..host.processes import run_interruptibly
from ..host.redaction import redacted
from .cache import Cache, read_whole, write_whole
from .inspection import Inspection, Task, across_partitions, not_audited
from .listing import Listing
from .module import Module, Options
from .workers import inspected

_OF_A_JOB = re.compile(r"SLURM\w+|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|TMPDIR")
_ASK_FOR_GPUS = ("SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_SOCKET", "SBATCH_GPUS_PER_TASK")
_MODULES_IN_A_SHARD = 100
_MOST_SHARDS = 1000  # Slurm's default limit on an array


def listed_by_slurm(globs: Sequence[str], options: Options, store: Cache) -> list[Module]:
    with tempfile.TemporaryDirectory(prefix="slurm-", dir=store.folder) as folder:
        write_whole(f"{folder}/0.listing", (list(globs), options))
        _run_arrays({folder: _placement(next(iter(options.partitions), ""), wants_gpu=False)}, 1)
        os.listdir(folder)  # NFS then sees the files that the node has made
        answer = read_whole(f"{folder}/0.result")
        if not isinstance(answer, list):
            raise UsageError(answer or f"the Slurm job that loads the modules gave no result: {_last_words(folder, 0)}")
    return answer


def _last_words(folder: str, number: int) -> str:
    return "; ".join(redacted(read_text(f"{folder}/{number}.log")).strip().splitlines()[-2:])


def inspected_by_slurm(
    tasks: Sequence[Task], options: Options, store: Cache, shards: int | None
) -> Iterator[tuple[Task, Inspection]]:
    """Passes the work and the results through the cache directory, which the nodes must therefore see."""
    count = min(shards or -(-len(tasks) // _MODULES_IN_A_SHARD), len(tasks), _MOST_SHARDS)
    parts = [tasks[len(tasks) * number // count : len(tasks) * (number + 1) // count] for number in range(count)]
    if not parts:
        return
    with ExitStack() as cleanup:
        folders = {
            name: cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir=store.folder))
            for name in options.partitions or [""]
        }
        for folder in folders.values():
            for number, part in enumerate(parts):
                write_whole(f"{folder}/{number}.work", (list(part), options))
        _run_arrays({folder: _placement(name, options.verify) for name, folder in folders.items()}, count)
        for number, part in enumerate(parts):
            results = {name: _results(folder, number, len(part)) for name, folder in folders.items()}
            for index, task in enumerate(part):
                own = {name: result[index] for name, result in results.items()}
                yield task, across_partitions(own) if options.partitions else own[""]


def _results(folder: str, number: int, size: int) -> list[Inspection]:
    os.listdir(folder)  # NFS then sees the files that the nodes have made
    failure = not_audited(f"shard {number} of the Slurm job gave no result", _last_words(folder, number))
    return read_whole(f"{folder}/{number}.result") or [failure] * size


def _placement(partition: str, wants_gpu: bool) -> list[str]:
    """Returns sbatch's options for a partition. Exercises get one GPU there, unless the site asks for its own."""
    if not partition:
        return []
    option, resources = (
        f"--partition={partition}",
        output_of(["sinfo", "-h", "--format=%G", f"--partition={partition}"]),
    )
    if resources and "gpu:" not in resources:  # a request that is meant for the other partitions would be refused
        return [option, "--gres=none"] if "gpu" in os.environ.get("SBATCH_GRES", "") else [option]
    is_stated = "gpu" in os.environ.get("SBATCH_GRES", "") or any(map(os.environ.get, _ASK_FOR_GPUS))
    gres = ",".join(filter(None, [os.environ.get("SBATCH_GRES"), "gpu:1"]))
    return [option, f"--gres={gres}"] if resources and wants_gpu and not is_stated else [option]


def _run_arrays(placements: Mapping[str, Sequence[str]], count: int) -> None:
    """Runs one job array for each directory, side by side, so that the queues are waited for only once."""
    if shutil.which("sbatch") is None:
        raise UsageError("--slurm needs sbatch, which is not on PATH")
    with ThreadPoolExecutor(len(placements)) as waiters:
        try:
            for waiter in as_completed([waiters.submit(_run_array, *pair, count) for pair in placements.items()]):
                waiter.result()
        except BaseException:
            for folder in placements:
                subprocess.run(["scancel", f"--name={_job_name(folder)}"], capture_output=True)
            raise


def _job_name(folder: str) -> str:
    return f"torchhooks-{os.path.basename(folder)}"


def _run_array(folder: str, placement: Sequence[str], count: int) -> None:
    path = [os.path.abspath(f"{__file__}/../../.."), *filter(os.path.isabs, sys.path)]
    program = f"import sys; sys.path += {path!a}; from {__name__} import run_shard; sys.exit(run_shard({folder!a}))"
    command = ["sbatch", "--wait", "--parsable", f"--array=0-{count - 1}", f"--job-name={_job_name(folder)}"]
    command += [f"--chdir={folder}", *placement]
    script = shlex.join([sys.executable, "-c", program])
    # This Python may come from a module, and then needs the environment whatever SBATCH_EXPORT says.
    command += ["--export=ALL", f"--output={folder.replace('%', '%%')}/%a.log", f"--wrap=exec {script}"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if not result.stdout.strip():
        raise UsageError(f"Slurm refuses the job: {' '.join(redacted(result.stderr).split())}")


def run_shard(folder: str) -> int:
    with tempfile.TemporaryDirectory(prefix="torchhooks-") as tempfile.tempdir:
        return run_interruptibly(lambda: _audit_shard(folder))


def _in_this_job(module: Module) -> Module:
    """Replaces the variables of the job that loaded the module, which had other GPUs, with those of this one."""
    kept = {name: value for name, value in module.environment.items() if not _OF_A_JOB.fullmatch(name)}
    own = {name: value for name, value in os.environ.items() if _OF_A_JOB.fullmatch(name)}
    return module._replace(environment={**kept, **own})


def _audit_shard(folder: str) -> int:
    number, jobs = os.environ["SLURM_ARRAY_TASK_ID"], int(os.environ.get("SLURM_CPUS_ON_NODE", "1"))
    if listing := read_whole(f"{folder}/{number}.listing"):
        globs, options = listing
        try:
            answer: object = Listing(os.environ, options, jobs, lambda *_: None).selected_modules(globs)
        except UsageError as error:
            answer = str(error)
        write_whole(f"{folder}/0.result", answer)
        return 0
    tasks, options = read_whole(f"{folder}/{number}.work")
    if options.confirm:
        tasks = [task._replace(module=_in_this_job(task.module)) for task in tasks]
    # This cache goes with the job's directory, so that one node's results never stand for another's.
    results = inspected(tasks, options, Cache(folder), jobs)
    write_whole(f"{folder}/{number}.result", [inspection for _, inspection in results])
    return 0
