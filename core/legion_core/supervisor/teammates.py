"""A named child outlives its task. It can be steered or given more, and there are two ways to be done with it."""

from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Attached, Envelope
from legion_core.protocol.records import Node
from legion_core.supervisor.supervisor import Supervisor


def check_steerable(supervisor: Supervisor, node: Node) -> None:
    if supervisor.tree.assignments[node.key].driver == "plan":
        cure = "Only its children can be steered, by the user."
        raise Refusal("INVALID_PARAMS", f"{node.id} has no model to read that. {cure}")


def findings(supervisor: Supervisor, node: Node) -> str:
    """Its work is checked after its last word, so only its parent has seen how that went."""
    found = "" if node.live or node.teammate == "released" else supervisor.tree.assignments[node.key].findings
    return found and f"\n\n[Legion, on your work so far]\n{found}"


def steer_for_user(supervisor: Supervisor, node: Node, text: str, attached: Attached = ()) -> str:
    check_steerable(supervisor, node)
    was_live = node.live
    envelope = Envelope("[From the user]\n", footer=findings(supervisor, node))
    supervisor.assign(node, text, attached=attached, envelope=envelope)
    if node.status == "paused":
        return f"{node.id} reads that once the tree is resumed, with /resume or `legion -c`."
    return f"{node.id} reads that before its next model call." if was_live else f"{node.id} is back at work."


def release(supervisor: Supervisor, node: Node) -> str:
    """Clear its context, and keep its name. The ledger keeps the transcript."""
    if node.live:
        raise Refusal("INVALID_PARAMS", f"{node.id} is {node.status}. Wait for it or stop it, then release it.")
    if node.teammate in ("gone", "recovery"):
        raise Refusal("NOT_FOUND", f"{node.id} was shut down.")
    assignment = supervisor.tree.assignments[node.key]
    length = supervisor.ledger.lengths[node.key]
    assignment.move_context(length, length)
    assignment.memos = {}
    assignment.pinned.pop("request", None)
    node.teammate = "released"
    node.context = 0
    supervisor.inboxes.take(node, lambda letter: True)
    supervisor.ledger.save(assignment)
    supervisor.ledger.save(node)
    return f"{node.id} is released: its next task starts with a fresh context."


async def shutdown(supervisor: Supervisor, node: Node, why: str) -> str:
    """Its name stays blocked until its processes, and its subtree's, are proved gone."""
    node.teammate = "recovery"
    supervisor.ledger.save(node)
    await supervisor.stop([node], why)
    for member in supervisor.tree.subtree(node):
        if not await supervisor.owner.sweep(str(member.key), force=True):
            why = f"A process of {member.id} will not die, so its name stays blocked."
            raise Refusal("START_FAILED", f"{why} Try again.")
    node.teammate = "gone"
    supervisor.inboxes.take(node, lambda letter: True)
    supervisor.ledger.save(node)
    return f"{node.id} is shut down, and its name is free."
