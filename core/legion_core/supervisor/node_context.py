"""The engine's side of a running agent: its transcript, its inbox and its gates."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from legion_core.agent.history import CUT_SHORT, NOT_RUN, at_rest, result_message, unanswered
from legion_core.agent.loop import Agent
from legion_core.agent.prompt import join
from legion_core.backends.inprocess import LocalExecutor
from legion_core.config.model import Model
from legion_core.llm.codec import dumps
from legion_core.llm.request import Request
from legion_core.llm.tokens import estimate
from legion_core.protocol import messages as m
from legion_core.protocol.describe import call_title
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Activity, AgentEnd, AgentEvent, Notice, Spent, ToolStart, ToolUpdate
from legion_core.protocol.records import ROOT, Node, Status
from legion_core.protocol.tools import Access, Permit, ToolResult, ToolSpec, failure
from legion_core.supervisor.allowance import Allowance
from legion_core.supervisor.calls import TreeCalls, check_offered
from legion_core.supervisor.checkout_executor import CheckoutExecutor
from legion_core.supervisor.feature import Features
from legion_core.supervisor.records import Letter
from legion_core.supervisor.shells import secrets_shown_in
from legion_core.supervisor.situation import childs_situation, last_told, roots_situation
from legion_core.supervisor.stream import Stream
from legion_core.supervisor.supervisor import Outcome, Supervisor
from legion_core.supervisor.transcript import Transcript
from legion_core.system.masking import mask
from legion_core.tools.toolbox import CHECKOUT_SPECS, SPECS, Executor, named_path, written_path

SAY_IT_AGAIN = "Only your last message is your result. If you had given it, give it again, whole, after this."


class NodeContext:
    """The AgentContext of one run of a node. A backend is given it, and builds the node's driver on it."""

    def __init__(
        self, supervisor: Supervisor, features: Features, node: Node, end: Callable[[Node, Status, Outcome], None]
    ) -> None:
        self.supervisor = supervisor
        self.features = features
        self.node = node
        self.key = node.key
        self.end = end
        self.assignment = supervisor.tree.assignments[node.key]
        self._ledger = supervisor.ledger
        self.transcript = Transcript(self._ledger, self.assignment)
        self.messages = self.transcript.messages
        self.pinned = self.transcript.pinned
        self.allowance = Allowance(supervisor, node, self.fail)
        self.listener = Stream(supervisor, node, self)
        self.dismissed = False  # its run has ended, or been paused
        self.outcome: Outcome | None = None  # set by a driver that has no model, in place of a last message
        self.compaction_wanted: str | None = None
        self.woke = True  # it has waited, or been paused, since its last model call
        self.used_shell = False
        self.alias = supervisor.session.project  # its agent's other name for its workspace
        self._executor: Executor | None = None
        self.escaped: int | None = None  # the key of the prompt that was next to be read when Esc came
        self.doing = ""
        self._at_work = ""  # what it was doing when its command was held
        self._info_due = False
        self._situation = ""
        self.running: dict[tuple[str, type], ToolStart | ToolUpdate] = {}  # for a client that comes in late
        self._model: tuple[object, str, Model] | None = None

    def agent(self, executor: Executor) -> Agent:
        """Legion's own loop, with its tools run by `executor`."""
        self._executor = executor
        return Agent(self, executor, self.supervisor.gateway, self.supervisor.config.settings.compaction)

    async def executor(self, *, forked: bool = False) -> Executor:
        """What runs its file and shell tools. `forked`: it has a process of its own from the start."""
        supervisor = self.supervisor
        shells = self.supervisor.shells
        node = self.node
        await supervisor.config.models.credentials(self.model)  # a `!command` key must be known, to be masked
        if not shells.has_workspace(node) and shells.confines:
            in_checkout = CheckoutExecutor(supervisor, node, self)
            if forked:
                await in_checkout.enter()
            return in_checkout
        if not (forked or shells.has_workspace(node)):
            return LocalExecutor(shells.scope(node))
        await shells.learn_secrets()
        if not shells.has_workspace(node):
            return await shells.forker.start(shells.scope(node), self.fail)
        from legion_core.backends.confined import WorkspaceExecutor

        tag = supervisor.owner.tag(str(node.key))
        executor = WorkspaceExecutor(await supervisor.workspaces.of(node), shells.forker, self, tag, Path(node.cwd))
        if forked:
            await executor.enter()
        return executor

    # Its transcript

    def record(self, message: m.Message) -> None:
        for block in message.content if not isinstance(message, m.AssistantMessage | m.CompactionSummary) else ():
            if isinstance(block, m.Text):
                block.text = self.supervisor.masked(block.text)
        self.transcript.append(message)
        self.node.active = time.time()
        if isinstance(message, m.ToolResultMessage):
            for kind in (ToolStart, ToolUpdate):
                self.running.pop((message.tool_call_id, kind), None)
            if self.assignment.memos.pop(message.tool_call_id, None) is not None:
                self._ledger.save(self.assignment)
            for feature in self.features:
                feature.answered(self.node, message)
        elif isinstance(message, m.AssistantMessage) and message.is_reply:
            self._account_for(message)

    def answer(self, outcome: Outcome) -> None:
        """The last word of a driver that has no model. Its transcript is only for people to read."""
        self.outcome = outcome
        self.record(m.AssistantMessage([m.Text(outcome.text or outcome.reason)], "", "", "", m.Usage(), "stop"))

    def _account_for(self, reply: m.AssistantMessage) -> None:
        node = self.node
        self.listener.stopped()
        self.listener.clear()
        node.turns = node.turns + 1
        node.context = reply.usage.total_tokens
        self._ledger.log(Spent(self.key, self.listener.began, time.time(), reply.usage.output))
        self.supervisor.budget.charge(node, reply.usage)
        if not node.context_window and node.model and node.spawn_mode != "acp":
            self.supervisor.spawn(self._look_up_window())

    async def _look_up_window(self) -> None:
        self.node.context_window = await self.supervisor.gateway.limits(self.model)
        self._ledger.save(self.node)

    def record_summary(self, summary: m.CompactionSummary, replaced: int) -> None:
        self.transcript.summarise(summary, replaced)
        self.node.context = estimate(self.request())
        self._ledger.save(self.node)

    def abandon_turn(self) -> None:
        """Close a turn that was cut off on purpose, so that nothing in it carries on."""
        self.assignment.cut = False
        self._ledger.save(self.assignment)
        if at_rest(self.messages):
            self._deliver(self.supervisor.inboxes.take(self.node, lambda letter: letter.key == self.escaped))
        if at_rest(self.messages) and self.node.key == ROOT:
            self._deliver(self.supervisor.inboxes.take(self.node, lambda letter: letter.kind == "result"))
        if at_rest(self.messages):
            return
        for place, call in enumerate(unanswered(self.messages)):
            tool = self.features.tool(call.name)
            beside = self.node.spawn_mode == "pi" and not tool and call.name not in SPECS  # as Pi runs its extensions'
            began = not place or beside or call.id in self.assignment.memos
            words = f"The user broke it off. {tool.interrupted if tool else CUT_SHORT}" if began else NOT_RUN
            update = self.running.get((call.id, ToolUpdate))
            printed = update.text.rstrip() if call.name == "bash" and isinstance(update, ToolUpdate) else ""
            printed = self.supervisor.masked(mask(printed, secrets_shown_in(printed)))
            result = failure(f"{words} It had printed:\n{printed}" if printed else words)
            result.details = {"printed": printed} if began else None
            self.record(result_message(call, result))
        self._deliver(self.supervisor.inboxes.take(self.node, lambda letter: letter.kind in ("result", "reminder")))
        said = "".join(delta.delta for delta in self.listener.so_far() if delta.type == "text_delta")
        self.listener.clear()
        self._mark_break("aborted", said)

    def _mark_break(self, reason: m.StopReason, said: str = "", error: str | None = None) -> None:
        """For people to see where a turn broke off. No model is sent it."""
        provider, _, model = self.node.model.partition("/")
        self.record(m.AssistantMessage([m.Text(said)] if said else [], "", provider, model, m.Usage(), reason, error))

    def spend(self, usage: m.Usage) -> None:
        """For what is no turn: a reply that was cut off, or a summary."""
        if usage.output:
            now = time.time()
            began = max(self.listener.began, now - usage.output / 10)  # a summary's start is not noted
            self._ledger.log(Spent(self.key, began, now, usage.output))
        self.supervisor.budget.charge(self.node, usage)

    async def flush(self) -> None:
        await self._ledger.flush()
        await self.supervisor.take_turns()

    # Its inbox

    def has_news(self) -> bool:
        return self._info_due or self.supervisor.inboxes.has_urgent(self.node)

    def will_go_on(self) -> bool:
        return self.node.status in ("running", "waiting") and not self.supervisor.budget.reached

    def take_up_info(self, *, ending: bool) -> bool:
        """Mail that could wait is due when its reader would otherwise end; a follow-up, as soon as its turn has."""
        last = self.messages[-1] if self.messages else None
        ending = ending and isinstance(last, m.AssistantMessage) and last.stop_reason != "aborted"
        letters = self.supervisor.inboxes.letters(self.node)
        self._info_due = any(letter.urgency == "info" and (ending or letter.kind == "user") for letter in letters)
        return self._info_due

    async def ready(self) -> list[m.Message]:
        urgencies = [letter.urgency for letter in self.supervisor.inboxes.letters(self.node) if letter.kind == "user"]
        if "urgent" in urgencies or (urgencies and at_rest(self.messages)):
            self._situation = await self._roots_situation() if self.key == ROOT else childs_situation()
        await self.supervisor.hold(self.node)
        await self.supervisor.budget.permit(self.node)
        self.allowance.count_turn()
        resting = at_rest(self.messages)
        seen = len(self.messages)
        letters = self.supervisor.inboxes.take_due(self.node, resting=resting, woke=self.woke)
        self.woke = self._info_due = False
        self.transcript.pin_request(letters, anew=resting)
        if resting and seen and self.key != ROOT and letters and letters[-1].kind == "mail":
            letters[-1].text += f"\n\n({SAY_IT_AGAIN})"
        self._deliver(letters)
        await self.flush()
        return self.messages[seen:]

    async def _roots_situation(self) -> str:
        if self.node.spawn_mode != "acp":  # libcurl loads while git works on another core
            asyncio.get_running_loop().call_soon(self.supervisor.gateway.warm_up)
        return await roots_situation(self.supervisor)

    def _deliver(self, letters: list[Letter]) -> None:
        for letter in letters:
            message = self.supervisor.inboxes.as_message(letter)
            if letter.kind in ("user", "steer"):
                self.transcript.begin_turn(letter.text)
            if isinstance(message, m.UserMessage) and self._situation != last_told(self.messages):
                message.situation = self._situation
            self.record(message)

    # Its model

    @property
    def model(self) -> Model:
        catalog = self.supervisor.config.models
        name = self.node.model
        if self._model is None or self._model[:2] != (catalog, name):
            self._model = catalog, name, catalog.find(name)
        return self._model[2]

    def specs(self) -> list[ToolSpec]:
        tree_tools = ((name, self.features.tool(name) if name not in SPECS else None) for name in self.assignment.tools)
        own = SPECS if self.supervisor.shells.has_workspace(self.node) else CHECKOUT_SPECS
        return [tool.spec if tool else own[name] for name, tool in tree_tools if tool or name in SPECS]

    def request(self) -> Request:
        cache_key = f"{self.supervisor.session.key}-{self.key}"
        system = join(self.supervisor.preambles.text(self.assignment.preamble), self.assignment.system)
        past = self.transcript.past
        return Request(self.model, self.node.thinking, system, self.messages, self.specs(), cache_key, past=past)

    def fall_back(self, why: str) -> bool:
        if not self.assignment.fallbacks:
            return False
        failed = self.node.model
        self.node.model = self.assignment.fallbacks.pop(0)
        self.node.context_window = 0
        self._ledger.save(self.assignment)
        self._ledger.save(self.node)
        self.notify(Notice(f"{self.node.id}: {failed} failed ({why}); {self.node.model} takes over.", "warning"))
        return True

    # Its tools

    def is_tree_tool(self, name: str) -> bool:
        return name not in SPECS

    @property
    def runs_a_command(self) -> bool:
        return any(isinstance(event, ToolStart) and event.tool_name == "bash" for event in self.running.values())

    async def call(self, calls: list[m.ToolCall]) -> None:
        await TreeCalls(self.supervisor, self.features, self.node, self).run(calls)

    async def permit(self, call: m.ToolCall, *, is_foreign: bool = False) -> Permit:
        if not is_foreign:
            check_offered(self.assignment, call)
        if call.name in SPECS:
            await self._prepare_for(call)
        self.show(call_title(call))
        permit = Permit(call, self.alias)
        self.allowance.hold(True)  # it may wait for the user
        try:
            for feature in self.features:
                await feature.before_call(self.node, permit)
        finally:
            self.allowance.hold(False)
        if is_foreign and permit.call is not call:
            raise Refusal("FORBIDDEN", f"A hook wants other arguments: {dumps(permit.call.arguments).decode()}")
        if path := self._written_path(permit.call):
            for feature in self.features:
                feature.check_write(self.node, path)
        return permit

    async def _prepare_for(self, call: m.ToolCall) -> None:
        await self.supervisor.hold(self.node)
        shells = self.supervisor.shells
        if call.name == "bash" and shells.confines and self.node.spawn_mode == "inprocess":
            shells.forker.warm_up()  # it loads on another core, while the first snapshot is taken
        shells.look_where_it_leads(self.node, call)
        await shells.learn_secrets()
        if call.name == "bash":
            self.used_shell = True
            self.supervisor.owner.start_warden()

    async def after_call(self, permit: Permit, result: ToolResult) -> None:
        call = permit.call
        shells = self.supervisor.shells
        if call.name == "bash":  # it may have made a `.env`, and shown it
            await shells.learn_secrets()
        if self._may_show_others_files(call):
            for block in result.content:
                if isinstance(block, m.Text):
                    block.text = await shells.masked_output(block.text, self.messages)
        for feature in self.features:
            await feature.after_call(self.node, permit, result)

    def _may_show_others_files(self, call: m.ToolCall) -> bool:
        if call.name not in ("read", "grep"):
            return call.name == "bash" or call.name.startswith("mcp")
        path = named_path(call, self.node.cwd, self.supervisor.session.project, self.assignment.workspace)
        return bool(path and not path.is_relative_to(self.assignment.workspace))

    async def run_unasked(self, call: m.ToolCall, access: Access) -> ToolResult:
        """A call of Legion's own, by its agent's tools; or by fresh ones, while it has none."""
        await self._prepare_for(call)
        executor = self._executor or await self.executor()
        try:
            async with self.around(call):
                return await executor.run(call, lambda output: None, access=access)
        finally:
            if executor is not self._executor:
                await executor.close()

    @asynccontextmanager
    async def around(self, call: m.ToolCall) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for feature in self.features:
                if manager := feature.around_call(self.node, call):
                    await stack.enter_async_context(manager)
            yield

    def _written_path(self, call: m.ToolCall) -> Path | None:
        """In a worktree, the project's own path leads there too."""
        return written_path(call, self.node.cwd, self.supervisor.session.project, self.assignment.workspace)

    async def permit_unconfined(self) -> None:
        self.allowance.hold(True)
        try:
            await self.supervisor.workspaces.permit_unconfined()
        finally:
            self.allowance.hold(False)

    def held(self, why: str) -> None:
        """Its command waits for something that is no fault of its own; or, with nothing, goes on."""
        self.allowance.hold(bool(why))
        self._at_work = self._at_work or self.doing
        self.show(f"waiting for {why}" if why else self._at_work)
        self._at_work = self._at_work if why else ""

    # What others see of it

    def emit(self, event: AgentEvent) -> None:
        if isinstance(event, ToolStart | ToolUpdate):
            self.running[event.tool_call_id, type(event)] = event
            self.node.active = time.time()
        if self.key in self.supervisor.watched:
            self._ledger.emit(event)  # type: ignore[arg-type]  # every AgentEvent but the base is an Event

    def notify(self, notice: Notice) -> None:
        self._ledger.emit(notice)

    def show(self, doing: str) -> None:
        if doing != self.doing:
            self.doing = doing = self.supervisor.masked(doing)
            self._ledger.emit(Activity(self.key, time.time(), doing))

    def fail(self, why: str) -> None:
        """End this run as failed, unless it is over already."""
        if not self.dismissed and self.node.live:
            if self.transcript.loaded and not unanswered(self.messages):
                self._mark_break("error", error=why)
            self.emit(AgentEnd(self.key, error=why))
            self.end(self.node, "failed", Outcome(False, why, ""))
