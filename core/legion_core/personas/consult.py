"""`persona_consult`: one question to one other persona."""

import time
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from legion_core.agent.history import unanswered
from legion_core.agent.prompt import join
from legion_core.personas.participants import Participants, leaf, result_of
from legion_core.personas.roster import Roster
from legion_core.protocol.describe import LISTED, duration, title_of
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import AssistantMessage, Message, Thinking, ToolResultMessage
from legion_core.protocol.personas import Consult
from legion_core.protocol.records import Node
from legion_core.protocol.tools import Arguments, ToolResult
from legion_core.supervisor.feature import Call, Feature, tree_tool

QUIET_SECONDS = 180.0
_FORK = "fork also gives it the whole conversation. Default: fresh"


class Parameters(Arguments, kw_only=True):
    consultant: str
    question: str
    summary: Annotated[str, Meta(description="What it needs to know of the conversation")] = ""
    constraints: str = ""
    expected_output: str = ""
    context: Annotated[Literal["fresh", "fork"], Meta(description=_FORK)] = "fresh"


def forked(messages: list[Message]) -> list[Message]:
    """The conversation, less the calls that are in flight."""
    in_flight = unanswered(messages)
    copy = list(messages)
    if in_flight:
        at, reply = next((n, m) for n, m in reversed(list(enumerate(copy))) if isinstance(m, AssistantMessage))
        kept = [block for block in reply.content if block not in in_flight]
        says_something = any(not isinstance(block, Thinking) for block in kept)
        copy[at : at + 1] = [replace(reply, content=kept)] if says_something else []
    return copy


class Consults(Feature):
    """Launches the persona that is consulted, shows its progress, and returns its answer."""

    def __init__(self, participants: Participants) -> None:
        super().__init__(participants.supervisor)
        self._participants = participants
        self._open: dict[int, tuple[Call, Consult]] = {}  # by the consultant's node
        tool = tree_tool("persona_consult", "Ask another persona, and wait for its answer.", Parameters, self._run)
        tool.parallel = lambda call: True
        tool.interrupted = "Interrupted by the user. The consultant was stopped."
        self.tools = {"persona_consult": tool}

    async def _run(self, call: Call, asked: Parameters) -> ToolResult:
        box = msgspec.convert(call.memo, Consult) if call.memo else await self._launch(asked)
        node = self.tree.nodes[box.node]
        self._show(call, box)
        self._open[node.key] = call, box
        self.supervisor.block(call.node)
        try:
            await self._wait(node, box)
        finally:
            del self._open[node.key]
        if fault := self._participants.fault(node):
            return result_of(box, fault, failed=True)
        return result_of(box, self._participants.said(node))

    async def _launch(self, asked: Parameters) -> Consult:
        roster = Roster(self.config, self.session.cwd)
        persona = roster.get(asked.consultant)
        if persona is roster.find(self.session.persona or ""):
            raise Refusal("INVALID_PARAMS", f"You are {persona.name}. Answer it yourself, or consult another persona.")
        if not asked.question.strip():
            raise Refusal("INVALID_PARAMS", "`question` is empty.")
        parts = {"Summary": asked.summary, "Constraints": asked.constraints, "Expected output": asked.expected_output}
        details = (f"{title}: {text}" for title, text in parts.items() if text.strip())
        launch = leaf(roster, persona, join(asked.question, *details, f"(Asked of you by {self.session.persona}.)"))
        if asked.context == "fork":
            launch.history = forked(self.supervisor.messages(self.tree.root))
        ((node, _),) = await self.supervisor.launch(self.tree.root, [launch])
        return msgspec.convert(msgspec.to_builtins(asked) | {"consultant": persona.name, "node": node.key}, Consult)

    async def _wait(self, node: Node, box: Consult) -> None:
        """Time spent in a queue, or waiting for the user, is not silence."""
        while node.live:
            working = node.status in ("starting", "running")
            left = QUIET_SECONDS - (time.time() - (node.active or node.created) if working else 0)
            if left <= 0:
                return self._participants.dismiss(box, f"no activity for {duration(QUIET_SECONDS)}")
            await self.tree.until_within(left, lambda: not node.live, node.key)
        return None

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        if node.key not in self._open:
            return
        call, box = self._open[node.key]
        box.tools[result.tool_name] = box.tools.get(result.tool_name, 0) + 1
        box.tool_errors += result.is_error
        if (source := self._source(node, result)) and source not in box.sources and len(box.sources) < LISTED:
            box.sources.append(source)
        self._show(call, box)

    def _source(self, node: Node, result: ToolResultMessage) -> str:
        if result.is_error or result.tool_name not in ("read", "fetch"):
            return ""
        replies = (m for m in reversed(self.supervisor.messages(node)) if isinstance(m, AssistantMessage))
        given = next((c.arguments for reply in replies for c in reply.calls if c.id == result.tool_call_id), {})
        return title_of(str(given.get("path") or given.get("url") or ""))

    def _show(self, call: Call, box: Consult) -> None:
        tools = "".join(f" · {name} ×{count}" for name, count in box.tools.items())
        self._participants.publish(call, box, f"consulting {box.consultant} ({box.context}){tools}")
