"""Loads the modules of each partition in a Slurm job, and inspects them in a job array.

Each task runs this module on its shard.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from ..errors import UsageError
from ..host.children import Child, output_of
from ..host.files import read_text
from ..host.processes import run_interruptibly
from ..host.redaction import redacted
from .cache import Cache, read_whole, write_whole
from .inspection import Inspection, Task, across_partitions, not_audited, tasks_for
from .listing import Listing
from .module import Module, Options
from .partitions import joined, modules_in
from .workers import inspected

_OF_A_JOB = re.compile(r"SLURM\w+|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|TMPDIR")
_ASK_FOR_GPUS = ("SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_SOCKET", "SBATCH_GPUS_PER_TASK")
_MODULES_IN_A_SHARD = 100
_SECONDS_BETWEEN_LOOKS = 0.1
_MOST_SHARDS = 1000  # Slurm's default limit on an array


class Listed(NamedTuple):
    modules: Sequence[Module] = ()
    unmatched: Sequence[str] = ()  # the globs that select nothing there
    failure: str = ""


def listed_by_slurm(globs: Sequence[str], options: Options, store: Cache, setup: str | None) -> list[Module]:
    """Loads the modules in each partition. One that gives no answer is unchecked, unless none does."""
    with _job_folders(options, store) as folders:
        for folder in folders.values():
            write_whole(f"{folder}/0.listing", (list(globs), options, setup))
        _run_arrays({folder: (_placement(name, options.verify), 1) for name, folder in folders.items()})
        listings = {name: _listing(folder) for name, folder in folders.items()}
    if all(listing.failure for listing in listings.values()):
        raise UsageError(next(iter(listings.values())).failure)
    for glob in globs:
        if all(glob in listing.unmatched for listing in listings.values()):
            raise UsageError(f"no module matches {glob}")
    if not options.partitions:
        return list(listings[""].modules)
    return joined(
        {
            name: [Module(f"{name}: *", unchecked_because=listing.failure)] if listing.failure else listing.modules
            for name, listing in listings.items()
        }
    )


@contextmanager
def _job_folders(options: Options, store: Cache) -> Iterator[dict[str, str]]:
    """Gives each partition a directory for its work and results. It is in the cache, which the nodes must see."""
    with ExitStack() as cleanup:
        yield {
            name: cleanup.enter_context(tempfile.TemporaryDirectory(prefix="slurm-", dir=store.folder))
            for name in options.partitions or [""]
        }


def _result(folder: str, number: int) -> Any:
    os.listdir(folder)  # NFS then sees the files that the nodes have made
    return read_whole(f"{folder}/{number}.result")


def _listing(folder: str) -> Listed:
    failure = "the Slurm job that loads the modules gave no result"
    return _result(folder, 0) or Listed(failure=f"{failure}: {_last_words(read_text(f'{folder}/0.log'))}")


def _last_words(log: str) -> str:
    return "; ".join(redacted(log).strip().splitlines()[-2:])


def inspected_by_slurm(
    modules: Sequence[Module], options: Options, store: Cache, shards: int | None
) -> dict[str, Inspection]:
    """Audits each module in every partition that has it."""
    found: dict[str, dict[str, Inspection]] = {}
    with _job_folders(options, store) as folders:
        parts = {name: _in_shards(tasks_for(modules_in(name, modules)), shards) for name in folders}
        for name, folder in folders.items():
            for number, part in enumerate(parts[name]):
                write_whole(f"{folder}/{number}.work", (part, options))
        _run_arrays({folders[name]: (_placement(name, options.verify), len(own)) for name, own in parts.items() if own})
        for name, folder in folders.items():
            for number, part in enumerate(parts[name]):
                said = _last_words(read_text(f"{folder}/{number}.log"))
                failure = not_audited(f"shard {number} of the Slurm job gave no result", said)
                results = _result(folder, number) or {}
                for task in part:
                    found.setdefault(task.module.name, {})[name] = results.get(task.module.name, failure)
    return {name: across_partitions(own) if options.partitions else own[""] for name, own in found.items()}


def _in_shards(tasks: list[Task], wanted: int | None) -> list[list[Task]]:
    count = min(wanted or -(-len(tasks) // _MODULES_IN_A_SHARD), len(tasks), _MOST_SHARDS)
    return [tasks[len(tasks) * number // count : len(tasks) * (number + 1) // count] for number in range(count)]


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


def _run_arrays(arrays: Mapping[str, tuple[Sequence[str], int]]) -> None:
    """Runs one job array for each directory, side by side. Each has sbatch's options and its number of shards."""
    if shutil.which("sbatch") is None:
        raise UsageError("--slurm needs sbatch, which is not on PATH")
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with ExitStack() as cleanup:
        try:
            waiting = {}
            for folder, array in arrays.items():
                with open(f"{folder}/sbatch.log", "wb") as log:
                    waiting[folder] = subprocess.Popen(_submission(folder, *array), stderr=log, **streams)
                cleanup.enter_context(waiting[folder])
                cleanup.callback(waiting[folder].kill)
            while waiting:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                for folder in [folder for folder, sbatch in waiting.items() if sbatch.poll() is not None]:
                    if not waiting.pop(folder).communicate()[0].strip():
                        said = redacted(read_text(f"{folder}/sbatch.log"))
                        raise UsageError(f"Slurm refuses the job: {' '.join(said.split())}")
        except BaseException:
            cleanup.close()  # first, so that no job is submitted after the others are cancelled
            for folder in arrays:
                subprocess.run(["scancel", f"--name={_job_name(folder)}"], capture_output=True)
            raise


