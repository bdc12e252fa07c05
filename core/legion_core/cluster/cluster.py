"""One engine's use of a cluster: who may go there, who holds which CPU, and whose verification runs there."""

import asyncio
import codecs
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path

from msgspec.structs import replace

from legion_core.agent.context import Driver
from legion_core.cluster import wire
from legion_core.cluster.connection import COUNT, Connection, unavailable
from legion_core.cluster.executor import RemoteExecutor
from legion_core.cluster.host_channel import HostChannel
from legion_core.cluster.mirror import Courier
from legion_core.cluster.slot import Slot
from legion_core.evidence.results import Batch, Result
from legion_core.evidence.running import Report, failing
from legion_core.git import bundles
from legion_core.git.repository import Commit, Repository, read_line
from legion_core.merging.errands import Errand
from legion_core.merging.records import Job
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node
from legion_core.squads.pipeline import Pipeline
from legion_core.supervisor.feature import Draft, Feature
from legion_core.supervisor.node_context import NodeContext
from legion_core.supervisor.supervisor import Outcome
from legion_core.workspace.dependencies.install import fresh_install
from legion_core.workspace.dependencies.survey import Dependencies

PATIENCE = 2.0  # seconds without a CPU, after which an agent that only waits gives up its own
LONG_PATIENCE = 600.0  # the same, for one that would lose work that could not be saved
NO_CPU_SECONDS = 600.0  # time for an autoscaler to bring up a first worker
COUNT_SECONDS = 30.0  # between looks at whether a cluster that is waited for has any CPU
NO_ADDRESS = "`spawnMode: cluster` needs subagents.cluster.address in the user's settings, and there is none."


async def _ignore_rules(repository: Repository) -> bytes:
    """Those that git reads here besides the .gitignore files, the weaker first."""
    named = await repository.git.ask("config", "--type=path", "core.excludesFile")
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    rules = b""
    for path in (repository.top / (usual if named is None else named), repository.common / "info/exclude"):
        with suppress(OSError):
            rules += path.read_bytes().removeprefix(codecs.BOM_UTF8) + b"\n"
    return rules


def _activated(dependencies: Dependencies, project: Path) -> str:
    """Where a fresh install puts the project's Python environment that is on the user's PATH, if one is."""
    on_path = {Path(folder).resolve() for folder in os.get_exec_path()}
    for environment in dependencies.environments:
        if environment.dedicated and environment.kind != "system" and project / environment.prefix / "bin" in on_path:
            return os.path.join(environment.home, ".venv") if environment.variable else environment.prefix
    return ""


