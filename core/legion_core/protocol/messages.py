"""A conversation's messages, in the shapes of Pi's message types."""

import time
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct, field

Level = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
StopReason = Literal["pending", "stop", "length", "toolUse", "error", "aborted"]


def milliseconds() -> int:
    return time.time_ns() // 1_000_000


class _Block(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class Text(_Block, tag="text"):
    text: str
    text_signature: str | None = None
    attachment: str = ""  # names the file that this is, in a message whose words are another block


class Image(_Block, tag="image"):
    data: str  # base64
    mime_type: str


class Thinking(_Block, tag="thinking"):
    thinking: str
    thinking_signature: str | None = None
    redacted: bool = False
    progress: bool = False  # it is a note to the reader between tool calls, and not reasoning


class ToolCall(_Block, tag="toolCall"):
    id: str
    name: str
    arguments: dict[str, Any]
    thought_signature: str | None = None
    malformed: str | None = None  # why the arguments could not be read; such a call is answered with this, never run


class Cost(Struct, rename="camel", gc=False):
    """Dollars."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0
    total: float = 0


class Usage(Struct, rename="camel", gc=False):
    """Tokens. `input` leaves out what was read from or written to the cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    total_tokens: int = 0
    cost: Cost = field(default_factory=Cost)
    priced: bool = True  # false when the model has no known price, so that a cost of 0 does not mean free


class _Message(Struct, rename="camel", tag_field="role", omit_defaults=True, kw_only=True):
    timestamp: int = field(default_factory=milliseconds)


class UserMessage(_Message, tag="user"):
    content: list[Text | Image]
    situation: str = ""  # the date and the state of the checkout, if they are news. Only a model is shown it

    @property
    def for_model(self) -> list[Text | Image]:
        return [*self.content, Text(self.situation)] if self.situation else self.content


class AssistantMessage(_Message, tag="assistant"):
    content: list[Text | Thinking | ToolCall]
    api: str
    provider: str
    model: str
    usage: Usage
    stop_reason: StopReason
    error_message: str | None = None
    response_id: str | None = None

    @property
    def is_reply(self) -> bool:
        """False if it only marks where a turn broke off, for people to see. No model is sent such a mark."""
        return self.stop_reason not in ("aborted", "error")

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.content if isinstance(block, ToolCall)]


class ToolResultMessage(_Message, tag="toolResult"):
    tool_call_id: str
    tool_name: str
    content: list[Text | Image]
    is_error: bool
    details: dict[str, Any] | None = None  # never sent to a model: an edit's `diff`, a `refusal`'s code


class Envelope(Struct, frozen=True, omit_defaults=True):
    """What Legion put round a letter's words for the model, as values, so that no screen has to parse it."""

    heading: str  # the model reads this before the words
    label: str = ""  # what a person is told that the letter is, if that differs from its kind
    status: str = ""  # for a result: how its sender ended
    ok: bool | None = None  # and its verdict
    words: str | None = None  # only if the model was given them in another form
    footer: str = ""  # the model reads this after the words
    topic: str = ""  # by which its sender knows it again


FROM_LEGION = Envelope("[Legion] ", "Legion")


class CustomMessage(_Message, tag="custom"):
    """What Legion, or another agent, tells a model. On the wire it is a user message."""

    custom_type: str  # "result", "mail", "steer", "reminder", "shell" or "peer"
    content: list[Text | Image]
    display: bool
    details: dict[str, Any] | None = None  # for screens: `from`, a node id
    envelope: Envelope | None = None


class CompactionSummary(_Message, tag="compactionSummary"):
    """Stands in for the older turns. On the wire it is a user message."""

    summary: str
    tokens_before: int


Message = UserMessage | AssistantMessage | ToolResultMessage | CustomMessage | CompactionSummary


Attached = tuple[Text | Image, ...]  # what goes with the words of a message


def attachments_of(message: UserMessage | CustomMessage) -> list[str]:
    """A name for each. An image that came as a file follows the block that names it."""
    names = []
    for before, block in pairwise([None, *message.content]):
        if isinstance(block, Text) and block.attachment:
            names.append(block.attachment)
        elif isinstance(block, Image) and not (isinstance(before, Text) and before.attachment):
            names.append("image")
    return names


def text_of(message: Message, *, attachments: bool = False) -> str:
    if isinstance(message, CompactionSummary):
        return message.summary
    texts = (block for block in message.content if isinstance(block, Text))
    return "\n".join(block.text for block in texts if attachments or not block.attachment)
