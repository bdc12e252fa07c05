"""The session's mode, and the way from plan mode to the work."""

import asyncio
import re
import signal
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from legion_core.protocol.commands import SetMode
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.messages import FROM_LEGION, AssistantMessage, ToolCall, text_of
from legion_core.protocol.permissions import MODE_MEANINGS, Mode, Shown
from legion_core.protocol.records import ROOT, Node, Record
from legion_core.protocol.tools import Permit
from legion_core.supervisor.feature import Draft, Feature
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system import census

PLANNING = (
    "Plan mode is on: nothing may change. Read, search, and ask the user what is unclear. When you know what to do, "
    "end your turn with the whole plan under the heading `# Plan`: the goal, the steps, the files, and how to check it."
)
NOT_PLANNING = "Plan mode is off: you may change things again."
APPROVED = "I approve the plan. Carry it out."
DISPATCHED = "The user gave your plan to a team of agents, so do not carry it out yourself."
CHOICES = {
    "approve": "carry it out now, in auto mode",
    "dispatch": "break it into tasks for parallel workers, as /plan does",
    "revise": "stay in plan mode, and say what to change",
}
_HEADING = r"(?im)^(#{1,3} |\*\*)([\w-]+ ){0,2}plan\b"


class Planning(Record, tag="planning", kw_only=True):
    key: int = 0
    root_knows: bool = False  # that plan mode is on, or was
    plan: str = ""  # that awaits the user's answer


