"""The fold of events that every screen is drawn from."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any, Protocol

from legion_core.protocol import events as ev
from legion_core.protocol.board import Task
from legion_core.protocol.commands import Command, R
from legion_core.protocol.events import Event
from legion_core.protocol.messages import AssistantMessage, CompactionSummary, Message, ToolResultMessage
from legion_core.protocol.peers import PeerMessage
from legion_core.protocol.records import ROOT, BackgroundCommand, MergeRequest, Node, Question, Session


class Conversation:
    """One watched node's messages, and what is in flight."""

    def __init__(self, messages: list[Message], skipped: int = 0, notes: Sequence[ev.Noted] = ()) -> None:
        self.messages = messages
        self.skipped = skipped
        self.notes = notes
        self.streaming: dict[int, ev.Delta] = {}  # by content index, each with its whole text so far
        self.running: dict[str, ev.ToolUpdate | None] = {}  # by call id
        self.delay: ev.RetryStart | ev.CompactionStart | None = None

    def apply(self, event: ev.AgentEvent) -> None:
        match event:
            case ev.MessageUpdate(assistant_message_event=delta):
                self._grow(delta)
            case ev.MessageStart():
                self.streaming = {}
                self.delay = None
                for delta in event.so_far:
                    self._grow(delta)
            case ev.MessageEnd(message=message):
                self.messages.append(message)
                if isinstance(message, AssistantMessage | CompactionSummary):
                    self.streaming = {}
                    self.delay = None
                elif isinstance(message, ToolResultMessage):
                    self.running.pop(message.tool_call_id, None)
            case ev.ToolStart():
                self.running[event.tool_call_id] = None
            case ev.ToolUpdate():
                self.running[event.tool_call_id] = event
            case ev.RetryStart() | ev.CompactionStart():
                self.streaming = {}
                self.delay = event
            case ev.AgentEnd():
                self.streaming = {}
                self.running = {}
                self.delay = None

    def _grow(self, delta: ev.Delta) -> None:
        blank = ev.Delta(delta.type, delta.content_index, "", delta.tool_name, delta.id)
        self.streaming.setdefault(delta.content_index, blank).delta += delta.delta


class View:
    """A client's picture of a session, which `apply` keeps up to date with the engine's events."""

    def __init__(self) -> None:
        self.conversations: dict[int, Conversation] = {}
        self._reset()

    def _reset(self) -> None:
        self.session: Session | None = None
        self.nodes: dict[int, Node] = {}
        self.children: defaultdict[int, list[int]] = defaultdict(list)  # oldest first
        self.mrs: dict[int, MergeRequest] = {}
        self.questions: dict[int, Question] = {}
        self.tasks: dict[str, Task] = {}
        self.peer_messages: dict[str, PeerMessage] = {}
        self.background: dict[str, BackgroundCommand] = {}
        self.history: list[ev.Logged] = []
        self.spent: list[ev.Spent] = []  # in the order that they ended
        self.streaming: dict[int, ev.Spent] = {}  # estimates, until the reported usage corrects them
        self.activity: dict[int, ev.Activity] = {}
        self._tables: dict[str, dict[Any, Any]] = {
            "background": self.background,
            "mr": self.mrs,
            "question": self.questions,
            "task": self.tasks,
            "peer_message": self.peer_messages,
        }

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.Transcript():
                self.conversations[event.node] = Conversation(event.messages, event.skipped, event.notes)
            case ev.AgentEvent():
                if conversation := self.conversations.get(event.node):
                    conversation.apply(event)
            case Node():
                if event.key not in self.nodes and event.parent is not None:
                    self.children[event.parent].append(event.key)
                self.nodes[event.key] = event
            case ev.Activity():
                self.activity[event.node] = event
            case ev.Pulse():
                self.streaming = {reply.node: reply for reply in event.replies}
            case ev.Spent():
                self.spent.append(event)
                self.streaming.pop(event.node, None)
            case ev.Logged():
                self.history.append(event)
            case Session():
                self.session = event
            case MergeRequest() | Question() | Task() | PeerMessage() | BackgroundCommand():
                self._tables[str(event.__struct_config__.tag)][event.key] = event
            case ev.Removed():
                self._tables[event.kind].pop(event.key, None)
            case ev.Snapshot():
                self._reset()
                self.history = list(event.history)
                self.spent = list(event.spent)
                for record in event.records:
                    self.apply(record)

    @property
    def live(self) -> list[Node]:
        """Nodes that have not ended, the root aside."""
        return [node for node in self.nodes.values() if node.live and node.key != ROOT]

    @property
    def cost(self) -> float | None:
        """None while nothing with a known price has been used."""
        costs = [node.cost for node in self.nodes.values() if node.cost is not None]
        return sum(costs) if costs else None

    def last_active(self, node: Node) -> float:
        signs = (self.activity.get(node.key), self.streaming.get(node.key))
        return max([node.active or node.created, *(sign.at for sign in signs if sign)])

    def rates(self, now: float, window: float = 60) -> dict[int, float]:
        """Each node's output tokens a second, over the last `window` seconds or the session so far."""
        since = max(now - window, self.session.created if self.session else 0)
        recent = list(self.streaming.values())
        for reply in reversed(self.spent):
            if reply.at <= since:
                break
            recent.append(reply)
        rates: defaultdict[int, float] = defaultdict(float)
        seconds = max(now - since, 1)
        for reply in recent:
            whole = reply.began >= since  # nearly all are, and this runs for each frame
            inside = 1 if whole else max(0, reply.at - since) / max(reply.at - reply.began, 1e-6)
            rates[reply.node] += reply.output * inside / seconds
        return rates


class Connection(Protocol):
    """Where a view's events come from. The socket's client and a replay both provide it."""

    async def send(self, command: Command[R]) -> R:
        """Raises Refusal; its code is ENGINE_GONE once the connection has ended."""

    def events(self) -> AsyncIterator[list[Event]]:
        """Events in order, as many at a time as have arrived, until the connection ends."""

    def close(self) -> None: ...
