"""Who works in which worktree, and each worktree's life from its making to its removal."""

import asyncio
import os
import time
from collections import defaultdict
from hashlib import sha256
from typing import TYPE_CHECKING

from legion_core.evidence.checking import Checker
from legion_core.evidence.spares import Spares
from legion_core.git import reading
from legion_core.git.program import naming_disk_faults
from legion_core.git.repository import Commit, Repository
from legion_core.git.uncommitted import Start, start_from
from legion_core.git.worktree import Worktree
from legion_core.merging import keepsakes
from legion_core.merging.records import Job, Landed
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, MergeRequest, MrStatus, Node
from legion_core.system.masking import mask
from legion_core.workspace.dependencies import survey
from legion_core.workspace.dependencies.install import install_commands
from legion_core.workspace.dependencies.survey import Dependencies

if TYPE_CHECKING:
    from legion_core.supervisor.supervisor import Supervisor

PENDING = ("open", "merging", "conflict", "failed")  # still to be decided
UNTIL_ITS_AGENT = 2  # seconds for which a workspace stays open after its install


def binding(job: Job, tree: str) -> str:
    """What a verdict holds for: these files under this contract."""
    return f"{tree} {sha256(job.contract.encode()).hexdigest()[:16]}"


def terms(job: Job) -> str:
    """What its work is for. Its description follows any corrections that it was given on the way."""
    described = f"\n\nIts author's description of the finished work:\n{job.message.strip()}" if job.message else ""
    return (job.contract or job.goal) + described


