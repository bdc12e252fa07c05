"""What a client would have known at some moment of a recorded session."""

from collections.abc import Iterable

from legion_core.protocol import events as ev
from legion_core.protocol.records import Record

Timeline = list[tuple[float, ev.Event]]


def snapshot_of(events: Iterable[ev.Event]) -> ev.Snapshot:
    records: dict[tuple[str, object], ev.Public] = {}
    snapshot = ev.Snapshot([], [], [])
    for event in events:
        if isinstance(event, ev.Logged):
            snapshot.history.append(event)
        elif isinstance(event, ev.Spent):
            snapshot.spent.append(event)
        elif isinstance(event, ev.Removed):
            records.pop((event.kind, event.key), None)
        elif isinstance(event, Record):
            records[str(event.__struct_config__.tag), event.key] = event
    snapshot.records.extend(records.values())
    return snapshot


def transcript_of(events: Iterable[ev.Event], node: int) -> ev.Transcript:
    return ev.Transcript(node, [e.message for e in events if isinstance(e, ev.MessageEnd) and e.node == node])
