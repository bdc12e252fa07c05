"""Summarising older turns, so that a long job never dies of its context."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from legion_core.agent.context import AgentContext, Unheard
from legion_core.agent.history import due_a_warning, reminder
from legion_core.agent.prompt import template
from legion_core.config.settings import CompactionSettings
from legion_core.llm.gateway import Gateway
from legion_core.llm.request import ModelError, Request
from legion_core.llm.tokens import CHARACTERS_A_TOKEN, context_tokens, fixed_tokens, tokens_in
from legion_core.protocol import messages as m
from legion_core.protocol.events import CompactionStart, Notice

RESULT_SHOWN = 2000  # characters of each tool result that the summariser reads
SMALLEST_PIECE = 1000
LEAST_ROOM = 8000  # tokens beside the instructions that are enough to work in, however large those are
NO_ROOM = "Summaries no longer make room in your context. Read less at a time, and finish soon."
NOTE = "The earlier turns were replaced by this summary:"


def cut_point(messages: list[m.Message], keep: int) -> int:
    """The earliest place after which at most `keep` tokens follow, and which parts no call from its result."""
    cut = len(messages)
    total = 0
    for index in range(len(messages) - 1, -1, -1):
        total += tokens_in(messages[index])
        if total > keep:
            break
        if not isinstance(messages[index], m.ToolResultMessage):
            cut = index
    return cut


def unread_from(messages: list[m.Message]) -> int:
    """Where the model's last reply stands: it has yet to read all that follows."""
    for index in range(len(messages) - 1, -1, -1):
        message = messages[index]
        if isinstance(message, m.AssistantMessage) and message.is_reply:
            return index
    return 0


def _retell(message: m.Message, *, whole: bool) -> Iterator[str]:
    text = m.text_of(message, attachments=True)
    half = RESULT_SHOWN // 2
    if isinstance(message, m.ToolResultMessage):
        shown = text if whole or len(text) <= RESULT_SHOWN else f"{text[:half]}…{text[-half:]}"
        yield f"[{message.tool_name} result] {shown}"
    elif isinstance(message, m.AssistantMessage):
        yield f"[agent] {text}"
        for call in message.calls:
            yield f"[agent calls {call.name}] {msgspec.json.encode(call.arguments).decode()[:RESULT_SHOWN]}"
    else:
        yield f"[told] {text}"