class Jobs:
    def __init__(self, supervisor: "Supervisor") -> None:
        self.supervisor, self.tree, self.ledger = supervisor, supervisor.tree, supervisor.ledger
        self.all = {job.key: job for job in self.ledger.load(Job)}
        self.mrs = {mr.key: mr for mr in self.ledger.load(MergeRequest)}
        self.landed = sorted(self.ledger.load(Landed), key=lambda landed: landed.key)
        self.folder = supervisor.folder.make_worktrees()
        self.workspaces = supervisor.shells.workspaces
        self.checker = Checker(supervisor.shells.forker, supervisor.owner, self.workspaces.permit_unconfined)
        self.spares = Spares(supervisor.folder.path.parent.name, self.workspaces.trash)
        self._worktrees: dict[str, Worktree] = {}
        self._locks: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    # Who is where

    def node(self, job: Job) -> Node:
        return self.tree.nodes[job.key]

    def home(self, node: Node) -> Job | None:
        """The job in whose worktree it works. None in the user's checkout, and for Legion's own helpers."""
        job = next((self.all[other.key] for other in (node, *self.tree.ancestors(node)) if other.key in self.all), None)
        return job if job and self.tree.briefs[node.key].workspace == str(self.folder / job.name) else None

    def subfolder(self, job: Job) -> str:
        """Where in a checkout its agents work, and its commands run."""
        return os.path.relpath(self.node(job).cwd, self.tree.briefs[job.key].workspace)

    def writers(self, job: Job) -> list[Node]:
        """Those who may change its files now, its owner aside."""
        live = (node for node in self.tree.subtree(self.node(job)) if node.live and node.key != job.key)
        return [node for node in live if not self.tree.briefs[node.key].read_only and self.home(node) is job]

    def waiting_for(self, job: Job) -> list[MergeRequest]:
        return [mr for mr in self.mrs.values() if mr.into == job.key and mr.status in PENDING]

    def commands(self, job: Job) -> tuple[str, ...]:
        """Its parent's come first, so that none of the contract's can prepare the ground for them."""
        gathered = () if job.squash else (landed.commands for landed in self.landed if landed.into == job.key)
        every = (self.tree.briefs[job.key].verify, job.contract_commands, *gathered)
        return tuple(dict.fromkeys(command for commands in every for command in commands))

    def landed_since(self, job: Job) -> list[Landed]:
        return [landed for landed in self.landed[job.since :] if (landed.into, landed.target) == (job.into, job.target)]

    def masked(self, text: str) -> str:
        """Fit for the ledger: no key in it, and no byte of a file name that is not UTF-8."""
        return mask(text, tuple(self.supervisor.config.secret_values)).encode(errors="replace").decode()

    def mark(self, mr: MergeRequest, status: MrStatus, detail: str = "") -> None:
        if status != mr.status and status not in ("open", "merging"):
            kind = "merge" if status == "merged" else "mr"
            self.tree.log(self.tree.nodes[mr.key], kind, f"{status}: {mr.title}", mr.into)
        mr.status, mr.detail = status, self.masked(detail)
        self.ledger.save(mr)
        self.tree.ring(mr.into)

    # Git

    async def repository(self) -> Repository:
        return await self.workspaces.repository()

    @naming_disk_faults
    async def worktree(self, job: Job, use: str = "") -> Worktree:
        """Its own, or a scratch one for some `use`. It need not exist."""
        name, repository = f"{job.name}.{use}" if use else job.name, await self.repository()
        if name not in self._worktrees:
            self._worktrees[name] = Worktree(repository, self.folder / name, None if use else job.branch)
            self._worktrees[name].forget_locks()
        return self._worktrees[name]

    async def checkpoint(self, job: Job) -> Commit:
        return await (await self.ready(job)).checkpoint(f"Checkpoint of {self.node(job).id}")

    async def latest(self, job: Job) -> Commit:
        """What its children start from and merge onto. A gathering node has no writer, so its branch will do."""
        worktree = await self.ready(job)
        return (None if job.squash else await worktree.repository.tip(job.branch)) or await self.checkpoint(job)

    async def target_tip(self, job: Job) -> Commit:
        if job.into != ROOT:
            return await self.latest(self.all[job.into])
        if tip := await self.find_target(job):
            return tip
        raise Refusal("MERGE_REFUSED", f"The branch {job.target} is gone. Make it again: git branch {job.target}")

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

    async def snapshot(self, job: Job) -> str:
        """The tree of its files as they are now, or of its base while it has no worktree."""
        worktree = await self.worktree(job)
        async with self._locks[job.key]:
            return await worktree.snapshot() if job.state == "ready" else job.base.tree

    async def _start_again(self, job: Job) -> Start:
        """Its target as it is now, with the user's uncommitted work if they are still on that branch."""
        tip = await self.target_tip(job)
        repository = await self.repository()
        if job.into != ROOT or await repository.git.ask("branch", "--show-current") != (job.target or ""):
            return Start(tip)
        start = await start_from(repository, tip)
        if start.note:
            self.tell(job, start.note)
        return start

    # A worktree's life

    async def ready(self, job: Job) -> Worktree:
        """Its worktree, which is made first if it is new, or was removed after a merge, or has been deleted."""
        worktree = await self.worktree(job)
        async with self._locks[job.key]:
            if job.state == "leaving":
                await self._remove(job)
            if job.state == "gone":
                since = len(self.landed)
                start = await self._start_again(job)
                job.base, job.since, job.proof, job.state = start.base, since, None, "new"
                job.head = start.head
                job.cut, job.delivered, job.behind = (job.head or job.base).id, None, False
                self.ledger.save(job)
            if job.state == "new":
                await self._make(job, worktree)
            elif not worktree.exists:
                await self._replace(job, worktree)
        return worktree

    async def _make(self, job: Job, worktree: Worktree) -> None:
        await self.ledger.flush()
        try:
            await self._fill(job, worktree, job.base)
        except BaseException:
            await self._remove(job)
            job.state = "new"
            raise
        job.state = "ready"
        self.ledger.save(job)
        self.workspaces.trash.empty()  # what earlier sessions left, while the agent waits for its model
        if worktree.is_large:
            self.spares.make_ahead(await self.worktree(job, "ahead"), job.base.id)

    async def _fill(self, job: Job, worktree: Worktree, commit: Commit) -> None:
        if empty := await self.spares.create(worktree, commit.id, clean=False):
            self.tell(job, f"These submodules are empty, as the user has not checked them out: {', '.join(empty)}.")
        (worktree.path / self.subfolder(job)).mkdir(parents=True, exist_ok=True)  # git keeps no empty folder
        if not job.squash:
            return
        job.dependencies = tuple(map(self.masked, (await self.workspaces.machine.dependencies.get()).folders))
        fault = await self.install(job, worktree, commit)
        if not self.workspaces.machine.settings.worktree_bootstrap:
            if fault:
                self.tell(job, fault)  # its task may be to mend that
            return
        if fault:
            raise Refusal("START_FAILED", fault)
        if made := await worktree.untracked():
            cure = "so every merge request would deliver that. The user must add it to .gitignore, and commit."
            raise Refusal("START_FAILED", f"worktreeBootstrap made {names(made)}, which git does not ignore, {cure}")

    async def install(self, job: Job, worktree: Worktree, commit: Commit) -> str:
        """Prepares a new worktree of `commit`, if the user's dependencies are not enough. Returns what went wrong."""
        implied = await self.implied_install(job, await self.workspaces.machine.dependencies.get(), worktree, commit)
        workspace = self.workspaces.shared(self.node(job), worktree)
        if not (implied or workspace.machine.settings.worktree_bootstrap):
            return ""
        await workspace.acquire()
        try:
            return self.masked((await self.checker.install(workspace, worktree, implied)).fault)
        finally:
            self.supervisor.spawn(workspace.release(after=UNTIL_ITS_AGENT))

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

    async def ignored_work(self, worktree: Worktree) -> list[str]:
        """The ignored files that were made in it, other than dependencies and build output."""
        found = await self.workspaces.machine.dependencies.get()
        return await survey.keepsakes(worktree.git, found, worktree.repository.top)

    @naming_disk_faults
    async def _replace(self, job: Job, worktree: Worktree) -> None:
        lost = "Edits since then are lost."
        if worktree.path.is_dir() and any(worktree.path.iterdir()):  # git has forgotten it, but it may hold work
            lost = f"What was left of it is in {worktree.path.rename(f'{worktree.path}-{int(time.time())}')}."
        await self._fill(job, worktree, await worktree.repository.tip(job.branch) or job.base)
        self.tell(job, f"Your worktree was deleted, and has been made again from its last checkpoint. {lost}")

    def tell(self, job: Job, text: str) -> None:
        if job.squash and self.node(job).live:
            self.supervisor.send(self.node(job), "reminder", self.masked(text))

    async def catch_up(self, job: Job) -> None:
        """Work that is sent back takes in what its target has gained, since its author cannot run a merge."""
        worktree = await self.ready(job)
        if job.behind:
            start = await self._start_again(job)
            repository, tip = worktree.repository, start.base
            if tip.tree != job.base.tree:
                own = await repository.commit((await self.checkpoint(job)).tree, job.base.id, job.message)
                merged = await repository.merge(tip, job.base, own)
                job.moving_to = (await repository.commit(merged.tree, tip.id, job.message)).id
                job.conflicts = tuple(map(self.masked, merged.conflicts))
                first = f" First resolve the conflicts, and remove their markers:\n{merged.account}"
                self.tell(job, "Your files now include what the target gained meanwhile." + first * bool(job.conflicts))
            job.base = start.base
            job.head = start.head
            job.behind = False
            self.ledger.save(job)
        if job.moving_to:
            await self.ledger.flush()
            async with worktree.lock:
                await worktree.reset(job.moving_to, clean=False)
            job.moving_to = None
            self.ledger.save(job)

    async def check_resolved(self, job: Job, tree: str) -> None:
        if marked := await (await self.repository()).unresolved(tree, job.conflicts):
            raise Refusal("CONFLICT", f"There are still conflict markers in {', '.join(marked)}.")

    async def retire(self, job: Job, tree: str) -> bool:
        """Removes its worktree and branch if they hold exactly `tree`, which the target has, and no child's work.
        They also stay while the user has the branch checked out."""
        async with self._locks[job.key]:
            was_live = self.node(job).live
            await self.remove_scratch(job)
            if job.state == "ready" and (not await self._holds_only(job, tree) or self.node(job).live > was_live):
                return False
            job.state, job.kept = "leaving", ""
            self.ledger.save(job)
            await self.ledger.flush()
            await self._remove(job)
        return True

    async def _holds_only(self, job: Job, tree: str) -> bool:
        for child in self.all.values():
            mr = self.mrs.get(child.key)
            if child.into == job.key and child.state == "ready" and (mr is None or mr.status in PENDING):
                return False
        worktree = await self.worktree(job)
        tip = await worktree.repository.tip(job.branch)
        if (tip and tip.tree != tree) or set(await worktree.repository.holders(job.branch)) - {worktree.path}:
            return False
        if not worktree.exists:
            return not worktree.path.exists()
        return await worktree.holds(tree)

    async def _remove(self, job: Job) -> None:
        worktree = await self.worktree(job)
        if job.state == "leaving" and worktree.exists and (paths := await self.ignored_work(worktree)):
            name = f"{self.supervisor.session.key}-{job.name}"
            job.kept = self.masked(await keepsakes.keep(worktree.path, paths, name))
            self.tree.log(self.node(job), "mr", job.kept)
        await self._discard(worktree)
        if tip := await worktree.repository.tip(job.branch):
            await worktree.repository.delete_branch(job.branch, tip.id)
        if job.offer_ref:
            await worktree.repository.spared("update-ref", "-d", job.offer_ref)
        job.state = "gone"
        self.ledger.save(job)

    async def remove_scratch(self, job: Job) -> int:
        """Its verification and mediation checkouts. Returns how many there were."""
        known = {*self.folder.glob(f"{job.name}.*"), *(await self.repository()).checkouts()}
        scratch = [path for path in known if path.parent == self.folder and path.name.startswith(f"{job.name}.")]
        scratch = [path for path in scratch if not self.spares.is_making(path)]
        for path in scratch:
            await self._discard(await self.worktree(job, path.name.partition(".")[2]))
        return len(scratch)

    async def _discard(self, worktree: Worktree) -> None:
        await self.workspaces.discard(worktree.path)
        await self.spares.remove(worktree, clean=False)

    async def close(self) -> None:
        await self.spares.close()
