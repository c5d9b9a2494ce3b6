"""Chooses the few sources that between them meet each set of flags and each header from outside the project.

A set of things is an integer with one bit for each, because thousands of sources each meet thousands of them.
"""

from __future__ import annotations

import heapq
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..cmake.generated import Compile
from .includes import Include, Scanner, include_folders

# What it is worth to meet a thing for the first time. The first three kinds are always met, whatever that costs.
_KINDS = _FLAGS, _PACKAGE, _HEADER, _DOUBTFUL_HEADER, _PLACE, _OWN_FILE = range(6)
_WORTH = {_FLAGS: 100, _PACKAGE: 100, _HEADER: 10, _DOUBTFUL_HEADER: 3, _PLACE: 1}
_SHARE, _FEWEST = 0.025, 6  # of the estimated compile time, and of sources, that may go on the other kinds
_BYTES_FOR_EACH_COMPILE, _BYTES_FOR_EACH_HEADER, _BYTES_OF_A_GENERATED_SOURCE = 5_000, 100, 1_000_000
_NAMES_A_FILE = ("-o", "-c", "-MF", "-MT")


class Hints(NamedTuple):
    """The ends of paths that earlier builds and the recipe point to."""

    failed: Sequence[str] = ()
    patched: Sequence[str] = ()


def _count(things: int) -> int:
    return bin(things).count("1")


def _flags_of(command: Compile) -> tuple[str, ...]:
    name = os.path.basename(command.source)
    pairs = zip(("", *command.words), command.words)
    return tuple(
        word for before, word in pairs if before not in _NAMES_A_FILE and not word.endswith((name, "_EXPORTS"))
    )


class _Things:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.of_kind = dict.fromkeys(_KINDS, 0)
        self.bits: dict[tuple[int, Hashable], int] = {}
        self._of_file: dict[str, int] = {}  # the folders of the first command that reaches a header stand for all

    def bit(self, kind: int, thing: Hashable) -> int:
        if (kind, thing) not in self.bits:
            self.bits[kind, thing] = 1 << len(self.bits)
            self.of_kind[kind] |= self.bits[kind, thing]
        return self.bits[kind, thing]

    def met_by(self, command: Compile) -> int:
        folders = self.scanner.own_folders(include_folders(command))
        return self.bit(_FLAGS, _flags_of(command)) | self._in_file(command.source, folders)

    def _in_file(self, path: str, folders: tuple[str, ...], depth: int = 0) -> int:
        if path not in self._of_file and depth < 200:
            things = self._of_file[path] = self.bit(_OWN_FILE, path)
            for include, own in self.scanner.resolved(path, folders):
                things |= self._in_file(own, folders, depth + 1) if own else self._outside(include, path)
            self._of_file[path] = things
        return self._of_file.get(path, 0)

    def _outside(self, include: Include, place: str) -> int:
        """A header finds a changed interface only where that part is used, so each place that names it counts too."""
        package, _, rest = include.name.partition("/")
        if not rest and "." not in package:  # C++'s own
            return self.bit(_PLACE, package)
        things = self.bit(_DOUBTFUL_HEADER if include.is_conditional else _HEADER, include.name) | self.bit(
            _PLACE, (package, place)
        )
        return things | self.bit(_PACKAGE, (package, include.is_conditional))

    def worth(self, things: int) -> int:
        return sum(worth * _count(things & self.of_kind[kind]) for kind, worth in _WORTH.items())


def choose(commands: Mapping[str, Compile], links: Mapping[str, Hashable], scanner: Scanner, hints: Hints) -> list[str]:
    """Returns the objects to compile first, in order. `links` tells what each object's target links."""
    things = _Things(scanner)
    words = {word for command in commands.values() for word in command.words}
    scanner.defined.update(os.fsencode(word[2:].removesuffix("=1")) for word in words if word.startswith("-D"))
    met = {path: things.met_by(command) | things.bit(_FLAGS, links.get(path)) for path, command in commands.items()}
    cost = {path: _cost(commands[path].source, _count(met[path] & things.of_kind[_OWN_FILE])) for path in met}
    chosen = [path for path, command in commands.items() if _is_named(command.source, hints.failed)]
    for (kind, file), bit in things.bits.items():
        if kind == _OWN_FILE and _is_named(str(file), hints.patched):
            users = [path for path in met if met[path] & bit]
            if set(users).isdisjoint(chosen):
                chosen += sorted(users, key=cost.__getitem__)[:1]
    return chosen + _cover(things, met, cost, chosen)


def _is_named(path: str, ends: Iterable[str]) -> bool:
    return any(path.endswith(f"/{end}") for end in ends)


def _cost(source: str, headers: int) -> int:
    size = os.path.getsize(source) if os.path.exists(source) else _BYTES_OF_A_GENERATED_SOURCE
    return _BYTES_FOR_EACH_COMPILE + size + _BYTES_FOR_EACH_HEADER * headers


def _cover(things: _Things, met: Mapping[str, int], cost: Mapping[str, int], taken: Sequence[str]) -> list[str]:
    """Takes the source that meets the most new things for its cost, again and again."""
    covered, chosen, budget = 0, list[str](), _SHARE * sum(cost.values())
    for path in taken:
        covered |= met[path]
    essential = things.of_kind[_FLAGS] | things.of_kind[_PACKAGE] | things.of_kind[_HEADER]
    queue = [(-things.worth(met[path] & ~covered) / cost[path], path) for path in met]
    heapq.heapify(queue)
    while queue:
        _, path = heapq.heappop(queue)
        new = met[path] & ~covered
        is_affordable = cost[path] <= budget or len(chosen) < _FEWEST
        if not (things.worth(new) and (is_affordable or new & essential)):
            continue
        entry = (-things.worth(new) / cost[path], path)
        if queue and entry > queue[0]:  # a source's worth only falls, so the others' old figures are upper bounds
            heapq.heappush(queue, entry)
            continue
        chosen.append(path)
        covered, budget = covered | new, budget - cost[path]
    return chosen
