"""One session, as an editor has it."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

from acp import Client
from acp import schema as acp

from legion_core.protocol import commands as c
from legion_core.protocol import events as e
from legion_core.protocol.board import Task
from legion_core.protocol.describe import plural
from legion_core.protocol.errors import Refusal
from legion_core.protocol.fold import Connection
from legion_core.protocol.records import ROOT, MergeRequest, Node, Question, Session
from legion_core.protocol.slash import split_slash
from legion_core.servers.acp import permissions
from legion_core.servers.acp.settings import Settings
from legion_core.servers.acp.updates import Narrator, Update, plan_of
from legion_core.servers.follower import Follower


class EditorSession(Follower):
    """Passes an engine's events and questions to the editor. A turn lasts until the whole tree is quiet."""

    def __init__(self, editor: Client, name: str, reopen: Callable[[], Awaitable[Connection]]) -> None:
        super().__init__(self._send)
        self.name = name
        self.settings = Settings(self)
        self._editor = editor
        self._reopen = reopen
        self._narrator = Narrator(lambda: self.session.cwd)
        self._unsent: deque[Update] = deque()
        self._writing: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._turns: set[asyncio.Task[acp.StopReason]] = set()
        self._cancelling: asyncio.Task[None] | None = None
        self._since = time.time()  # the plan shows what has ended since
        self._shown: dict[type, Update] = {}  # the latest update of each kind that replaces the one before
        self._stale = False  # whether those may be out of date
        self._known = False  # to the editor, which drops what it is told before its `session/new` is answered
        self._early: list[str] | None = []  # notices, until the first prompt gives them a place
        self._asking: dict[int, asyncio.Task[None]] = {}
        self._offered: set[str] = set()  # the commits whose merge the user has been asked about

    async def _send(self, command: c.Command[c.R]) -> c.R:
        try:
            return await self._engine.send(command)
        except Refusal as refusal:
            if refusal.code == "ENGINE_GONE":
                raise Refusal(refusal.code, "Legion's engine has ended. Send a message to go on.") from None
            raise

    async def open(self, engine: Connection) -> None:
        """Replays what the editor lacks of the conversation."""
        self._engine = engine
        self._listening = self._spawn(self._listen())
        await self.send(c.Attach())
        await self.send(c.Watch([ROOT]))
        await self.settings.load()
        await self._flush()

    def announce(self) -> None:
        self._known = True
        self._spawn(self._show_commands())
        self._show_state()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._engine.close()

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    # Telling

    async def _listen(self) -> None:
        async for events in self._engine.events():
            self.hear(events)
        while self._asking:
            self._asking.popitem()[1].cancel()

    def _post(self, updates: Iterable[Update]) -> None:
        self._unsent += updates
        if self._unsent and (self._writing is None or self._writing.done()):
            self._writing = asyncio.create_task(self._write())

    async def _write(self) -> None:
        while self._unsent:
            with suppress(ConnectionError):
                await self._editor.session_update(session_id=self.name, update=self._unsent.popleft())

    async def _flush(self) -> None:
        if self._writing:
            await asyncio.wait([self._writing])

    def _say(self, text: str) -> None:
        if self._early is not None:
            self._early.append(text)
        elif text:
            self._post(self._narrator.say(text))

    def tell(self, events: list[e.Event]) -> None:
        for event in events:
            if isinstance(event, e.Notice):
                self._say(event.text)
            self._post(self._narrator.tell(event))
        self.view.conversations.clear()  # the editor keeps the messages
        self._stale |= any(isinstance(event, Node | Task | MergeRequest | Session | e.Snapshot) for event in events)
        if self._known and self._stale and not self._narrator.streaming:  # a plan would cut the reply in two
            self._show_state()
        self._follow_questions()

    def _show_state(self) -> None:
        self._stale = False
        root = self.root
        plan = plan_of(self.view, self._since)
        if plan or acp.AgentPlanUpdate in self._shown:
            self._replace(acp.AgentPlanUpdate(session_update="plan", entries=plan))
        if self.session.title:
            self._replace(acp.SessionInfoUpdate(session_update="session_info_update", title=self.session.title))
        if root.context and root.context_window:
            cost = None if self.view.cost is None else acp.Cost(amount=self.view.cost, currency="USD")
            usage = acp.UsageUpdate(
                session_update="usage_update", used=root.context, size=root.context_window, cost=cost
            )
            self._replace(usage)
        for update in self.settings.updates():
            self._replace(update)

    def _replace(self, update: Update) -> None:
        if self._shown.get(type(update)) != update:
            self._shown[type(update)] = update
            self._post([update])

    async def _show_commands(self) -> None:
        commands = []
        for slash in await self.slashes():
            hint = acp.AvailableCommandInput(acp.UnstructuredCommandInput(hint=slash.usage)) if slash.usage else None
            commands.append(acp.AvailableCommand(name=slash.name, description=slash.help, input=hint))
        self._replace(
            acp.AvailableCommandsUpdate(session_update="available_commands_update", available_commands=commands)
        )

    # Asking

    def _follow_questions(self) -> None:
        """One that has been answered elsewhere, or withdrawn, is taken back."""
        for key in self._asking.keys() - self.view.questions.keys():
            self._asking.pop(key).cancel()
        if self._early is None:
            for key in sorted(self.view.questions.keys() - self._asking.keys()):
                self._asking[key] = self._spawn(self._answer(self.view.questions[key]))

    async def _answer(self, question: Question) -> None:
        content = permissions.content_of(question, self.view)
        if question.mr is not None:
            with suppress(Refusal):
                content = self._offer(await self.send(c.ShowMr(question.mr)))
        answer = await self._ask(self.name_of(question), question, content)
        with suppress(Refusal):  # it has just been withdrawn
            await self.send(c.Answer(question.key, answer))

    def _offer(self, review: c.Review) -> list[Any]:
        self._offered.add(review.mr.commit)
        return permissions.evidence_for(review, self.session.project)

    async def _ask(self, name: str, question: Question, content: list[Any]) -> str:
        start = acp.ToolCallStart(session_update="tool_call", tool_call_id=name, title=question.title, status="pending")
        self._post([start])
        await self._flush()
        answer = "withdrawn"
        try:
            answer = await permissions.ask(self._editor, self.name, name, question, content)
            return answer
        finally:
            title = f"{question.title} {answer[:1].upper()}{answer[1:]}"
            end = acp.ToolCallProgress(
                session_update="tool_call_update", tool_call_id=name, title=title, status="completed"
            )
            self._post([end])

    async def _offer_merge(self, mr: MergeRequest) -> None:
        """Consent is to the commit that is shown."""
        self._offered.add(mr.commit)
        try:
            review = await self.send(c.ShowMr(mr.key))
            name = f"{self.name}-merge-{time.time_ns()}"
            if await self._ask(name, permissions.merge_question(review), self._offer(review)) == "merge":
                agent = os.environ.get("SSH_AUTH_SOCK")
                self._say(await self.send(c.MergeMr(mr.key, review.mr.commit, ssh_auth_sock=agent)))
            else:
                self._say("It stays open. /mr offers it again.")
        except Refusal as refusal:
            self._say(refusal.message)

    # Turns

    async def prompt(self, prompt: c.Prompt) -> acp.StopReason:
        turn = self._spawn(self._turn(prompt))
        self._turns.add(turn)
        try:
            await asyncio.wait([turn])
        except asyncio.CancelledError:  # the editor took back its request
            self.cancel()
            raise
        finally:
            self._turns.discard(turn)
        if turn.cancelled() and self._cancelling:
            await asyncio.wait([self._cancelling])
        await self._flush()
        reason: acp.StopReason = "cancelled" if turn.cancelled() else turn.result()
        return reason

    async def _turn(self, prompt: c.Prompt) -> acp.StopReason:
        if self._cancelling:
            await asyncio.wait([self._cancelling])
        if self._listening.done():  # a crash, or `legion pause`
            await self.open(await self._reopen())
        self._begin_turn()
        ended = self.root.ended
        slash = split_slash(prompt.text.strip())
        try:
            self._say(await self.send(prompt))
        except Refusal as refusal:
            if not slash:
                raise
            self._say(refusal.message)
        if slash:  # it may have been /reload or /trust
            await self.settings.load()
            await self._show_commands()
            if slash[0] == "mr":
                self._offered.clear()
        await self._see_through()
        self._narrator.unread = 0  # a command makes no message
        if self.root.status == "failed" and self.root.ended != ended:
            raise Refusal("FAILED", self.root.reason)
        return "max_tokens" if self._narrator.cut_short else "end_turn"

    def _begin_turn(self) -> None:
        self._narrator.begin_turn()
        self._narrator.unread += 1
        if not self.view.live:
            self._since = time.time()
        early = self._early or []
        self._early = None
        for text in early:
            self._say(text)
        self._follow_questions()

    async def _see_through(self) -> None:
        """Until nothing runs, nothing is asked, and each merge request for the user has been offered."""
        while True:
            await self.send(c.AwaitQuiet())
            waiting = [mr for mr in self.view.mrs.values() if mr.status == "open" and mr.into == ROOT]
            if asking := [task for task in self._asking.values() if not task.done()]:
                await asyncio.wait(asking)
            elif unoffered := [mr for mr in waiting if mr.commit not in self._offered]:
                await self._offer_merge(unoffered[0])
            else:
                return

    def cancel(self) -> None:
        if self._turns and not (self._cancelling and not self._cancelling.done()):
            for turn in self._turns:
                turn.cancel()
            self._cancelling = self._spawn(self._halt())

    async def _halt(self) -> None:
        """The root gives up its turn. The others are paused, since the editor now shows that nothing is spent."""
        with suppress(Refusal):
            await self.send(c.Interrupt())
            root = await self.until(lambda root: not (root.in_turn and root.interrupted))
            if self.view.live or root.in_turn:
                await self.send(c.Pause(keep_engine=True))
            await self.send(c.AwaitQuiet())
            if live := self.view.live:
                self._say(f"Paused {plural(len(live), 'agent')}. Any message goes on, and /legion stop ends the work.")
