"""What a maintainer is told about resuming."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable

from ...findings.wording.phrases import plain, size
from ...host.files import bytes_below
from .command import ResumeCommand
from .kept import Kept


def at_the_start(command: ResumeCommand) -> str:
    return plain(f"if this job is killed, go on with: {command}")


def on_resuming(package: str, kept: Kept | None) -> str:
    if kept and kept.earlier():
        return plain(f"{package} goes on with what is kept in {kept.home}")
    return plain(f"the earlier attempt at {package} is gone or had compiled nothing, so it is built afresh")


def after_a_failure(command: ResumeCommand, trees: Iterable[Kept]) -> str:
    command.write()
    lines = ["once the cause is mended, go on without repeating finished work:"]
    for kept in trees:
        if os.path.isdir(kept.home):
            folders = list(filter(os.path.isdir, (kept.tree, kept.home)))
            total = size(sum(map(bytes_below, folders)))
            lines.append(f"kept    {total} in {folders[0]}; to give that up: {shlex.join(['rm', '-rf', *folders])}")
    return "\n".join(map(plain, [*lines, f"resume  {command}"]))
