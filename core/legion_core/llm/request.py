"""What is asked of a model, who hears of its progress, and how it fails."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol

from msgspec import Struct, field

from legion_core.config.model import Model
from legion_core.protocol.events import Delta
from legion_core.protocol.messages import Level, Message, Usage
from legion_core.protocol.tools import ToolSpec


class Past:
    """The start of a conversation, kept as it is sent, so that a turn converts only what is new."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.count = 0  # messages
        self.basis: object = None  # all that the rest was worked out from
        self.items: list[dict[str, Any]] = []  # the wire API's. Unencoded, they share their texts with the messages
        self.call_ids: set[str] = set()


class Refused(Struct, frozen=True):
    """What a model would not take of a conversation. It stays in the transcript, and is no longer sent."""

    images: frozenset[int] = frozenset()  # by the hash of their data
    reasoning_until: int = 0  # the timestamp of the last such reply


class Request(Struct):
    """One model call, in no provider's terms."""

    model: Model
    thinking: Level | None  # None leaves it to the provider
    system: str
    messages: list[Message]
    tools: list[ToolSpec]
    cache_key: str  # stable for a conversation; empty outside one
    refused: Refused = Refused()
    past: Past = field(default_factory=Past)  # the same one for each request of a conversation

    def basis(self, count: int) -> object:
        """What the first `count` messages on the wire depend on. Only a summary ever changes them, from the front."""
        return self.model, self.refused, self.messages[:1], self.messages[count - 1 : count]

    def settled(self) -> Past:
        """As much of the past as still holds."""
        if self.past.count and self.past.basis != self.basis(self.past.count):
            self.past.clear()
        return self.past


class HttpRequest(Struct):
    """A request in a wire API's terms."""

    path: str  # after the model's base URL
    headers: dict[str, str]  # with names in lower case
    body: dict[str, Any]


class Outgoing(Struct):
    """A request as it leaves: addressed, signed and encoded."""

    url: str
    headers: dict[str, str]
    body: bytes = b""


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


Renew = Callable[[], Awaitable[Request]]  # gives a request afresh, after a wait


class ModelError(Exception):
    """The model gave no answer. The text is the provider's words, with the status, and never holds a key.

    refused: asking again would not help. overflow: the conversation is too long. exhausted: retrying did not help.
    """

    def __init__(self, kind: Literal["refused", "overflow", "exhausted"], message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message


class Listener(Protocol):
    """Whoever waits for a reply."""

    def started(self) -> None:
        """An attempt begins. What was streamed before it is void."""

    def streamed(self, delta: Delta) -> None: ...

    def retrying(self, attempt: int, delay: float, why: str) -> None:
        """A wait of `delay` seconds begins: after a failure, or because the provider told another agent to wait."""

    def spend(self, usage: Usage) -> None:
        """An attempt that failed, or was cancelled, has used this much."""

    async def permitted(self, delay: float = 0) -> None:
        """Sits out such a wait. It may end it early, wait longer, or raise."""
