"""What one engine tells another, and how it proves who said it to whom."""

import os
import time
from typing import Annotated

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Meta, Struct, field

from legion_core.peers.inbox import LIFETIME
from legion_core.protocol.errors import Refusal
from legion_core.protocol.peers import PeerStatus

CLOCK_SLACK = 60

Key = Annotated[str, Meta(pattern=r"\A[0-9a-f]{8}\Z")]


class Message(Struct, tag="message"):
    key: Key  # the same each time that it is sent, so that it is stored once
    text: str
    sent: float
    title: str = ""


class Receipt(Struct):
    key: Key
    status: PeerStatus
    reason: str = ""


class Receipts(Struct, tag="receipts"):
    receipts: list[Receipt]


class Note(Struct):
    sender: str  # a session's id
    recipient: bytes  # an engine's public key, so that no other, and no later one, takes it
    content: Message | Receipts
    signed: float = field(default_factory=time.time)
    nonce: bytes = field(default_factory=lambda: os.urandom(16))


class Envelope(Struct):
    note: bytes
    signature: bytes


class Answer(Struct, omit_defaults=True):
    receipt: Receipt | None = None
    refusal: tuple[str, str] | None = None


def check_age(since: float) -> None:
    if not -CLOCK_SLACK < time.time() - since < LIFETIME:
        raise Refusal("EXPIRED", "The message is over an hour old, or dated in the future.")


class Identity:
    """One engine's key pair. The private key exists only here."""

    def __init__(self) -> None:
        self._key = Ed25519PrivateKey.generate()
        self.public = self._key.public_key().public_bytes_raw()
        self._seen: dict[bytes, float] = {}  # when each nonce was signed, oldest first

    def seal(self, note: Note) -> Envelope:
        data = msgspec.json.encode(note)
        return Envelope(data, self._key.sign(data))

    def verify(self, envelope: Envelope, note: Note, sender: bytes) -> None:
        """`note` is the envelope's, and `sender` the public key of the session that it names."""
        try:
            Ed25519PublicKey.from_public_bytes(sender).verify(envelope.signature, envelope.note)
        except (InvalidSignature, ValueError):
            raise Refusal("FORGED", "The signature is not the sender's.") from None
        if note.recipient != self.public:
            raise Refusal("FORGED", "The message was signed for another recipient.")
        check_age(note.signed)
        if note.nonce in self._seen:
            raise Refusal("REPLAYED", "That message has been received before.")
        self._seen[note.nonce] = note.signed
        while time.time() - self._seen[oldest := next(iter(self._seen))] > LIFETIME + CLOCK_SLACK:
            del self._seen[oldest]
