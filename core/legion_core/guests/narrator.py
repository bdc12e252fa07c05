"""Turns a guest's updates into the deltas, messages and spending that Legion's own loop would have made."""

from collections.abc import Callable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from legion_core.agent.history import INTERRUPTED, result_message
from legion_core.config.guests import ACP
from legion_core.guests.calls import ForeignCall, Report
from legion_core.guests.records import Conversation
from legion_core.guests.visit import Visit
from legion_core.llm.codec import Json, dumps
from legion_core.protocol.describe import call_title
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Delta, ToolStart, ToolUpdate
from legion_core.protocol.messages import AssistantMessage, Cost, StopReason, Text, Thinking, ToolCall, Usage
from legion_core.protocol.tools import answer, failure
from legion_core.supervisor.node_context import NodeContext
from legion_core.system.masking import mask

LONGEST_REPLY = 4_000_000  # characters

Count = Annotated[int, Meta(ge=0, le=10**12)]
Kind = Literal["text_delta", "thinking_delta"]


class _Money(Struct):
    amount: float
    currency: str


class _Used(Struct):
    used: Count
    size: Count
    cost: _Money | None = None


class _Tokens(Struct, rename="camel"):
    total_tokens: Count = 0
    output_tokens: Count | None = None


class Narrator:
    """One prompt's updates. The guest's own reports of its calls of Legion's tools are left out."""

    def __init__(
        self, context: NodeContext, conversation: Conversation, visit: Visit, on_call: Callable[[], None]
    ) -> None:
        self.calls: dict[str, ForeignCall] = {}  # under way
        self.awaited: set[str] = set()  # those of `calls` that it has not left running in the background
        self.has_begun = False
        self.has_spent = False  # since it last began a call
        self.has_failed = False  # whatever stop reason it gives
        self._context = context
        self._conversation = conversation
        self._cwd = visit.cwd
        self._tools = visit.tools
        self._reports_a_call = visit.guest.reports_a_call
        self._on_call = on_call
        self._secrets = context.supervisor.config.secret_values
        self._ended: set[str] = set()
        self._part: tuple[Kind, object] | None = None  # the kind and the message of the block that is streaming
        self._blocks = 0
        self._last_message = 0  # its first block
        self._characters = 0
        self._tokens = 0

    @property
    def is_flooded(self) -> bool:
        return self._characters > LONGEST_REPLY

    def hear(self, update: Json) -> None:
        """Raises ValidationError."""
        match update:
            case {"sessionUpdate": "agent_message_chunk"}:
                self._stream("text_delta", update)
            case {"sessionUpdate": "agent_thought_chunk"}:
                self._stream("thinking_delta", update)
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                self._follow(update)
            case {"sessionUpdate": "usage_update"}:
                self._spend(msgspec.convert(update, _Used))
            case {"_meta": {"codex": {"threadStatus": {"type": "systemError"}}}}:  # it gives the error as its answer
                self.has_failed = True

    # Words

    def _stream(self, kind: Kind, update: Json) -> None:
        content = update.get("content")
        text = content.get("text", "") if isinstance(content, dict) else None
        if not isinstance(text, str):
            raise msgspec.ValidationError("a chunk needs `content`, whose `text` is a string")
        part = (kind, update.get("messageId"))
        if part != self._part:
            self.has_begun = True
            self.awaited.clear()
            if self._part is None:
                self._context.listener.started()
            elif kind == "text_delta" and part[1] != self._part[1] and self._part[0] == kind:
                self._last_message = self._blocks
            self._part = part
            self._blocks += 1
        self._characters += len(text)
        self._context.listener.streamed(Delta(kind, self._blocks - 1, text))

    def last_words(self) -> str:
        return "".join(delta.delta for delta in self._context.listener.so_far())[-1000:].strip()

    def _take_words(self) -> list[Text | Thinking | ToolCall]:
        deltas = self._context.listener.so_far() if self._part else ()
        self._part = None
        self._blocks = self._last_message = self._characters = 0
        kinds: dict[str, Callable[[str], Text | Thinking]] = {"text_delta": Text, "thinking_delta": Thinking}
        return [kinds[delta.type](mask(delta.delta, self._secrets)) for delta in deltas]

    def _record(self, content: list[Text | Thinking | ToolCall], reason: StopReason) -> None:
        node = self._context.node
        used = node.context
        self._context.record(AssistantMessage(content, ACP, ACP, node.model.partition("/")[2], Usage(), reason))
        node.context = used  # which it reports apart from its messages

    def record_call(self, call: ToolCall) -> None:
        self._record([*self._take_words(), call], "toolUse")

    def finish(self, *, is_final: bool) -> None:
        """Only its last message is its answer."""
        for foreign in self.calls.values():
            if foreign.recorded:
                result = answer(f"{foreign.output()}\n[Left running]".strip()) if is_final else failure(INTERRUPTED)
                self._context.record(result_message(foreign.recorded, result))
        self.calls.clear()
        last = self._last_message
        words = self._take_words()
        earlier = words[:last] if is_final else words
        if earlier:
            self._record(earlier, "toolUse")
        if is_final:
            self._record(words[last:], "stop")

    # Calls

    def call_in(self, update: Json) -> ForeignCall:
        name = msgspec.convert(update, Report).tool_call_id
        if name not in self.calls:
            self.calls[name] = ForeignCall(name, self._cwd)
            self.awaited.add(name)
            self.has_begun = True
            self.has_spent = False
            self._on_call()
        foreign = self.calls[name]
        foreign.update(update)
        return foreign

    def begin(self, foreign: ForeignCall) -> ToolCall:
        if foreign.recorded is None:
            first, *others = foreign.as_calls()
            arguments = first.arguments | ({"also": [other.arguments["path"] for other in others]} if others else {})
            arguments = msgspec.json.decode(mask(dumps(arguments).decode(), self._secrets))
            call = foreign.recorded = ToolCall(first.id, mask(first.name, self._secrets), arguments)
            self.record_call(call)
            self._context.emit(ToolStart(self._context.key, call.id, call.name, call.arguments))
            self._context.show(call_title(call))
        return foreign.recorded

    def refuse(self, foreign: ForeignCall, why: Refusal) -> None:
        self._context.record(result_message(self.begin(foreign), failure(why)))
        self._forget(foreign.report.tool_call_id)

    def _forget(self, name: str) -> None:
        self.calls.pop(name, None)
        self.awaited.discard(name)
        self._ended.add(name)

    def _follow(self, update: Json) -> None:
        if str(update.get("toolCallId")) in self._ended and update["sessionUpdate"] != "tool_call":
            return
        foreign = self.call_in(update)
        if foreign.has_ended:
            self._forget(foreign.report.tool_call_id)
        if foreign.report.status in (None, "pending") or (not foreign.recorded and foreign.is_one_of(self._tools)):
            return  # a pending call's arguments may be streaming still
        call = self.begin(foreign)
        if foreign.has_ended:
            result = foreign.result()
            if result.details:
                result.details["diff"] = mask(result.details["diff"], self._secrets)
            self._context.record(result_message(call, result))
            self._context.show("")
        elif self._context.key in self._context.supervisor.watched and (output := foreign.output()):
            self._context.emit(ToolUpdate(self._context.key, call.id, mask(output[-4000:], self._secrets)))

    # Spending

    def _spend(self, used: _Used) -> None:
        """It is told after a model call, whose tokens are then those in its context. The cost is a running total."""
        node = self._context.node
        conversation = self._conversation
        node.context = used.used
        node.context_window = used.size
        dollars = 0.0
        if used.cost and used.cost.currency.upper() == "USD" and used.cost.amount > 0:
            total = used.cost.amount
            dollars = total - conversation.cost if total >= conversation.cost else total  # a new process may begin at 0
            conversation.cost = total
            self._context.supervisor.ledger.save(conversation)
        tokens = node.context // self._reports_a_call
        self._tokens += tokens
        self.has_spent = True
        self._context.spend(Usage(total_tokens=tokens, cost=Cost(total=dollars), priced=conversation.cost > 0))

    def settle_tokens(self, usage: Json) -> None:
        """With the count that some agents give at a prompt's end."""
        try:
            tokens = msgspec.convert(usage, _Tokens)
        except msgspec.ValidationError:
            return
        more = max(tokens.total_tokens - self._tokens, 0)
        output = tokens.output_tokens or 0
        self._context.spend(Usage(output=output, total_tokens=more, priced=self._conversation.cost > 0))
