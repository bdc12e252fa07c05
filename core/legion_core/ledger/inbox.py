"""What can be said of sessions without an engine: a summary of each, and what waits in them."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from legion_core.ledger.reader import Unwritten
from legion_core.ledger.sessions import Folder, every_folder, folders
from legion_core.ledger.shelves import moved_projects
from legion_core.protocol.describe import dollars, duration
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.waiting import DISMISSIBLE, NOUNS, Waiting, awaiting_user, tally, waiting_in
from legion_core.system.files import write_atomic

RECENT = 20  # sessions in a list, since each is a ledger to open
_FORMAT = 6  # raise it when the same ledger would give another summary


class Summary(Struct, rename="camel"):
    """A session in a list."""

    id: str
    title: str
    updated: float
    live: bool
    paused: int  # nodes
    open_mrs: int
    cost: float | None
    project: str = ""
    waiting: list[Waiting] = []

    def row(self) -> tuple[str, ...]:
        states = ["live"] if self.live else []
        states += [f"{count} {word}" for count, word in ((self.paused, "paused"), (self.open_mrs, "MR")) if count]
        age = f"{duration(time.time() - self.updated)} ago"
        return self.id, age, ", ".join(states) or "ended", dollars(self.cost), self.title[:70]


class _Kept(Struct):
    """A summary, which holds for as long as the ledger's files are as they were."""

    stamp: list[int]
    summary: Summary


_decode_kept = msgspec.json.Decoder(_Kept).decode


def summarise(folder: Folder) -> Summary | None:
    """None for a session that was never given work."""
    if not (updated := folder.last_used()):
        return None
    live = False
    try:
        live = folder.engine_pid is not None
        summary = _read(folder) if live else _read_kept(folder)
    except Unwritten:
        return None
    except (BadSetup, OSError, KeyError) as error:
        summary = Summary(folder.id, "(its ledger is damaged, or from a newer Legion)", 0, False, 0, 0, None)
        summary.waiting = [Waiting("damaged", "", "Its ledger cannot be read", str(error))]
    summary.updated = max(summary.updated, updated)
    summary.live = live
    summary.waiting = undismissed(folder, summary.waiting)
    return summary


def undismissed(folder: Folder, waiting: list[Waiting]) -> list[Waiting]:
    dismissed = _dismissed(folder) if any(one.kind in DISMISSIBLE for one in waiting) else []
    return [one for one in waiting if one.key not in dismissed]


def _read(folder: Folder) -> Summary:
    view = folder.view()
    return Summary(
        id=folder.id,
        title=view.session.title if view.session else "",
        updated=max((node.active or node.created for node in view.nodes.values()), default=0),
        live=False,
        paused=sum(node.status == "paused" for node in view.nodes.values()),
        open_mrs=len(awaiting_user(view)),
        cost=view.cost,
        project=view.session.project if view.session else "",
        waiting=waiting_in(view),
    )


def _read_kept(folder: Folder) -> Summary:
    """Opening a ledger takes as long as reading thirty of these."""
    file = f"{folder.path}/summary"
    stamp = _stamp(folder)
    with suppress(OSError, msgspec.DecodeError), open(file, "rb", buffering=0) as stream:
        if (kept := _decode_kept(stream.read())).stamp == stamp:
            return kept.summary
    summary = _read(folder)
    with suppress(OSError):
        write_atomic(file, msgspec.json.encode(_Kept(stamp, summary)), mode=0o600)
    return summary


def _stamp(folder: Folder) -> list[int]:
    stamp = [_FORMAT]
    for name in ("legion.db", "legion.db-wal"):
        with suppress(FileNotFoundError):
            if (status := os.stat(f"{folder.path}/{name}")).st_size:  # a mere reader leaves an empty log
                stamp += [status.st_size, status.st_mtime_ns]
    return stamp


def summaries(cwd: Path | str) -> list[Summary]:
    return list(filter(None, map(summarise, folders(Path(cwd)))))


def latest_sessions(cwd: Path, most: int | None = RECENT) -> tuple[list[Summary], int]:
    """With how many more there are."""
    used = [folder for folder in folders(cwd) if folder.last_used()]
    return list(filter(None, map(summarise, used[:most]))), len(used) - len(used[:most])


def inbox(cwd: Path, everywhere: bool = False) -> list[Summary]:
    """The sessions in which something waits, latest first."""
    known = folders(cwd)  # which also notices that the project has moved
    moved = moved_projects()
    found = []
    for folder in every_folder() if everywhere else known:
        if (summary := summarise(folder)) and summary.waiting:
            summary.project = moved.get(folder.path.parent.name, summary.project)
            found.append(summary)
    return sorted(found, key=lambda summary: -summary.updated)


def most_pressing(found: Iterable[Summary]) -> list[tuple[Summary, Waiting]]:
    """By kind, and then in the order of the sessions."""
    kinds = list(NOUNS)
    pairs = ((summary, one) for summary in found for one in summary.waiting)
    return sorted(pairs, key=lambda pair: kinds.index(pair[1].kind))


def headline(summary: Summary, one: Waiting) -> str:
    """What is about a whole session needs its title."""
    return one.title if one.name else f"{one.title}: {summary.title}"


def total(found: Iterable[Summary]) -> str:
    """As in `1 question, 2 MRs · $3.10 spent`."""
    found = list(found)
    counts = tally(one for summary in found for one in summary.waiting)
    costs = [summary.cost for summary in found if summary.cost is not None]
    return f"{counts} · ${sum(costs):,.2f} spent" if costs else counts


def _dismissed(folder: Folder) -> list[str]:
    try:
        return (folder.path / "dismissed").read_text(encoding="utf-8", errors="replace").split("\n")
    except OSError:
        return []


def folder_of(session: str) -> Folder | None:
    """In whichever project."""
    return next((folder for folder in every_folder() if folder.id == session), None)


def dismiss(session: str, waiting: Iterable[Waiting]) -> None:
    """They leave the inbox, and nothing else changes."""
    keys = [one.key for one in waiting if one.kind in DISMISSIBLE]
    if folder := folder_of(session):
        write_atomic(folder.path / "dismissed", "\n".join([*_dismissed(folder), *keys]), mode=0o600)
