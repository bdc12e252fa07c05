"""The agent loop: ask the model, run its calls, and repeat until it has none."""

import asyncio
from functools import partial
from itertools import groupby
from time import monotonic

from msgspec.structs import replace

from legion_core.agent.compaction import Compactor
from legion_core.agent.context import AgentContext
from legion_core.agent.history import (
    NOT_RUN,
    RESTARTED,
    Repeats,
    at_rest,
    due_a_warning,
    reminder,
    result_message,
    unanswered,
    unless_read_already,
)
from legion_core.agent.warming import cached_tokens, keep_warm
from legion_core.config.settings import CompactionSettings
from legion_core.llm.gateway import Gateway
from legion_core.llm.request import ModelError, Past, Request
from legion_core.llm.tags import prints_a_call
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import ToolStart, ToolUpdate
from legion_core.protocol.messages import AssistantMessage, ToolCall, text_of
from legion_core.protocol.tools import failure
from legion_core.tools.toolbox import Executor

TRUNCATED = "Not run: your reply hit the output limit, so this call may be incomplete. Send it again, in smaller parts."
CUT_OFF = "Your reply hit the output limit. Give it again more briefly; long material belongs in a file."
REPEATING = "You made the same calls and got the same results five times. Try another way, or report what stops you."
PRINTED = (
    "You wrote a tool call as text, so nothing was run. Make it through the tool-calling interface. "
    "If it was only an example, answer in words."
)
NOT_PARSED = (
    "{model} writes its tool calls as text, so its server is not parsing them. Turn tool calling on there "
    "(llama.cpp: --jinja; vLLM: --enable-auto-tool-choice and --tool-call-parser), or choose another model."
)
OVERFLOW_TRIES = 3
MOST_CUTS = 4


class Agent:
    """One agent's loop. It keeps no transcript of its own, so a new one can take over at any point."""

    keeps_cache_warm = True

    def __init__(
        self, context: AgentContext, executor: Executor, gateway: Gateway, compaction: CompactionSettings
    ) -> None:
        self.pid = executor.pid
        self._context = context
        self._executor = executor
        self._gateway = gateway
        self._compactor = Compactor(context, gateway, compaction)
        self._cuts = 0  # replies in a row that hit the length limit
        self._printed = False  # whether the last reply was a call printed as text
        self._warming: asyncio.Task[None] | None = None

    async def turn(self) -> None:
        context = self._context
        repeats = Repeats()
        self._printed = False
        await self._carry_on(unanswered(context.messages))
        await self._compactor.if_wanted()
        while context.has_news() or not at_rest(context.messages):
            reply = await self._reply()
            context.record(reply)
            if reply.stop_reason == "length":
                self._cut_short(reply)
            else:
                self._cuts = 0
                await context.flush()
                await self._answer(reply.calls)
                self._mind_habits(reply, repeats)
                if not reply.calls:  # a local server may say that it has dropped the tools, which the user must hear
                    await self._gateway.limits(context.model)
            await self._compactor.if_wanted()

    async def close(self, *, force: bool = False) -> None:
        self._stop_warming()
        await self._executor.close(force=force)

    def _mind_habits(self, reply: AssistantMessage, repeats: Repeats) -> None:
        """Neither going round in circles nor a call that was never run may pass for work."""
        context = self._context
        if reply.calls:
            self._printed = False
            if due_a_warning(repeats.count(reply, context.messages), "it made the same calls with the same results"):
                context.record(reminder(REPEATING))
        elif prints_a_call(text_of(reply), [tool.name for tool in context.request().tools]):
            if self._printed:
                raise ModelError("refused", NOT_PARSED.format(model=f"{reply.provider}/{reply.model}"))
            self._printed = True
            context.record(reminder(PRINTED))

    async def _ask(self) -> AssistantMessage:
        self._stop_warming()
        request = self._context.request()
        began = monotonic()
        reply = await self._gateway.complete(request, self._context.listener, self._renewed)
        if self.keeps_cache_warm and (cached := cached_tokens(request, reply.usage)):
            sent = replace(request, messages=list(request.messages), past=Past())
            self._warming = asyncio.create_task(keep_warm(self._context, self._gateway, sent, cached, began))
        return reply

    def _stop_warming(self) -> None:
        if self._warming:
            self._warming.cancel()

    async def _reply(self) -> AssistantMessage:
        overflows = 0
        overflow: ModelError | None = None
        while True:
            await self._context.ready()
            try:
                if overflow and not await self._compactor.shrink(overflows - 1):
                    raise overflow
                if overflow or await self._compactor.if_full():
                    await self._context.ready()
                return await self._ask()
            except ModelError as error:
                if error.kind == "overflow" and error is not overflow and overflows < OVERFLOW_TRIES:
                    overflow = error
                    overflows += 1
                elif error.kind == "exhausted" and self._context.fall_back(str(error)):
                    overflow = None
                else:
                    raise

    async def _renewed(self) -> Request:
        """A retry is a model call too: it carries what was said, and the model that was chosen, in the meantime."""
        await self._context.ready()
        return self._context.request()

    def _cut_short(self, reply: AssistantMessage) -> None:
        """Half a reply is no answer, and half a call is not run."""
        for call in reply.calls:
            self._context.record(result_message(call, failure(TRUNCATED)))
        if not reply.calls:
            self._context.record(reminder(CUT_OFF))
        self._cuts += 1
        if self._cuts % MOST_CUTS == 0:
            why = f"{MOST_CUTS} replies in a row hit the output limit."
            raise ModelError("refused", f"{why} Raise the model's maxTokens.")

    async def _carry_on(self, calls: list[ToolCall]) -> None:
        """After a crash or a pause. A tree tool carries on, but nobody knows what a shell command did."""
        if not calls or self._in_tree(calls[0]):
            await self._answer(calls)
            return
        for call in calls:
            self._context.record(result_message(call, failure(RESTARTED if call is calls[0] else NOT_RUN)))

    async def _answer(self, calls: list[ToolCall]) -> None:
        """In order. A file or shell call begins once all before it is on disk, so `_carry_on` knows which had."""
        for in_tree, group in groupby(calls, self._in_tree):
            if in_tree:
                await self._context.call(list(group))
                continue
            for call in group:
                if call is not calls[0]:
                    await self._context.flush()
                await self._run_tool(call)

    def _in_tree(self, call: ToolCall) -> bool:
        return self._context.is_tree_tool(call.name)

    async def _run_tool(self, call: ToolCall) -> None:
        context = self._context
        try:
            permit = await context.permit(call)
            context.emit(ToolStart(context.key, call.id, call.name, call.arguments))
            async with context.around(permit.call):
                result = await self._executor.run(permit.call, partial(self._show_output, call), access=permit.access)
            await context.after_call(permit, result)
        except Refusal as refusal:
            result = failure(refusal)
        context.record(unless_read_already(call, result_message(call, result), context.messages))

    def _show_output(self, call: ToolCall, text: str) -> None:
        self._context.emit(ToolUpdate(self._context.key, call.id, text))
