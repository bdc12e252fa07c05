"""Takes an agent back to before one of its turns: its files, its conversation, or both."""

import copy
import time

from legion_core.protocol.commands import Rewind, Rewound, Undo
from legion_core.protocol.describe import names, title_of
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import AssistantMessage, CustomMessage, Envelope, Message, text_of
from legion_core.protocol.records import ROOT, Node, Record
from legion_core.supervisor.records import Assignment
from legion_core.supervisor.supervisor import Supervisor
from legion_core.undo.commands import turn_name, what_changed
from legion_core.undo.turns import as_typed, began, request_at, requests_of
from legion_core.workspace.snapshots.patches import by_file
from legion_core.workspace.snapshots.records import Recorded, printable

WHY = "rewound by the user"
FILES_MOVED = "The user rewound this conversation, and files may not be as you remember. Read them again first."
READ_AGAIN = "Read those files again before you rely on them."
_MOVED = Envelope("", topic="files moved")
_KEPT = Envelope("", topic="files kept")


class Rewinding(Record, tag="rewinding", kw_only=True):
    """What a redo needs in order to take back a rewind. Later ones have greater keys."""

    key: int
    node: int
    position: int
    context: int
    assignment: Assignment  # as it was
    aside: int = 0  # the key of the messages that it left; 0 if it left the conversation alone
    has_files: bool = False
    undone_at: float = 0  # the latest undo in its node's workspace, just after it
    undone_in_checkout_at: float = 0


async def rewind(supervisor: Supervisor, node: Node, command: Rewind) -> Rewound:
    """All that could refuse it is asked first, before any agent is stopped."""
    if not (command.files or command.conversation):
        raise Refusal("INVALID_PARAMS", "A rewind restores the files, the conversation or both.")
    request = await request_at(supervisor, node, command.position)
    since = began(request)
    snapshots = supervisor.snapshots
    top = snapshots.top_of(node)
    leeway = {"skip_overlaps": command.skip_overlaps, "unsure_too": command.unsure_too}
    if command.files and (changes := await _changes_since(supervisor, node, since)):
        await snapshots.use(top, lambda history: history.check_undo(changes, **leeway))
    _check(supervisor, node, command)

    lines = await _stop_later_work(supervisor, node, since) if command.conversation else []
    changes = await _changes_since(supervisor, node, since)
    restored = []
    assignment = copy.deepcopy(supervisor.tree.assignments[node.key])
    record = Rewinding(
        key=time.time_ns(), node=node.key, position=command.position, context=node.context, assignment=assignment
    )
    if command.files and changes:
        restore = await snapshots.use(top, lambda history: history.undo(changes, **leeway))
        restored = [*what_changed(restore), *await supervisor.files_restored()]
        record.has_files = True
    record.undone_at, record.undone_in_checkout_at = await _undone_at(supervisor, node)
    if command.conversation:
        record.aside = await _cut_conversation(supervisor, node, command.position, since)
    supervisor.ledger.save(record)

    heading = f"Rewound {_what(node, command)} to before {turn_name(title_of(as_typed(request)))}."
    _tell(supervisor, node, command, "\n".join([heading, *restored]), changes)
    if command.files and not changes:
        lines.append("No file had been changed since.")
    text = as_typed(request) if node.key == ROOT else f"@{node.id} {as_typed(request)}"
    return Rewound("\n".join([heading, *restored, *lines]), text if command.conversation else "")


async def _undone_at(supervisor: Supervisor, node: Node) -> tuple[float, float]:
    snapshots = supervisor.snapshots
    top = snapshots.top_of(node)
    own = await snapshots.use(top, lambda history: history.undone_at()) if top.is_dir() else 0
    return own, await snapshots.use(snapshots.project, lambda history: history.undone_at())


async def redo(supervisor: Supervisor, command: Undo) -> str:
    """Takes back the latest rewind. Empty if there is none, or an undo has come since, which is redone first."""
    records = await supervisor.ledger.read(lambda reader: reader.records(Rewinding))
    for record in sorted(records, key=lambda each: each.key, reverse=True):
        node = supervisor.tree.nodes[record.node]
        own, in_checkout = await _undone_at(supervisor, node)
        if in_checkout > record.undone_in_checkout_at:
            return ""
        has_files = record.has_files and own == record.undone_at
        has_gone_on = max(await requests_of(supervisor, node), default=-1) >= record.position
        has_conversation = bool(record.aside) and not has_gone_on
        if has_files or has_conversation:
            return await _redo(supervisor, record, command, files=has_files, conversation=has_conversation)
        supervisor.ledger.drop(record)
    return ""


async def _redo(supervisor: Supervisor, record: Rewinding, command: Undo, *, files: bool, conversation: bool) -> str:
    node = supervisor.tree.nodes[record.node]
    done = Rewind(node.key, record.position, files=files, conversation=conversation)
    left = await supervisor.ledger.read(lambda reader: reader.messages(record.aside)) if conversation else []
    _check(supervisor, node, done)
    lines = [f"Brought back {_what(node, done)}, as before the rewind."]
    if files:
        top = supervisor.snapshots.top_of(node)
        restore = await supervisor.snapshots.use(top, lambda history: history.redo(skip_overlaps=command.skip_overlaps))
        lines += [*what_changed(restore), *await supervisor.files_restored()]
    supervisor.ledger.drop(record)
    if conversation and (node.status != "running" if node.key == ROOT else not node.live):
        _mend_conversation(supervisor, node, record, left)
    elif record.aside:
        lines.append("The conversation has gone on since, so it stays as it is.")
    text = "\n".join(lines)
    supervisor.send(node, "shell", f"The user ran /redo. {text}", "quiet", envelope=_MOVED)
    return text


