"""The nodes, how they are related, and waiting for them to change."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Any

from legion_core.ledger.ledger import Ledger
from legion_core.protocol.describe import find_node
from legion_core.protocol.events import Logged
from legion_core.protocol.records import ROOT, Node, NodeName, Status
from legion_core.supervisor.records import Assignment

ANY = -1  # wait on this to hear of every node


class Tree:
    """The session's nodes and their assignments. Other packages read them, and change them only by its methods."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.nodes: dict[int, Node] = {}
        self.assignments = {assignment.key: assignment for assignment in ledger.load(Assignment)}
        self.children: defaultdict[int, dict[str, Node]] = defaultdict(dict)  # the newest of each name
        self.live_children: defaultdict[int, set[int]] = defaultdict(set)
        self._waiters: defaultdict[int, set[asyncio.Event]] = defaultdict(set)
        for node in ledger.load(Node):
            self._index(node)
        self.last_key = max(self.nodes, default=ROOT)

    @property
    def root(self) -> Node:
        return self.nodes[ROOT]

    def insert(self, node: Node, assignment: Assignment) -> None:
        self._index(node)
        self.assignments[node.key] = assignment
        self._ledger.save(node)
        self._ledger.save(assignment)

    def _index(self, node: Node) -> None:
        self.nodes[node.key] = node
        if node.parent is not None:
            self.children[node.parent][node.name] = node
            if node.live:
                self.live_children[node.parent].add(node.key)

    def set_status(self, node: Node, status: Status) -> None:
        if node.status == status:
            return
        node.status = status
        self._ledger.save(node)
        if node.parent is not None:
            siblings = self.live_children[node.parent]
            (siblings.add if node.live else siblings.discard)(node.key)
            if not node.live:
                self.ring(node.parent)
        self.ring(node.key)

    def set_verify(self, node: Node, commands: tuple[str, ...]) -> None:
        """The commands that its work must pass, beside the project's checks."""
        self.assignments[node.key].verify = commands
        self._ledger.save(self.assignments[node.key])

    def set_max_children(self, node: Node, most: int) -> None:
        self.assignments[node.key].max_children = most
        self._ledger.save(self.assignments[node.key])

    def pin(self, node: Node, topic: str, text: str) -> None:
        """Keep a text whole through every summary of its conversation."""
        self.assignments[node.key].pinned[topic] = text
        self._ledger.save(self.assignments[node.key])

    def log(self, node: Node, kind: Any, text: str, other: int | None = None, status: str = "") -> None:
        """Add a line to the history. `kind` is one of Logged's."""
        is_objection = node.status == "settled" and node.ok is False and not node.has_failed
        ok = node.ok if kind == "end" and not is_objection else None
        self._ledger.log(Logged(time.time(), node.key, kind, text[:200], other, ok, status))

    def parent(self, node: Node) -> Node:
        assert node.parent is not None, "the root has no parent"
        return self.nodes[node.parent]

    def ancestors(self, node: Node) -> Iterator[Node]:
        while node.parent is not None:
            node = self.nodes[node.parent]
            yield node

    def subtree(self, node: Node) -> Iterator[Node]:
        """The node, then its descendants, each before its own."""
        yield node
        for child in list(self.children[node.key].values()):
            yield from self.subtree(child)

    def live(self, parent: Node) -> list[Node]:
        """Its live children, oldest first."""
        return [self.nodes[key] for key in sorted(self.live_children[parent.key])]

    def find(self, name: NodeName) -> Node:
        """By key, by id, or by a short name that is unambiguous."""
        return find_node(self.nodes.values(), name)

    def ring(self, key: int) -> None:
        """Have those who wait on this node look again."""
        for topic in (key, ANY):
            for waiter in self._waiters.get(topic, ()):
                waiter.set()

    def ring_all(self) -> None:
        """For what concerns every node, as the mode and the cap do."""
        for key in self._waiters:
            self.ring(key)

    async def unless(self, is_moot: Callable[[], bool], key: int, asking: Coroutine[Any, Any, str]) -> str | None:
        """The answer to a question, which is withdrawn if it is moot when `key` rings."""
        task = asyncio.create_task(asking)
        task.add_done_callback(lambda _: self.ring(key))
        try:
            await self.until(lambda: task.done() or is_moot(), key)
        finally:
            task.cancel()
            await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    async def until_within(self, seconds: float | None, condition: Callable[[], object], *keys: int) -> None:
        """As `until`, but it gives up after that long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.until(condition, *keys)

    async def until(self, condition: Callable[[], object], *keys: int) -> None:
        """Wait for `condition`, looking again when one of them changes status, gets a letter or loses a child."""
        if condition():
            return
        bell = asyncio.Event()
        for key in keys:
            self._waiters[key].add(bell)
        try:
            while not condition():
                await bell.wait()
                bell.clear()
        finally:
            for key in keys:
                self._waiters[key].discard(bell)
                if not self._waiters[key]:
                    del self._waiters[key]
