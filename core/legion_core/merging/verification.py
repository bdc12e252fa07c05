"""Verification as CI would do it: in a clean checkout of the commit, in a workspace of its own."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from legion_core.config.paths import cache_dir
from legion_core.evidence.checking import not_run
from legion_core.evidence.memory import Memory
from legion_core.evidence.project_checks import ProjectChecks
from legion_core.evidence.results import Batch, Check, Finding, Result
from legion_core.evidence.running import Report
from legion_core.evidence.trials import Results, Trials
from legion_core.git.repository import Commit
from legion_core.git.worktree import Worktree
from legion_core.merging.jobs import Jobs
from legion_core.merging.records import Change, Job, Proof
from legion_core.protocol.describe import names, title_of
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, Node, SpawnMode
from legion_core.workspace.dependencies.survey import fingerprints
from legion_core.workspace.workspace import Purpose, Workspace


class Remote(Protocol):
    """A backend whose agents' work is checked on the machine where they work."""

    async def run_checks(self, job: Job, commit: Commit, batch: Batch) -> tuple[Result, ...]:
        """Raises Refusal if nothing could be run."""

    async def verify_in_place(self, node: Node) -> Report:
        """Runs a child's launch commands in the folder where it worked."""


Remotes = Mapping[SpawnMode, Callable[[], Remote]]  # each is loaded when it is first needed


def proves(proof: Proof | None, tree: str, commands: tuple[str, ...]) -> bool:
    return not commands or (proof is not None and proof.tree == tree and set(commands) <= set(proof.commands))


def log_of(findings: Sequence[Finding]) -> str:
    install = [finding.result.install_log for finding in findings]
    return "\n\n".join(dict.fromkeys(filter(None, [*install, *(finding.log for finding in findings)])))


def _summary(finding: Finding) -> str:
    """An exit code says little without its command."""
    if finding.new_failures or finding.result.code is None:
        return finding.summary
    return f"{finding.summary}, from `{title_of(finding.check.command)}`"


