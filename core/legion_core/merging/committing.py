"""The commits that carry a merge request to the user's branch or remote: made as the user would make them."""

import shlex
from itertools import takewhile

from legion_core.evidence.running import TAIL
from legion_core.git import reading
from legion_core.git.committer import Committer
from legion_core.git.repository import Commit, Merged, Repository
from legion_core.git.reverting import with_files
from legion_core.merging.jobs import Jobs
from legion_core.merging.records import Job
from legion_core.merging.verification import Verification
from legion_core.protocol.errors import Refusal

_REHEARSAL = """export {identity} GIT_EDITOR=:
git update-ref --no-deref HEAD {parent} &&
git -c core.hooksPath={hooks} commit --quiet --allow-empty --no-gpg-sign --cleanup=whitespace --file={record} &&
git log -1 --no-show-signature --pretty='format:%T %P%n%B' >{record}"""


class Committing:
    """Commits with the user's identity, signing and hooks."""

    def __init__(self, jobs: Jobs, verification: Verification) -> None:
        self._jobs = jobs
        self._verification = verification

    async def committer(self, ssh_auth_sock: str | None) -> Committer:
        seconds = self._jobs.supervisor.config.settings.subagents.legion.verify_command_timeout_ms / 1000
        return await Committer.of(await self._jobs.repository(), ssh_auth_sock, seconds)

    async def as_user(self, job: Job, onto: Commit, tree: str, committer: Committer, skip: int = 0) -> Commit:
        """The commit, or for a gathering node all but the first `skip` commits, that take `onto` to `tree`."""
        repository = await self._jobs.repository()
        steps = [(tree, job.message)] if job.squash else await _replay(repository, job, onto, tree, skip)
        for step, text in steps:
            if committer.hooks:
                text = await self._run_hooks(job, committer, await repository.commit(step, onto.id, text), onto, text)
            onto = await committer.commit(step, onto.id, text)
        return onto

    async def _run_hooks(self, job: Job, committer: Committer, commit: Commit, onto: Commit, message: str) -> str:
        """They run an agent's files, so the commit is rehearsed in a workspace. Returns the message that they leave."""
        assert committer.hooks
        jobs = self._jobs
        identity = await committer.identity()
        async with self._verification.workspace(job, commit) as (workspace, checkout):
            implied = await jobs.implied_install(job, workspace.dependencies, checkout, commit)
            if fault := (await jobs.checker.install(workspace, checkout, implied)).fault:
                raise Refusal("VERIFY_FAILED", fault)
            record = workspace.scratch.put("commit", message.replace("\0", "").encode())
            script = _REHEARSAL.format(
                identity=shlex.join(f"{name}={value}" for name, value in identity.items()),
                parent=onto.id,
                hooks=shlex.quote(workspace.seen(committer.hooks)),
                record=shlex.quote(str(record)),
            )
            async with jobs.checker.shell(workspace, checkout.path, install=True) as execute:
                done = await execute(script)
            said = done.output.strip()[-TAIL:]
            if done.code or record.is_symlink() or not record.is_file():
                too_slow = f"A hook did not end within {committer.timeout:g} s"
                why = too_slow if done.timed_out else "The commit was refused by a hook"
                raise Refusal("COMMIT_FAILED", f"{why}:\n{said}")
            made, _, message = record.read_text(errors="replace").partition("\n")
            if (edited := await checkout.edited()) or made != f"{commit.tree} {onto.id}":
                files = "\n".join(edited) or "the commit"
                raise Refusal("COMMIT_FAILED", f"A hook changed what was verified:\n{files}\n{said}".strip())
            return jobs.masked(message)


async def _replay(repository: Repository, job: Job, onto: Commit, tree: str, skip: int) -> list[tuple[str, str]]:
    """Each gathered commit's tree and message. From the first that conflicts on, they become one."""
    assert job.delivered
    steps = []
    entries = await gathered(repository, job)
    base = entries[skip - 1].commit if skip else job.delivered.base
    del entries[:skip]
    while len(entries) > 1 and not (merged := await repository.merge(onto, base, entries[0].commit)).conflicts:
        entry = entries.pop(0)
        steps.append((merged.tree, entry.message))
        onto = Commit(onto.id, merged.tree)
        base = entry.commit
    return [*steps, (tree, "\n".join(entry.message for entry in entries))]


