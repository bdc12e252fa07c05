"""Finding peers. An engine that takes messages leaves a card in its session's folder, beside its socket."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from legion_core.ledger.reader import reading
from legion_core.ledger.sessions import Folder, every_folder
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.records import ROOT, Node, Session

SHOWN = 10  # of a peer's live agents


class Card(Struct):
    key: bytes  # public
    pid: int
    cwd: str
    repository: str  # the same for all worktrees of one; outside git, the folder
    scope: Literal["project", "all"]

    def reaches(self, other: "Card") -> bool:
        """Across repositories, both must want it."""
        return self.repository == other.repository or self.scope == other.scope == "all"


class Peer(Struct):
    folder: Folder
    card: Card

    @property
    def id(self) -> str:
        return self.folder.id

    def about(self) -> "About":
        """It reads the session's ledger, so call it in a thread."""
        about = About(self.card.cwd)
        with suppress(BadSetup), reading(self.folder.ledger) as reader:
            about.title = "".join(session.title for session in reader.records(Session))
            live = [node for node in reader.records(Node) if node.live and node.key != ROOT]
            about.working = [f"{node.id}: {node.task[:80]}" for node in live[:SHOWN]]
            about.more_working = len(live) - len(about.working)
        return about


class About(Struct, omit_defaults=True):
    """What a session is doing, so that another need not do the same."""

    cwd: str
    title: str = ""
    working: list[str] = []
    more_working: int = 0


def card_path(folder: Folder) -> Path:
    return folder.path / "peer.json"


def socket_path(folder: Folder) -> Path:
    return folder.path / "peer.sock"


def peers_of(own: Card) -> list[Peer]:
    """A card counts only while the engine that wrote it holds the session's lock."""
    found = []
    for folder in every_folder():
        with suppress(OSError, ValueError, msgspec.DecodeError):
            card = msgspec.json.decode(card_path(folder).read_bytes(), type=Card)
            if card.key != own.key and own.reaches(card) and card.pid == folder.engine_pid:
                found.append(Peer(folder, card))
    return sorted(found, key=lambda peer: peer.id)


def choose(peers: list[Peer], name: str) -> Peer:
    """By its id, or the end of it."""
    matches = [peer for peer in peers if peer.id.endswith(name.strip().lower())] if name.strip() else []
    if len(matches) != 1:
        known = ", ".join(peer.id for peer in peers) or "none"
        raise Refusal("NOT_FOUND", f"{name[:60]!r} names no one session that is open and in scope. Peers: {known}.")
    return matches[0]
