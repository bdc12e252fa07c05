"""Takes a guest through its turns. Its loop is its own, so Legion's gates stand between its prompts."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from msgspec import ValidationError

from legion_core.agent.history import INTERRUPTED, result_message
from legion_core.guests import briefing
from legion_core.guests.narrator import LONGEST_REPLY, Narrator
from legion_core.guests.records import Conversation
from legion_core.guests.tool_server import as_content
from legion_core.guests.visit import Terms, Visit
from legion_core.llm.codec import Json
from legion_core.protocol.describe import call_title
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import ToolStart
from legion_core.protocol.messages import Image, Text, ToolCall, ToolResultMessage
from legion_core.protocol.records import Node
from legion_core.protocol.tools import ToolResult, answer, failure
from legion_core.supervisor.node_context import NodeContext

SILENT_SECONDS = 600.0
SILENT_IN_A_CALL_SECONDS = 3600.0
CANCEL_SECONDS = 5.0  # for it to end a prompt that was cancelled; after that its process is ended
PLAN_SECONDS = 0.3  # the same when plan mode begins, since its process is free to write
TOOL_SECONDS = 25.0  # after 30 s Codex has its model poll, and after a minute agents give up on an MCP call
MOST_REFUSALS = 20  # in one turn
_CUT_SHORT = {
    "max_tokens": "reached its limit of tokens",
    "max_turn_requests": "reached its limit of model calls",
    "refusal": "refused to go on",
    "cancelled": "ended its turn as cancelled",
}


class GuestDriver:
    """To be steered, held or told why a call was refused, a guest is interrupted between calls and prompted anew."""

    def __init__(
        self, context: NodeContext, conversation: Conversation, wait_out_plan: Callable[[Node], Awaitable[None]]
    ) -> None:
        self.pid: int | None = None
        self._context = context
        self._supervisor = context.supervisor
        self._node = context.node
        self._conversation = conversation
        self._wait_out_plan = wait_out_plan
        self._visit: Visit | None = None
        self._narrator: Narrator | None = None  # during a prompt
        self._is_new = False  # its session has heard nothing yet
        self._untold: list[str] = []  # results and refusals, for its next prompt
        self._refusals = 0
        self._noticed: set[str] = set()
        self._own_calls: list[asyncio.Task[ToolResultMessage]] = []  # of Legion's tools, under way
        self._questions: set[asyncio.Task[bool]] = set()
        self._kept = AsyncExitStack()
        self._keeping = asyncio.Lock()

    async def turn(self) -> None:
        context = self._context
        self._refusals = 0
        self._untold = []
        try:
            self._carry_on()
            while context.has_news() or self._untold or self._own_calls or not briefing.has_answered(context.messages):
                await self._collect_results()
                await self._wait_out_plan(self._node)
                await self._supervisor.budget.permit(self._node)
                visit = await self._current_visit()
                await context.ready()
                await self._prompt(visit)
        except Refusal as refusal:
            await self.close(force=True)
            raise Refusal(refusal.code, self._supervisor.masked(refusal.message)) from None
        finally:
            for task in self._own_calls:
                task.cancel()
            self._own_calls.clear()

    async def close(self, *, force: bool = False) -> None:
        visit = self._visit
        self._visit = None
        if visit:
            await asyncio.shield(visit.close(force=force))

    # Its process

    async def _current_visit(self) -> Visit:
        context = self._context
        conversation = self._conversation
        owner = f"{self._supervisor.session.key} {context.model.id.partition('/')[0]}"
        was_rewound = all(message.timestamp != conversation.last_told for message in context.messages)
        earlier = "" if was_rewound or conversation.owner != owner else conversation.id
        visit = self._visit
        if visit and earlier and visit.terms == Terms.of(context) and not visit.program.fault.done():
            return visit
        await self.close()
        context.show("starting")
        visit = self._visit = Visit(context, self._hear, lambda: bool(self._narrator and self._narrator.calls))
        try:
            await visit.open(earlier, self._ask_rules, self._serve_call)
        except asyncio.CancelledError:
            await self.close(force=True)
            raise
        self.pid = self._node.pid = visit.program.pid
        self._is_new = not earlier or visit.client.session != earlier
        if self._is_new:
            conversation.id = visit.client.session
            conversation.owner = owner
            conversation.last_told = 0
            conversation.cost = 0
        context.show("")
        return visit

    # A prompt

    def _next_prompt(self, visit: Visit) -> list[Json]:
        messages = self._context.messages
        start = briefing.unheard_from(messages)
        blocks: list[Text | Image] = []
        if self._is_new:
            system = self._context.request().system
            blocks.append(Text(briefing.instructions(system, visit.tools, must_ask=visit.terms.must_ask)))
            blocks += [Text(briefing.recap(messages[:start]))] if start else []
        if not briefing.has_answered(messages[:start]) and not self._untold:
            last = messages[start - 1]
            blocks.append(Text(briefing.NEWS if briefing.blocks_of(messages[start:]) else briefing.GO_ON))
            if isinstance(last, ToolResultMessage) and last.tool_name in visit.tools and last.tool_name != "bash":
                blocks.append(Text(briefing.late_result(last)))  # it may never have reached the guest
        elif any(message.timestamp == self._conversation.last_told for message in messages[start:]):
            blocks.append(Text(briefing.AGAIN))  # the engine stopped before it had heard what the guest did
        blocks += [*map(Text, self._untold), *briefing.blocks_of(messages[start:])]
        self._untold = []
        no_image = Text("[An image was attached here, but you cannot be sent images.]")
        return [as_content(one if isinstance(one, Text) or visit.client.takes_images else no_image) for one in blocks]

    async def _prompt(self, visit: Visit) -> None:
        blocks = self._next_prompt(visit)
        last_told = self._context.messages[-1].timestamp
        narrator = Narrator(self._context, self._conversation, visit, self._count_call)
        try:
            self._narrator = narrator
            await self._keep_changes(visit)
            self._remember(last_told)
            visit.program.heard_at = time.monotonic()
            stop_reason = await self._attend(visit, narrator, asyncio.create_task(visit.client.prompt(blocks)))
        except Refusal:
            narrator.finish(is_final=False)
            await self.close(force=True)  # before the snapshot, so that it holds the last change
            raise
        else:
            narrator.finish(is_final=stop_reason == "end_turn")
        finally:
            self._narrator = None
            await self._stop_keeping()
        if stop_reason in _CUT_SHORT and not self._untold:
            raise Refusal("AGENT_FAILED", f"{visit.program.name} {_CUT_SHORT[stop_reason]}.")

    def _remember(self, last_told: int) -> None:
        """A session counts as begun only once it has answered its first prompt with anything."""
        if not self._is_new:
            self._conversation.last_told = last_told
            self._supervisor.ledger.save(self._conversation)

    async def _attend(self, visit: Visit, narrator: Narrator, prompt: asyncio.Task[tuple[str, Json]]) -> str:
        """Returns its stop reason, or nothing if Legion interrupted it."""

        def must_stop() -> bool:
            if prompt.done() or not self._must_interrupt(visit, narrator):
                return prompt.done()
            visit.program.catch_up()  # it may have begun a call
            return self._must_interrupt(visit, narrator)

        prompt.add_done_callback(lambda _: self._supervisor.tree.ring(self._node.key))
        try:
            while not must_stop():
                await self._supervisor.tree.until_within(SILENT_SECONDS / 100, must_stop, self._node.key)
                self._mind_silence(visit, narrator)
        except asyncio.CancelledError:
            await self._interrupt(visit, prompt, 0 if self._context.dismissed else CANCEL_SECONDS)
            raise
        was_interrupted = not prompt.done()
        seconds = PLAN_SECONDS if self._plan_has_begun(visit) else CANCEL_SECONDS
        if was_interrupted and not await self._interrupt(visit, prompt, seconds):
            return ""
        stop_reason, usage = prompt.result()
        narrator.settle_tokens(usage)
        if narrator.has_failed:
            raise Refusal("AGENT_FAILED", f"{visit.program.name} failed: {narrator.last_words()}")
        # Not every agent says that it was cancelled, so what it ends with then is no answer.
        return "" if was_interrupted else stop_reason

    def _plan_has_begun(self, visit: Visit) -> bool:
        return Terms.of(self._context).is_planning and not visit.terms.is_planning

    def _must_interrupt(self, visit: Visit, narrator: Narrator) -> bool:
        if self._plan_has_begun(visit):
            return True
        if narrator.has_spent and self._supervisor.budget.reached:
            return True
        if not narrator.has_begun or self._questions or (narrator.awaited and not self._untold):
            return False
        # Reminders too: after its last word one would cost a turn, whose answer would replace that.
        has_mail = any(letter.urgency == "urgent" for letter in self._supervisor.inboxes.letters(self._node))
        has_new_terms = Terms.of(self._context) != visit.terms
        return bool(self._untold or has_mail or self._supervisor.budget.reached or has_new_terms)

    async def _interrupt(self, visit: Visit, prompt: asyncio.Task[tuple[str, Json]], seconds: float) -> bool:
        """Whether it ended the prompt properly. If not, its process has been ended."""
        for question in self._questions:
            question.cancel()
        try:
            await visit.client.cancel()
            await asyncio.wait([prompt], timeout=seconds)
        finally:
            has_ended = prompt.done() and not prompt.exception()
            prompt.cancel()
            if not has_ended:
                await self.close(force=self._plan_has_begun(visit))
        return has_ended

    def _mind_silence(self, visit: Visit, narrator: Narrator) -> None:
        program = visit.program
        if program.is_held or self._questions or (self._own_calls and narrator.calls):  # it is Legion's turn to speak
            program.heard_at = time.monotonic()
        limit = SILENT_IN_A_CALL_SECONDS if narrator.calls else SILENT_SECONDS
        if time.monotonic() - program.heard_at > limit:
            why = f"It was retrying: {program.retrying}" if program.retrying else "It has hung, or is rate-limited."
            program.fail(f"was silent for {limit:g} s. {why}")

    def _hear(self, update: Json) -> None:
        """Outside a prompt it only replays a session that it loads, which the transcript has."""
        narrator = self._narrator
        if not (narrator and self._visit) or self._context.dismissed:
            return
        if update.get("sessionUpdate") == "notice":
            self._pass_on(self._visit, update)
        was_busy = bool(narrator.awaited) or not narrator.has_begun
        narrator.hear(update)
        if self._is_new and narrator.has_begun:
            self._is_new = False
            self._remember(self._context.messages[-1].timestamp)
        if narrator.is_flooded:
            self._visit.program.fail(f"flooded Legion, with a reply of more than {LONGEST_REPLY:,} characters.")
        if was_busy or "used" in update:
            self._supervisor.tree.ring(self._node.key)

    def _pass_on(self, visit: Visit, notice: Json) -> None:
        visit.program.count("notices")
        text = f"{self._node.id}: {notice.get('title')} {notice.get('description') or ''}"[:1000].strip()
        if notice.get("severity") != "info" and text not in self._noticed:
            self._noticed.add(text)
            self._supervisor.warn(self._supervisor.masked(text))

    def _count_call(self) -> None:
        if self._visit:
            self._visit.program.count("calls")
            try:
                self._context.allowance.count_turn()
            except Refusal as refusal:
                self._visit.program.fail(f"was stopped. {refusal.message}")

    # Its changes

    async def _keep_changes(self, visit: Visit) -> None:
        """It need not ask before it writes, so all the while that it works counts as one command."""
        async with self._keeping:
            await self._kept.aclose()
            if self._narrator:
                await self._kept.enter_async_context(self._context.around(ToolCall("", "bash", {})))
                await self._kept.enter_async_context(visit.view.command())

    async def _stop_keeping(self) -> None:
        async with self._keeping:
            await self._kept.aclose()

    # Its own tools

    async def _ask_rules(self, report: Json) -> bool:
        question = asyncio.create_task(self._is_permitted(report))
        self._questions.add(question)
        try:
            await asyncio.wait([question])
        finally:
            question.cancel()
            self._questions.discard(question)
            self._supervisor.tree.ring(self._node.key)
        return not question.cancelled() and question.result()

    async def _is_permitted(self, report: Json) -> bool:
        narrator = self._narrator
        visit = self._visit
        if not (narrator and visit):
            return False
        try:
            foreign = narrator.call_in(report)
        except ValidationError:
            return False
        if foreign.is_one_of(visit.tools) or foreign.report.kind == "think":
            return True
        recorded = narrator.begin(foreign)
        try:
            for call in foreign.as_calls():
                access = (await self._context.permit(call, is_foreign=True)).access
                if access == "read_only" and not visit.terms.is_planning:
                    return False  # plan mode has only just begun
                if access in ("git", "outside") and call.name != "fetch" and "bash" in visit.tools:
                    raise Refusal("FORBIDDEN", briefing.USE_LEGIONS)
        except Refusal as refusal:
            self._untold.append(briefing.refused(call_title(recorded), refusal.message))
            narrator.refuse(foreign, refusal)
            self._refusals += 1
            if self._refusals > MOST_REFUSALS:
                visit.program.fail(f"was refused {MOST_REFUSALS} times in one turn. The last: {refusal.message}")
            return False
        return True

    # Legion's tools

    def _carry_on(self) -> None:
        """After a crash or a pause. A tree tool carries on, but nobody knows what another call did."""
        for call, was_given_up in briefing.open_calls(self._context.messages):
            if call.id in self._context.assignment.memos and not was_given_up:
                self._own_calls.append(asyncio.create_task(self._run(call)))
            else:
                self._context.record(result_message(call, failure(INTERRUPTED)))

    async def _collect_results(self) -> None:
        """Of the calls that it was not waiting for when they ended."""
        for task in list(self._own_calls):
            self._untold.append(briefing.late_result(await task))
            self._own_calls.remove(task)

    async def _serve_call(self, name: str, arguments: Json) -> ToolResult:
        narrator = self._narrator
        visit = self._visit
        if not (narrator and visit):
            return failure("Legion's tools can be called only during a turn.")
        if name not in visit.tools:
            return failure(f"You have no tool called {name}. Yours are: {', '.join(visit.tools)}.")
        arguments.pop("wait_for_previous", None)  # Gemini CLI adds it to every tool, for its own scheduler
        call = ToolCall(f"guest-{os.urandom(6).hex()}", name, arguments)
        visit.program.catch_up()  # its words come before its call
        visit.program.count("calls")
        narrator.record_call(call)
        task = asyncio.create_task(self._run(call))
        self._own_calls.append(task)
        if len(narrator.calls) <= len(self._own_calls):  # a merge, or the user's edit during a wait, is not its work
            await self._stop_keeping()
        await asyncio.wait([task], timeout=TOOL_SECONDS)
        if narrator is not self._narrator or task.cancelled():
            return failure(INTERRUPTED)
        await self._context.flush()
        try:
            await self._keep_changes(visit)
        except Refusal as refusal:
            visit.program.fail(f"was stopped. {refusal.message}")
        visit.program.heard_at = time.monotonic()
        if not task.done() or narrator is not self._narrator:
            return answer(briefing.STILL_RUNNING)
        result = task.result()
        self._own_calls.remove(task)
        return ToolResult(result.content, result.is_error)

    async def _run(self, call: ToolCall) -> ToolResultMessage:
        context = self._context
        await context.flush()
        if context.is_tree_tool(call.name):
            await context.call([call])
        else:
            context.record(result_message(call, await self._run_command(call)))
        results = (message for message in reversed(context.messages) if isinstance(message, ToolResultMessage))
        return next(result for result in results if result.tool_call_id == call.id)

    async def _run_command(self, call: ToolCall) -> ToolResult:
        context = self._context
        try:
            permit = await context.permit(call)
            context.emit(ToolStart(context.key, call.id, call.name, call.arguments))
            result = await context.run_unasked(permit.call, permit.access)
            await context.after_call(permit, result)
        except Refusal as refusal:
            return failure(refusal)
        return result
