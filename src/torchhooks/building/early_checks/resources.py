"""Checks that the job has the room, the memory and the time that its builds will need."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...findings.fault import Fault
from ...findings.remedy import Advice
from ...findings.severity import Grade
from ...findings.wording.phrases import abridged, duration, size
from ...host import limits
from ...host.python.distributions import normal_name
from ...knowledge import table
from ..description import Job
from ..history import Histories, History

_GIGABYTE = 1 << 30
_FOR_TEMPORARY_FILES = 32 << 20  # for each job: a compiler's assembly, or nvcc's intermediate files


class NoRoomAtAll(NamedTuple):
    folder: str


class LittleRoom(NamedTuple):
    folder: str


class LittleMemory(NamedTuple):
    package: str


class LittleTime(NamedTuple):
    packages: str


class _Need(NamedTuple):
    job: Job
    known: History
    row: Mapping[str, float]

    def bytes_for(self, what: str) -> int:
        return int(getattr(self.known, f"{what}_bytes") or self.row.get(f"{what}_gigabytes", 0) * _GIGABYTE)

    @property
    def seconds(self) -> float:
        """An earlier build's time, less what more jobs can save at best; or else the least that the table knows."""
        if self.known.seconds and self.known.had_tests <= self.job.has_tests:
            return self.known.seconds * min(1, self.known.jobs / self.job.jobs)
        hours = self.row.get("processor_hours", 0) / self.job.jobs
        return 3600 * (hours + (self.row.get("test_hours", 0) if self.job.has_tests else 0))


def check_resources(jobs: Sequence[Job], histories: Histories) -> list[Fault]:
    """The jobs are the builds of one run, in their order."""
    needs = [_Need(job, histories.of(job.name), table("resources").get(normal_name(job.name), {})) for job in jobs]
    memory = [fault for need in needs for fault in _memory(need)]
    return [*_room(needs), *memory, *_time([need for need in needs if not need.job.is_resumed])]


def _room(needs: Sequence[_Need]) -> Iterator[Fault]:
    wanted: dict[int, dict[str, tuple[str, int]]] = {}  # for each file system and purpose, a directory and the bytes

    def want(purpose: str, folder: str, amount: int, adds_up: bool = False) -> None:
        folder = limits.nearest_folder(folder)
        purposes = wanted.setdefault(limits.device_of(folder), {})
        before = purposes.get(purpose, ("", 0))[1]
        purposes[purpose] = (folder, before + amount if adds_up else max(before, amount))

    for need in needs:
        job = need.job
        want("build", job.build_folder, 0 if job.is_resumed else need.bytes_for("build"))
        want("temporary", job.temporary_folder, _FOR_TEMPORARY_FILES * job.jobs if need.row else 0)
        if job.prefix:
            want("install", job.prefix, need.bytes_for("install"), adds_up=True)
        if job.has_tests and "shared_memory_gigabytes" in need.row:
            want("shared memory", "/dev/shm", int(need.row["shared_memory_gigabytes"] * _GIGABYTE))
    for purposes in wanted.values():
        (folder, _), total = next(iter(purposes.values())), sum(amount for _, amount in purposes.values())
        facts = {"purposes": abridged(list(purposes)), "needed": size(total)}
        # Only a tool's build directory is sure to be used as it is: an old installation, say, may still make room.
        if (said := limits.refusal_to_write(folder)) and "build" in purposes and needs[0].job.prefix:
            yield Fault("disk-full", NoRoomAtAll(folder), facts={**facts, "said": said}, grade=Grade.SEEN)
        elif said or (total and (said := limits.shortage_of_room(folder, total))):
            facts = {**facts, "needed": size(total) if total else "", "said": said}
            yield Fault("disk-full", LittleRoom(folder), facts=facts, grade=Grade.GUESSED)


def _memory(need: _Need) -> Iterator[Fault]:
    job, limit = need.job, limits.memory()
    if limits.is_in_memory(limits.nearest_folder(job.build_folder)):
        limit -= need.bytes_for("build")
    peak = need.known.peak_memory or int(need.row.get("peak_memory_gigabytes", 0) * _GIGABYTE)
    each = peak // 2  # few compilers are at their peak together
    jobs = min(job.jobs, need.known.most_jobs or job.jobs)
    if peak > limit or each * jobs > limit:
        fitting = max(limit, 0) // each
        facts = {"jobs": jobs, "peak": size(peak), "limit": size(max(limit, 0)), "fitting": fitting}
        remedy = Advice("one_is_too_many" if peak > limit else "advice")
        yield Fault("out-of-memory", LittleMemory(job.name), (remedy,), facts=facts, grade=Grade.GUESSED)


def _time(needs: Sequence[_Need]) -> Iterator[Fault]:
    total = sum(need.seconds for need in needs)
    left = limits.seconds_left(needs[0].job.environment) if total else None
    if left is not None and total > left:
        cause = LittleTime(abridged([need.job.name for need in needs if need.seconds]))
        facts = {"needed": duration(total), "left": duration(left)}
        yield Fault("job-environment", cause, facts=facts, grade=Grade.GUESSED)