class Modes(Feature):
    """Keeps the mode, tells the root of plan mode, and asks the user about the plan that it ends with."""

    def __init__(self, supervisor: Supervisor, dispatch: Callable[[str], Awaitable[str]]) -> None:
        super().__init__(supervisor)
        self._dispatch = dispatch
        self._state = Planning()
        self._asking: asyncio.Task[None] | None = None
        self._held: set[int] = set()
        self._commands: Counter[int] = Counter()  # under way and free to write, by each node that has run any
        self._stopped: dict[int, census.Process] = {}
        self.commands = {SetMode: self._set}

    @property
    def _is_planning(self) -> bool:
        return self.supervisor.session.mode == "plan"

    async def restore(self) -> None:
        self._state = next(iter(self.ledger.load(Planning)), self._state)
        if mode := self.supervisor.options.permission_mode:
            self.switch(mode)
        self._offer_plan()

    async def _set(self, command: SetMode) -> str:
        return self.switch(command.mode)

    def switch(self, mode: Mode) -> str:
        session = self.supervisor.session
        session.mode = mode
        self.ledger.save(session)
        if mode == "plan":
            for key in list(self._commands):
                self._stop_background(self.tree.nodes[key])
        else:
            while self._stopped:
                census.send_signal(self._stopped.popitem()[1], signal.SIGCONT)
            self._withdraw_plan()
            self._tell_root()
        self.tree.ring_all()
        return f"The mode is {mode}: {MODE_MEANINGS[mode]}."

    async def wait_out_plan(self, node: Node) -> None:
        """A writer that was at work before would only fail, at the user's cost. So it waits at its next change."""
        is_writer = node.key != ROOT and not self.tree.assignments[node.key].read_only
        if not (self._is_planning and is_writer):
            return
        if not self.supervisor.options.interactive:
            raise Refusal("FORBIDDEN", "The user has turned plan mode on. Stop, and report what is done so far.")
        if not self._held:
            self.ledger.emit(Notice("Agents that were at work wait until you leave plan mode."))
        self._held.add(node.key)
        self.supervisor.block(node)
        try:
            await self.tree.until(lambda: not self._is_planning, node.key)
        finally:
            self._held.discard(node.key)
        await self.supervisor.hold(node)

    def _stop_background(self, node: Node) -> None:
        """A command that is under way may need what runs behind it, so that is left until the command has ended."""
        is_writer = (node.live or node.key == ROOT) and not self.tree.assignments[node.key].read_only
        if self._is_planning and is_writer and not self._commands[node.key]:
            self.supervisor.spawn(self._stop_processes(node))

    async def _stop_processes(self, node: Node) -> None:
        while True:  # one may have started another meanwhile
            found = await self.supervisor.owner.find(str(node.key))
            running = [process for process in found if process.pid != node.pid and process.pid not in self._stopped]
            if not (running and self._is_planning):
                return
            if not self._stopped:
                self.ledger.emit(Notice("Agents' background commands are paused until you leave plan mode."))
            for process in running:
                census.send_signal(process, signal.SIGSTOP)
                self._stopped[process.pid] = process

    @asynccontextmanager
    async def _around_command(self, node: Node) -> AsyncIterator[None]:
        self._commands[node.key] += 1
        try:
            yield
        finally:
            self._commands[node.key] -= 1
            self._stop_background(node)

    # Hooks

    def around_call(self, node: Node, call: ToolCall) -> AbstractAsyncContextManager[None] | None:
        return self._around_command(node) if call.name == "bash" and not self._is_planning else None

    async def check_launch(self, draft: Draft) -> None:
        if not self._is_planning or draft.read_only:
            return
        if draft.launch.driver:
            raise Refusal("FORBIDDEN", "Plan mode is on, so no work can start. Leave it first, with shift+tab.")
        if not draft.launch.silent:
            raise Refusal("FORBIDDEN", "Plan mode is on, so only read-only roles, such as scout, can be launched.")

    def check_continue(self, node: Node, by: Node | None) -> None:
        """It would withdraw the writer's merge request, and then only wait."""
        if self._is_planning and by and by.key == ROOT and not self.tree.assignments[node.key].read_only:
            raise Refusal("FORBIDDEN", f"Plan mode is on, so {node.id} cannot go back to work. Put that in your plan.")

    async def hear(self, text: str) -> str:
        if text:
            self._withdraw_plan()
            self._tell_root()
        return text

    def _tell_root(self) -> None:
        """With each message while it is on, since a summary may have dropped the last reminder."""
        if self._is_planning or self._state.root_knows:
            self._say(PLANNING if self._is_planning else NOT_PLANNING)
            self._state.root_knows = self._is_planning
            self.ledger.save(self._state)

    def _say(self, text: str) -> None:
        self.supervisor.send(self.tree.root, "shell", text, "quiet", envelope=FROM_LEGION)

    async def before_call(self, node: Node, permit: Permit) -> None:
        if node.key == ROOT and self._is_planning:
            self._state.root_knows = True  # a refusal may tell it

    async def turn_ended(self, node: Node) -> None:
        if node.key != ROOT or not self._is_planning or self.supervisor.inboxes.has_urgent(node):
            return
        last = next(reversed(self.supervisor.messages(node)), None)
        if isinstance(last, AssistantMessage) and last.is_reply and re.search(_HEADING, text_of(last)):
            self._withdraw_plan()
            self._state.plan = text_of(last)
            self.ledger.save(self._state)
            self._offer_plan()

    # The plan

    def _offer_plan(self) -> None:
        if self._state.plan and self.supervisor.options.interactive:
            self._asking = self.supervisor.spawn(self._ask(self._state.plan))

    def _withdraw_plan(self) -> None:
        if self._asking:
            self._asking.cancel()
            self._asking = None
        if self._state.plan:
            self._state.plan = ""
            self.ledger.save(self._state)

    async def _ask(self, plan: str) -> None:
        answer = await self.supervisor.questions.ask(
            ROOT,
            "Carry out this plan?",
            choices=tuple(CHOICES),
            default="revise",
            meanings=tuple(CHOICES.values()),
            shown=Shown("plan", plan),
        )
        self._asking = None
        self._withdraw_plan()
        try:
            if answer == "approve":
                self.switch("auto")
                self.supervisor.tell_root(APPROVED)
            elif answer == "dispatch":
                self.switch("auto")
                self.ledger.emit(Notice(await self._dispatch(plan)))
                self._say(DISPATCHED)
        except Refusal as refusal:
            self.ledger.emit(Notice(refusal.message, "error"))