def _mend_conversation(supervisor: Supervisor, node: Node, record: Rewinding, left: list[Message]) -> None:
    ledger = supervisor.ledger
    supervisor.rewind(node, record.position)
    for message in left:
        ledger.append(node.key, message)
    assignment = supervisor.tree.assignments[node.key]
    for name in ("orders", "findings", "pinned", "context_from", "context_moves"):
        setattr(assignment, name, getattr(record.assignment, name))
    node.context = record.context
    ledger.save(assignment)
    ledger.save(node)
    read = {text_of(message) for message in left if isinstance(message, CustomMessage)}
    supervisor.inboxes.take(node, lambda letter: letter.text in read or letter.envelope == _KEPT)


async def _changes_since(supervisor: Supervisor, node: Node, since: float) -> list[Recorded]:
    return [each for each in await supervisor.snapshots.changes(node) if each.at >= since]


def _check(supervisor: Supervisor, node: Node, command: Rewind) -> None:
    if node.key == ROOT:
        if node.status == "running":
            raise Refusal("BUSY", "The root is at work. Esc interrupts it.")
    elif not node.live and (command.conversation or supervisor.tree.assignments[node.key].worktree):
        supervisor.check_continue(node)  # not while its work is being merged, or if it could never go on


def _what(node: Node, command: Rewind) -> str:
    parts = {"files": command.files, "conversation": command.conversation}
    what = " and ".join(name for name, wanted in parts.items() if wanted)
    return f"the {what}" if node.key == ROOT else f"the {what} of {node.id}"


async def _stop_later_work(supervisor: Supervisor, node: Node, since: float) -> list[str]:
    """A child that is rewound stops. So does whatever the root launched since, as it will not remember that."""
    later = [child for child in supervisor.tree.children[node.key].values() if child.created >= since]
    stopping = [other for other in (later if node.key == ROOT else [node]) if other.live]
    for other in stopping:
        supervisor.retire(other, WHY)
    keys = {child.key for child in later}
    supervisor.inboxes.take(node, lambda letter: letter.sender in keys or letter.kind in ("reminder", "limit"))
    await supervisor.closed([below for other in stopping for below in supervisor.tree.subtree(other)])
    return [f"Stopped {names(other.id for other in stopping)}."] if stopping else []


async def _cut_conversation(supervisor: Supervisor, node: Node, position: int, since: float) -> int:
    """Returns the key of the messages that it leaves."""
    ledger = supervisor.ledger
    kept, left = await ledger.read(
        lambda reader: (reader.transcript(node.key, position), reader.messages(node.key, position))
    )
    if node.key != ROOT and node.live:
        raise Refusal("BUSY", f"{node.id} was given more work meanwhile, so its conversation stays as it is.")
    assignment = supervisor.tree.assignments[node.key]
    dropped = [message for message in left if isinstance(message, CustomMessage)]
    texts = list(map(text_of, dropped))
    assignment.orders = tuple(order for order in assignment.orders if not any(order in text for text in texts))
    assignment.findings = ""
    replies = (one for one in reversed(kept.messages) if isinstance(one, AssistantMessage) and one.is_reply)
    node.context = next((reply.usage.total_tokens for reply in replies), 0)
    ledger.save(node)
    aside = supervisor.rewind(node, position)
    ledger.emit(kept)
    # News of an undo may name a turn that is gone, yet be all that told of a change to an earlier turn's files.
    unread = supervisor.inboxes.take(node, lambda one: one.kind == "shell" and one.envelope in (_MOVED, _KEPT))
    if unread or any(message.envelope in (_MOVED, _KEPT) for message in dropped):
        supervisor.send(node, "shell", FILES_MOVED, "quiet", envelope=_MOVED)
    for message in left:
        if sender := _earlier_sender(supervisor, message, since):
            supervisor.send(node, "mail", text_of(message), "quiet", sender)
    return aside


def _earlier_sender(supervisor: Supervisor, message: Message, since: float) -> Node | None:
    """Its result or its mail is sent again, since the agent still knows of that sender and may be waiting for it."""
    if not isinstance(message, CustomMessage) or message.custom_type not in ("result", "mail") or not message.details:
        return None
    senders = (node for node in supervisor.tree.nodes.values() if node.id == message.details["from"])
    return next((sender for sender in senders if sender.created < since), None)


def _tell(supervisor: Supervisor, node: Node, command: Rewind, report: str, changes: list[Recorded]) -> None:
    """Whoever now remembers the files otherwise than they are."""
    if not command.files:
        if files := [printable(path) for _, path in by_file(each.change for each in changes)]:
            news = f"The user rewound this conversation, and kept the later changes to: {names(files)}."
            supervisor.send(node, "shell", f"{news}\n{READ_AGAIN}", "quiet", envelope=_KEPT)
        return
    if not changes:
        return
    news = f"The user ran /rewind. {report}"
    if not command.conversation:
        supervisor.send(node, "shell", f"{news}\n{READ_AGAIN}", "quiet", envelope=_MOVED)
    if supervisor.snapshots.top_of(node) == supervisor.snapshots.project:
        tell_checkout(supervisor, news, but=node)


def tell_checkout(supervisor: Supervisor, news: str, but: Node | None = None) -> None:
    """The root, and whoever else is at work on the user's files, and would build on what has gone."""
    news += f"\n{READ_AGAIN}"
    for node in supervisor.tree.nodes.values():
        assignment = supervisor.tree.assignments[node.key]
        if node is but or assignment.workspace != supervisor.session.project or assignment.driver:
            continue
        if node.key == ROOT and node.status != "running":
            supervisor.send(node, "shell", news, "quiet", envelope=_MOVED)
        elif node.live and not assignment.read_only:
            supervisor.send(node, "reminder", news, envelope=_MOVED)
