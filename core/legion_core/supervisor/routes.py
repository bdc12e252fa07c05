"""Who may write to whom. Mail follows the tree's edges: parent, children and siblings."""

from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node
from legion_core.supervisor.tree import Tree

GROUPS = ("children", "squad")


def children_of(tree: Tree, node: Node) -> list[Node]:
    return [child for child in tree.children[node.key].values() if child.teammate not in ("gone", "recovery")]


def squad_of(tree: Tree, node: Node) -> list[Node]:
    """A lead and its members. The root and a centurion lead their own; anyone else is in their parent's."""
    lead = node if node.parent is None or node.phase else tree.parent(node)
    return [lead, *children_of(tree, lead)]


def _neighbours(tree: Tree, node: Node) -> list[Node]:
    above = [] if node.parent is None else [tree.parent(node), *children_of(tree, tree.parent(node))]
    return [other for other in (*above, *children_of(tree, node)) if other is not node]


def recipients(tree: Tree, sender: Node, address: str) -> list[Node]:
    address = address.strip().lower()

    def reads_mail(node: Node) -> bool:
        return node is not sender and "legion_mail" in tree.assignments[node.key].tools

    if address in GROUPS:
        return list(filter(reads_mail, children_of(tree, sender) if address == "children" else squad_of(tree, sender)))
    if address == "parent" and sender.parent is not None:
        address = tree.parent(sender).id
    near = _neighbours(tree, sender)
    exact = [node for node in near if node.id == address]
    matches = exact or [node for node in near if node.id.endswith(f".{address}")]
    if len(matches) > 1:
        raise Refusal("INVALID_PARAMS", f"{address} could be {names(node.id for node in matches)}. Give the whole id.")
    if matches and not reads_mail(matches[0]):
        raise Refusal("FORBIDDEN", f"{matches[0].id} reads no mail. Put what you have to say in your result.")
    if matches:
        return matches
    far = [node for node in tree.nodes.values() if f".{node.id}".endswith(f".{address}") and node.teammate != "gone"]
    if far and far[-1] is not sender:
        relay = _first_hop(tree, sender, far[-1])
        raise Refusal("FORBIDDEN", f"You may write to your parent, children and siblings. Relay through {relay.id}.")
    valid = [node.name for node in near if reads_mail(node)]
    if sender.parent is not None:
        valid.insert(0, "parent")
    raise Refusal("RECIPIENT_NOT_FOUND", f"There is no {address} to write to. Use: {names([*GROUPS, *valid])}.")


def _first_hop(tree: Tree, sender: Node, target: Node) -> Node:
    for node in tree.ancestors(target):
        if node.parent == sender.key or (node.parent == sender.parent and node is not sender):
            return node
    return tree.nodes[sender.parent or 0]
