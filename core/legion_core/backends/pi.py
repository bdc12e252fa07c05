"""A real Pi as an agent. Pi calls the model and hosts the user's extensions; Legion's own loop tells it when.

So gates, mail, summaries, fallbacks and resuming are the very code that every other backend runs.
"""

import asyncio
from collections.abc import Callable

from legion_core.agent.context import AgentContext
from legion_core.agent.history import INTERRUPTED, result_message
from legion_core.agent.loop import Agent
from legion_core.backends.pi_session import PiSession
from legion_core.config.model import Model
from legion_core.config.settings import CompactionSettings
from legion_core.llm.gateway import Gateway
from legion_core.llm.request import Listener, ModelError, Renew, Request
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import ToolStart
from legion_core.protocol.messages import AssistantMessage, ToolCall, text_of
from legion_core.protocol.tools import Access, ToolResult, failure
from legion_core.tools.toolbox import Executor

EMPTY_IN_A_ROW = 3


class PiGateway(Gateway):
    def __init__(self, session: PiSession, shared: Gateway) -> None:
        super().__init__(shared.retry, shared.credentials)
        self._session = session
        self._shared = shared

    async def complete(self, request: Request, listener: Listener, renew: Renew | None = None) -> AssistantMessage:
        async def renewed() -> Request:
            await listener.permitted()
            return await renew() if renew else request

        prices = self._shared.prices
        empty = 0
        while True:
            request = await renewed() if empty else request
            async with self._shared.reservations.holding(request, listener):
                reply = await self._session.reply(request, listener, self._shared, renewed)
                if not reply.usage.priced:
                    await prices.charge(request.model, reply.usage, None)
            if reply.calls or text_of(reply).strip():
                return reply
            listener.spend(reply.usage)
            empty = empty + 1
            why = f"{reply.provider}/{reply.model}: the reply was empty"
            if empty == EMPTY_IN_A_ROW:
                raise ModelError("exhausted", why)
            listener.retrying(empty, 0, why)

    async def limits(self, model: Model) -> int:
        return model.context_window or self._session.window or await self._shared.limits(model)


class PiExecutor:
    """Legion's own tools. If Pi has extensions they are reached by way of it, so those see each call and its result."""

    def __init__(self, session: PiSession, context: AgentContext, own: Executor) -> None:
        self.pid: int | None = session.process.pid
        self._session = session
        self._context = context
        self._own = own

    async def run(self, call: ToolCall, on_output: Callable[[str], None], *, access: Access = "confined") -> ToolResult:
        async def run_own(asked: ToolCall) -> ToolResult:
            if (asked.name, asked.arguments) == (call.name, call.arguments):
                return await self._own.run(asked, on_output, access=access)
            try:
                permit = await self._context.permit(asked)
                return await self._own.run(permit.call, on_output, access=permit.access)
            except Refusal as refusal:
                return failure(refusal)

        return await (self._session.call(call, run_own) if self._session.process.extended else run_own(call))

    async def close(self, *, force: bool = False) -> None:
        await asyncio.gather(self._own.close(force=force), self._session.process.close(force=force))


class PiAgent(Agent):
    """The loop, with Pi in the place of the gateway, and Pi's extensions beside the tools."""

    keeps_cache_warm = False  # only Pi knows the very request that it sent

    def __init__(
        self, session: PiSession, context: AgentContext, own: Executor, gateway: Gateway, compaction: CompactionSettings
    ) -> None:
        super().__init__(context, PiExecutor(session, context, own), PiGateway(session, gateway), compaction)
        self._session = session

    async def turn(self) -> None:
        try:
            await super().turn()
            while await self._session.settle():
                await super().turn()
        except BaseException:
            self._session.abort()
            raise

    async def _carry_on(self, calls: list[ToolCall]) -> None:
        if any(call.name not in self._session.extension_tools for call in calls):
            await super()._carry_on(calls)
            return
        for call in calls:  # Pi runs these side by side, so all may have begun
            self._context.record(result_message(call, failure(INTERRUPTED)))

    def _in_tree(self, call: ToolCall) -> bool:
        return call.name not in self._session.extension_tools and super()._in_tree(call)

    async def _run_tool(self, call: ToolCall) -> None:
        if call.name not in self._session.extension_tools:
            await super()._run_tool(call)
            return
        self._context.emit(ToolStart(self._context.key, call.id, call.name, call.arguments))
        try:
            permit = await self._context.permit(call, is_foreign=True)
            async with self._context.around(call):
                result = await self._executor.run(call, lambda output: None)
            await self._context.after_call(permit, result)
        except Refusal as refusal:
            result = failure(refusal)
        self._context.record(result_message(call, result))
