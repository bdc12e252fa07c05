"""A reply as it streams. Deltas are passed to whoever watches, and never stored."""

import io
import time

from msgspec.structs import replace

from legion_core.agent.context import AgentContext
from legion_core.llm.tokens import CHARACTERS_A_TOKEN
from legion_core.protocol.events import Delta, MessageStart, MessageUpdate, RetryStart, Spent
from legion_core.protocol.records import Node
from legion_core.supervisor.supervisor import Supervisor


class Stream:
    """Listens to a node's model calls, and keeps the reply so far for a client that comes in late."""

    def __init__(self, supervisor: Supervisor, node: Node, context: AgentContext) -> None:
        self._supervisor = supervisor
        self._node = node
        self._key = node.key
        self._context = context
        self.spend = context.spend
        self._blocks: dict[int, tuple[Delta, io.StringIO]] = {}
        self.began = time.time()
        self._characters = self._counted = 0
        self._model = node.model  # whom a wait is for

    def started(self) -> None:
        self.began = self._node.active = time.time()
        self._model = self._node.model
        self.clear()
        self._context.emit(MessageStart(self._key))
        self._context.show("")
        self._supervisor.pulses.add(self.estimate)

    def streamed(self, delta: Delta) -> None:
        self._characters += len(delta.delta)
        if delta.content_index not in self._blocks:
            self._blocks[delta.content_index] = delta, io.StringIO()
        self._blocks[delta.content_index][1].write(delta.delta)
        if self._key in self._supervisor.watched:
            self._supervisor.ledger.emit(MessageUpdate(self._key, delta))

    def retrying(self, attempt: int, delay: float, why: str) -> None:
        self.stopped()
        self.clear()
        self._context.emit(RetryStart(self._key, attempt, round(delay * 1000), why))
        self._context.show(f"retrying in {delay:.0f}s: {why}")
        if not self._supervisor.options.interactive:  # the app shows it in the agent's lane
            self._supervisor.warn(f"{self._node.id}: {why}; retrying in {delay:.0f} s")

    async def permitted(self, delay: float = 0) -> None:
        await self._supervisor.tree.until_within(delay, lambda: self._node.model != self._model, self._key)
        self._model = self._node.model
        await self._supervisor.budget.permit(self._node)

    def stopped(self) -> None:
        self._supervisor.pulses.discard(self.estimate)

    def clear(self) -> None:
        self._blocks = {}
        self._characters = 0
        self._counted = 0

    def so_far(self) -> tuple[Delta, ...]:
        return tuple(replace(first, delta=text.getvalue()) for first, text in self._blocks.values())

    def estimate(self, now: float) -> Spent:
        if self._characters != self._counted:
            self._node.active = now
            self._counted = self._characters
        return Spent(self._key, self.began, self._node.active or now, self._characters // CHARACTERS_A_TOKEN)
