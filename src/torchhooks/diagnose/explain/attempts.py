"""Follows a log's structure, and finds the attempt whose failure the log is about.

An attempt is a stretch between two boundaries: a prompt, a success, a tool's report of a failure, or a new traceback.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import BinaryIO, cast

from .patterns import ANY_RANK, KNOWN, LIKELY, VERDICT, Hit, Patterns, Row
from .scan import Line, Remembering, anchored_lines, unpacked
from .triage import logged

_MOST_PLACES = 200
_MOST_HITS = 1000  # after this many errors in one attempt, only the attempt's end is looked for
_NEAR = 20  # lines
_MOST_MARKERS = 12
_MOST_REPEATS = 10  # after that, a compiler's message says nothing new in one more file
_MOST_MESSAGES = 10_000
_MOST_RERUNS = 20  # a make that seems to be run more often is one `make -k`
_COMPILER_ERROR = re.compile(r"\S+(?::\d+|\(\d+\)): (?:fatal )?error: (.*)")
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b")
# A build that runs under another make, such as Spack's depfile, ends with a numbered make's report on its top Makefile.
_BUILD_ENDS = re.compile(r"g?make: |g?make\[\d+\]: \*+ \[Makefile:\d+: \S+\] Error 2|ninja: |-- Configuring")
_COMMAND_STARTS = b"Running shell command"


@dataclass
class Attempt:
    follows_prompt: bool = False
    is_wrapped: bool = False  # it is in the output of a command that failed
    has_failed: bool = False  # a tool said so
    has_opened: bool = False  # it began with a failure of its own, not with the echo of an earlier one
    is_closed: bool = False
    reruns: int = 0  # how many attempts came before it with nothing but make's report between them
    step: str = ""
    command: str = ""
    markers: list[Hit] = field(default_factory=list)  # the lines in which tools report a failure
    hit: Hit | None = None
    hits: int = 0
    places: dict[tuple[str, str], None] = field(default_factory=dict)  # file and symbol
    messages: Counter[int] = field(default_factory=Counter)  # those of compilers, by their hash

    @property
    def rank(self) -> int:
        return self.hit.row.rank if self.hit else ANY_RANK

    @property
    def has_exception(self) -> bool:
        return bool(self.hit and _EXCEPTION.match(self.hit.line.bare))

    @property
    def worst_rank_of_interest(self) -> int:
        """A line of a worse rank changes nothing, and a build that keeps going prints thousands of them."""
        return ANY_RANK if self.is_closed else max(self.rank - 1, KNOWN)

    def is_worn_out(self, line: Line) -> bool:
        """Counts a compiler's message, and tells whether this attempt has had it often."""
        error = _COMPILER_ERROR.match(line.bare)
        if not error or self.is_closed or len(self.messages) > _MOST_MESSAGES:
            return False
        self.messages[hash(error[1])] += 1
        return self.messages[hash(error[1])] > _MOST_REPEATS

    def add(self, hit: Hit) -> None:
        self.hits += 1
        if hit.row.rank < self.rank:
            self.hit, self.places = hit, {}
        if self.hit and hit.row is self.hit.row and len(self.places) < _MOST_PLACES:
            symbol = hit.fields.get("symbol") or hit.fields.get("name", "")
            if symbol or hit is self.hit:
                self.places[hit.fields.get("file", ""), symbol] = None

    def displaces(self, earlier: Attempt) -> bool:
        if self.follows_prompt:
            return True
        if earlier.rank == VERDICT and self.rank > LIKELY:
            return False
        return self.has_opened or (self.hit is not None and (self.has_failed or self.rank <= earlier.rank))


