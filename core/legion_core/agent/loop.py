"""The agent loop: ask the model, run its calls, and repeat until it has none."""

from functools import partial
from itertools import groupby

from legion_core.agent.compaction import Compactor
from legion_core.agent.history import INTERRUPTED, at_rest, result_message, unanswered
from legion_core.agent.link import Link
from legion_core.config.settings import CompactionSettings
from legion_core.llm.gateway import Gateway
from legion_core.llm.request import ModelError
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import ToolStart, ToolUpdate
from legion_core.protocol.messages import AssistantMessage, CustomMessage, Text, ToolCall
from legion_core.protocol.tools import failure
from legion_core.tools.toolbox import Hands

TRUNCATED = "Not run: your reply hit the output limit, so this call may be incomplete. Send it again, in smaller parts."
CUT_OFF = "[Legion] Your reply hit the output limit. Give it again more briefly; long material belongs in a file."
OVERFLOW_TRIES, MOST_CUTS = 3, 4


class Agent:
    def __init__(self, link: Link, hands: Hands, gateway: Gateway, compaction: CompactionSettings) -> None:
        self.pid = hands.pid
        self._link, self._hands, self._gateway = link, hands, gateway
        self._compactor = Compactor(link, gateway, compaction)
        self._cuts = 0  # replies in a row that hit the length limit

    async def turn(self) -> None:
        link = self._link
        await self._answer(unanswered(link.messages), resumed=True)
        await self._compactor.if_wanted()
        while link.has_news() or not at_rest(link.messages):
            reply = await self._reply()
            link.record(reply)
            if reply.stop_reason == "length":
                self._cut_short(reply)
            else:
                self._cuts = 0
                await link.flush()
                await self._answer(reply.calls)
            await self._compactor.if_wanted()

    async def close(self, *, force: bool = False) -> None:
        await self._hands.close(force=force)

    async def _reply(self) -> AssistantMessage:
        link, overflows = self._link, 0
        while True:
            await link.ready()
            try:
                if await self._compactor.if_full():
                    await link.ready()
                return await self._gateway.complete(link.request(), link.listener)
            except ModelError as error:
                if error.kind == "overflow" and overflows < OVERFLOW_TRIES and await self._compactor.shrink(overflows):
                    overflows += 1
                elif not (error.kind == "exhausted" and link.fall_back(str(error))):
                    raise

    def _cut_short(self, reply: AssistantMessage) -> None:
        """Half a reply is no answer, and half a call is not run."""
        for call in reply.calls:
            self._link.record(result_message(call, failure(TRUNCATED)))
        if not reply.calls:
            self._link.record(CustomMessage("reminder", [Text(CUT_OFF)], display=True))
        self._cuts += 1
        if self._cuts % MOST_CUTS == 0:
            raise ModelError(
                "refused", f"{MOST_CUTS} replies in a row hit the output limit. Raise the model's maxTokens."
            )

    async def _answer(self, calls: list[ToolCall], *, resumed: bool = False) -> None:
        """In order. After a crash or a pause a tree tool carries on, but nobody knows what a shell command did."""
        link = self._link
        for in_tree, group in groupby(calls, lambda call: link.is_tree_tool(call.name)):
            if in_tree:
                await link.call(list(group))
                continue
            for call in group:
                if resumed:
                    link.record(result_message(call, failure(INTERRUPTED)))
                else:
                    await self._use_hands(call)

    async def _use_hands(self, call: ToolCall) -> None:
        link = self._link
        try:
            anywhere = await link.permit(call)
            link.emit(ToolStart(link.key, call.id, call.name, call.arguments))
            result = await self._hands.run(call, partial(self._show_output, call), anywhere=anywhere)
        except Refusal as refusal:
            result = failure(refusal)
        link.record(result_message(call, result))

    def _show_output(self, call: ToolCall, text: str) -> None:
        self._link.emit(ToolUpdate(self._link.key, call.id, text))
