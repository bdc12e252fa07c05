"""What a consult and a round-table share: leaf children of the root, and the box that shows them."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from legion_core.agent.prompt import join, template
from legion_core.config.role import Role
from legion_core.personas.cast import BACKENDS, Cast
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Text
from legion_core.protocol.personas import Consult, Roundtable
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.tools import ToolResult
from legion_core.supervisor.feature import Call, Launch, Outcome

if TYPE_CHECKING:
    from legion_core.supervisor.supervisor import Supervisor

Box = Consult | Roundtable


def leaf(cast: Cast, persona: Role, task: str) -> Launch:
    role = cast.consulted(persona)
    if lacking := cast.lacks(role):
        raise Refusal("START_FAILED", f"{role.name} cannot run: {'; '.join(lacking)}. /persona doctor says more.")
    prompt = join(role.prompt, template("persona-leaf").format(name=role.name))
    role = replace(role, prompt=prompt, nests=False, spawn_mode=BACKENDS[cast.backend()[0]])
    return Launch(role=role, task=task, worktree=False, bare=True, silent=True)


def publish(call: Call, box: Box, text: str) -> None:
    """The box is also all that the call needs to carry on after a pause or a crash."""
    details = msgspec.to_builtins(box)
    call.remember(details)
    call.show(text, details)


def result(box: Box, text: str, *, failed: bool = False) -> ToolResult:
    box.state, box.error = ("failed", text) if failed else ("done", "")
    return ToolResult([Text(text)], failed, msgspec.to_builtins(box))


def nodes_of(supervisor: "Supervisor", box: Box) -> list[Node]:
    keys = [box.node] if isinstance(box, Consult) else [*(seat.node for seat in box.panel), box.synthesis]
    return [supervisor.tree.nodes[key] for key in keys if key is not None]


def said(supervisor: "Supervisor", node: Node) -> str:
    return supervisor.tree.briefs[node.key].result.strip()


def fault(supervisor: "Supervisor", node: Node) -> str | None:
    """Why a child that has ended gave no answer."""
    if node.live:
        return None
    if node.status != "settled":
        return f"{node.role} {'failed' if node.status == 'failed' else 'was stopped'}: {node.reason}"
    return None if said(supervisor, node) else f"{node.role} gave an empty answer"


def dismiss(supervisor: "Supervisor", box: Box, why: str) -> None:
    for node in reversed(nodes_of(supervisor, box)):  # the queued first, so that no freed slot starts one
        if node.live:
            supervisor.end(node, "retired", Outcome(False, why, ""))


@contextmanager
def attending(supervisor: "Supervisor", box: Box) -> Iterator[None]:
    """The root waits for these children. Esc stops them; a pause, which also cancels the call, leaves them be."""
    supervisor.block(supervisor.tree.root)
    try:
        yield
    except asyncio.CancelledError:
        if supervisor.tree.briefs[ROOT].cut:
            dismiss(supervisor, box, "interrupted by the user")
        raise