def _job_name(folder: str) -> str:
    return f"torchhooks-{os.path.basename(folder)}"


def _submission(folder: str, placement: Sequence[str], count: int) -> list[str]:
    path = [os.path.abspath(f"{__file__}/../../.."), *filter(os.path.isabs, sys.path)]
    program = f"import sys; sys.path += {path!a}; from {__name__} import run_shard; sys.exit(run_shard({folder!a}))"
    command = ["sbatch", "--wait", "--parsable", f"--array=0-{count - 1}", f"--job-name={_job_name(folder)}"]
    command += [f"--chdir={folder}", *placement]
    script = shlex.join([sys.executable, "-c", program])
    # This Python may come from a module, and then needs the environment whatever SBATCH_EXPORT says.
    return [*command, "--export=ALL", f"--output={folder.replace('%', '%%')}/%a.log", f"--wrap=exec {script}"]


def run_shard(folder: str) -> int:
    with tempfile.TemporaryDirectory(prefix="torchhooks-") as tempfile.tempdir:
        return run_interruptibly(lambda: _audit_shard(folder))


def _in_this_job(module: Module) -> Module:
    """Replaces the variables of the job that loaded the module, which had other GPUs, with those of this one."""
    kept = {name: value for name, value in module.environment.items() if not _OF_A_JOB.fullmatch(name)}
    own = {name: value for name, value in os.environ.items() if _OF_A_JOB.fullmatch(name)}
    return module._replace(environment={**kept, **own})


def _after(setup: str, seconds: float) -> dict[str, str]:
    """Returns the environment that the site's commands leave. They cannot disturb this Python, which already runs."""
    script = 'eval "$0" >&2 && exec /usr/bin/env -0'
    status, output, errors = Child(["bash", "-c", script, setup], None).finish(seconds)
    if status != 0 or not output:
        said = "it has not finished in time" if status is None else _last_words(errors.decode(errors="replace"))
        raise UsageError(f"--node-setup fails: {said or f'exit status {status}'}")
    return dict(entry.partition("=")[::2] for entry in os.fsdecode(output).split("\0") if entry)


def _list(globs: Sequence[str], options: Options, setup: str | None, jobs: int) -> Listed:
    try:
        environment = _after(setup, options.settings.trial_seconds) if setup else os.environ
        listing = Listing(environment, options, jobs, lambda *_: None)
        return Listed(listing.selected_modules(globs, must_match=False), listing.unmatched)
    except UsageError as error:
        return Listed(failure=str(error))


def _audit_shard(folder: str) -> int:
    number, jobs = os.environ["SLURM_ARRAY_TASK_ID"], int(os.environ.get("SLURM_CPUS_ON_NODE", "1"))
    if listing := read_whole(f"{folder}/{number}.listing"):
        globs, options, setup = listing
        write_whole(f"{folder}/0.result", _list(globs, options, setup, jobs))
        return 0
    tasks, options = read_whole(f"{folder}/{number}.work")
    if options.confirm:
        tasks = [task._replace(module=_in_this_job(task.module)) for task in tasks]
    # This cache goes with the job's directory, so that one node's results never stand for another's.
    results = inspected(tasks, options, Cache(folder), jobs)
    write_whole(f"{folder}/{number}.result", {task.module.name: inspection for task, inspection in results})
    return 0
