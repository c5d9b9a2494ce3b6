"""Inspects modules in processes side by side, and takes from the cache those that have not changed."""

from __future__ import annotations

import gc
import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from multiprocessing.connection import wait
from typing import Any

from ..binary.loader.cpu import cpu_for
from ..binary.loader.files import ParseCache
from ..host.files import read_text
from .cache import Cache, digest, this_torchhooks
from .inspection import Inspection, Task, inspect, not_audited
from .module import Options
from .stamps import files_read, stamp

_LARGEST_PARSE_CACHE = 150 << 20  # for each process
_parse_cache = ParseCache()


@cache
def _this_machine() -> str:
    machine = os.uname().machine
    makers = [line for line in read_text("/proc/cpuinfo", 200).splitlines() if line.startswith("vendor_id")]
    return digest(machine, cpu_for(machine), makers, os.sysconf("SC_PAGE_SIZE"), os.getuid(), sorted(os.getgroups()))


def _cache_key(task: Task, options: Options) -> object:
    """Returns the cache key. A run for other GPUs or another image must not replace the nightly run's entry."""
    settings = options.settings
    return task.module.name, task.module.roots, settings.gpus, settings.driver, options.root, options.removed


def _fingerprint(task: Task, options: Options) -> str:
    module = task.module
    environment = sorted(module.environment.items())
    return digest(environment, module.may_be_absent, task.dependency_roots, options, _this_machine())


def remembered(tasks: Sequence[Task], options: Options, store: Cache) -> Iterator[tuple[Task, Inspection]]:
    """Yields the cached inspections that are still valid. With the trial there are none: imports can read anything."""
    if options.confirm:
        return
    stamp_of = lru_cache(maxsize=1 << 18)(stamp)  # most files are asked about many times
    for task in tasks:
        fingerprint, inputs, inspection = store.get(_cache_key(task, options)) or ("", {}, Inspection())
        if fingerprint == _fingerprint(task, options) and all(stamp_of(path) == was for path, was in inputs.items()):
            yield task, inspection


def _work(options: Options, store: Cache, task: Task) -> Inspection:
    global _parse_cache
    if _parse_cache.size > _LARGEST_PARSE_CACHE:
        _parse_cache = ParseCache()
        gc.collect()
    with files_read() as inputs:
        inspection = inspect(task, options, _parse_cache)
    if inspection.is_complete and not options.confirm:
        store.put(_cache_key(task, options), (_fingerprint(task, options), inputs, inspection))
    return inspection


def inspected(tasks: Sequence[Task], options: Options, store: Cache, jobs: int) -> Iterator[tuple[Task, Inspection]]:
    """Inspects in parallel, and yields in no certain order. A module whose worker is killed is tried again, alone."""
    this_torchhooks()
    work, again = partial(_work, options, store), []
    for task, inspection in _in_workers(work, tasks, jobs):
        if inspection is None:
            again.append(task)
        else:
            yield task, inspection
    for task, inspection in _in_workers(work, again, 1):
        yield task, inspection or not_audited("the process that audited it was killed")


def _in_workers(
    work: Callable[[Task], Inspection], tasks: Sequence[Task], jobs: int
) -> Iterator[tuple[Task, Inspection | None]]:
    """Each worker has a pipe of its own. ProcessPoolExecutor shares one, and waits for ever if a writer is killed."""
    context, waiting = multiprocessing.get_context("fork"), deque(range(len(tasks)))
    workers: dict[Any, Any] = {}  # by our end of the pipe
    given: dict[Any, int] = {}

    def serve(pipe: Any, ours: Any) -> None:
        gc.freeze()  # otherwise the collector would copy the parent's memory, page by page
        for other in (*workers, ours):
            other.close()
        with suppress(EOFError, ConnectionError):
            while True:
                pipe.send(work(tasks[pipe.recv()]))

    try:
        while waiting or given:
            while waiting and len(given) < jobs:
                pipe = next((pipe for pipe in workers if pipe not in given), None)
                if pipe is None:
                    pipe, theirs = context.Pipe()
                    with theirs:
                        worker = context.Process(target=serve, args=(theirs, pipe))
                        worker.start()
                    workers[pipe] = worker
                given[pipe] = waiting.popleft()
                with suppress(OSError):  # a dead worker shows below
                    pipe.send(given[pipe])
            for pipe in wait(list(given)):
                yield tasks[given.pop(pipe)], _received(pipe, workers)
    finally:
        for pipe, worker in workers.items():
            pipe.close()
            worker.kill()
            worker.join()


def _received(pipe: Any, workers: dict[Any, Any]) -> Any:
    """Returns a worker's result. If it has died, it is forgotten, and the result is None."""
    try:
        return pipe.recv()
    except (EOFError, OSError):
        pipe.close()
        workers.pop(pipe).join()
        return None
