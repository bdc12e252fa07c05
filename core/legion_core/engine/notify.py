"""Runs the user's `notifyCommand` when something needs them: a question, or a new merge request."""

import asyncio

from msgspec.structs import replace

from legion_core.protocol.describe_mr import assurance
from legion_core.protocol.events import Event
from legion_core.protocol.records import ROOT, MergeRequest, Question
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.process import run_shell

SECONDS = 30


class Notifier(Feature):
    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._announced: set[str] = set()  # commits
        self._running: set[asyncio.Task[None]] = set()  # not the supervisor's: the engine's exit must wait for them
        self.ledger.subscribers.append(self._watch)

    def _watch(self, events: list[Event]) -> None:
        if not (command := self.config.settings.subagents.legion.notify_command):
            return
        for event in events:
            if isinstance(event, Question):
                self._notify(command, "question", event.title)
            elif isinstance(event, MergeRequest) and event.into == ROOT and event.commit not in self._announced:
                self._announced.add(event.commit)
                if event.status == "open" and not event.detail:
                    self._notify(command, "mr", f"{event.id} is ready for review: {event.title} ({assurance(event)})")

    def _notify(self, command: str, kind: str, message: str) -> None:
        task = asyncio.create_task(self._run(command, kind, message))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def _run(self, command: str, kind: str, message: str) -> None:
        """The text goes in the environment, so that it never becomes a shell word."""
        self.supervisor.owner.start_warden()
        shell = self.supervisor.shells.shell("notify", self.session.cwd)
        told = {"LEGION_EVENT": kind, "LEGION_MESSAGE": message.replace("\0", ""), "LEGION_SESSION": self.session.key}
        done = await run_shell(command, replace(shell, env=shell.env | told), SECONDS)
        if done.code:
            self.supervisor.warn(f"notifyCommand failed with code {done.code}: {done.output[-500:]}")

    async def close(self) -> None:
        await self.ledger.flush_within(1)
        await asyncio.gather(*self._running, return_exceptions=True)
