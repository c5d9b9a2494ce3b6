"""Finds a failure's step and command, the few lines that matter, and any other log that says more."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from ...knowledge import table
from .attempts import Attempt
from .pasted import bare
from .patterns import Hit

_MOST_LINES = 5
_LONGEST_LINE = 400  # longer ones are commands
_OUR_LAUNCHER = re.compile(r"/bin/sh \S*/building/cmake/each_command\.sh ")
_TELLING = re.compile(r"(?i)error|fail|fatal|cannot|could not|unable|denied|invalid|missing|not found|no such")


def _fields(markers: Iterable[Hit]) -> Iterator[dict[str, str]]:
    return ({**marker.fields, **marker.row.more_fields(marker.line, also_before=False)} for marker in markers)


def step_and_command(attempt: Attempt) -> tuple[str, str]:
    """Returns the failed steps, outermost first, and the innermost command."""
    tools = list(_fields(marker for marker in attempt.markers if marker.is_tool_failure))
    wrappers = list(_fields(marker for marker in attempt.markers if not marker.is_tool_failure))

    def first(name: str, among: list[dict[str, str]]) -> str:
        return next((fields[name].replace("\n", " ") for fields in among if name in fields), "")

    steps = dict.fromkeys([attempt.step or first("step", wrappers), first("step", tools)])
    command = first("command", tools) or attempt.command or first("command", wrappers)
    return ", ".join(filter(None, steps)), _OUR_LAUNCHER.sub("", command)


def other_logs(markers: Sequence[Hit]) -> list[str]:
    """Returns the log files that the markers name, rejoining the long paths that EasyBuild's console wraps."""
    return list(dict.fromkeys(fields["log"].replace("\n", "") for fields in _fields(markers) if "log" in fields))


def excerpt(attempt: Attempt) -> list[str]:
    """Returns the lines of output that look like errors, from around the innermost marker that has any."""
    ordered = sorted(attempt.markers, key=lambda marker: not marker.is_tool_failure)
    return next(filter(None, map(_lines_of, ordered)), [])


def _lines_of(marker: Hit) -> list[str]:
    rules, line = table("logs/structure")["excerpt"], marker.line
    if "EasyBuild" in line.bare and "shell command" not in line.bare.lower():
        return []  # the output before it is of commands that worked
    if "Shell command failed!" in line.bare:
        return []  # the console has only the paths of the output
    if marker.row.keys.get("lines") == "before":
        lines = list(takewhile(lambda text: not re.search(rules["start"], bare(text)), reversed(line.before)))[::-1]
    else:
        lines = list(takewhile(lambda text: not re.search(rules["end"], bare(text)), line.after))
        lines = lines[1:] if line.bare.startswith("FAILED: ") else lines  # ninja repeats the command
    useful = [text for text in lines if len(text) < _LONGEST_LINE and not re.search(rules["boilerplate"], bare(text))]
    last = max((index for index, text in enumerate(useful) if _TELLING.search(text)), default=len(useful))
    return useful[: last + 2][-_MOST_LINES:]