async def gathered(repository: Repository, job: Job) -> list[reading.Entry]:
    """A gathering node's commits, with what the user has dropped, put back, edited and reworded worked into them."""
    assert job.delivered
    base = job.delivered.base
    entries: list[reading.Entry] = []
    earlier: dict[str, list[reading.Entry]] = {}  # by the tree that they led to
    for entry in await reading.log(repository, base.id, job.delivered.commit.id):
        if 0 < job.parts <= len(entries) and entry.commit.id not in job.edit_commits:
            merged = job.spread.get(entry.commit.id, merged_parts(job))
            entries = await _after_fix(repository, base, entries, entry.commit, merged)
        elif not entries or entry.commit.id not in job.edit_commits:
            entries = [*entries, entry]
        elif entry.commit.id in job.drop_commits:
            entries = await _after_drop(repository, base, entries, entry.commit)
        else:
            entries = earlier.get(entry.commit.tree) or await _after_edit(repository, base, entries, entry.commit)
        earlier[entry.commit.tree] = entries
    for old, new in job.rewordings:  # a message may since have been joined to another
        entries = [reading.Entry(entry.commit, entry.message.replace(old, new)) for entry in entries]
    return entries


def merged_parts(job: Job) -> int:
    """How many of a stack's pull requests are merged, from the bottom up."""
    return len(list(takewhile(job.merged_pulls.__contains__, job.pulls.values())))


async def _after_fix(
    repository: Repository, base: Commit, entries: list[reading.Entry], fix: Commit, merged: int
) -> list[reading.Entry]:
    """In a stack, each file goes to the last open pull request that changes it, or else to the top one."""
    left = await reading.changed_paths(repository, entries[-1].commit.tree, fix.tree)
    parents = [base, *(entry.commit for entry in entries)]
    owned: list[set[str]] = [set() for _ in entries]
    for index in reversed(range(merged, len(entries))):
        owned[index] = left & await reading.changed_paths(repository, parents[index].tree, parents[index + 1].tree)
        left -= owned[index]
    fixed = []
    paths: set[str] = set()
    last = base
    for entry, own in zip(entries, owned, strict=True):
        paths |= own
        tree = fix.tree if entry is entries[-1] else await with_files(repository, entry.commit.tree, fix.tree, paths)
        last = await repository.commit(tree, last.id, "A task")
        fixed.append(reading.Entry(last, entry.message))
    return fixed


async def _after_edit(
    repository: Repository, base: Commit, entries: list[reading.Entry], edit: Commit
) -> list[reading.Entry]:
    """It becomes part of the last commit that changed any of its files, or else of the last of all."""
    whole = entries[-1].commit
    paths = await reading.changed_paths(repository, whole.tree, edit.tree)
    parents = [base, *(entry.commit for entry in entries)]
    first = len(entries) - 1
    for index in reversed(range(len(entries))):
        if paths & await reading.changed_paths(repository, parents[index].tree, entries[index].commit.tree):
            first = index
            break
    kept = entries[:first]
    last = parents[first]
    for entry in entries[first:]:
        tree = (await repository.merge(entry.commit, whole, edit)).tree
        if tree != last.tree:
            last = await repository.commit(tree, last.id, "A task")
            kept.append(reading.Entry(last, entry.message))
    return kept


async def _after_drop(
    repository: Repository, base: Commit, entries: list[reading.Entry], drop: Commit
) -> list[reading.Entry]:
    """The commits before `drop`, as if none had ever held what it takes out. One that is left empty goes, and one from
    which that cannot be taken joins the next."""
    whole = entries[-1].commit
    paths = await reading.changed_paths(repository, whole.tree, drop.tree)
    kept = []
    messages = []
    last = base
    for entry in entries:
        messages.append(entry.message)
        merged = Merged(entry.commit.tree)
        if paths & await reading.changed_paths(repository, base.tree, entry.commit.tree) or entry is entries[-1]:
            merged = await repository.merge(entry.commit, whole, drop)
        if merged.conflicts:
            continue
        if merged.tree != last.tree:
            last = await repository.commit(merged.tree, last.id, "A task")
            kept.append(reading.Entry(last, "\n".join(messages)))
        messages = []
    return kept