class Cluster(Feature):
    """Gives each cluster agent a CPU and a checkout on some host, and runs the checks of its work there."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline.supervisor)
        self._worktrees = pipeline.worktrees
        self._jobs = pipeline.jobs
        self._connections: dict[str, Connection] = {}  # a change of address leaves those at work where they are
        self._courier: Courier | None = None
        self._executors: dict[int, RemoteExecutor] = {}
        self._portable: set[str] = set()

    @property
    def _connection(self) -> Connection:
        if not (address := (self.config.settings.subagents.cluster.address or "").strip()):
            raise Refusal("CLUSTER_UNAVAILABLE", NO_ADDRESS)
        return self._connections.setdefault(address, Connection(self.supervisor.owner, address))

    def _place(self, key: int) -> str:
        return f"{self.session.key}-{key}"

    async def admit(self, draft: Draft) -> None:
        if isinstance(draft.launch, Errand):  # Legion's own mediators and reviewers belong to a merge, which is here
            draft.spawn_mode = None
            return
        if draft.launch.worktree is False:
            why = f"{draft.role.name} runs on the cluster, so it needs a worktree of its own."
            raise Refusal("INVALID_PARAMS", why)
        draft.worktree = draft.launch.worktree = True
        draft.named_cwd = wire.workdir(self._place(draft.key)) + draft.cwd.removeprefix(draft.workspace)
        repository = await self._jobs.repository()
        connection = self._connection
        head, _ = await repository.head()
        if head.tree not in self._portable:
            await bundles.check_portable(repository.git, head.id)
            self._portable.add(head.tree)
        await connection.connect()

    async def start(self, context: NodeContext) -> Driver:
        node = context.node
        job = self._jobs.home(context.node)
        assert job

        async def connect() -> HostChannel:
            doing = context.doing
            context.show("waiting for a free CPU on the cluster")
            channel = await self._connect()
            context.show(doing)
            return channel

        place = self._place(node.key)
        slot = await self._slot(connect, job, place, context.assignment.read_only)
        slot.held = context.held
        worktree = await self._worktrees.ready(job)
        await self.config.models.credentials(context.model)  # a `!command` key must be known, to be masked
        executor = self._executors[node.key] = RemoteExecutor(
            context, slot, worktree, wire.workdir(place), lambda tree: self._worktrees.secret_files(job.base.tree, tree)
        )
        try:
            await executor.start()
        except BaseException as error:
            await executor.close(force=True)
            if isinstance(error, Refusal):
                raise Refusal(error.code, self._jobs.masked(error.message)) from None
            raise
        context.alias = wire.workdir(place)
        return context.agent(executor)

    async def _slot(
        self, connect: Callable[[], Awaitable[HostChannel]], job: Job, place: str, read_only: bool = False
    ) -> Slot:
        repository = await self._jobs.repository()
        shallow = read_line(repository.common / "shallow")
        dependencies = await self._jobs.workspaces.machine.dependencies.get()
        order = wire.Open(
            place=place,
            cache=sha256(os.fsencode(f"{socket.gethostname()} {repository.common} {shallow}")).hexdigest()[:24],
            object_format=await repository.git("rev-parse", "--show-object-format"),
            shallow=shallow and f"{shallow}\n",
            ignored=await _ignore_rules(repository),
            settings=replace(self.config.settings.subagents.legion, notify_command=None),
            subfolder=self._jobs.subfolder(job),
            read_only=read_only,
            secret_names=tuple(self.config.secret_names),
            base=job.base.id,
            install=fresh_install(dependencies, repository.top),
            denial=self._jobs.workspaces.denial(),
            virtualenv=_activated(dependencies, repository.top),
        )
        self._courier = self._courier or Courier(repository, self.supervisor.folder.path)
        node = self._jobs.node(job)
        ask = partial(self._jobs.workspaces.hosts.allows, node.key, node.id)
        return Slot(connect, self._courier, order, dependencies.included, ask)

    async def _connect(self) -> HostChannel:
        """Nothing waits for ever: a CPU is held only by what is at work, or by an agent that gives it up here."""
        connection = self._connection
        since = had_cpus = time.monotonic()
        placing = asyncio.create_task(connection.place())
        try:
            while not (await asyncio.wait([placing], timeout=PATIENCE))[0]:
                if not self._idle(since) and time.monotonic() - had_cpus < COUNT_SECONDS:
                    continue
                count = await connection.query(COUNT)
                if count.cpus:
                    had_cpus = time.monotonic()
                elif time.monotonic() - had_cpus > NO_CPU_SECONDS:
                    why = f"it has had no CPU for {NO_CPU_SECONDS / 60:g} minutes. Join a worker to it."
                    raise unavailable(connection.address, why)
                if count.free < 1 and not placing.done() and (idle := self._idle(since)):
                    await asyncio.shield(self.supervisor.spawn(idle.step_aside()))
        except BaseException:
            if not placing.cancel() and not placing.cancelled() and not placing.exception():
                placing.result()[2].close()
            raise
        return HostChannel(*placing.result())

    def _idle(self, since: float) -> RemoteExecutor | None:
        last_resort = time.monotonic() - since > LONG_PATIENCE
        idle = (one for one in self._executors.values() if one.idle and (last_resort or not one.stranded))
        return min(idle, key=lambda executor: executor.stranded, default=None)

    async def conclude(self, node: Node, outcome: Outcome) -> Outcome | str:
        if node.spawn_mode != "cluster":
            return outcome
        try:
            return await self._executors[node.key].finish() or outcome
        except Refusal as refusal:
            return failing(outcome, "Its work could not be brought back.", self._jobs.masked(refusal.message))

    def ended(self, node: Node, outcome: Outcome) -> Outcome:
        self._executors.pop(node.key, None)
        return outcome

    async def run_checks(self, job: Job, commit: Commit, batch: Batch) -> tuple[Result, ...]:
        if job.key in self._executors and self._jobs.node(job).live:
            # On the CPU that it holds: a second may never come.
            return await self._executors[job.key].slot.run_checks(commit.id, batch)
        slot = await self._slot(self._connect, job, f"{self._place(job.key)}-merge")
        try:
            return await slot.run_checks(commit.id, batch)
        finally:
            await slot.leave()

    async def verify_in_place(self, node: Node) -> Report:
        try:
            report = await self._executors[node.key].verify_in_place()
        except Refusal as refusal:
            report = Report(refusal.message)
        return Report(self._jobs.masked(report.fault), self._jobs.masked(report.log))

    async def close(self) -> None:
        for connection in self._connections.values():
            await connection.close()
