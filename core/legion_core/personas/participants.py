"""What a consult and a round-table share: leaf children of the root, and the box that shows them."""

import msgspec
from msgspec.structs import replace

from legion_core.agent.prompt import join, template
from legion_core.config.role import Role
from legion_core.personas.roster import BACKENDS, Roster
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Text, ToolResultMessage
from legion_core.protocol.personas import Consult, Roundtable, box_of
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.tools import ToolResult
from legion_core.supervisor.feature import Call, Feature
from legion_core.supervisor.supervisor import Launch, Supervisor

Box = Consult | Roundtable


def leaf(roster: Roster, persona: Role, task: str) -> Launch:
    role = roster.consulted(persona)
    if lacking := roster.lacks(role):
        raise Refusal("START_FAILED", f"{role.name} cannot run: {'; '.join(lacking)}. /persona doctor says more.")
    prompt = join(role.prompt, template("persona-leaf").format(name=role.name))
    role = replace(role, prompt=prompt, nests=False, spawn_mode=BACKENDS[roster.backend()[0]])
    return Launch(role=role, task=task, worktree=False, bare=True, silent=True)


def result_of(box: Box, text: str, *, failed: bool = False) -> ToolResult:
    box.state = "failed" if failed else "done"
    box.error = text if failed else ""
    return ToolResult([Text(text)], failed, msgspec.to_builtins(box))


class Participants(Feature):
    """A pause cancels a call and leaves its children be. Once it is answered, as after Esc, none of them goes on."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        memos = self.tree.assignments[ROOT].memos
        self._unanswered = {call: box for call, memo in memos.items() if (box := box_of(memo))}

    def publish(self, call: Call, box: Box, text: str) -> None:
        """The box is also all that the call needs to carry on after a pause or a crash."""
        self._unanswered[call.id] = box
        details = msgspec.to_builtins(box)
        call.remember(details)
        call.show(text, details)

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        if node.key == ROOT and (box := self._unanswered.pop(result.tool_call_id, None)):
            self.dismiss(box, "the round-table failed" if box.state == "failed" else "interrupted by the user")

    def dismiss(self, box: Box, why: str) -> None:
        for node in reversed(self.of(box)):  # the queued first, so that no freed slot starts one
            if node.live:
                self.supervisor.retire(node, why)

    def of(self, box: Box) -> list[Node]:
        keys = [box.node] if isinstance(box, Consult) else [*(slot.node for slot in box.panel), box.synthesis]
        return [self.tree.nodes[key] for key in keys if key is not None]

    def said(self, node: Node) -> str:
        return self.tree.assignments[node.key].result.strip()

    def fault(self, node: Node) -> str | None:
        """Why a child that has ended gave no answer."""
        if node.live:
            return None
        if node.status != "settled":
            return f"{node.role} {'failed' if node.status == 'failed' else 'was stopped'}: {node.reason}"
        return None if self.said(node) else f"{node.role} gave an empty answer"
