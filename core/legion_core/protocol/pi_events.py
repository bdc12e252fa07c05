"""Legion's events as Pi's, and Pi's deltas as Legion's.

Pi brackets everything (runs, turns, messages, blocks), where Legion's events say only what is new.
"""

from collections.abc import Callable, Iterator
from functools import cache

import msgspec

from legion_core.protocol import events as e
from legion_core.protocol import messages as m
from legion_core.protocol.pi_messages import Json
from legion_core.protocol.records import ROOT, Node

_NO_USAGE = m.Usage()
_fields_of = cache(msgspec.structs.fields)


def delta_from(update: Json) -> e.Delta | None:
    """`update` is the `assistantMessageEvent` of a `message_update`."""
    if update["type"] == "toolcall_start":
        return e.Delta("toolcall_delta", update["contentIndex"], "", update.get("toolName"), update.get("id"))
    return e.Delta(update["type"], update["contentIndex"], update["delta"]) if "delta" in update else None


def tree_event(event: e.Event, node_id: Callable[[int], str]) -> Json | None:
    """What Pi has no word for, as `legion_` and its tag, with nodes named by their ids."""
    if isinstance(event, e.AgentEvent | e.Pulse | e.Spent | e.Snapshot | e.Closed):
        return None
    fields = {field.encode_name: getattr(event, field.name) for field in _fields_of(type(event))}
    named = {name: node_id(key) for name in ("node", "parent", "other", "into") if type(key := fields.get(name)) is int}
    return fields | named | {"type": f"legion_{type(event).__struct_config__.tag}"}


