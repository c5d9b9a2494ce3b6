"""The room, the memory and the time that this job may use."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping

from .children import output_of
from .files import folders_above, read_stream
from .processes import libc

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_PROBE = 1 << 16


def nearest_folder(path: str) -> str:
    """Returns the directory itself or, if it does not exist yet, the nearest one above it that does."""
    path = os.path.realpath(path)
    return next(filter(os.path.isdir, [path, *folders_above(path)]), "/")


def device_of(folder: str) -> int:
    return os.stat(folder).st_dev


def is_in_memory(folder: str) -> bool:
    device = f"{os.major(device_of(folder))}:{os.minor(device_of(folder))}"
    return bool(re.search(rf"^\d+ \d+ {device} .* - tmpfs ", read_stream("/proc/self/mountinfo"), re.M))


def refusal_to_write(folder: str) -> str:
    """Writes a small file, and returns the reason if there is no room for it."""
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(os.urandom(_PROBE))
            os.fsync(file.fileno())  # a network file system reports a quota only now
    except OSError as error:
        return (error.strerror or "").lower() if error.errno in _NO_ROOM else ""
    return ""


def shortage_of_room(folder: str, needed: int) -> str:
    """Returns what keeps that many bytes from fitting. A user's quota shows only when the room is asked for."""
    free = shutil.disk_usage(folder).free
    if free < needed:
        return f"{free / (1 << 30):.2f} GB are free"
    if free < 2 * needed or is_in_memory(folder) or not libc():  # others must not run out while we hold it
        return ""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            # Unlike posix_fallocate, this never falls back to writing all of it.
            allocate = ctypes.CDLL(None, use_errno=True).fallocate
            has_failed = allocate(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(needed))
            return "a quota does not allow that" if has_failed and ctypes.get_errno() in _NO_ROOM else ""
    except OSError:
        return ""


def _cgroup_limits() -> Iterator[int]:
    for line in read_stream("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, name = (
            ("/sys/fs/cgroup/memory", "memory.limit_in_bytes") if controllers else ("/sys/fs/cgroup", "memory.max")
        )
        for group in (path, *folders_above(path), ""):
            if (text := read_stream(f"{top}{group}/{name}").strip()).isdigit():
                yield int(text)


def memory() -> int:
    """Returns the bytes that the node has or, if that is less, that the job's cgroup allows."""
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits()])


def seconds_left(environment: Mapping[str, str]) -> float | None:
    """Returns the time until Slurm ends this job, if it does."""
    if (end := environment.get("SLURM_JOB_END_TIME", "")).isdigit() and int(end) > time.time():
        return int(end) - time.time()
    job = environment.get("SLURM_JOB_ID", "")
    said = output_of(["squeue", "--noheader", "--format=%L", f"--jobs={job}"], environment) if job.isdigit() else ""
    left = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", said.strip())
    return sum(int(part or 0) * unit for part, unit in zip(left.groups(), (86400, 3600, 60, 1))) if left else None
