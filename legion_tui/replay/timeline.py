"""The moments of a recorded session, and what a client would have known at each."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from legion_core.protocol import events as ev
from legion_core.protocol.messages import Message
from legion_core.protocol.records import Record

Timeline = list[tuple[float, ev.Event]]
T = TypeVar("T")

_SILENCE = 4  # seconds of nothing happening, beyond which only the first and the last are played


class Reel:
    """A session with its silences cut out. An offset is so many seconds into what is left."""

    def __init__(self, start: float, end: float, busy: Iterable[tuple[float, float]]) -> None:
        """`busy` has the times at which something began and ended."""
        self._end = end
        self._moments = [start]  # where each piece begins
        self._offsets = [0.0]
        reach = start
        for began, ended in sorted(busy):
            if began - reach > _SILENCE:
                self._offsets.append(self.offset(reach + 1))
                self._moments.append(began - 1)
            reach = max(reach, ended)
        self.length = self.offset(end)

    def offset(self, moment: float) -> float:
        piece = bisect_right(self._moments, moment) - 1
        return min([self._offsets[piece] + (moment - self._moments[piece]), *self._offsets[piece + 1 : piece + 2]])

    def moment(self, offset: float) -> float:
        if offset >= self.length:
            return self._end
        piece = bisect_right(self._offsets, offset := max(0, offset)) - 1
        return self._moments[piece] + (offset - self._offsets[piece])


class _Thread(Generic[T]):
    """Some of the events, each with its place among them all."""

    def __init__(self) -> None:
        self.places: list[int] = []
        self.items: list[T] = []

    def add(self, place: int, item: T) -> None:
        self.places.append(place)
        self.items.append(item)

    def before(self, place: int) -> list[T]:
        return self.items[: bisect_left(self.places, place)]

    def last_before(self, place: int) -> T | None:
        count = bisect_left(self.places, place)
        return self.items[count - 1] if count else None


class Past:
    """Events, sorted by subject, so that any moment is found without going through all that came before it."""

    def __init__(self, events: Iterable[ev.Event]) -> None:
        self._history = _Thread[ev.Logged]()
        self._spent = _Thread[ev.Spent]()
        self._records: dict[tuple[object, object], _Thread[ev.Public | None]] = defaultdict(_Thread)
        self._messages: dict[int, _Thread[Message]] = defaultdict(_Thread)
        for place, event in enumerate(events):
            if isinstance(event, Record):
                self._records[event.__struct_config__.tag, event.key].add(place, event)
            elif isinstance(event, ev.Spent):
                self._spent.add(place, event)
            elif isinstance(event, ev.Logged):
                self._history.add(place, event)
            elif isinstance(event, ev.MessageEnd):
                self._messages[event.node].add(place, event.message)
            elif isinstance(event, ev.Removed):
                self._records[event.kind, event.key].add(place, None)

    def records(self, count: int) -> list[ev.Public]:
        """As they stood after `count` events."""
        return [record for versions in self._records.values() if (record := versions.last_before(count))]

    def snapshot(self, count: int) -> ev.Snapshot:
        return ev.Snapshot(self.records(count), self._history.before(count), self._spent.before(count))

    def transcript(self, count: int, node: int) -> ev.Transcript:
        return ev.Transcript(node, self._messages[node].before(count))
