"""An agent's turns, read off its transcript, and the changes that each made."""

from bisect import bisect_right
from typing import Literal

from legion_core.protocol.commands import TurnSummary
from legion_core.protocol.describe import title_of
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import CustomMessage, Message, text_of
from legion_core.protocol.records import Node
from legion_core.supervisor.supervisor import Supervisor
from legion_core.workspace.snapshots.patches import by_file
from legion_core.workspace.snapshots.records import Recorded


def began(request: Message) -> float:
    return request.timestamp / 1000


def as_typed(request: Message) -> str:
    if isinstance(request, CustomMessage) and request.envelope:
        return text_of(request).removeprefix(request.envelope.heading).removesuffix(request.envelope.footer)
    return text_of(request)


async def requests_of(supervisor: Supervisor, node: Node) -> dict[int, Message]:
    return await supervisor.ledger.read(lambda reader: reader.requests(node.key))


async def request_at(supervisor: Supervisor, node: Node, position: int) -> Message:
    requests = await requests_of(supervisor, node)
    if position not in requests:
        raise _no_turn(node, position)
    return requests[position]


async def summaries(supervisor: Supervisor, node: Node) -> list[TurnSummary]:
    requests = await requests_of(supervisor, node)
    changes = _by_turn(requests, await supervisor.snapshots.changes(node))
    turns = []
    for position, request in requests.items():
        files = by_file(each.change for each in changes[position])
        title = title_of(as_typed(request))
        turns.append(TurnSummary(position, began(request), title, len(files), bool(changes[position])))
    return turns


async def patch(supervisor: Supervisor, node: Node, turn: int | Literal["latest", "all"]) -> str:
    changes = await supervisor.snapshots.changes(node)
    if turn != "all":
        by_turn = _by_turn(await requests_of(supervisor, node), changes)
        if isinstance(turn, int) and turn not in by_turn:
            raise _no_turn(node, turn)
        changes = by_turn.get(max(by_turn, default=0) if turn == "latest" else turn, [])
    return await supervisor.snapshots.patch(node, changes)


def _by_turn(requests: dict[int, Message], changes: list[Recorded]) -> dict[int, list[Recorded]]:
    """By time, so that a turn has all that happened before the next: a child's late work, and a merge."""
    positions = list(requests)
    times = [began(request) for request in requests.values()]
    by_turn: dict[int, list[Recorded]] = {position: [] for position in positions}
    for each in changes:
        if earlier := bisect_right(times, each.at):
            by_turn[positions[earlier - 1]].append(each)
    return by_turn


def _no_turn(node: Node, position: int) -> Refusal:
    return Refusal("NOT_FOUND", f"No turn of {node.id} begins at message {position}. It may have been rewound since.")
