"""Summarising older turns, so that a long job never dies of its context."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from legion_core.agent.link import Link
from legion_core.agent.prompt import template
from legion_core.config.settings import CompactionSettings
from legion_core.llm.gateway import Gateway
from legion_core.llm.request import ModelError, Request
from legion_core.protocol.events import CompactionStart, Delta
from legion_core.protocol.messages import (
    AssistantMessage,
    CompactionSummary,
    Image,
    Message,
    Text,
    ToolCall,
    ToolResultMessage,
    UserMessage,
    text_of,
)

CHARACTERS_A_TOKEN = 4
IMAGE_TOKENS = 1500
RESULT_SHOWN = 2000  # characters of each tool result that the summariser reads
SMALLEST_PIECE = 1000
NOTE = "The earlier turns were replaced by this summary:"


def tokens_in(message: Message) -> int:
    if isinstance(message, CompactionSummary):
        return len(message.summary) // CHARACTERS_A_TOKEN
    images = sum(isinstance(block, Image) for block in message.content)
    rest = [block for block in message.content if not isinstance(block, Image)]
    return images * IMAGE_TOKENS + len(msgspec.json.encode(rest)) // CHARACTERS_A_TOKEN


def context_tokens(messages: list[Message]) -> int:
    """The last usage that the provider reported, if no summary has outdated it, and an estimate for what came after."""
    summarised = messages[0].timestamp if messages and isinstance(messages[0], CompactionSummary) else 0
    total = 0
    for message in reversed(messages):
        if isinstance(message, AssistantMessage) and message.usage.total_tokens and message.timestamp > summarised:
            return total + message.usage.total_tokens
        total += tokens_in(message)
    return total


def cut_point(messages: list[Message], keep: int) -> int:
    """The earliest place after which at most `keep` tokens follow, and which parts no call from its result."""
    cut, total = len(messages), 0
    for index in range(len(messages) - 1, -1, -1):
        total += tokens_in(messages[index])
        if total > keep:
            break
        if not isinstance(messages[index], ToolResultMessage):
            cut = index
    return cut


def _retell(message: Message) -> Iterator[str]:
    text = text_of(message)
    if isinstance(message, ToolResultMessage):
        half = RESULT_SHOWN // 2
        yield f"[{message.tool_name} result] " + (
            text if len(text) <= RESULT_SHOWN else f"{text[:half]}…{text[-half:]}"
        )
    elif isinstance(message, AssistantMessage):
        yield f"[agent] {text}"
        for block in message.content:
            if isinstance(block, ToolCall):
                yield f"[agent calls {block.name}] {msgspec.json.encode(block.arguments).decode()[:RESULT_SHOWN]}"
    else:
        yield f"[told] {text}"


class _Unheard:
    """A summary is not the agent speaking, but its retries are shown and gated like any other."""

    def __init__(self, link: Link) -> None:
        self.retrying, self.permitted = link.listener.retrying, link.listener.permitted

    def started(self) -> None:
        pass

    def streamed(self, delta: Delta) -> None:
        pass


class Compactor:
    def __init__(self, link: Link, gateway: Gateway, settings: CompactionSettings) -> None:
        self._link, self._gateway, self._settings = link, gateway, settings

    async def if_full(self) -> bool:
        used = context_tokens(self._link.messages)
        if not self._settings.enabled or len(self._link.messages) < 2:
            return False
        window, reserve, keep = await self._limits()
        return used > window - reserve and await self._compact("threshold", window, keep)

    async def shrink(self, earlier_tries: int) -> bool:
        """The provider says that it is too long, whatever the window was thought to be. Each try keeps less."""
        window, _, keep = await self._limits()
        keep = min(keep, sum(map(tokens_in, self._link.messages)) // 2) >> 2 * earlier_tries
        return self._settings.enabled and await self._compact("overflow", window, keep)

    async def if_wanted(self) -> None:
        focus, self._link.compaction_wanted = self._link.compaction_wanted, None
        if focus is not None:
            window, _, keep = await self._limits()
            # The last message always stays, since it says whose turn it is.
            messages = self._link.messages
            keep = max(min(keep, sum(map(tokens_in, messages)) // 4), sum(map(tokens_in, messages[-1:])))
            await self._compact("manual", window, keep, focus)

    async def _limits(self) -> tuple[int, int, int]:
        model = self._link.request().model
        window, settings = await self._gateway.limits(model), self._settings.for_model(model.name)
        return window, min(settings.reserve_tokens, window // 4), min(settings.keep_recent_tokens, window // 4)

    async def _compact(
        self, reason: Literal["manual", "threshold", "overflow"], window: int, keep: int, focus: str = ""
    ) -> bool:
        link = self._link
        cut = cut_point(link.messages, keep)
        older = link.messages[:cut]
        if not any(isinstance(message, AssistantMessage) for message in older):
            return False
        link.emit(CompactionStart(link.key, reason))
        note = await self._summarise("\n".join(line for message in older for line in _retell(message)), window, focus)
        whole = [*link.pinned(), *self._open_request(cut), f"{NOTE}\n\n{note}"]
        link.record_summary(CompactionSummary("\n\n".join(whole), context_tokens(link.messages)), cut)
        return True

    def _open_request(self, cut: int) -> list[str]:
        """The user's last message is the present task, so it stays word for word."""
        messages = self._link.messages
        for index in range(len(messages) - 1, -1, -1):
            if isinstance(messages[index], UserMessage):
                text = text_of(messages[index])
                return [text] if index < cut and not any(text in pinned for pinned in self._link.pinned()) else []
        return []

    async def _summarise(self, story: str, window: int, focus: str) -> str:
        """A piece at a time, since the story may be longer than the model can read."""
        link, note, size = self._link, "", window * CHARACTERS_A_TOKEN // 2
        system = template("summarise") + (f"\n\nThe user asks you to focus on: {focus}" if focus else "")
        while story:
            text = (f"<earlier-note>\n{note}\n</earlier-note>\n" if note else "") + f"<turns>\n{story[:size]}\n</turns>"
            request = Request(link.request().model, "off", system, [UserMessage([Text(text)])], [], "")
            await link.listener.permitted()
            try:
                reply = await self._gateway.complete(request, _Unheard(link))
            except ModelError as error:
                size = min(size, len(story)) // 2
                if error.kind != "overflow" or size < SMALLEST_PIECE:
                    raise
                continue
            link.spend(reply.usage)
            note, story = text_of(reply), story[size:]
        return note
