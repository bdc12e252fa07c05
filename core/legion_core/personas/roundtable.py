"""`persona_roundtable`: specialists answer alone, revise together, and the generalist sums up."""

from typing import Annotated

import msgspec
from msgspec import Meta

from legion_core.agent.prompt import join, template
from legion_core.config.role import Role
from legion_core.personas.participants import Participants, leaf, result_of
from legion_core.personas.roster import Roster
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.personas import ROUNDS, Roundtable, Slot
from legion_core.protocol.records import Node
from legion_core.protocol.tools import Arguments, ToolResult
from legion_core.supervisor.feature import Call, Feature, tree_tool

LARGEST_PANEL = 5


class Selection(Arguments, kw_only=True):
    name: str
    reason: str


class Parameters(Arguments, kw_only=True):
    query: Annotated[str, Meta(description="The user's question, with what the panel needs to know")]
    selections: Annotated[list[Selection], Meta(description="One to five specialists")]


def panel_of(roster: Roster, selections: list[Selection]) -> list[Role]:
    offered = names(role.name for role in roster.specialists)
    choice = f"Choose one to {LARGEST_PANEL} different specialists of: {offered}."
    if not 1 <= len(selections) <= LARGEST_PANEL:
        raise Refusal("INVALID_PARAMS", choice)
    panel = [roster.get(selection.name) for selection in selections]
    if len({role.name for role in panel if role.persona == "specialist"}) != len(panel):
        raise Refusal("INVALID_PARAMS", choice)
    return panel


class Roundtables(Feature):
    """Takes a panel through its three rounds, and can carry on from any of them."""

    def __init__(self, participants: Participants) -> None:
        super().__init__(participants.supervisor)
        self._participants = participants
        description = "Hold a round-table of specialists, when the user asks for one. Returns its synthesis."
        tool = tree_tool("persona_roundtable", description, Parameters, self._run)
        tool.interrupted = "Interrupted by the user. The panel was stopped, and there is no synthesis."
        self.tools = {"persona_roundtable": tool}

    @property
    def _roster(self) -> Roster:
        return Roster(self.config, self.session.cwd)

    async def _run(self, call: Call, asked: Parameters) -> ToolResult:
        box = msgspec.convert(call.memo, Roundtable) if call.memo else await self._convene(asked)
        self.supervisor.block(call.node)
        try:
            return result_of(box, await self._hold(call, box))
        except Refusal as refusal:
            return result_of(box, f"{refusal.message.rstrip('.')}. There is no synthesis.", failed=True)

    async def _convene(self, asked: Parameters) -> Roundtable:
        if not asked.query.strip():
            raise Refusal("INVALID_PARAMS", "`query` is empty.")
        roster = self._roster
        panel = panel_of(roster, asked.selections)
        moderator = roster.primary()
        # A fault in the moderator's card must not show only after two rounds are paid for.
        leaf(roster, moderator, asked.query)
        reasons = [selection.reason for selection in asked.selections]
        tasks = (join(asked.query, template("persona-position").format(reason=reason)) for reason in reasons)
        launches = [leaf(roster, persona, task) for persona, task in zip(panel, tasks, strict=True)]
        launched = await self.supervisor.launch(self.tree.root, launches)
        slots = [Slot(node.role, reason, node.key) for (node, _), reason in zip(launched, reasons, strict=True)]
        return Roundtable(query=asked.query, moderator=moderator.name, panel=slots, round="positions")

    async def _hold(self, call: Call, box: Roundtable) -> str:
        """Each round begins in the transaction that records it, so none is ever begun twice."""
        while True:
            panel = names(slot.name for slot in box.panel)
            self._participants.publish(call, box, f"{panel} · {box.round}: {ROUNDS[box.round]}")
            nodes = self._participants.of(box)
            if box.round == "synthesis":
                await self._hear(nodes[-1:])
                return self._participants.said(nodes[-1])
            await self._hear(nodes)
            if box.round == "positions":
                self._ask_to_revise(nodes)
                box.round = "revisions"
            else:
                task = join(box.query, template("persona-synthesis"), self._views(nodes))
                launch = leaf(self._roster, self._roster.get(box.moderator), task)
                ((moderator, _),) = await self.supervisor.launch(self.tree.root, [launch])
                box.round = "synthesis"
                box.synthesis = moderator.key

    async def _hear(self, nodes: list[Node]) -> None:
        def fault() -> str | None:
            return next(filter(None, map(self._participants.fault, nodes)), None)

        await self.tree.until(lambda: fault() or not any(node.live for node in nodes), *(node.key for node in nodes))
        if why := fault():
            raise Refusal("FAILED", why)

    def _ask_to_revise(self, nodes: list[Node]) -> None:
        for node in nodes:
            others = self._views([other for other in nodes if other is not node]) or "(You are the only panellist.)"
            self.supervisor.assign(node, join(template("persona-revision"), others), kind="user")

    def _views(self, nodes: list[Node]) -> str:
        return join(*(f'<position of="{n.role}">\n{self._participants.said(n)}\n</position>' for n in nodes))
