"""The records of jobs and merge requests: who works in which worktree, for which target, under which commands."""

import os
from hashlib import sha256

from legion_core.evidence.checking import Checker
from legion_core.evidence.spares import Spares
from legion_core.git import reading
from legion_core.git.program import naming_disk_faults
from legion_core.git.repository import Commit, Repository
from legion_core.git.worktree import Worktree
from legion_core.merging.records import Job, Landed
from legion_core.protocol.describe import names
from legion_core.protocol.describe_mr import grade_word
from legion_core.protocol.records import ROOT, MergeRequest, MrStatus, Node
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.masking import mask
from legion_core.workspace.dependencies.install import install_commands
from legion_core.workspace.dependencies.survey import Dependencies

PENDING = ("open", "merging", "conflict", "failed")  # still to be decided


def binding(job: Job, tree: str) -> str:
    """What a verdict holds for: these files under this contract."""
    return f"{tree} {sha256(job.contract.encode()).hexdigest()[:16]}"


def terms(job: Job) -> str:
    """What its work is for. Its description follows any corrections that it was given on the way."""
    described = f"\n\nIts author's description of the finished work:\n{job.message.strip()}" if job.message else ""
    return (job.contract or job.goal) + described + (f"\n\n{drops_notice(job)}" if job.drops else "")


def drops_notice(job: Job) -> str:
    notice = f"The user has taken out {names(drop.what for drop in job.drops)}. Leave that out."
    return "\n".join([notice, *(f"This is what they took out:\n{one.excerpt}" for one in job.drops if one.excerpt)])


class Jobs:
    """A session's jobs, their merge requests and what has landed, with the git objects that they name."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self.tree = supervisor.tree
        self.ledger = supervisor.ledger
        self.all = {job.key: job for job in self.ledger.load(Job)}
        self.mrs = {mr.key: mr for mr in self.ledger.load(MergeRequest)}
        self.landed = sorted(self.ledger.load(Landed), key=lambda landed: landed.key)
        self.folder = supervisor.folder.make_worktrees()
        self.workspaces = supervisor.workspaces
        self.checker = Checker(supervisor.shells.forker, supervisor.owner, self.workspaces.permit_unconfined)
        self.spares = Spares(supervisor.folder.path.parent.name, self.workspaces.trash)
        self._worktrees: dict[str, Worktree] = {}

    # Who is where

    def node(self, job: Job) -> Node:
        return self.tree.nodes[job.key]

    def home(self, node: Node) -> Job | None:
        """The job in whose worktree it works. None in the user's checkout, and for Legion's own helpers."""
        job = next((self.all[other.key] for other in (node, *self.tree.ancestors(node)) if other.key in self.all), None)
        return job if job and self.tree.assignments[node.key].workspace == str(self.folder / job.name) else None

    def subfolder(self, job: Job) -> str:
        """Where in a checkout its agents work, and its commands run."""
        return os.path.relpath(self.node(job).cwd, self.tree.assignments[job.key].workspace)

    def writers(self, job: Job) -> list[Node]:
        """Those who may change its files now, its owner aside."""
        live = (node for node in self.tree.subtree(self.node(job)) if node.live and node.key != job.key)
        return [node for node in live if not self.tree.assignments[node.key].read_only and self.home(node) is job]

    def waiting_for(self, job: Job) -> list[MergeRequest]:
        return [mr for mr in self.mrs.values() if mr.into == job.key and mr.status in PENDING]

    def commands(self, job: Job) -> tuple[str, ...]:
        """Its parent's come first, so that none of the contract's can prepare the ground for them."""
        gathered = () if job.squash else (landed.commands for landed in self.landed if landed.into == job.key)
        every = (self.tree.assignments[job.key].verify, job.contract_commands, *gathered)
        return tuple(dict.fromkeys(command for commands in every for command in commands))

    def landed_since(self, job: Job) -> list[Landed]:
        return [landed for landed in self.landed[job.since :] if (landed.into, landed.target) == (job.into, job.target)]

    def masked(self, text: str) -> str:
        """Fit for the ledger: no key in it, and no byte of a file name that is not UTF-8."""
        return mask(text, tuple(self.supervisor.config.secret_values)).encode(errors="replace").decode()

    def mark(self, mr: MergeRequest, status: MrStatus, detail: str = "", landed_as: str = "") -> None:
        is_news = status != mr.status and status not in ("open", "merging")
        mr.status = status
        mr.detail = self.masked(detail)
        if is_news:
            kind = "merge" if status == "merged" else "mr"
            text = f"{landed_as[:7]} ({grade_word(mr)}): {mr.title}" if landed_as else mr.title
            self.tree.log(self.tree.nodes[mr.key], kind, text, mr.into, mr.status_text)
        self.ledger.save(mr)
        self.tree.ring(mr.into)

    # Git

    async def repository(self) -> Repository:
        return await self.workspaces.repository()

    async def drafts(self) -> Repository:
        """The same, with the snapshots of worktrees, which have not passed the gate."""
        return (await self.repository()).drafts

    @naming_disk_faults
    async def worktree(self, job: Job, use: str = "") -> Worktree:
        """Its own, or a scratch one for some `use`. It need not exist."""
        name = f"{job.name}.{use}" if use else job.name
        repository = await self.repository()
        if name not in self._worktrees:
            branch = None if use else job.branch
            self._worktrees[name] = Worktree(repository, self.folder / name, branch, self.supervisor.snapshots.touched)
            self._worktrees[name].forget_locks()
        return self._worktrees[name]

    async def find_target(self, job: Job) -> Commit | None:
        """The tip of its target branch. If the user has renamed that, all work for it follows."""
        repository = await self.repository()
        old = job.target
        tip = await repository.tip(old)
        if tip or old is None or not (new := await repository.renamed(old, since=self.node(job).created)):
            return tip
        records: list[Job | MergeRequest | Landed] = [*self.all.values(), *self.mrs.values(), *self.landed]
        for record in records:
            if (record.into, record.target) == (job.into, old):
                record.target = new
                self.ledger.save(record)
        return await repository.tip(new)

    async def implied_install(
        self, job: Job, found: Dependencies, checkout: Worktree, commit: Commit
    ) -> tuple[str, ...]:
        """What it takes to make the user's dependencies fit `commit`."""
        if self.workspaces.machine.settings.worktree_bootstrap:
            return ()
        while job.into != ROOT:
            job = self.all[job.into]
        users_files = await checkout.repository.find(job.cut) if job.cut not in ("", job.base.id) else None
        began = (users_files or job.base).tree
        changed = await reading.changed_paths(checkout.repository, began, commit.tree) if began != commit.tree else ()
        return await install_commands(found, checkout.repository.top, checkout.path, changed)

    def tell(self, job: Job, text: str) -> None:
        if job.squash and self.node(job).live:
            self.supervisor.send(self.node(job), "reminder", self.masked(text))
