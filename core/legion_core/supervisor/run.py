"""One run of a node, from the moment it has a slot to its last word."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from legion_core.agent.context import Driver
from legion_core.llm.request import ModelError
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import AgentEnd, AgentStart
from legion_core.protocol.messages import AssistantMessage, text_of
from legion_core.protocol.records import ROOT
from legion_core.supervisor.node_context import NodeContext
from legion_core.supervisor.results import outcome_of
from legion_core.supervisor.supervisor import Outcome

log = logging.getLogger(__name__)

StartDriver = Callable[[NodeContext], Awaitable[Driver]]


async def _ended(*tasks: asyncio.Task[None] | None) -> None:
    if going := [task for task in tasks if task and not task.done()]:
        await asyncio.wait(going)


class Run:
    """The task that takes a node through its turns, waits for its children, and has the features judge its end."""

    def __init__(self, context: NodeContext, start_driver: StartDriver, after: asyncio.Task[None] | None) -> None:
        self.context = context
        self._supervisor = context.supervisor
        self._node = context.node
        self._start_driver = start_driver
        self.in_turn = False
        self._driver: Driver | None = None
        self._config = self._supervisor.config  # which the driver was made from
        self._mode = self._node.spawn_mode
        self._after = after  # the last run's processes must be gone before this one has any
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self.in_turn = True
        self._task = self._supervisor.spawn(self._live(self._task))

    def cancel(self) -> None:
        if self._task and self._task is not asyncio.current_task():
            self._task.cancel()

    async def close(self, force: bool) -> None:
        owner = self._supervisor.owner
        name = str(self._node.key)
        if force and self._has_processes():
            await owner.sweep(name, force=True)
        await _ended(self._after, self._task)
        if self._driver:
            await self._driver.close(force=force)
        if self._has_processes():
            await owner.sweep(name, force=force)

    def _has_processes(self) -> bool:
        return self.context.used_shell or bool(self._driver and self._driver.pid)

    async def _live(self, earlier: asyncio.Task[None] | None) -> None:
        try:
            await _ended(self._after, earlier)
            await self._begin()
            outcome = await self._work()
        except Refusal as refusal:
            self.context.fail(str(await self._supervisor.advised(refusal)))
        except ModelError as error:
            self.context.fail(str(error))
        except Exception as error:
            log.exception("%s crashed", self._node.id)
            self.context.fail(f"internal error: {error!r} (see {self._supervisor.folder.log})")
        else:
            self.context.end(self._node, "settled", outcome)

    async def _begin(self) -> None:
        assignment = self.context.assignment
        await self._supervisor.take_turns()
        await self.context.transcript.load()
        if assignment.cut:
            self.context.abandon_turn()
        if assignment.worktree:
            await self._supervisor.ledger.flush()  # so that no worktree exists that the ledger has not heard of
        for feature in self.context.features:
            await feature.prepare(self._node)
        await self._current_driver()
        if self._node.status == "starting":
            self._supervisor.tree.set_status(self._node, "running")

    async def _current_driver(self) -> Driver:
        """The root's lasts from turn to turn, but not past a change of backend, or a reload that may add a key."""
        node = self._node
        stale = self._config is not self._supervisor.config or self._mode != node.spawn_mode
        if node.key == ROOT and self._driver and stale:
            await self._driver.close()
            self._driver = None
        if self._driver is None:
            self._config = self._supervisor.config
            self._mode = node.spawn_mode
            self._driver = await self._start_driver(self.context)
            node.pid = self._driver.pid
        return self._driver

    async def _work(self) -> Outcome:
        while True:
            with self.context.allowance.clock():
                await self._turn()
                while await self._rest():
                    await self._turn()
            outcome = await self._conclude()
            if isinstance(outcome, Outcome):
                return outcome
            self._supervisor.send(self._node, "reminder", outcome)

    async def _turn(self) -> None:
        self.in_turn = True
        driver = await self._current_driver()
        self.context.emit(AgentStart(self._node.key))
        try:
            await driver.turn()
            for feature in self.context.features:
                await feature.turn_ended(self._node)
        except asyncio.CancelledError:
            self.context.emit(AgentEnd(self._node.key, aborted=True))
            raise
        finally:
            self.context.listener.stopped()
        self.context.emit(AgentEnd(self._node.key))
        self.in_turn = False

    async def _rest(self) -> bool:
        """Wait for its children. True if there is more for it to do."""
        context = self.context
        children = self._supervisor.tree.live_children[self._node.key]

        def more() -> bool:
            is_called_for = context.has_news() or context.compaction_wanted is not None
            return is_called_for or context.take_up_info(ending=not children)

        if children and not more():
            self._supervisor.block(self._node)
            context.show("")
            await self._supervisor.tree.until(lambda: more() or not children, self._node.key)
        return more()

    async def _conclude(self) -> Outcome | str:
        last = self.context.messages[-1] if self.context.messages else None
        text = text_of(last) if isinstance(last, AssistantMessage) else ""
        if self._node.key == ROOT:
            return Outcome(None, "", text)
        await self._supervisor.hold(self._node)
        outcome = self.context.outcome or outcome_of(text)
        for feature in self.context.features:
            concluded = await feature.conclude(self._node, outcome)
            if isinstance(concluded, str):
                return concluded
            outcome = concluded
        return outcome
