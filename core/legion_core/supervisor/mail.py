"""`legion_mail` and `legion_tree`. Mail follows the tree's edges: parent, children and siblings."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta

from legion_core.protocol.describe import in_tree_order, listing, names, title_of, tree_line
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.messages import FROM_LEGION, AssistantMessage, Envelope, text_of
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.supervisor.feature import Call, Draft, Feature, tree_tool
from legion_core.supervisor.supervisor import Outcome, Supervisor
from legion_core.supervisor.tree import Tree

SOFT_BYTES = 4096
HARD_BYTES = 32768
RATE_SECONDS = 300
MOST_LINES = 400
LET_IT_DECIDE = "let it decide"

MAIL = "Write to your parent, children or siblings. A question waits for the answer. Mail a file's path, not its text."
GROUPS = ("children", "squad")


class Mail(Arguments):
    to: Annotated[str | list[str], Meta(description="A name, parent, children or squad")]
    subject: str
    body: str
    kind: Literal["question", "report", "handoff", "notice"] = "notice"
    urgency: Annotated[Literal["info", "action-needed"], Meta(description="action-needed is read at once")] = "info"


class TreeArguments(Arguments):
    scope: Literal["children", "squad", "subtree", "tree"] = "children"
    depth: int | None = None


class Mailbox(Feature):
    """Checks, limits and sends the mail that agents write, and waits for the answers to their questions."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._sent: defaultdict[int, deque[float]] = defaultdict(deque)
        self._asking: set[int] = set()  # who waits for an answer
        self.tools = {
            "legion_mail": tree_tool("legion_mail", MAIL, Mail, self._mail),
            "legion_tree": tree_tool("legion_tree", "List agents, with their status.", TreeArguments, self._look),
        }

    def offer(self, draft: Draft) -> list[str]:
        return [] if draft.launch.bare else list(self.tools)

    def ended(self, node: Node, outcome: Outcome) -> Outcome:
        """Mail can come too late, as while its reader's work is being checked. Its parent has the result instead."""
        letters = self.supervisor.inboxes.letters(node)
        for key in {letter.sender for letter in letters if letter.kind == "mail"} - {node.parent}:
            if key is not None and self.tree.nodes[key].live:
                text = f"{node.id} ended before it read your mail, which is held in case it is continued."
                self.supervisor.send(self.tree.nodes[key], "mail", text, "info", envelope=FROM_LEGION)
        return outcome

    async def _look(self, call: Call, look: TreeArguments) -> ToolResult:
        node = call.node
        top = self.tree.root if look.scope == "tree" else call.node
        if look.scope in GROUPS:
            seen = children_of(self.tree, node) if look.scope == "children" else squad_of(self.tree, node)
        else:
            seen = [n for n in self.tree.subtree(top) if look.depth is None or n.depth - top.depth <= look.depth]
        return answer(listing(in_tree_order(seen), tree_line, MOST_LINES) or 'You have no children. Try scope "squad".')

    async def _mail(self, call: Call, mail: Mail) -> ToolResult:
        if call.memo is None:
            call.remember(memo := self._post(call.node, mail))
        else:
            memo = call.memo
        report, asked, since = memo
        if asked:
            self._asking.add(call.node.key)
            try:
                readers = [self.tree.nodes[key] for key in asked]
                report += "\n" + await self._await_answer(call.node, mail, readers, since)
                await self.supervisor.hold(call.node)  # until it runs, it would seem to ignore those who ask it
            finally:
                self._asking.discard(call.node.key)
        return answer(report)

    def _post(self, sender: Node, mail: Mail) -> tuple[str, list[int], int]:
        """Checks, then sends. Returns what to tell the sender, whose answers it waits for, and since when."""
        size = len(mail.body.encode()) + len(mail.subject.encode())
        question = mail.kind == "question"
        if size > HARD_BYTES:
            raise Refusal("BODY_TOO_LARGE", f"{size:,} bytes is over {HARD_BYTES:,}. Write a file, and mail its path.")
        if question and self.tree.assignments[sender.key].silent:
            cure = "Decide for yourself, or end with a not-ok verdict and why."
            raise Refusal("FORBIDDEN", f"Nobody can answer you. {cure}")
        urgent = question or mail.urgency == "action-needed"
        readers, woken = self._readers(sender, [mail.to] if isinstance(mail.to, str) else mail.to, urgent)
        self._count(sender)
        label = mail.kind if mail.kind in ("question", "handoff") else ""
        envelope = Envelope(f"[Mail from {sender.id}, {mail.kind}] ", label)
        text = f"{mail.subject}\n{mail.body}"
        if question:
            text += f"\n({sender.name} waits for your answer by legion_mail.)"
        lines = [self._send(sender, reader, envelope, text, urgent, reader in woken) for reader in readers]
        for reader in readers:
            self.tree.log(sender, "mail", mail.subject, reader.key)
        if size > SOFT_BYTES:
            lines.append(f"That was {size:,} bytes. Over {SOFT_BYTES:,}, write a file and mail its path.")
        # A queued sibling may be waiting for the sender's own place, so waiting for it could last for ever.
        answering = [reader for reader in readers if reader.live and (reader.status != "queued" or reader in woken)]
        return "\n".join(lines), [reader.key for reader in answering if question], self.supervisor.inboxes.last_key

    def _readers(self, sender: Node, addresses: list[str], urgent: bool) -> tuple[list[Node], list[Node]]:
        """Everyone addressed, and the ended children that this mail puts back to work. A broadcast wakes none."""
        readers: dict[int, Node] = {}
        woken = []
        for address in addresses:
            for reader in recipients(self.tree, sender, address):
                readers[reader.key] = reader
                if urgent and address not in GROUPS and not reader.live and reader.parent == sender.key:
                    self.supervisor.check_continue(reader, sender)
                    woken.append(reader)
        if not readers:
            raise Refusal("RECIPIENT_NOT_FOUND", "Nobody is in that group. legion_tree shows who there is.")
        return list(readers.values()), woken

    def _count(self, sender: Node) -> None:
        sent = self._sent[sender.key]
        now = time.monotonic()
        limit = self.supervisor.config.settings.subagents.legion.mail_rate_per_5_min
        while sent and sent[0] <= now - RATE_SECONDS:
            sent.popleft()
        if len(sent) >= limit:
            again = f"Try again in {sent[0] + RATE_SECONDS - now:.0f} s, or put" if sent else "Put"
            raise Refusal("RATE_LIMITED", f"The limit is {limit} mails in 5 minutes. {again} it in your result.")
        sent.append(now)

    def _send(self, sender: Node, reader: Node, envelope: Envelope, text: str, urgent: bool, wake: bool) -> str:
        if wake:
            self.supervisor.assign(reader, text, sender, "mail", envelope=envelope)
            return f"Sent to {reader.id}, which is back at work."
        self.supervisor.send(reader, "mail", text, "urgent" if urgent else "info", sender, envelope=envelope)
        if reader.status == "queued":
            return f"Sent to {reader.id}, which reads it when it starts."
        if reader.live or reader.key == ROOT:
            return f"Sent to {reader.id}."
        return f"Held for {reader.id}, which has ended and reads it only if it is continued."

    async def _await_answer(self, asker: Node, mail: Mail, asked: list[Node], since: int) -> str:
        inboxes = self.supervisor.inboxes

        def answered(reader: Node) -> bool:
            return any(letter.sender == reader.key and letter.key > since for letter in inboxes.letters(asker))

        def passed_over(reader: Node) -> bool:
            """One that has a question of its own out may have passed this one on."""
            unread = any(one.sender == asker.key and one.urgency == "urgent" for one in inboxes.letters(reader))
            return not reader.live or (reader.status == "waiting" and not unread and reader.key not in self._asking)

        def over() -> bool:
            return inboxes.ends_wait(asker) or all(answered(reader) or passed_over(reader) for reader in asked)

        self.supervisor.block(asker)
        await self.tree.until(over, asker.key, *(reader.key for reader in asked))
        if self.tree.root in asked and self.supervisor.options.interactive:
            said = await self._ask_user(asker, mail, lambda: inboxes.ends_wait(asker) or any(map(answered, asked)))
            if said:
                return f"The user answers: {said}"
        if any(map(answered, asked)):
            return "The answer follows."
        if inboxes.ends_wait(asker):
            return "Another message needs you first. The answer may still come."
        if any(not reader.live and reader.parent == asker.key for reader in asked):
            return "It has ended, and its result follows."
        return "It was not answered. Go on with your best judgement, and say so in your result."

    async def _ask_user(self, asker: Node, mail: Mail, is_moot: Callable[[], bool]) -> str:
        """The root has left the question to them. Empty if they leave it to the asker, or it is answered otherwise."""
        if is_moot():
            return ""
        supervisor = self.supervisor
        root = self.tree.root
        last = supervisor.messages(root)[-1]
        words = text_of(last).strip() if isinstance(last, AssistantMessage) else ""
        text = supervisor.masked(f"{mail.body}\n\nThe root says: {words}" if words else mail.body)
        title = supervisor.masked(title_of(mail.subject))
        asking = supervisor.questions.ask(asker.key, title, text, (), LET_IT_DECIDE)
        if not (said := await self.tree.unless(is_moot, asker.key, asking)):
            return ""
        said = supervisor.masked(said)
        supervisor.ledger.emit(Notice(f"You answered {asker.name}: {said}"))
        supervisor.send(root, "mail", f"The user answered {asker.id}: {said}", "quiet", envelope=FROM_LEGION)
        return "" if said == LET_IT_DECIDE else said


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
