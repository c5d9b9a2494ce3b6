"""Spreads the plain audit of a large tree over the cores."""

from __future__ import annotations

import gc
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from ..binary.elf.dynamic import ElfFile
from ..host.python.interpreter import SITE_FOLDER

Share = dict[str, ElfFile]
Answer = TypeVar("Answer")

FILES_FOR_A_PROCESS = 150
_MOST_PROCESSES = 8


def shares_of(files: Mapping[str, ElfFile]) -> list[Share]:
    """Divides the files so that each share can be judged alone: packages that link one another stay together."""
    count = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES, len(files) // FILES_FOR_A_PROCESS)
    if count < 2 or logging.getLogger(__name__).isEnabledFor(logging.DEBUG):
        return [dict(files)]
    package_of = {path: _package_of(path) for path in files}
    holders: dict[str | None, set[str]] = {}
    for path, file in files.items():
        for name in (file.soname, os.path.basename(path)):
            holders.setdefault(name, set()).add(package_of[path])
    groups = {package: {package} for package in package_of.values()}
    links = {
        (package_of[path], holder)
        for path, file in files.items()
        for name in file.needed
        for holder in holders.get(name, ())
    }
    for user, holder in links:
        joined = groups[user] | groups[holder]
        groups.update(dict.fromkeys(joined, joined))
    members: dict[str, Share] = {}
    for path, file in files.items():
        members.setdefault(min(groups[package_of[path]]), {})[path] = file
    shares: list[Share] = [{} for _ in range(count)]
    for group in sorted(members.values(), key=_cost, reverse=True):
        min(shares, key=_cost).update(group)
    return list(filter(None, shares))


def _package_of(path: str) -> str:
    site = SITE_FOLDER.match(path)
    return path[site.end() + 1 :].partition("/")[0] if site else ""


def _cost(share: Share) -> int:
    return sum(len(file.references) + 100 * len(file.needed) for file in share.values())


def in_forks(work: Callable[[Share], Answer], shares: Sequence[Share]) -> list[Answer]:
    """Does the first share here and the others in forks. A share whose fork fails is done here too."""
    if len(shares) == 1:
        return [work(shares[0])]
    import multiprocessing

    def answer(share: Share, sender: Any) -> None:
        with suppress(Exception):
            sender.send(work(share))

    context, started, answers = multiprocessing.get_context("fork"), [], {}
    gc.freeze()  # otherwise each fork's collector would copy the parsed files, page by page
    try:
        with suppress(OSError, AssertionError):  # no more processes are allowed, or this one is a daemon
            for share in shares[1:]:
                receiver, sender = context.Pipe(duplex=False)
                with sender:
                    process = context.Process(target=answer, args=(share, sender))
                    process.start()
                started.append((process, receiver))
        answers[0] = work(shares[0])
        for number, (_, receiver) in enumerate(started, start=1):
            with suppress(EOFError, OSError), receiver:
                answers[number] = receiver.recv()
    finally:
        gc.unfreeze()
        for process, _ in started:
            process.kill()
            process.join()
    return [answers[number] if number in answers else work(share) for number, share in enumerate(shares)]
