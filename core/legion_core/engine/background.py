"""Keeps track of what commands leave running, such as a development server."""

import time

from legion_core.protocol.commands import ReadBackground, StopBackground
from legion_core.protocol.describe import duration, title_of
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import FROM_LEGION, ToolResultMessage
from legion_core.protocol.records import BackgroundCommand, Node
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.process import Background
from legion_core.tools.leftovers import Leftovers, LocalLeftovers


class BackgroundCommands(Feature):
    """Shows each to the user while it runs, and stops it at their word."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._here = LocalLeftovers(supervisor.owner, supervisor.folder.output)
        self._running: dict[str, BackgroundCommand] = {}
        self._unseen: set[str] = set()  # the user's own, of which no model is told
        self.commands = {ReadBackground: self._read, StopBackground: self._stop}
        self.slashes = {"ps": self._list}

    async def restore(self) -> None:
        for record in self.ledger.load(BackgroundCommand):  # they ended with the last engine
            self.ledger.drop(record)

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        match result.tool_name, result.details:
            case "bash", {"background": {"name": str(name), "log": str(log), "command": str(command)}}:
                self.track(node, command, Background(name, log))

    def track(self, node: Node, command: str, left: Background, *, unseen: bool = False) -> None:
        command = self.supervisor.masked(command)
        log = self.supervisor.masked(left.log)
        record = BackgroundCommand(key=left.name, node=node.key, command=command, started=time.time(), log=log)
        if unseen:
            self._unseen.add(record.key)
        self.supervisor.spawn(self._watch(record))

    def _machine(self, record: BackgroundCommand) -> Leftovers:
        return self.supervisor.leftovers.get(record.node, self._here)

    async def _watch(self, record: BackgroundCommand) -> None:
        machine = self._machine(record)
        if await machine.is_running(record.key):
            self._running[record.key] = record
            self.ledger.save(record)
            await machine.ended(record.key)
            self._forget(record, "has ended")

    def _forget(self, record: BackgroundCommand, why: str) -> None:
        if not self._running.pop(record.key, None):
            return
        self.ledger.drop(record)
        node = self.tree.nodes[record.node]
        if (node.live or node.parent is None) and record.key not in self._unseen:
            text = f"The background command `{title_of(record.command)}` {why}. Its output is in {record.log}"
            self.supervisor.send(node, "shell", text, "quiet", envelope=FROM_LEGION)

    def _named(self, key: str) -> BackgroundCommand:
        if key not in self._running:
            raise Refusal("NOT_FOUND", "That command has ended.")
        return self._running[key]

    async def _read(self, query: ReadBackground) -> str:
        record = self._named(query.key)
        return self.supervisor.masked(await self._machine(record).read(record.log, query.most))

    async def _stop(self, command: StopBackground) -> str:
        record = self._named(command.key)
        if not await self._machine(record).stop(record.key):
            raise Refusal("IO_ERROR", f"A process of `{title_of(record.command)}` would not end.")
        self._forget(record, "was stopped by the user")
        return f"Stopped `{title_of(record.command)}`."

    async def _list(self, rest: str) -> str:
        lines = [
            f"{self.tree.nodes[one.node].id}  {duration(time.time() - one.started)}  {title_of(one.command)}  {one.log}"
            for one in self._running.values()
        ]
        return "\n".join(lines) or "Nothing is running in the background."

    async def close(self) -> None:
        for record in self._running.values():
            self.ledger.drop(record)
