"""Legion's events as an editor's session updates."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import count
from textwrap import shorten
from typing import Any, Literal

from acp import schema as acp

from legion_core.protocol import events as e
from legion_core.protocol import messages as m
from legion_core.protocol.board import TASK_ENDS
from legion_core.protocol.describe import call_title, in_tree_order, title_of
from legion_core.protocol.describe_mr import grade_word
from legion_core.protocol.fold import View
from legion_core.protocol.records import ROOT, Node
from legion_core.servers.acp.content import fenced, file_diffs, plain, text_block

Update = Any  # one of the models that a `session/update` carries

KINDS: dict[str, acp.ToolKind] = {
    "read": "read",
    "ls": "read",
    "grep": "search",
    "find": "search",
    "edit": "edit",
    "write": "edit",
    "bash": "execute",
    "fetch": "fetch",
}
MOST_ENTRIES = 60  # of the plan, which is sent whole at each change


class Narrator:
    """Tells the root's conversation: its replies as they stream, and its calls."""

    def __init__(self, cwd: Callable[[], str]) -> None:
        self._cwd = cwd
        self._numbers = count()
        self._told = 0  # messages
        self._streamed: dict[int, int] = {}  # characters of each block of the present reply
        self._calls: dict[str, tuple[str, m.ToolCall]] = {}  # that are open, each with the editor's id for it
        self._in_text = False  # whether the last thing shown was words, from which the next must be set apart
        self.cut_short = False  # the latest reply ran out of tokens
        self.unread = 0  # the editor's own messages, which it shows already, that the root has not been seen to read

    @property
    def streaming(self) -> bool:
        return bool(self._streamed)

    def say(self, text: str) -> Iterator[Update]:
        """Legion's own words. Its tables are laid out with spaces, and what it quotes must not become a link."""
        yield from self._words(fenced(text) if re.search(r"\n|\]\(|<", text.strip()) else text, begins=True)

    def begin_turn(self) -> None:
        self._in_text = False
        self.cut_short = False

    def tell(self, event: e.Event) -> Iterator[Update]:
        match event:
            case e.Transcript():  # on loading, and after a rewind, and after this client has lagged
                messages = event.messages[max(0, self._told - event.skipped) :]
                for message in messages:
                    if isinstance(message, m.UserMessage) and not self.unread:
                        self.begin_turn()
                        said = text_block(m.text_of(message))
                        yield acp.UserMessageChunk(session_update="user_message_chunk", content=said)
                    yield from self._message(message)
                self._told = event.skipped + len(event.messages)
            case e.MessageStart():
                self._streamed = self._streamed if event.so_far else {}
                for delta in event.so_far:
                    told = self._streamed.get(delta.content_index, 0)
                    yield from self._stream(delta.content_index, delta.type, delta.delta[told:])
            case e.MessageUpdate(assistant_message_event=delta):
                yield from self._stream(delta.content_index, delta.type, delta.delta)
            case e.MessageEnd():
                yield from self._message(event.message)
            case e.ToolStart() if event.tool_call_id in self._calls:
                yield _progress(self._calls[event.tool_call_id][0], status="in_progress")
            case e.ToolUpdate() if event.tool_call_id in self._calls and event.text.strip():
                yield _progress(self._calls[event.tool_call_id][0], content=[plain(event.text)])
            case e.AgentEnd():
                self._streamed = {}
            case e.RetryStart():
                self._streamed = {}
                yield from self.say(f"Retrying in {event.delay_ms / 1000:.0f} s: {event.error_message}")

    def _words(self, text: str, *, begins: bool) -> Iterator[Update]:
        gap = "\n\n" if begins and self._in_text else ""
        self._in_text = True
        yield acp.AgentMessageChunk(session_update="agent_message_chunk", content=text_block(gap + text))

    def _stream(self, index: int, kind: str, text: str) -> Iterator[Update]:
        if not text:
            return
        before = self._streamed.get(index, 0)
        self._streamed[index] = before + len(text)
        if kind == "text_delta":
            yield from self._words(text, begins=not before)
        elif kind == "thinking_delta":
            yield acp.AgentThoughtChunk(session_update="agent_thought_chunk", content=text_block(text))

    def _message(self, message: m.Message) -> Iterator[Update]:
        self._told += 1
        match message:
            case m.UserMessage() if self.unread:
                self.unread -= 1
            case m.AssistantMessage():
                yield from self._reply(message)
            case m.ToolResultMessage() if message.tool_call_id in self._calls:
                yield self._result(message, *self._calls.pop(message.tool_call_id))
            case m.CustomMessage(display=True):
                sender = (message.details or {}).get("from", "Legion").removeprefix("root.")
                yield self._note(f"{message.custom_type.capitalize()} from {sender}", m.text_of(message))
            case m.CompactionSummary():
                yield self._note("Summarised the older turns", message.summary)

    def _reply(self, reply: m.AssistantMessage) -> Iterator[Update]:
        if not self._streamed:  # it is being replayed
            for index, block in enumerate(reply.content):
                if isinstance(block, m.Text):
                    yield from self._stream(index, "text_delta", block.text)
                elif isinstance(block, m.Thinking):
                    yield from self._stream(index, "thinking_delta", block.thinking)
        self._streamed = {}
        self.cut_short = reply.stop_reason == "length"
        for call in reply.calls if reply.is_reply else ():
            yield self._call(call)

    def _call(self, call: m.ToolCall) -> Update:
        name = f"call-{next(self._numbers)}"  # some providers number each reply's calls afresh
        self._calls[call.id] = name, call
        self._in_text = False
        path = call.arguments.get("path")
        is_file = call.name in ("read", "edit", "write") and isinstance(path, str)
        return acp.ToolCallStart(
            session_update="tool_call",
            tool_call_id=name,
            title=call_title(call),
            kind=KINDS.get(call.name, "other"),
            status="pending",
            locations=[acp.ToolCallLocation(path=self._path_of(call))] if is_file else None,
            raw_input=call.arguments,
        )

    def _path_of(self, call: m.ToolCall) -> str:
        return os.path.abspath(os.path.join(self._cwd(), os.path.expanduser(str(call.arguments.get("path", "")))))

    def _result(self, result: m.ToolResultMessage, name: str, call: m.ToolCall) -> Update:
        content = []
        if call.name in ("edit", "write") and (diff := (result.details or {}).get("diff")):
            content = file_diffs(diff, self._path_of(call))
        status = "failed" if result.is_error else "completed"
        return _progress(name, status=status, content=content or [plain(m.text_of(result))])

    def _note(self, title: str, text: str) -> Update:
        """What the root was told, as a box that the editor can fold."""
        self._in_text = False
        return acp.ToolCallStart(
            session_update="tool_call",
            tool_call_id=f"note-{next(self._numbers)}",
            title=title,
            kind="other",
            status="completed",
            content=[plain(text)],
        )


