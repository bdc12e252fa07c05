"""The executor that works on a host of the cluster, and moves to another when it must."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from legion_core.agent.history import INTERRUPTED
from legion_core.backends.channel import Lost
from legion_core.backends.inprocess import LocalExecutor
from legion_core.cluster import wire
from legion_core.cluster.host_channel import HostChannel, HostLeftovers
from legion_core.cluster.mirror import FindSecrets, Mirror
from legion_core.cluster.slot import Slot
from legion_core.config.role import SHELL_TOOLS, WRITING_TOOLS
from legion_core.evidence.running import Report
from legion_core.git.bundles import BadBundle
from legion_core.git.worktree import Worktree
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Text, ToolCall
from legion_core.protocol.tools import Access, ToolResult, failure
from legion_core.supervisor.node_context import NodeContext
from legion_core.system.files import within
from legion_core.system.masking import MASK
from legion_core.tools.change import keep_keys, load_text
from legion_core.tools.toolbox import written_path

CHANGING = WRITING_TOOLS | SHELL_TOOLS
SAVE_SECONDS = 10  # for a last checkpoint, as it is stopped or paused
MOVED = (
    "[You have been moved to a fresh checkout, at the same path. It has your files as they were last saved. "
    "Ignored files and background processes are gone.]"
)
DROPPED = "[You have left the machine that you were on, and the changes that were not saved are gone. Make them again.]"


class RemoteExecutor:
    """Runs an agent's tools on a host, and mirrors its files into its worktree here."""

    def __init__(self, context: NodeContext, slot: Slot, worktree: Worktree, workdir: str, find: FindSecrets) -> None:
        self.pid: int | None = None
        self.slot = slot
        self.node = context.node
        self._context = context
        self._supervisor = context.supervisor
        self._worktree = worktree
        self._workdir = workdir
        self._find_secrets = find
        self._local = LocalExecutor(context.supervisor.shells.scope(context.node))
        self._subfolder = os.path.relpath(self.node.cwd, worktree.path)
        self._mirror: Mirror | None = None
        self._news: list[str] = []  # what it must hear before it may end
        self._moved = False
        self._unsaved = False
        self.stranded = False  # a checkpoint was refused, so some of its work is only on the host

    async def start(self) -> None:
        async with self.slot.busy:
            await self.slot.persist(self._catch_up)

    async def run(self, call: ToolCall, on_output: Callable[[str], None], *, access: Access = "confined") -> ToolResult:
        if self._is_for_here(call):
            return await self._local.run(call, on_output)
        self._check_write(call)
        async with self.slot.busy:
            try:
                channel = await self.slot.persist(self._catch_up)
            except Refusal as refusal:
                return await self._give_up(refusal)
            moved = self._moved
            self._moved = False
            self._unsaved |= call.name in CHANGING
            request = wire.RunTool(call, access)
            try:
                result: ToolResult = await channel.ask(request, ToolResult, lambda text: on_output(self._mask(text)))
                if self._unsaved:
                    await self._save()
            except Lost:
                return failure(f"{INTERRUPTED} Your machine was lost. You go on elsewhere, from your last checkpoint.")
            except BadBundle as refusal:
                return await self._give_up(refusal)
        result.content += [Text(text) for text in (MOVED if moved else "", self._take_news()) if text]
        if result.details:  # the host knows no key, so it could mask none
            result.details = {k: self._mask(v) if isinstance(v, str) else v for k, v in result.details.items()}
        return result

    def _is_for_here(self, call: ToolCall) -> bool:
        """`fetch` touches no file; and the skills that its prompt names, like the engine's long results, are here."""
        if call.name != "read" or not isinstance(path := call.arguments.get("path"), str):
            return call.name == "fetch"
        skills = (skill.path.removesuffix("/SKILL.md") for skill in self._supervisor.config.skills)
        return any(within(os.path.normpath(path), folder) for folder in (str(self._supervisor.folder.spill), *skills))

    def _check_write(self, call: ToolCall) -> None:
        """Only this side has the rules on who may write a file, and knows a key when it sees one."""
        path = written_path(call, os.path.join(self._workdir, self._subfolder))
        there = Path(self._workdir).resolve()
        if not path or not path.is_relative_to(there):
            return
        here = Path(os.path.realpath(self._worktree.path / path.relative_to(there)))
        if not here.is_relative_to(self._worktree.path):
            return  # the host refuses it
        for feature in self._context.features:
            feature.check_write(self.node, here)
        if isinstance(content := call.arguments.get("content"), str) and MASK in content:
            with suppress(OSError):
                keep_keys(load_text(str(here)), content, tuple(self._supervisor.config.secret_values))

    def _mask(self, text: str) -> str:
        """It may name a file, which need not be valid Unicode."""
        return self._supervisor.masked(text).encode(errors="replace").decode()

    def _take_news(self) -> str:
        news = "\n".join(self._news)
        self._news.clear()
        return self._mask(news)

    async def _catch_up(self, channel: HostChannel) -> HostChannel:
        """Makes the host's checkout hold what the worktree does."""
        assignment = self._context.assignment
        shared = self._supervisor.tree.children[self.node.key] or not assignment.worktree  # others work in its worktree
        if self._mirror is None or self._mirror.channel is not channel:
            self._drop_stranded()
            doing = self._context.doing
            self._context.show(f"preparing its checkout on {channel.host.name}")
            mirror = Mirror(
                courier=self.slot.courier,
                channel=channel,
                worktree=self._worktree,
                cwd=Path(self.node.cwd),
                message=f"Checkpoint of {self.node.id}",
                news=self._news,
                find_secrets=self._find_secrets,
                writes=not assignment.read_only,
            )
            await mirror.push()
            self._moved = self._mirror is not None or self.node.turns > 0
            self._unsaved = False
            self._mirror = mirror
            self._supervisor.leftovers[self.node.key] = HostLeftovers(channel)
            self.node.host = self._mask(channel.host.name)
            self._supervisor.ledger.save(self.node)
            self._context.show(doing)
        elif self._mirror.behind or shared:
            try:
                await self._mirror.push()
            except Refusal as refusal:
                if refusal.code != "CHECKPOINT_REFUSED":  # which this very call may be about to put right
                    raise
        return channel

    def _drop_stranded(self) -> None:
        if self.stranded:
            self.stranded = False
            self._news.append(DROPPED)

    async def _save(self) -> None:
        try:
            await self._pull()
        except BadBundle:
            raise
        except Refusal as refusal:
            self._news.append(f"[Your changes are not saved yet. {refusal.message}]")

    async def _pull(self) -> None:
        if self._mirror is None or self._mirror.channel.gone:
            raise Lost
        try:
            await self._mirror.pull()
        except Refusal:
            self.stranded = True
            raise
        self._unsaved = False
        self.stranded = False

    async def _give_up(self, refusal: Refusal) -> ToolResult:
        """Ends the run, which cancels this wait. As a tool's error it would only be tried again and again."""
        self._unsaved = False
        loop = asyncio.get_running_loop()
        loop.call_soon(self._context.fail, self._mask(str(refusal)))
        never: asyncio.Future[ToolResult] = loop.create_future()
        return await never

    async def finish(self) -> str:
        """Brings back what a background process has written since the last call. Refuses if work is left unsaved.

        Returns what the agent has yet to hear and put right.
        """
        async with self.slot.busy:
            try:
                await self._pull()
            except Lost:
                self._drop_stranded()
        return self._take_news()

    async def verify_in_place(self) -> Report:
        async def attempt(channel: HostChannel) -> Report:
            await self._catch_up(channel)
            report: Report = await channel.ask(wire.Verify(self._context.assignment.verify), Report)
            return report

        async with self.slot.busy:
            return await self.slot.persist(attempt)

    @property
    def idle(self) -> bool:
        """It holds a CPU, and waits for others."""
        return self.node.status == "waiting" and self.slot.is_idle

    async def step_aside(self) -> None:
        """Gives its CPU to those that it may be waiting for. Its next call takes another."""
        async with self.slot.busy:
            with suppress(Lost, Refusal):
                await self._pull()
            await self.slot.leave()

    async def close(self, *, force: bool = False) -> None:
        try:
            await self._local.close(force=force)
            if self._unsaved and not force:  # a call was cut off
                with suppress(Lost, Refusal, TimeoutError):
                    async with asyncio.timeout(SAVE_SECONDS), self.slot.busy:
                        await self._pull()
        finally:
            await self.slot.leave(force=force)