class Narrator:
    """Tells the root's conversation. `model` gives the api, provider and id of its present model."""

    def __init__(self, model: Callable[[], tuple[str, str, str]]) -> None:
        self._model = model
        self.unsettled = False  # a run has started, and `agent_settled` is yet to come
        self.compacting: str | None = None  # why
        self.attempt = 0  # of a retry that is under way
        self.aborted = False  # the run has been cut off, and is yet to be closed
        self._run: list[m.Message] | None = None
        self._turn: list[m.Message] | None = None  # its reply, then the results
        self._blocks: dict[int, str] | None = None  # the kind of each block of the reply that is streaming
        self._calls: dict[str, Json] = {}

    @property
    def running(self) -> bool:
        return self._run is not None

    def tell(self, events: list[e.Event]) -> Iterator[Json]:
        """One of the ledger's batches. Its records come first, but show the state after its other events."""
        for event in events:
            if isinstance(event, e.AgentEvent) and event.node == ROOT:
                yield from self._tell(event)
        for event in events:
            if isinstance(event, Node) and event.key == ROOT and event.status not in ("running", "waiting"):
                yield from self.settle(aborted=event.status == "paused")

    def settle(self, *, aborted: bool) -> Iterator[Json]:
        self.aborted |= aborted
        yield from self._end_run(None)
        if self.unsettled:
            yield {"type": "agent_settled", "aborted": self.aborted}
        self.unsettled = self.aborted = False

    def _tell(self, event: e.AgentEvent) -> Iterator[Json]:
        match event:
            case e.MessageUpdate():
                yield from self._stream(event.assistant_message_event)
            case e.MessageStart() | e.MessageEnd(message=m.UserMessage()) if self.aborted:  # something was queued
                yield from self.settle(aborted=True)
                yield from self._tell(event)
            case e.AgentStart():
                yield from self._start_run()
            case e.AgentEnd(aborted=True):  # the run closes once what was cut off has been recorded
                self.aborted = self.running
            case e.AgentEnd():
                last = self._run[-1] if self._run else None  # the error is in the transcript, unless a call was open
                if event.error and getattr(last, "stop_reason", None) != "error":
                    yield from self._message(self._reply("error", event.error))
                yield from self.settle(aborted=True) if self.aborted else self._end_run(event.error)
            case e.MessageStart(so_far=()):  # with more, it is repeated for a client that came in late
                yield from self._start_reply()
            case e.MessageEnd(message=m.CompactionSummary() as summary):
                result = {"summary": summary.summary, "tokensBefore": summary.tokens_before}
                yield from self._end_compaction(result=result, willRetry=self.compacting == "overflow")
            case e.MessageEnd():
                yield from self._message(event.message)
            case e.ToolStart() if event.tool_call_id not in self._calls:  # likewise
                call = {"toolCallId": event.tool_call_id, "toolName": event.tool_name, "args": event.args}
                self._calls[event.tool_call_id] = call
                yield {"type": "tool_execution_start", **call}
            case e.ToolUpdate() if event.tool_call_id in self._calls:
                partial = {"content": [m.Text(event.text)], "details": event.details or {}}
                yield {"type": "tool_execution_update", **self._calls[event.tool_call_id], "partialResult": partial}
            case e.RetryStart():
                yield from self._void_reply("error", event.error_message)
                self.attempt = event.attempt
                wait = {"attempt": event.attempt, "delayMs": event.delay_ms, "errorMessage": event.error_message}
                yield {"type": "auto_retry_start", **wait}
            case e.CompactionStart():
                yield from self._void_reply("error", "The conversation is too long for the model.")
                self.compacting = event.reason
                yield {"type": "compaction_start", "reason": event.reason}

    def _start_run(self) -> Iterator[Json]:
        if self._run is None:
            self._run = []
            self.unsettled = True
            yield {"type": "agent_start"}

    def _end_run(self, error: str | None) -> Iterator[Json]:
        if self._run is None:
            return
        yield from self._void_reply("aborted", None)
        yield from self._end_retry(error or "Aborted.")
        yield from self._end_compaction(aborted=self.aborted, **{"errorMessage": error} if error else {})
        yield from self._end_turn()
        messages = self._run
        self._run = None
        yield {"type": "agent_end", "messages": messages, "willRetry": False}

    def _start_turn(self) -> Iterator[Json]:
        yield from self._start_run()
        if self._turn:
            yield from self._end_turn()
        if self._turn is None:
            self._turn = []
            yield {"type": "turn_start"}

    def _end_turn(self) -> Iterator[Json]:
        if self._turn is not None:
            reply, *results = self._turn or [self._reply("aborted")]
            self._turn = None
            yield {"type": "turn_end", "message": reply, "toolResults": results}

    def _start_reply(self) -> Iterator[Json]:
        yield from self._void_reply("error", "The reply was cut off.")
        yield from self._start_turn()
        self._blocks = {}
        yield {"type": "message_start", "message": self._reply("pending")}

    def _void_reply(self, reason: m.StopReason, why: str | None) -> Iterator[Json]:
        if self._blocks is not None:
            self._blocks = None
            yield {"type": "message_end", "message": self._reply(reason, why)}

    def _reply(self, reason: m.StopReason, why: str | None = None) -> m.AssistantMessage:
        return m.AssistantMessage([], *self._model(), _NO_USAGE, reason, why)

    def _stream(self, delta: e.Delta) -> Iterator[Json]:
        index = delta.content_index
        if self._blocks is not None and index not in self._blocks:
            kind = self._blocks[index] = delta.type.removesuffix("_delta")
            call = {"id": delta.id or "", "toolName": delta.tool_name or ""} if kind == "toolcall" else {}
            yield _update({"type": f"{kind}_start", "contentIndex": index, **call})
        if delta.delta:
            yield _update({"type": delta.type, "contentIndex": index, "delta": delta.delta})

    def _message(self, message: m.Message) -> Iterator[Json]:
        if isinstance(message, m.AssistantMessage):
            yield from self._end_reply(message)
        else:
            yield from self._end_call(message) if isinstance(message, m.ToolResultMessage) else self._start_turn()
            yield {"type": "message_start", "message": message}
        yield {"type": "message_end", "message": message}
        if self._run is not None:
            self._run.append(message)
        if isinstance(message, m.AssistantMessage):
            self._turn = [message]
            yield from self._end_retry(message.error_message)
        elif isinstance(message, m.ToolResultMessage) and self._turn:
            self._turn.append(message)

    def _end_reply(self, reply: m.AssistantMessage) -> Iterator[Json]:
        if self._blocks is None:
            yield from self._start_reply()
        blocks = self._blocks or {}
        self._blocks = None
        for index, block in enumerate(reply.content):
            match blocks.get(index), block:
                case "text", m.Text():
                    yield _update({"type": "text_end", "contentIndex": index, "content": block.text}, reply.usage)
                case "thinking", m.Thinking():
                    end = {"type": "thinking_end", "contentIndex": index, "content": block.thinking}
                    yield _update(end, reply.usage)
                case "toolcall", m.ToolCall():
                    yield _update({"type": "toolcall_end", "contentIndex": index, "toolCall": block}, reply.usage)

    def _end_call(self, result: m.ToolResultMessage) -> Iterator[Json]:
        call = {"toolCallId": result.tool_call_id, "toolName": result.tool_name}
        if self._calls.pop(result.tool_call_id, None) is None:  # it was refused before it began
            asked = self._turn[0].calls if self._turn and isinstance(self._turn[0], m.AssistantMessage) else []
            arguments = next((other.arguments for other in asked if other.id == result.tool_call_id), {})
            yield {"type": "tool_execution_start", **call, "args": arguments}
        outcome = {"content": result.content, "details": result.details or {}}
        yield {"type": "tool_execution_end", **call, "result": outcome, "isError": result.is_error}

    def _end_retry(self, error: str | None) -> Iterator[Json]:
        if attempt := self.attempt:
            self.attempt = 0
            outcome = {"success": False, "finalError": error} if error else {"success": True}
            yield {"type": "auto_retry_end", "attempt": attempt, **outcome}

    def _end_compaction(self, **outcome: object) -> Iterator[Json]:
        if reason := self.compacting:
            self.compacting = None
            yield {"type": "compaction_end", "reason": reason, "aborted": False, "willRetry": False} | outcome


def _update(event: Json, usage: m.Usage = _NO_USAGE) -> Json:
    return {"type": "message_update", "usage": usage, "assistantMessageEvent": event}
