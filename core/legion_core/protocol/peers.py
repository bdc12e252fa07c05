"""The peer inbox's records and commands."""

from typing import ClassVar, Literal

from legion_core.protocol.records import Record


class PeerMessage(Record, tag="peer_message", kw_only=True):
    public: ClassVar[bool] = True
    key: str
    sender: str
    text: str
    status: Literal["queued", "held", "delivered", "refused", "expired"]
