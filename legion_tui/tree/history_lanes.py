"""The history as a graph: an agent's lane forks from its parent's at its launch, and joins it again at its end."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import NamedTuple

from legion_core.protocol.events import Logged
from legion_core.protocol.records import ROOT, Node

Owners = tuple[int | None, ...]  # whose each lane is

_CHANGING = frozenset({"launch", "continue", "end"})
_EVENTS = 20_000  # the most that one `read` takes on
_CHANGES = 400  # and the most of those that may change a lane


class Entry(NamedTuple):
    event: Logged
    lanes: Owners
    lane: int  # where the event's mark goes
    other: int  # the lane that the mark is tied to; the same one, if none


class Lanes:
    """Keeps only the changes of lane. A row's entry is worked out from those when it is drawn."""

    def __init__(self, most: int, history: list[Logged]) -> None:
        self.most = most
        self.history = history
        self.count = 0  # of the events that have been read
        self.widest = 1
        self.latest: dict[int, Logged] = {}  # each agent's last start or end
        self.last_rows: dict[int, int] = {}  # by agent
        self._rows = [0]  # where each of `_owners` takes over
        self._owners: list[Owners] = [(ROOT,) + (None,) * (most - 1)]

    def read(self, nodes: Mapping[int, Node]) -> bool:
        """Some more of the history. Says whether any is left."""
        news = self.history[self.count : self.count + _EVENTS]
        changes = [row for row, event in enumerate(news, self.count) if event.kind in _CHANGING]
        for row in changes[:_CHANGES]:
            entry, after = _place(self.history[row], self._owners[-1], nodes)
            self.latest[entry.event.node] = entry.event
            self.widest = max(self.widest, entry.lane + 1)
            if after is not self._owners[-1]:
                self._rows.append(row + 1)
                self._owners.append(after)
        end = changes[_CHANGES] if len(changes) > _CHANGES else self.count + len(news)
        self.last_rows.update(zip((event.node for event in news), range(self.count, end), strict=False))
        self.count = end
        return self.count < len(self.history)

    def entry(self, row: int, nodes: Mapping[int, Node]) -> Entry:
        return _place(self.history[row], self._owners[bisect_right(self._rows, row) - 1], nodes)[0]


def _place(event: Logged, lanes: Owners, nodes: Mapping[int, Node]) -> tuple[Entry, Owners]:
    """The event's row, and the lanes below it."""
    node = nodes.get(event.node)
    kind = event.kind
    parent = _lane_of(node.parent if node else None, lanes, nodes)
    starts = kind in ("launch", "continue") and event.node not in lanes
    if node and starts and (lane := _lane_for(node, parent, lanes, nodes)):
        lanes = _given(lanes, lane, event.node)
        return Entry(event, lanes, lane, parent), lanes
    lane = _lane_of(event.other if kind == "merge" else event.node, lanes, nodes)
    if kind == "end" and event.node != ROOT and lanes[lane] == event.node:
        return Entry(event, lanes, lane, parent), _given(lanes, lane, None)
    return Entry(event, lanes, lane, _lane_of(event.other, lanes, nodes) if kind == "mail" else lane), lanes


def _lane_for(node: Node, parent: int, lanes: Owners, nodes: Mapping[int, Node]) -> int | None:
    """When lanes run out the shallowest agents keep them, and the others' events go on their ancestors' lanes."""
    if free := [lane for lane, key in enumerate(lanes) if key is None]:
        return next((lane for lane in free if lane > parent), free[-1])
    depth, lane = max((nodes[key].depth if key and key in nodes else 0, lane) for lane, key in enumerate(lanes))
    return lane if depth > node.depth else None


def _given(lanes: Owners, lane: int, key: int | None) -> Owners:
    return (*lanes[:lane], key, *lanes[lane + 1 :])


def _lane_of(key: int | None, lanes: Owners, nodes: Mapping[int, Node]) -> int:
    while key is not None and key not in lanes:
        key = nodes[key].parent if key in nodes else None
    return lanes.index(key or ROOT)


def graph(entry: Entry, mark: str, lanes: int) -> list[tuple[str, int | None]]:
    """Two cells a lane, each with the agent whose colour it takes."""
    left, right = sorted((entry.lane, entry.other))
    mail = entry.event.kind == "mail"
    author = entry.event.node
    tie = "╌" if mail else "─"
    cells: list[tuple[str, int | None]] = []
    for lane, key in enumerate(entry.lanes[: max(lanes, right + 1)]):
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
