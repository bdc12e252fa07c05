"""Everything that an engine tells its clients. A changed public record is an event too."""

from typing import Any, Literal

from msgspec import Struct

from legion_core.protocol.board import Task
from legion_core.protocol.messages import Message
from legion_core.protocol.peers import PeerMessage
from legion_core.protocol.records import BackgroundCommand, MergeRequest, Node, Question, Record, Session

Public = BackgroundCommand | Session | Node | MergeRequest | Question | Task | PeerMessage


class _Event(Struct, rename="camel", omit_defaults=True):
    pass


# Stored, as the history and the chart.


class Logged(_Event, tag="logged"):
    at: float
    node: int
    kind: Literal["launch", "continue", "phase", "mail", "end", "mr", "merge", "task", "pause", "resume"]
    text: str
    other: int | None = None  # whom the mail went to, or where the work merged
    ok: bool | None = None  # an end's verdict, which its node forgets once it is continued
    status: str = ""  # what came of an end, a phase or a merge request. `text` is then the rest

    @property
    def line(self) -> str:
        return (" " if self.kind == "merge" else ": ").join(filter(None, [self.status, self.text]))


class Spent(_Event, tag="spent", gc=False):
    """The output tokens of one reply, and when it streamed."""

    node: int
    began: float
    at: float
    output: int


# Sent to every client, and not stored.


class Removed(_Event, tag="removed"):
    kind: str  # the record's tag
    key: int | str


class Pulse(_Event, tag="pulse"):
    """Twice a second while anything streams: each such reply so far, with its tokens estimated."""

    replies: list[Spent]


class Activity(_Event, tag="activity"):
    """What a node is doing, as in `edit src/export.py` or `retrying in 4s`. Empty while its model is answering."""

    node: int
    at: float
    text: str


class Notice(_Event, tag="notice"):
    text: str
    level: Literal["info", "warning", "error"] = "info"
    is_passing: bool = False  # it is true only now, so a later app is not to show it


class PlanNote(_Event, tag="plan_note"):
    """Only for `legion plan`: a plan's tasks, to print; or, with a `task`, who mediates that one's conflict."""

    text: str
    task: str | None = None


class Snapshot(_Event, tag="snapshot"):
    """Replaces all that a client knows. It comes first, and again after the client has lagged."""

    records: list[Public]
    history: list[Logged]
    spent: list[Spent]


class Closed(_Event, tag="closed"):
    """The engine is exiting on purpose. A connection that ends without this lost its engine."""

    reason: str


# One agent's conversation, named as Pi names them, and sent only to clients that watch that node.


class AgentEvent(_Event):
    node: int


class Noted(Record, tag="noted", kw_only=True):
    """What the app showed among the root's messages, such as a command and its answer. No model reads it."""

    key: str
    place: int  # how many messages came before it
    at: float
    text: str
    level: str = "info"
    asked: str = ""


class Transcript(AgentEvent, tag="transcript"):
    """Replaces all that a client knows of the conversation. `skipped` older messages are left out."""

    messages: list[Message]
    skipped: int = 0
    notes: list[Noted] = []


class Delta(Struct, rename="camel", omit_defaults=True, gc=False):
    type: Literal["text_delta", "thinking_delta", "toolcall_delta"]
    content_index: int
    delta: str
    tool_name: str | None = None  # on a call's first delta, like `id`
    id: str | None = None


class AgentStart(AgentEvent, tag="agent_start"):
    pass


class AgentEnd(AgentEvent, tag="agent_end"):
    """The agent has stopped calling its model, for now."""

    error: str | None = None
    aborted: bool = False


class MessageStart(AgentEvent, tag="message_start"):
    """A reply begins, or begins again. `so_far` has one delta for each block, for a client that came in late."""

    so_far: tuple[Delta, ...] = ()


class MessageUpdate(AgentEvent, tag="message_update", gc=False):
    assistant_message_event: Delta


class MessageEnd(AgentEvent, tag="message_end"):
    """A message of any role is in the ledger."""

    message: Message


class ToolStart(AgentEvent, tag="tool_execution_start"):
    tool_call_id: str
    tool_name: str
    args: dict[str, Any]


class ToolUpdate(AgentEvent, tag="tool_execution_update"):
    """Replaces the call's earlier updates. The call ends with the MessageEnd of its result."""

    tool_call_id: str
    text: str
    details: dict[str, Any] | None = None


class Queued(AgentEvent, tag="queue_update"):
    """All that the user has sent, and the root has yet to read."""

    steering: list[str]
    follow_ups: list[str]


class RetryStart(AgentEvent, tag="auto_retry_start"):
    """The reply that was streaming is void."""

    attempt: int
    delay_ms: int
    error_message: str


class CompactionStart(AgentEvent, tag="compaction_start"):
    """It ends with the MessageEnd of a summary, or with AgentEnd."""

    reason: Literal["manual", "threshold", "overflow"]


_Stored = Public | Logged | Spent
_Passing = Removed | Pulse | Activity | Notice | PlanNote | Snapshot | Closed
_OfRun = Transcript | AgentStart | AgentEnd | Queued | RetryStart | CompactionStart
_OfTurn = MessageStart | MessageUpdate | MessageEnd | ToolStart | ToolUpdate
Event = _Stored | _Passing | _OfRun | _OfTurn
