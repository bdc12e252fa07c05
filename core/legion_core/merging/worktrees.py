"""Each job's worktree, from its making to its removal, and the commits on its branch."""

import asyncio
import time
from collections import defaultdict
from functools import partial

from legion_core.git.program import naming_disk_faults
from legion_core.git.reading import changed_paths
from legion_core.git.repository import Commit
from legion_core.git.uncommitted import Start, start_from
from legion_core.git.worktree import Worktree
from legion_core.merging import keepsakes
from legion_core.merging.gate import UNWANTED, Gate
from legion_core.merging.jobs import PENDING, Jobs
from legion_core.merging.records import Job
from legion_core.merging.separating import committed_work, rests_on_uncommitted
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ACCEPTED, ROOT
from legion_core.workspace.dependencies import survey

UNTIL_ITS_AGENT = 2  # seconds for which a workspace stays open after its install


class Worktrees:
    """Makes, commits and removes them. No commit that it makes holds a secret."""

    def __init__(self, jobs: Jobs, gate: Gate) -> None:
        self._jobs = jobs
        self._gate = gate
        self._locks: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    # Its commits

    async def checkpoint(self, job: Job) -> Commit:
        """Of work that is not finished. The rest of the gate can wait until it is."""
        tree = await (await self.ready(job)).snapshot()
        if secrets := await self._gate.secrets(job.base.tree, tree):
            what = f"The files of {self._jobs.node(job).id} must be committed for that, and no commit may hold this:"
            raise Refusal(UNWANTED, self._jobs.masked("\n".join([what, *(one.line for one in secrets)])))
        return await self.commit(job, tree)

    async def commit(self, job: Job, tree: str, message: str = "") -> Commit:
        """A snapshot that has passed the gate, whatever a process has written since."""
        return await (await self.ready(job)).checkpoint(message or f"Checkpoint of {self._jobs.node(job).id}", tree)

    async def latest(self, job: Job) -> Commit:
        """What its children start from and merge onto. A gathering node has no writer, so its branch will do."""
        worktree = await self.ready(job)
        return (None if job.squash else await worktree.repository.tip(job.branch)) or await self.checkpoint(job)

    async def target_tip(self, job: Job) -> Commit:
        if job.into != ROOT:
            return await self.latest(self._jobs.all[job.into])
        if tip := await self._jobs.find_target(job):
            return tip
        raise Refusal("MERGE_REFUSED", f"The branch {job.target} is gone. Make it again: git branch {job.target}")

    async def snapshot(self, job: Job) -> str:
        """The tree of its files as they are now, or of its base while it has no worktree."""
        worktree = await self._jobs.worktree(job)
        async with self._locks[job.key]:
            return await worktree.snapshot() if job.state == "ready" else job.base.tree

    async def secret_files(self, old: str, new: str) -> list[str]:
        return [one.path for one in await self._gate.secrets(old, new)]

    async def users_files(self, head: Commit) -> Start:
        return await start_from(await self._jobs.repository(), head, partial(self.secret_files, head.tree))

    async def _start_again(self, job: Job) -> Start:
        """Its target as it is now, with the user's uncommitted work if they are still on that branch."""
        tip = await self.target_tip(job)
        if not await self._user_is_on_target(job):
            return Start(tip)
        start = await self.users_files(tip)
        if start.note:
            self._jobs.tell(job, start.note)
        return start

    async def _user_is_on_target(self, job: Job) -> bool:
        git = (await self._jobs.repository()).git
        return job.into == ROOT and await git.ask("branch", "--show-current") == (job.target or "")

    # A worktree's life

    async def ready(self, job: Job) -> Worktree:
        """Its worktree, which is made first if it is new, or was removed after a merge, or has been deleted."""
        worktree = await self._jobs.worktree(job)
        async with self._locks[job.key]:
            if job.state == "leaving":
                await self._remove(job)
            if job.state == "gone":
                since = len(self._jobs.landed)
                start = await self._start_again(job)
                job.base = start.base
                job.since = since
                job.proof = None
                job.state = "new"
                job.head = start.head
                job.verifying = None
                job.cut = (job.head or job.base).id
                job.delivered = None
                job.behind = False
                self._jobs.ledger.save(job)
            if job.state == "new":
                await self._make(job, worktree)
            elif not worktree.exists:
                await self._replace(job, worktree)
        return worktree

    async def _make(self, job: Job, worktree: Worktree) -> None:
        await self._jobs.ledger.flush()
        self._jobs.supervisor.shells.learn_secrets()  # meanwhile, since its first command waits for that
        try:
            await self._fill(job, worktree, job.base)
        except BaseException:
            await self._remove(job)
            job.state = "new"
            raise
        job.state = "ready"
        self._jobs.ledger.save(job)
        self._jobs.workspaces.trash.empty()  # what earlier sessions left, while the agent waits for its model
        if worktree.is_large:
            self._jobs.spares.make_ahead(await self._jobs.worktree(job, "ahead"), job.base.id)

    async def _fill(self, job: Job, worktree: Worktree, commit: Commit) -> None:
        if empty := await self._jobs.spares.create(worktree, commit.id, clean=False):
            listed = ", ".join(empty)
            self._jobs.tell(job, f"These submodules are empty, as the user has not checked them out: {listed}.")
        if job.squash:
            await self._jobs.supervisor.snapshots.adopt(worktree, commit.tree)
        (worktree.path / self._jobs.subfolder(job)).mkdir(parents=True, exist_ok=True)  # git keeps no empty folder
        if not job.squash:
            return
        found = await self._jobs.workspaces.machine.dependencies.get()
        job.dependencies = tuple(map(self._jobs.masked, found.folders))
        if self._jobs.workspaces.machine.settings.worktree_bootstrap:
            await self._bootstrap(job, worktree, commit)
        elif fault := await self.install(job, worktree, commit):
            self._jobs.tell(job, fault)  # its task may be to mend that

    async def _bootstrap(self, job: Job, worktree: Worktree, commit: Commit) -> None:
        await worktree.watch()
        try:
            if fault := await self.install(job, worktree, commit):
                raise Refusal("INSTALL_FAILED", fault)
            made = await worktree.untracked()
        finally:
            worktree.unwatch()
        if made:
            cure = "so every merge request would deliver that. The user must add it to .gitignore, and commit."
            raise Refusal("INSTALL_FAILED", f"worktreeBootstrap made {names(made)}, which git does not ignore, {cure}")

    async def install(self, job: Job, worktree: Worktree, commit: Commit) -> str:
        """Prepares a new worktree of `commit`, if the user's dependencies are not enough. Returns what went wrong."""
        found = await self._jobs.workspaces.machine.dependencies.get()
        implied = await self._jobs.implied_install(job, found, worktree, commit)
        workspace = self._jobs.workspaces.shared(self._jobs.node(job), worktree)
        if not (implied or workspace.machine.settings.worktree_bootstrap):
            return ""
        await workspace.acquire()
        try:
            return self._jobs.masked((await self._jobs.checker.install(workspace, worktree, implied)).fault)
        finally:
            self._jobs.supervisor.spawn(workspace.release(after=UNTIL_ITS_AGENT))

    async def ignored_work(self, worktree: Worktree) -> list[str]:
        """The ignored files that were made in it, other than dependencies and build output."""
        found = await self._jobs.workspaces.machine.dependencies.get()
        if set(await worktree.leftovers()) <= set(found.folders):  # which git tells without a look at each file
            return []
        return await survey.keepsakes(worktree.git, found, worktree.repository.top)

    @naming_disk_faults
    async def _replace(self, job: Job, worktree: Worktree) -> None:
        lost = "Edits since then are lost."
        if worktree.path.is_dir() and any(worktree.path.iterdir()):  # git has forgotten it, but it may hold work
            lost = f"What was left of it is in {worktree.path.rename(f'{worktree.path}-{int(time.time())}')}."
        await self._fill(job, worktree, await worktree.repository.tip(job.branch) or job.base)
        self._jobs.tell(job, f"Your worktree was deleted, and has been made again from its last checkpoint. {lost}")

    async def catch_up(self, job: Job) -> None:
        """Work that is sent back takes in what its target has gained, since its author cannot run a merge."""
        worktree = await self.ready(job)
        if job.behind and await self._must_stay(job, worktree):
            job.behind = False  # the queue merges it instead
            self._jobs.ledger.save(job)
        if job.behind:
            start = await self._start_again(job)
            repository = worktree.repository
            tip = start.base
            if tip.tree != job.base.tree:
                own = await repository.commit((await self.checkpoint(job)).tree, job.base.id, job.message)
                merged = await repository.merge(tip, job.base, own)
                job.moving_to = (await repository.commit(merged.tree, tip.id, job.message)).id
                job.conflicts = tuple(map(self._jobs.masked, merged.conflicts))
                news = "Your files now include what was merged meanwhile into the branch that your work is for."
                if job.conflicts:
                    news += f" First resolve the conflicts, and remove their markers:\n{merged.account}"
                    news += await self._withdrawn_work(job, tip, merged.conflicts)
                self._jobs.tell(job, news)
            job.base = start.base
            job.head = start.head
            job.behind = False
            self._jobs.ledger.save(job)
        if job.moving_to:
            await self._jobs.ledger.flush()
            async with worktree.lock:
                await worktree.reset(job.moving_to, clean=False)
            job.moving_to = None
            self._jobs.ledger.save(job)

    async def _must_stay(self, job: Job, worktree: Worktree) -> bool:
        """On its old base. A new one takes a commit, which may hold no secret. And while the user is on another branch
        it would lack their uncommitted work, so the files that it shares with them would become wholly its own."""
        if rests_on_uncommitted(job) and not await self._user_is_on_target(job):
            return True
        return bool(await self._gate.secrets(job.base.tree, await worktree.snapshot()))

    async def _withdrawn_work(self, job: Job, start: Commit, conflicts: tuple[str, ...]) -> str:
        """After a stash, the author's side of a conflict holds lines that it would take for its own."""
        if job.head is None:
            return ""
        repository = await self._jobs.repository()
        work = await changed_paths(repository, job.head.tree, job.base.tree)
        gone = work.intersection(conflicts) - await committed_work(repository, job, start)
        news = f"\nThe user has withdrawn their uncommitted work in {names(sorted(gone))}. Keep only your lines there."
        return news if gone else ""

    async def check_resolved(self, job: Job, tree: str) -> None:
        if marked := await (await self._jobs.drafts()).unresolved(tree, job.conflicts):
            raise Refusal("CONFLICT", f"There are still conflict markers in {', '.join(marked)}.")

    async def retire(self, job: Job, tree: str) -> bool:
        """Removes its worktree and branch if they hold exactly `tree`, which the target has, and no child's work.
        They also stay while the user has the branch checked out."""
        if job.race and job.key in self._jobs.mrs and self._jobs.mrs[job.key].status in ACCEPTED:
            await self._retire_attempts(job)
        async with self._locks[job.key]:
            was_live = self._jobs.node(job).live
            await self.remove_scratch(job)
            if job.state == "ready" and (not await self._holds_only(job, tree) or self._jobs.node(job).live > was_live):
                return False
            job.state = "leaving"
            job.kept = ""
            self._jobs.ledger.save(job)
            await self._jobs.ledger.flush()
            await self._remove(job)
        return True

    async def bring_back(self, job: Job, delivered: Commit) -> None:
        """Undoes `retire`."""
        assert job.change
        worktree = await self._jobs.worktree(job)
        async with self._locks[job.key]:
            if job.state == "leaving":
                await self._remove(job)
            if job.state == "gone":
                await self._jobs.spares.create(worktree, delivered.id, clean=False)
                if job.offer_ref:
                    await worktree.repository.spared("update-ref", job.offer_ref, job.change.commit.id)
                job.state = "ready"
                job.left = ""

    async def _retire_attempts(self, race: Job) -> None:
        """One that has been edited since it ended stays."""
        repository = await self._jobs.repository()
        for job in [job for job in self._jobs.all.values() if job.into == race.key and job.state != "gone"]:
            last = job.delivered.commit if job.delivered else await repository.tip(job.branch)
            await self.retire(job, (last or job.base).tree)

    async def _holds_only(self, job: Job, tree: str) -> bool:
        for child in self._jobs.all.values():
            mr = self._jobs.mrs.get(child.key)
            if child.into == job.key and child.state == "ready" and (mr is None or mr.status in PENDING):
                return False
        worktree = await self._jobs.worktree(job)
        tip = await worktree.repository.tip(job.branch)
        if (tip and tip.tree != tree) or set(await worktree.repository.holders(job.branch)) - {worktree.path}:
            return False
        if not worktree.exists:
            return not worktree.path.exists()
        return await worktree.holds(tree)

    async def _remove(self, job: Job) -> None:
        worktree = await self._jobs.worktree(job)
        if job.state == "leaving" and worktree.exists and (paths := await self.ignored_work(worktree)):
            name = f"{self._jobs.supervisor.session.key}-{job.name}"
            job.kept = self._jobs.masked(await keepsakes.keep(worktree.path, paths, name))
            self._jobs.tree.log(self._jobs.node(job), "mr", job.kept)
        await self._discard(worktree)
        if tip := await worktree.repository.tip(job.branch):
            await worktree.repository.delete_branch(job.branch, tip.id)
        if job.offer_ref:
            await worktree.repository.spared("update-ref", "-d", job.offer_ref)
        job.state = "gone"
        self._jobs.ledger.save(job)

    async def remove_scratch(self, job: Job) -> int:
        """Its verification and mediation checkouts. Returns how many there were."""
        known = {*self._jobs.folder.glob(f"{job.name}.*"), *(await self._jobs.repository()).checkouts()}
        scratch = [path for path in known if path.parent == self._jobs.folder and path.name.startswith(f"{job.name}.")]
        scratch = [path for path in scratch if not self._jobs.spares.is_making(path)]
        for path in scratch:
            await self._discard(await self._jobs.worktree(job, path.name.partition(".")[2]))
        return len(scratch)

    async def _discard(self, worktree: Worktree) -> None:
        await self._jobs.workspaces.discard(worktree.path)
        await self._jobs.spares.remove(worktree, clean=False)