class Reading:
    def __init__(self, stream: BinaryIO, tries_every_line: bool = False) -> None:
        self.patterns, self.clues, self.notes = Patterns(tries_every_line), set[str](), list[str]()
        self.damage = ""  # why the log could not be read to its end
        self.tests = logged.LoggedTests()
        self.failure: Attempt | None = None
        self.survived: Attempt | None = None  # the last attempt with a known fault that the work survived
        self.final_markers: list[Hit] = []  # from EasyBuild, Spack or pip; they may name another log
        self._current, self._is_final, self._muted = Attempt(), False, set[bytes]()
        self.failed_load: Hit | None = None  # of a module, since the last success
        self.text = Remembering(unpacked(stream))
        try:
            self._read(cast(BinaryIO, self.text))
        except OSError as error:
            self.damage = str(error)
        self._end_attempt(is_survived=False)

    def _read(self, stream: BinaryIO) -> None:
        def anchors_of(rows: list[Row]) -> set[bytes]:
            return {anchor.encode() or b" " for row in rows for anchor in row.anchors}

        patterns = self.patterns
        of_clues, noise = anchors_of(patterns.clues), re.compile(patterns.structure["noise"].encode())
        always = anchors_of([*patterns.markers, *(row for row in patterns.rows if row.rank <= VERDICT)])
        always |= of_clues | {_COMMAND_STARTS, *logged.ANCHORS}
        mutable = anchors_of(patterns.rows) - always

        def is_noise(anchor: bytes, lead: bytes) -> bool:
            return anchor not in of_clues and bool(noise.search(lead))

        for line in anchored_lines(stream, sorted(always | mutable), is_noise, self._muted):
            self._take(line)
            if self._current.hits == _MOST_HITS:
                self._muted |= mutable

    def _take(self, line: Line) -> None:
        if self._current.is_worn_out(line):
            return
        self.clues.update(self.patterns.clues_in(line))
        self.tests.take(line)
        if "INFO Running shell command" in line.bare:
            self._end_attempt(is_survived=not self._current.is_wrapped)
            self._current.command = next(iter(line.after), "")
            return
        if marker := self.patterns.marker(line):
            self._follow(marker)
        hit = self.patterns.hit(line, self.clues, self._current.worst_rank_of_interest)
        if hit and hit.is_warning:
            self.survived = Attempt()
            self.survived.add(hit)
        elif hit:
            if self._current.is_closed and not marker and self._is_a_new_error(hit):
                reruns = self._current.reruns + 1
                self._end_attempt(is_survived=False)
                self._current.reruns = reruns
            self._current.add(hit)
            if hit.row.keys.get("explains_absence"):
                self.failed_load = self.failed_load or hit

    def _is_a_new_error(self, hit: Hit) -> bool:
        """Whether a compiler or linker error starts a new attempt, since make prints nothing when it is run again."""
        return bool(re.match(r"\S+:\d+:\S* (fatal )?error|\S*ld(\.\w+)?: ", hit.line.bare))

    def _follow(self, marker: Hit) -> None:
        kind, current = marker.row.keys["kind"], self._current
        if kind == "done" or (kind == "prompt" and re.match(r"(module|ml|conda) ", marker.fields.get("command", ""))):
            self.failed_load = None
        if kind == "prompt":
            self._end_attempt(is_survived=False)
            self._current = Attempt(follows_prompt=True, command=marker.fields.get("command", ""))
            self._is_final = self.failure is not None  # another command's success does not undo it
        elif kind in ("success", "done"):
            self._end_attempt(is_survived=not current.is_wrapped)
            self._current.step, self._current.command = marker.fields.get("step", self._current.step), ""
            if kind == "done" and self.failure and not self._is_final:
                self.survived = self.failure if self.failure.rank <= KNOWN else self.survived
                self.failure = None
        elif kind == "progress":
            self._end_attempt(is_survived=True, is_inner=True)
        elif kind == "traceback":
            is_caused = any("direct cause" in text for text in marker.line.before[-2:])
            if current.has_exception and not (current.has_failed or is_caused):
                self._end_attempt(is_survived=False, is_inner=True)
                self._current.follows_prompt = False
        else:
            self._follow_failure(kind, marker)

    def _follow_failure(self, kind: str, marker: Hit) -> None:
        current = self._current
        is_ninja_again = current.is_closed and "EasyBuild" not in marker.line.bare
        if kind == "command" and not current.has_failed:
            self._end_attempt(is_survived=not current.is_wrapped)
        elif kind == "opener" and (is_ninja_again or not (current.has_failed or self._explains(marker))):
            self._end_attempt(is_survived=True, is_inner=True)
        current = self._current
        current.is_wrapped |= kind in ("command", "wrapper", "final")
        current.has_failed |= kind in ("opener", "closer")
        current.has_opened |= kind in ("command", "opener")
        keeps_going = current.reruns >= _MOST_RERUNS and marker.line.bare.startswith(("make: ", "gmake: "))
        current.is_closed |= bool(_BUILD_ENDS.match(marker.line.bare)) and not keeps_going
        self._is_final |= kind == "final"
        if len(current.markers) < _MOST_MARKERS:
            current.markers.append(marker)
        if kind in ("wrapper", "final"):
            self.final_markers = [*self.final_markers[-_MOST_MARKERS:], marker]

    def _explains(self, opener: Hit) -> bool:
        """Whether what came just before a tool's failure belongs to it."""
        current = self._current
        if "EasyBuild" in opener.line.bare and current.is_wrapped:
            return True
        if current.hit is None or opener.line.number - current.hit.line.number > _NEAR:
            return False
        return current.rank <= VERDICT or (bool(opener.row.keys.get("runs_python")) and current.has_exception)

    def _end_attempt(self, is_survived: bool, is_inner: bool = False) -> None:
        """Starts a new attempt. `is_inner` says that the boundary lies within the output of one command."""
        ended = self._current
        self._current = Attempt(step=ended.step, command=ended.command)
        self._muted.clear()
        if is_survived and not (ended.has_failed or ended.rank == VERDICT):
            self.survived = ended if ended.rank <= KNOWN else self.survived
            self._current.follows_prompt = ended.follows_prompt
        elif (ended.hit or ended.markers) and (self.failure is None or ended.displaces(self.failure)):
            self.failure = ended
        if is_inner and ended.is_wrapped:
            self._current.is_wrapped = True
            self._current.markers = [marker for marker in ended.markers if not marker.is_tool_failure]
            self._current.has_opened = ended.has_opened and self.failure is not ended
