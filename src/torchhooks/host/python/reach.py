"""Finds the files that an import runs, and how certainly it runs each."""

import os
from collections.abc import Iterator, Sequence

from .packages import Packages
from .source import Certainty, Import


def targets(packages: Packages, source: str, statement: Import, path: Sequence[str]) -> Iterator[str]:
    """Yields the files that one import statement in `source` runs, including their parent packages."""
    level = len(statement.module) - len(statement.module.lstrip("."))
    folders = [os.path.normpath(os.path.join(source, *[".."] * level))] if level else list(path)
    for part in filter(None, statement.module.split(".")):
        found = packages.module_files(folders, part)
        yield from found
        folders = [os.path.dirname(found[0])] if found else [f"{folder}/{part}" for folder in folders]
        if found and not os.path.basename(found[0]).startswith("__init__."):
            return
    for name in statement.names:
        yield from packages.module_files(folders, name)


def reach_from(
    packages: Packages,
    starts: Sequence[Import],
    path: Sequence[str],
    least: Certainty = Certainty.GUARDED,
    enters_torch: bool = False,
) -> dict[str, Certainty]:
    """Returns the files that these imports run. It does not enter functions, nor torch unless told to."""

    def reached_by(source: str, statements: Sequence[Import], certainty: Certainty) -> list[tuple[str, Certainty]]:
        running = (statement for statement in statements if not statement.is_deferred and statement.certainty >= least)
        return [
            (file, min(certainty, statement.certainty))
            for statement in running
            for file in targets(packages, source, statement, path)
        ]

    reached: dict[str, Certainty] = {}
    queue = reached_by("", starts, Certainty.CERTAIN)
    not_entered = () if enters_torch else tuple(f"{folder}/torch/" for folder in path)
    while queue:
        file, certainty = queue.pop()
        if reached.get(file, 0) < certainty:
            reached[file] = certainty
            if file.endswith(".py") and not file.startswith(not_entered):
                queue += reached_by(file, packages.sources.facts(file).imports, certainty)
    return reached
