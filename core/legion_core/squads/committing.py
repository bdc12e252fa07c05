"""The commits that carry a merge request to the user's branch or remote: made as the user would make them."""

from legion_core.git import reading
from legion_core.git.committer import Committer
from legion_core.git.repository import Commit, Repository
from legion_core.squads.jobs import Jobs
from legion_core.squads.records import Change, Job
from legion_core.squads.verification import Verification


class Committing:
    def __init__(self, jobs: Jobs, verification: Verification) -> None:
        self._jobs, self._verification = jobs, verification

    async def as_user(self, job: Job, onto: Commit, tree: str, ssh_auth_sock: str | None) -> Commit:
        """The commit, or for a gathering node the commits, that take `onto` to `tree`."""
        assert job.delivered
        repository, checkout = await self._jobs.repository(), await self._jobs.worktree(job, "verify")
        seconds = self._jobs.supervisor.config.settings.subagents.legion.verify_command_timeout_ms / 1000
        committer = await Committer.of(repository, ssh_auth_sock, seconds)
        steps = [(tree, job.message)] if job.squash else await _replay(repository, job.delivered, onto, tree)
        for step, text in steps:
            if committer.hooks:
                await self._verification.checkout(job, await repository.commit(step, onto.id, text))
            onto = await committer.commit(step, onto.id, text, checkout)
        return onto


async def _replay(repository: Repository, gathered: Change, onto: Commit, tree: str) -> list[tuple[str, str]]:
    """Each gathered commit's tree and message. From the first that conflicts on, they become one."""
    base, steps = gathered.base, []
    entries = await reading.log(repository, base.id, gathered.commit.id)
    while len(entries) > 1 and not (merged := await repository.merge(onto, base, entries[0].commit)).conflicts:
        entry = entries.pop(0)
        steps.append((merged.tree, entry.message))
        onto, base = Commit(onto.id, merged.tree), entry.commit
    return [*steps, (tree, "\n".join(entry.message for entry in entries))]