class Verification:
    """Runs checks for jobs, and keeps what they showed."""

    def __init__(self, jobs: Jobs, remote: Remotes) -> None:
        self._jobs = jobs
        self._remote = remote
        self._side_by_side = asyncio.Semaphore(jobs.supervisor.config.settings.subagents.legion.verify_concurrency)
        self._one_at_a_time = asyncio.Semaphore(1)
        self._checkouts: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # a job has one
        self._project = ProjectChecks(jobs.supervisor)
        self.results = Results()

    async def project_checks(self, job: Job) -> tuple[str, ...]:
        """The commands that every MR must pass. They run in the repository's top folder."""
        while job.into != ROOT:  # a child's base is its parent's work, which a model could have rid of them
            job = self._jobs.all[job.into]
        return await self._project.commands(job.base.tree, ask=True)

    async def checks_of(self, commit: Commit) -> tuple[Check, ...]:
        """The project's, for work that is no job's."""
        return tuple(Check(command, project=True) for command in await self._project.commands(commit.tree, ask=False))

    async def checks(self, job: Job, commands: tuple[str, ...]) -> tuple[Check, ...]:
        """The project's checks, and then these commands of the job's own. None is listed twice."""
        project = await self.project_checks(job)
        folder = self._jobs.subfolder(job)
        own = [Check(command, folder) for command in commands if folder != "." or command not in project]
        return (*(Check(command, project=True) for command in project), *own)

    async def verify(self, job: Job, commit: Commit, commands: tuple[str, ...], base: Commit | None = None) -> str:
        """Runs the project's checks and `commands` on `commit`, a change to `base` (by default the job's).

        Returns the failure, if any: a new failure in a project check, or any in `commands`. Otherwise the change is
        graded, in `job.evidence`. A project check that gives no answer is no failure: the grade is `unchecked`.
        """
        base = base or job.base
        if commit.tree == base.tree and not commands:
            return ""
        checks = await self.checks(job, commands)
        commands = tuple(check.command for check in checks)
        known = job.evidence
        is_graded = known and (known.tree, known.base) == (commit.tree, base.tree) and known.grade != "unchecked"
        if is_graded and proves(job.proof, commit.tree, commands):
            return ""
        trials = await self.trials(job, Change(base, commit))
        findings = await trials.compare(Batch(checks, keep_going=False), retry=True)
        failed = [finding for finding in findings if finding.state == "failed"]
        faults = dict.fromkeys(finding.log for finding in failed)
        job.evidence = None if faults else await trials.grade(findings)
        job.proof = Proof(commit.tree, commands) if checks and not faults else None
        job.log = log_of(findings)
        job.fault_summary = next(map(_summary, failed), "")
        self._jobs.ledger.save(job)
        return "\n\n".join(faults)

    async def trials(self, job: Job, change: Change) -> Trials:
        repository = await self._jobs.repository()
        memory = await self._memory(repository.top)
        return Trials(repository, change.base, change.commit, partial(self._run, job), self.results, memory)

    async def _memory(self, top: Path) -> Memory:
        machine = self._jobs.workspaces.machine
        dependencies = await machine.dependencies.get()
        installed = await asyncio.to_thread(fingerprints, dependencies, top)
        conditions = (installed, dependencies.files, dependencies.activated, machine.env.get("PATH"), machine.settings)
        return Memory(cache_dir() / "results" / self._jobs.supervisor.folder.path.parent.name, conditions)

    async def _run(self, job: Job, commit: Commit, batch: Batch) -> tuple[Result, ...]:
        remote = self._remote.get(self._jobs.node(job).spawn_mode)
        run = remote().run_checks if remote else self.run_here
        try:
            results = await run(job, commit, batch)
        except Refusal as refusal:
            results = not_run(batch, refusal.message)
        if job.key == ROOT and not self._jobs.supervisor.options.keep:  # `legion check` leaves no file to read
            results = tuple(replace(result, whole_output="") for result in results)
        return tuple(map(self._masked, results))

    def _masked(self, result: Result) -> Result:
        masked = self._jobs.masked
        tests = masked("\0".join(result.tests)).split("\0")  # at once, as there may be tens of thousands
        return replace(
            result,
            output=masked(result.output),
            messages={masked(test): masked(text) for test, text in result.messages.items()},
            tests=dict(zip(tests, result.tests.values(), strict=False)),
            trouble=masked(result.trouble),
            wall=masked(result.wall),
            install_log=masked(result.install_log),
        )

    async def run_here(self, job: Job, commit: Commit, batch: Batch) -> tuple[Result, ...]:
        self._check_dependencies(job)
        async with self.workspace(job, commit) as (workspace, checkout):
            implied = await self._jobs.implied_install(job, workspace.dependencies, checkout, commit)
            return await self._jobs.checker.run(workspace, checkout, implied, batch)

    def _check_dependencies(self, job: Job) -> None:
        project = self._jobs.supervisor.session.project
        if gone := [name for name in job.dependencies if not os.path.isdir(f"{project}/{name}")]:
            why = f"{names(gone)} has been deleted from the user's checkout since this work began."
            cure = "They must install it again; or, if it is not needed, send this work back, which forgets it."
            raise Refusal("VERIFY_FAILED", f"Nothing was run: {why} {cure}")

    @asynccontextmanager
    async def workspace(self, job: Job, commit: Commit) -> AsyncIterator[tuple[Workspace, Worktree]]:
        """An open workspace on a clean checkout of `commit`. Nothing of it is left afterwards."""
        jobs = self._jobs
        private_ports = await jobs.workspaces.machine.has_private_ports()
        turn = self._side_by_side if private_ports else self._one_at_a_time
        async with self._checkouts[job.name], turn:
            checkout = await jobs.worktree(job, "verify")
            workspace = jobs.workspaces.make(jobs.node(job), checkout, checkout.path.name, Purpose(checks=True))
            try:
                await jobs.spares.create(checkout, commit.id, clean=True)
                async with workspace.opened():
                    if (await workspace.machine.confinement()).method == "bubblewrap":  # no hard link can lead out
                        await checkout.watch()
                    yield workspace, checkout
            finally:
                await asyncio.shield(jobs.spares.remove(checkout, clean=True))