def _progress(name: str, **changes: Any) -> Update:
    return acp.ToolCallProgress(session_update="tool_call_update", tool_call_id=name, **changes)


def plan_of(view: View, since: float) -> list[acp.PlanEntry]:
    """The agents that are live or have ended since then, and the tasks that have yet to get one."""
    nodes = [node for node in view.nodes.values() if node.key != ROOT and (node.live or (node.ended or 0) >= since)]
    chosen = {node.key for node in sorted(nodes, key=lambda node: (node.live, node.key))[-MOST_ENTRIES:]}
    entries = [_entry(view, node) for node in in_tree_order(view.nodes.values()) if node.key in chosen]
    for task in view.tasks.values():
        if task.node is None and task.status not in TASK_ENDS:
            entries.append(acp.PlanEntry(content=f"{task.key}: {task.title}", priority="medium", status="pending"))
    return entries[:MOST_ENTRIES]


def _entry(view: View, node: Node) -> acp.PlanEntry:
    """A plan has no word for failure, so the text says how an agent ended."""
    status: Literal["pending", "in_progress", "completed"]
    if not node.live:
        status = "completed"
        state = f"failed: {_short(node.reason)}" if node.has_failed else ""
        state = "stopped" if node.status == "retired" else state
    elif node.status in ("queued", "paused"):
        status = "pending"
        state = node.status
    else:
        status = "in_progress"
        state = node.phase or ""
    if mr := view.mrs.get(node.key):
        state = ", ".join(filter(None, [state, mr.status, grade_word(mr)]))
    name = node.id.removeprefix("root.") + (f" ({state})" if state else "")
    priority: Literal["high", "medium"] = "high" if node.depth == 1 else "medium"
    return acp.PlanEntry(content=f"{name}: {_short(node.task)}", priority=priority, status=status)


def _short(text: str) -> str:
    return shorten(title_of(text), 50, placeholder="…")
