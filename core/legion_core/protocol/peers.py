"""The peer inbox's records and commands."""

from typing import ClassVar, Literal

from legion_core.protocol.commands import Command
from legion_core.protocol.records import Record

PeerStatus = Literal["queued", "held", "delivered", "refused", "expired"]


class PeerMessage(Record, tag="peer_message", kw_only=True):
    """A message from or to another session. An outgoing one's status is the latest receipt for it.

    Of an incoming one, `text`, `peer`, `peer_title` and `peer_cwd` are the sender's words, to be shown as plain text.
    """

    public: ClassVar[bool] = True
    key: str  # short enough to type
    direction: Literal["in", "out"]
    peer: str  # the other session's id
    text: str
    status: PeerStatus
    sent: float
    expires: float  # when it becomes `expired`, unless it has been delivered or refused
    peer_title: str = ""
    peer_cwd: str = ""
    reason: str = ""  # why it was refused

    @property
    def pending(self) -> bool:
        return self.status in ("queued", "held")

    @property
    def awaits_user(self) -> bool:
        return self.direction == "in" and self.status == "held"


class DecidePeerMessage(Command[str]):
    """Approves a held message, which the root then reads, or refuses it."""

    key: str
    approve: bool
