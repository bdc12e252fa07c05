"""The history as a graph: an agent's lane forks from its parent's at its launch, and joins it again at its end."""

from collections.abc import Mapping
from typing import NamedTuple

from legion_core.protocol.events import Logged
from legion_core.protocol.records import ROOT, Node


class Entry(NamedTuple):
    event: Logged
    lanes: tuple[int | None, ...]  # whose each lane is on this row
    lane: int  # where the event's mark goes
    other: int  # the lane that the mark is tied to; the same one, if none


class Lanes:
    """When lanes run out the shallowest agents keep them, and the others' events go on their ancestors' lanes."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.entries: list[Entry] = []
        self.widest = 1
        self._lanes: tuple[int | None, ...] = (ROOT,) + (None,) * (most - 1)

    def add(self, event: Logged, nodes: Mapping[int, Node]) -> None:
        node, kind = nodes.get(event.node), event.kind
        parent = self._lane_of(node.parent if node else None, nodes)
        starts = kind in ("launch", "continue") and event.node not in self._lanes
        forks = self._lane_for(node, parent, nodes) if node and starts else None
        if forks:
            self._set(forks, event.node)
        lane = self._lane_of(event.node, nodes)
        joins = kind == "end" and event.node != ROOT and self._lanes[lane] == event.node
        if kind == "merge":
            lane = self._lane_of(event.other, nodes)
        other = parent if forks or joins else self._lane_of(event.other, nodes) if kind == "mail" else lane
        self.entries.append(Entry(event, self._lanes, lane, other))
        self.widest = max(self.widest, lane + 1)
        if joins:
            self._set(lane, None)

    def _lane_for(self, node: Node, parent: int, nodes: Mapping[int, Node]) -> int | None:
        if free := [lane for lane, key in enumerate(self._lanes) if key is None]:
            return next((lane for lane in free if lane > parent), free[-1])
        depth, lane = max((nodes[key or ROOT].depth, lane) for lane, key in enumerate(self._lanes))
        return lane if depth > node.depth else None

    def _set(self, lane: int, key: int | None) -> None:
        self._lanes = (*self._lanes[:lane], key, *self._lanes[lane + 1 :])

    def _lane_of(self, key: int | None, nodes: Mapping[int, Node]) -> int:
        while key is not None and key not in self._lanes:
            key = nodes[key].parent if key in nodes else None
        return self._lanes.index(key or ROOT)


def graph(entry: Entry, mark: str, lanes: int) -> list[tuple[str, int | None]]:
    """Two cells a lane, each with the agent whose colour it takes."""
    left, right = sorted((entry.lane, entry.other))
    mail, author = entry.event.kind == "mail", entry.event.node
    tie = "╌" if mail else "─"
    cells: list[tuple[str, int | None]] = []
    for lane, key in enumerate(entry.lanes[:lanes]):
        if lane == entry.lane:
            cells.append((mark, author))
        elif lane == entry.other:
            cells.append((("◂▸" if mail else "├┤")[lane == right], author if mail else key))
        elif key is None:
            cells.append((tie, author) if left < lane < right else (" ", None))
        else:
            cells.append(("│", key))
        cells.append((tie, author) if left <= lane < right else (" ", None))
    return cells
