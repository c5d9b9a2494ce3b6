"""Applies the tables of knowledge/logs/ to one line at a time."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from ...knowledge import known_codes, table
from .pasted import bare
from .scan import Line

MACHINE, VERDICT, KNOWN, LIKELY = range(4)  # the ranks that name a cause
ANY_RANK = 99
_FILE = r"(?<![^\s:(\[=])(?!\w*(?i:error):)(?P<file>[^\s:(\[=]+)"
_MOST_JOINED = 14  # lines of one message
# These rows only pick the line. findings/torch_parts.py gives the cause and the fix.
_OF_A_TORCH_PART = {"anchors": ["Error", "No module named"], "code": "missing-feature", "summary": ""}


def fields_of(found: re.Match[str]) -> dict[str, str]:
    """Returns the named groups. A name can stand only once in a pattern, so `what2` also fills `what`."""
    return {name.rstrip("0123456789"): value for name, value in found.groupdict().items() if value}


class Row:
    def __init__(self, keys: Mapping[str, Any], tries_every_line: bool = False) -> None:
        self.keys, self.rank = keys, keys.get("rank", KNOWN)
        self.anchors = [""] if tries_every_line and self.rank <= LIKELY else keys.get("anchors", ["Error"])

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(self.keys["match"].replace("<file>:", f"{_FILE}:"))

    def search(self, text: str, raw: str) -> re.Match[str] | None:
        for anchor in self.anchors:
            if anchor in raw:
                return self.pattern.search(text)
        return None

    def more_fields(self, line: Line, also_before: bool) -> dict[str, str]:
        fields: dict[str, str] = {}
        for pattern in self.keys.get("also", ()):
            earlier = list(re.finditer(pattern, line.bare_before)) if also_before else []
            if found := re.search(pattern, line.onward) or next(reversed(earlier), None):
                fields = {**fields_of(found), **fields}
        return fields


def context_of(line: Line) -> str:
    """Returns the tool that was running, as a row of knowledge/contexts.toml, or an empty string."""
    since_the_start = re.split(r"(?m)^(?:\$ |== .*(?:Starting|Running shell)|Successfully )", line.bare_before)[-1]
    for name, row in table("contexts").items():
        if re.search(row["match"], since_the_start) or re.search(row["match"], line.onward):
            return name
    return ""


def _is_source_in_a_traceback(line: Line) -> bool:
    """Whether Python only quotes this line of a program, and the exception itself follows."""
    frame, exception = re.compile(r'File "?\S.*, line \d+'), re.compile(r"[\w.]*(Error|Exception)\b")
    if not line.follows(b", line ") or exception.match(line.bare) or not frame.match("".join(line.before[-1:])):
        return False
    return any(frame.match(text) or exception.match(text) for text in line.after[:3])


class Hit(NamedTuple):
    row: Row
    fields: dict[str, str]
    line: Line
    is_warning: bool = False

    @property
    def is_tool_failure(self) -> bool:
        """Whether ninja, make or another build tool reports this failure, rather than pip, EasyBuild or Spack."""
        return self.row.keys["kind"] in ("opener", "closer")


class Patterns:
    def __init__(self, tries_every_line: bool = False) -> None:
        """With `tries_every_line`, the patterns that name a cause need no anchor, which a paste may have lost."""
        self.structure = data = table("logs/structure")
        listed = [{**_OF_A_TORCH_PART, "match": part["match"]} for part in table("torch_parts").values()]
        listed += [keys for name in data["files"] for keys in table(f"logs/{name}")["pattern"]]
        self.rows = sorted((Row(keys, tries_every_line) for keys in listed), key=lambda row: row.rank)
        self._anchors = {anchor for row in self.rows for anchor in row.anchors}
        self._anchored: dict[frozenset[str], list[Row]] = {}
        self.markers, self.clues = [Row(keys) for keys in data["marker"]], [Row(keys) for keys in data["clue"]]
        self._blocks = [(re.compile(block["start"]), re.compile(block["until"])) for block in data["block"]]
        self._harmless, self._warning = re.compile(data["harmless"]), re.compile(data["python_warning"])

    def marker(self, line: Line) -> Hit | None:
        for row in self.markers:
            if found := row.search(line.bare, line.text):
                return Hit(row, fields_of(found), line)
        return None

    def is_success(self, text: str) -> bool:
        return any(row.keys["kind"] == "done" and row.search(text, text) for row in self.markers)

    def clues_in(self, line: Line) -> Iterator[str]:
        return (row.keys["name"] for row in self.clues if row.search(line.bare, line.text))

    def hit(self, line: Line, clues: Container[str], worst_rank: int) -> Hit | None:
        """Returns the best row that fits the line and its surroundings, among those up to `worst_rank`."""
        text = self._whole_message(line)
        for row, fields, is_warning in self.matches(text, f"{line.text} {text}", worst_rank):
            if "clue" in row.keys and row.keys["clue"] not in clues:
                continue
            if _is_source_in_a_traceback(line) or (row.keys.get("ends_the_log") and any(line.after)):
                continue
            if "then" in row.keys and not re.search(row.keys["then"], line.onward):
                continue
            if "during" in row.keys and context_of(line) not in row.keys["during"]:
                continue
            if "near" not in row.keys or re.search(row.keys["near"], f"{line.bare_before[-2000:]}\n{text}"):
                return Hit(row, fields, line, is_warning)
        return None

    def _rows_anchored_in(self, raw: str) -> list[Row]:
        present = frozenset(filter(raw.__contains__, self._anchors))
        if present not in self._anchored:
            self._anchored[present] = [row for row in self.rows if not present.isdisjoint(row.anchors)]
        return self._anchored[present]

    def matches(self, text: str, raw: str, worst_rank: int = ANY_RANK) -> Iterator[tuple[Row, dict[str, str], bool]]:
        """Yields each matching row with its fields, and whether the line is only a Python warning."""
        for row in self._rows_anchored_in(raw):
            if row.rank > worst_rank:
                return
            if not (found := row.pattern.search(text)):
                continue
            fields = fields_of(found)
            if "code" in fields and fields["code"] not in known_codes():
                continue
            lead = text[: found.start() + 1]
            if not self._harmless.search(lead) or (row.keys.get("in_warning") and "warning" in lead.lower()):
                yield row, fields, False
            elif row.rank == KNOWN and self._warning.search(lead):
                yield row, fields, not row.keys.get("in_warning")

    def _whole_message(self, line: Line) -> str:
        until = next((until for start, until in self._blocks if start.search(line.bare)), None)
        if until is None:
            return line.bare
        rest = takewhile(lambda text: not until.search(text), map(bare, line.after[:_MOST_JOINED]))
        return " ".join(filter(None, [line.bare, *rest]))
