"""Inspects modules in processes side by side, and takes from the cache those that have not changed."""

import gc
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache, lru_cache, partial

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
    """Inspects in parallel. If a worker is killed, the rest runs in one worker, to find the module that kills it."""
    this_torchhooks()
    done = 0
    while done < len(tasks):
        # Without gc.freeze, each worker's collector would copy the parent's memory, page by page.
        pool = ProcessPoolExecutor(min(jobs, len(tasks)), multiprocessing.get_context("fork"), gc.freeze)
        try:
            for inspection in pool.map(partial(_work, options, store), tasks[done:]):
                yield tasks[done], inspection
                done += 1
            pool.shutdown()
        except BrokenProcessPool:
            if jobs == 1:
                yield tasks[done], not_audited("the process that audited it was killed")
                done += 1
            jobs = 1
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