class Compactor:
    """Keeps one agent's conversation within its model's context window."""

    def __init__(self, context: AgentContext, gateway: Gateway, settings: CompactionSettings) -> None:
        self._context = context
        self._gateway = gateway
        self._settings = settings
        self._just_summarised = False
        self._futile = 0  # summaries in a row after which it was still full
        self._warned = False

    async def if_full(self) -> bool:
        if not self._settings.enabled or len(self._context.messages) < 2:
            return False
        messages = self._context.messages
        window = await self._gateway.limits(self._context.model)
        if not self._just_summarised and context_tokens(messages) < window // 2:
            return False
        window, reserve, keep = await self._limits()
        if self._just_summarised:
            self._judge_summary(window - reserve)
        self._mind_instructions(window, full=context_tokens(messages) > window - reserve)
        if context_tokens(messages) > window - reserve:
            self._just_summarised = await self._compact("threshold", self._cut(keep, window // 2), window // 4)
        return self._just_summarised

    def _judge_summary(self, threshold: int) -> None:
        """By the provider's own count of the first prompt after it."""
        self._just_summarised = False
        reply = self._context.messages[unread_from(self._context.messages)]
        still_full = isinstance(reply, m.AssistantMessage) and reply.usage.total_tokens - reply.usage.output > threshold
        self._futile = self._futile + 1 if still_full else 0
        if due_a_warning(self._futile, "a summary has made no room"):
            self._context.record(reminder(NO_ROOM))

    def _mind_instructions(self, window: int, *, full: bool) -> None:
        """No summary shortens the system prompt, so say once if that is what fills the window."""
        request = self._context.request()
        fixed = fixed_tokens(request)
        if fixed <= window // 2 or window - fixed >= LEAST_ROOM:
            return
        text = (
            f"The instructions and tools take about {fixed:,} of the {window:,} tokens that {request.model.name} can "
            "read. Shorten AGENTS.md and the other rules, or give the model a larger context."
        )
        if full and fixed > window * 3 // 4:
            self._gateway.forget_limits()
            raise ModelError("exhausted", text)
        if not self._warned:
            self._warned = True
            self._context.notify(Notice(text, "warning"))

    async def shrink(self, earlier_tries: int) -> bool:
        """The provider says that it is too long, whatever the window was thought to be. Each try keeps less."""
        if not self._settings.enabled:
            return False
        messages = self._context.messages
        (window, _, keep) = await self._limits()
        self._mind_instructions(window, full=True)
        keep = min(keep, sum(map(tokens_in, messages)) // 2) // 4**earlier_tries
        cut = self._cut(keep, 0 if earlier_tries else window // 2)
        room = max(keep, SMALLEST_PIECE) if earlier_tries else window // 4
        return await self._compact("overflow", cut, room) or await self._compact("overflow", len(messages), room)

    async def if_wanted(self) -> None:
        focus = self._context.compaction_wanted
        self._context.compaction_wanted = None
        if focus is None:
            return
        window, _, keep = await self._limits()
        keep = min(keep, sum(map(tokens_in, self._context.messages)) // 4)
        try:
            done = await self._compact("manual", self._cut(keep, window), window // 4, focus)
        except ModelError as error:  # the conversation is as good as it was, so nothing fails
            self._context.notify(Notice(f"The conversation was not summarised: {error}", "warning"))
        else:
            said = "The older turns are summarised." if done else "There is nothing to summarise."
            self._context.notify(Notice(said))

    def _cut(self, keep: int, most: int) -> int:
        """The last reply and all after it stay whole, even past `keep`, unless they are over `most` tokens."""
        messages = self._context.messages
        unread = sum(map(tokens_in, messages[unread_from(messages) :]))
        return cut_point(messages, max(keep, unread) if unread <= most else keep)

    async def _limits(self) -> tuple[int, int, int]:
        """The window, how much of it to leave free, and how much of the conversation a summary keeps whole."""
        request = self._context.request()
        window = await self._gateway.limits(request.model)
        settings = self._settings.for_model(request.model.name)
        room = max(window - fixed_tokens(request), window // 4)
        reserve = min(settings.reserve_tokens, window // 4, room // 3)
        return window, reserve, min(settings.keep_recent_tokens, window // 4, (room - reserve) // 2)

    async def _compact(
        self, reason: Literal["manual", "threshold", "overflow"], cut: int, room: int, focus: str = ""
    ) -> bool:
        """`room` is how many tokens of the present request may stay word for word."""
        context = self._context
        pinned = self._context.pinned(room * CHARACTERS_A_TOKEN)
        older = context.messages[:cut]
        unread = unread_from(context.messages)
        if all(isinstance(one, m.CompactionSummary) or m.text_of(one, attachments=True) in pinned for one in older):
            return False
        context.emit(CompactionStart(context.key, reason))
        story = (line for index, message in enumerate(older) for line in _retell(message, whole=index > unread))
        note = await self._summarise("\n".join(story), (await self._limits())[0], focus)
        kept = {m.text_of(message) for message in context.messages[cut:]}
        whole = [*(text for text in pinned if text not in kept), f"{NOTE}\n\n{note}"]
        context.record_summary(m.CompactionSummary("\n\n".join(whole), context_tokens(context.messages)), cut)
        return True

    async def _summarise(self, story: str, window: int, focus: str) -> str:
        """A piece at a time, since the story may be longer than the model can read."""
        context = self._context
        note = ""
        size = window * CHARACTERS_A_TOKEN // 2
        system = template("summarise") + (f"\n\nThe user asks you to focus on: {focus}" if focus else "")
        while story:
            text = (f"<earlier-note>\n{note}\n</earlier-note>\n" if note else "") + f"<turns>\n{story[:size]}\n</turns>"
            request = Request(context.model, "off", system, [m.UserMessage([m.Text(text)])], [], "")
            await context.listener.permitted()
            try:
                reply = await self._gateway.complete(request, Unheard(context))
                context.spend(reply.usage)
                if reply.stop_reason == "length":
                    raise ModelError("overflow", "A summary of the older turns hit the model's output limit.")
            except ModelError as error:
                size = min(size, len(story)) // 2
                if error.kind != "overflow" or size < SMALLEST_PIECE:
                    raise
                continue
            note = m.text_of(reply)
            story = story[size:]
        return note
