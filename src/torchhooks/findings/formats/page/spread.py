"""Lays out how one cause spreads through the dependencies, as a tree from left to right."""

from __future__ import annotations

from typing import NamedTuple

from ...report import Finding

HEIGHT, _GAP, _ROW, _LETTER = 24, 36, 32, 7
_MOST_NODES, _MOST_CHILDREN, _DEEPEST = 18, 5, 4


class Node(NamedTuple):
    name: str
    kind: str  # rebuild, broken or more, or else origin for a first node that is not to be rebuilt
    x: int
    y: int
    parent: Node | None

    @property
    def width(self) -> int:
        return _LETTER * len(self.name) + 16


class Picture(NamedTuple):
    nodes: list[Node]
    width: int
    height: int


def draw(finding: Finding) -> Picture:
    """Lays out the largest branches, and puts a count in place of the rest."""
    origin, rebuild = finding.extra["origin"], set(finding.extra["rebuild"])
    children: dict[str | None, list[str]] = {}
    sizes: dict[str | None, int] = {}
    for parent, name in reversed(finding.extra["spread"]):  # so each comes before its parent
        children.setdefault(parent, []).insert(0, name)
        sizes[name] = sizes.get(name, 0) + 1
        sizes[parent] = sizes.get(parent, 0) + sizes[name]
    nodes = [Node(origin or "outside the modules", "origin rebuild" if origin in rebuild else "origin", 1, 1, None)]

    def place(name: str | None, node: Node, depth: int) -> None:
        x, y, hidden = node.x + node.width + _GAP, node.y, 0
        for index, child in enumerate(sorted(children.get(name, ()), key=lambda other: -sizes[other])):
            if index >= _MOST_CHILDREN or len(nodes) >= _MOST_NODES or depth >= _DEEPEST:
                hidden += sizes[child]
                continue
            nodes.append(Node(child, "rebuild" if child in rebuild else "broken", x, y, node))
            place(child, nodes[-1], depth + 1)
            y = nodes[-1].y + _ROW
        if hidden:
            nodes.append(Node(f"{hidden} more", "more", x, y, node))

    place(origin, nodes[0], 1)
    return Picture(nodes, max(node.x + node.width for node in nodes) + 1, nodes[-1].y + HEIGHT + 1)
