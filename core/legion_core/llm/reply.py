"""Builds one assistant message out of a stream. Each wire API has a subclass that reads its own events."""

import os
import re
import time
from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from legion_core.llm.codec import Json, Mender
from legion_core.llm.failures import Failure
from legion_core.llm.families import is_proprietary
from legion_core.llm.history import portable_id
from legion_core.llm.request import Request
from legion_core.llm.tags import split_thinking
from legion_core.llm.tokens import CHARACTERS_A_TOKEN, estimate, longest_reply
from legion_core.protocol.events import Delta
from legion_core.protocol.messages import AssistantMessage, CompactionSummary, Text, Thinking, ToolCall, Usage

T = TypeVar("T")
Kind = Literal["text_delta", "thinking_delta", "toolcall_delta"]

_LONGEST_TOKEN = 10  # characters, on average: more than any real text has
_OBJECT = msgspec.json.Decoder(dict[str, Any])


class Block(Struct):
    """A content block that is still growing."""

    kind: Kind
    index: int
    pieces: list[str]
    id: str = ""
    name: str = ""
    signature: str | None = None
    redacted: bool = False
    progress: bool = False

    def finished(self) -> Text | Thinking | ToolCall:
        text = "".join(self.pieces)
        if self.kind == "text_delta":
            return Text(text, self.signature)
        if self.kind == "thinking_delta":
            return Thinking(text, self.signature, self.redacted, self.progress)
        arguments, malformed = parse_object(text)
        return ToolCall(self.id, self.name, arguments, self.signature, malformed)


class CachedTokens(Struct):
    """As both of OpenAI's APIs count them."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


def parse_object(text: str) -> tuple[dict[str, Any], str | None]:
    """A call's arguments, or why they cannot be read."""
    try:
        data = text.strip().encode() or b"{}"
        if data.startswith(b'"'):  # the object was written out twice
            data = msgspec.json.decode(data, type=str).encode()
        return Mender().decode(_OBJECT, data), None
    except (msgspec.DecodeError, RecursionError) as error:
        return {}, f"The arguments are not a JSON object ({error}). They began: {text[:200]}"


class Reply:
    """One attempt at a reply, while it streams."""

    def __init__(
        self, request: Request, streamed: Callable[[Delta], None], answered: Callable[[dict[str, str]], None]
    ) -> None:
        self.request = request
        self.answered = answered
        self.blocks: list[Block] = []
        self.stop: Literal["stop", "length"] | None = None  # None until the provider says why the model stopped
        self.ended = False  # whether the last event has come
        self.usage = Usage()
        self.billed: float | None = None  # dollars, where the provider says
        self.response_id: str | None = None
        self.author: str | None = None  # the model, as the server names it
        self.continuation: Json = {}  # what to add to the same request to get the rest, if the provider paused
        self._characters_left = longest_reply(request.model) * _LONGEST_TOKEN
        self.began = inf  # when its first token came, by the monotonic clock
        self._streamed = streamed
        self._decode = Mender().decode
        self.begin()

    def begin(self) -> None:
        """Sets up what the subclass must remember between events."""

    def take(self, data: bytes) -> None:
        """Reads one event. Raises Failure for an error or a refusal."""
        raise NotImplementedError

    def end(self) -> None:
        """Called when no more events will come."""

    def resume(self) -> Json:
        """Gets ready for the reply's next part. Returns what to add to the request for it."""
        fields = self.continuation
        self.continuation = {}
        self.stop = None
        self.usage = Usage()
        return fields

    def take_all(self, events: list[bytes]) -> None:
        for data in events:
            if data == b"[DONE]":
                self.ended = True
            elif not self.ended:
                self.take(data)

    def decode(self, decoder: msgspec.json.Decoder[T], data: bytes) -> T:
        try:
            return self._decode(decoder, data)
        except (msgspec.DecodeError, RecursionError) as error:
            raise Failure("useless", f"unreadable event ({error}): {data.decode(errors='replace')}") from None

    def open(self, kind: Kind) -> Block:
        block = Block(kind, len(self.blocks), [])
        self.blocks.append(block)
        return block

    def open_call(self, given_id: str | None, name: str) -> Block:
        block = self.open("toolcall_delta")
        block.id = given_id if given_id and self._is_new(given_id) else portable_id(os.urandom(16))
        block.name = name
        self._taken.add(block.id)
        self._streamed(Delta("toolcall_delta", block.index, "", name, block.id))
        return block

    def add(self, block: Block, piece: str | None) -> None:
        if piece:
            if not block.pieces:
                self.began = min(self.began, time.monotonic())
            block.pieces.append(piece)
            self._streamed(Delta(block.kind, block.index, piece))
            self._characters_left -= len(piece)
            if self._characters_left < 0:  # the server takes no limit, or ignores it
                self.stop = "length"
                self.ended = True

    def count(self, prompt: int, output: int, cache_read: int | None, cache_write: int | None = 0) -> None:
        """`prompt` includes the cached tokens."""
        read = cache_read or 0
        written = cache_write or 0
        self.usage = Usage(max(0, prompt - read - written), output, read, written)
        self.usage.total_tokens = max(prompt, read + written) + output

    def message(self) -> AssistantMessage:
        self.end()
        if not self.stop:
            raise Failure("transient", "the stream was cut off")
        content = self._content()
        calls = any(isinstance(block, ToolCall) for block in content)
        spoke = calls or any(isinstance(block, Text) and block.text.strip() for block in content)
        model = self.request.model
        if self.stop == "length" and not self.usage.output and not content:
            raise Failure("overflow", "the conversation leaves no room for a reply")
        if not spoke and self.stop == "stop":
            raise Failure("useless", "the reply was empty")
        if not self.usage.total_tokens:  # caps and compaction must work on a server that does not count
            self.count(estimate(self.request), self._streamed_tokens(), 0)
        stop: Literal["stop", "length", "toolUse"] = "toolUse" if calls and self.stop == "stop" else self.stop
        return AssistantMessage(content, model.api, model.provider, model.id, self.usage, stop, None, self.response_id)

    def _content(self) -> list[Text | Thinking | ToolCall]:
        content = [block.finished() for block in self.blocks]
        first = content[0] if content else None
        if isinstance(first, Text) and not is_proprietary(self.request.model.id):
            thought, said = split_thinking(first.text)
            if said != first.text:
                content[:1] = [Thinking(thought), Text(said, first.text_signature)]
        return content

    def wasted(self) -> Usage | None:
        """What a reply that came to nothing has used. Some providers count only at the end, and others lag."""
        usage = self.usage
        if not usage.total_tokens and not self.blocks:
            return None
        prompt = usage.total_tokens - usage.output if usage.total_tokens else estimate(self.request)
        self.count(prompt, max(usage.output, self._streamed_tokens()), usage.cache_read, usage.cache_write)
        return self.usage

    def _streamed_tokens(self) -> int:
        return sum(len(piece) for block in self.blocks for piece in block.pieces) // CHARACTERS_A_TOKEN + 1

    @cached_property
    def _taken(self) -> set[str]:
        past = self.request.settled()
        replies = (message for message in self.request.messages[past.count :] if isinstance(message, AssistantMessage))
        return past.call_ids | {call.id for reply in replies for call in reply.calls}

    def _is_new(self, call_id: str) -> bool:
        if call_id in self._taken:
            return False
        # A server that numbers its calls may repeat one that has been summarised away.
        summarised = any(isinstance(message, CompactionSummary) for message in self.request.messages[:3])
        return not (summarised and re.search(r"(^|[-_:.])\d+$", call_id))
