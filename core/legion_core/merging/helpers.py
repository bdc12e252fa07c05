"""The mediators and reviewers that Legion itself launches. After a crash, it waits for the same ones again."""

from itertools import count
from pathlib import Path

from legion_core.git.repository import Commit, Merged
from legion_core.merging.jobs import Jobs, binding, terms
from legion_core.merging.records import Change, Job, Verdict
from legion_core.merging.reviews import VERDICT, Reviews
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node
from legion_core.supervisor.feature import Launch, Outcome

MEDIATE = """\
Two changes conflict. Your working directory holds their merge, with conflict markers. Those are committed, so \
`git diff` shows nothing. Above each ======= is what the target has now, and below it the incoming change. Resolve \
every conflict so that both changes keep their purpose, remove the markers, and change nothing else. Run no git \
command that writes. If the two cannot both hold, say so with a verdict that is not ok."""
CHECK_MEDIATION = """\
Two changes conflicted, and a mediator merged them; the result is in your working directory. The diff below is what \
the target would gain. Check that it does all that the incoming change was for, and undoes nothing in the target."""


class Errand(Launch, kw_only=True):
    """A helper, which works in `folder`. It has no mail: its parent is waiting for it, and could not answer."""

    folder: str


class Helpers:
    def __init__(self, jobs: Jobs, reviews: Reviews) -> None:
        self._jobs, self._reviews, self._supervisor = jobs, reviews, jobs.supervisor

    async def review(self, job: Job, opening: str) -> Verdict:
        """A fresh review of what it delivered, which may be nothing. `opening` begins the reviewer's first message."""
        change = job.delivered or Change(job.base, job.base)
        place = job if job.delivered or job.into not in self._jobs.all else self._jobs.all[job.into]
        verdict = await self._review(job, "review", opening, change, (await self._jobs.ready(place)).path)
        self.dismiss(job)
        if (mr := self._jobs.mrs.get(job.key)) and mr.commit == change.commit.id:
            mr.reviewed = verdict.ok
            self._jobs.ledger.save(mr)
        return verdict

    async def _review(self, job: Job, purpose: str, opening: str, change: Change, folder: Path) -> Verdict:
        purpose = f"{purpose} {change.commit.tree}"
        if purpose not in job.helpers:
            diff = await self._reviews.diff_text(change.base.tree, change.commit.tree)
            reviewer = await self._launch(job, purpose, "reviewer", f"{opening}\n\n{diff}", folder)
            self._reviews.assign(reviewer, None)
        reviewer = await self._wait(job, purpose)
        findings = self._jobs.tree.briefs[reviewer.key].result if not reviewer.ok else ""
        approved = reviewer.status == "settled" and reviewer.ok is True
        verdict = Verdict(approved, findings[-8000:] or reviewer.reason or "It gave no verdict.", reviewer.id)
        if reviewer.status != "retired":
            job.verdicts[binding(job, change.commit.tree)] = verdict
            self._jobs.ledger.save(job)
        return verdict

    async def mediate(self, job: Job, onto: Commit, merged: Merged, tries: int) -> Commit:
        """A reviewed commit on `onto` that resolves the conflict. Otherwise a CONFLICT refusal.
        Until the caller has saved it and called `dismiss`, asking again gives the same files, with no new helper."""
        if any(onto.id not in purpose for purpose in job.helpers):
            self.dismiss(job)  # they worked on a target that has moved since
        complaint = ""
        for attempt in range(tries):
            try:
                return await self._attempt(job, onto, merged, attempt, complaint)
            except Refusal as refusal:
                if refusal.code == "PAUSED":
                    raise
                complaint = refusal.message
                if refusal.code != "NOT_RESOLVED":
                    break
        self.dismiss(job)
        raise Refusal("CONFLICT", f"It conflicts with its target.\n{merged.account}\n{complaint}".strip())

    async def _attempt(self, job: Job, onto: Commit, merged: Merged, attempt: int, complaint: str) -> Commit:
        purpose, scratch = f"mediate {onto.id} {attempt}", await self._jobs.worktree(job, f"mediate-{attempt}")
        repository, both = scratch.repository, self._both_contracts(job)
        if purpose not in job.helpers:
            conflict = await repository.commit(merged.tree, onto.id, "A conflict")
            await self._jobs.workspaces.discard(scratch.path)
            await scratch.create(conflict.id)
            if fault := await self._jobs.install(job, scratch, conflict):  # as with markers in package.json
                fault += "\nThe markers may be why. Run it again once they are gone."
            earlier = complaint and f"An earlier attempt was thrown away. {complaint}"
            task = "\n\n".join(filter(None, [MEDIATE, merged.account, both, fault, earlier]))
            taken = self._jobs.tree.children[self._jobs.tree.parent(self._jobs.node(job)).key]
            name = next(name for number in count() if (name := f"mediator-{number}") not in taken)
            await self._launch(job, purpose, "worker", task, scratch.path, name)
        mediator = await self._wait(job, purpose)
        if mediator.ok is False:
            code = "STOPPED" if mediator.status == "retired" else "NOT_RESOLVED"
            raise Refusal(code, f"{mediator.id} did not resolve it: {mediator.reason}")
        tree = await scratch.snapshot()
        if marked := await repository.unresolved(tree, merged.conflicts):
            raise Refusal("NOT_RESOLVED", f"{mediator.id} left conflict markers in {', '.join(marked)}.")
        change = Change(onto, await repository.commit(tree, onto.id, job.message))
        verdict = await self._review(job, purpose, f"{CHECK_MEDIATION}\n\n{both}", change, scratch.path)
        if not verdict.ok:
            stopped = self._jobs.tree.nodes[job.helpers[f"{purpose} {tree}"]].status == "retired"
            code = "STOPPED" if stopped else "NOT_RESOLVED"
            raise Refusal(code, f"{verdict.reviewer} did not approve the resolution: {verdict.reason}")
        await scratch.reset(change.commit.id)  # nothing else keeps it from `git gc` while it waits for consent
        return change.commit

    def _both_contracts(self, job: Job) -> str:
        since = self._jobs.landed_since(job)
        held = [landed.terms for landed in since]
        if target := self._jobs.all.get(job.into):
            held.append(terms(target))
        theirs = "\n\n".join(held) or "Commits from outside this session."
        commands = dict.fromkeys([*self._jobs.commands(job), *(one for landed in since for one in landed.commands)])
        where = "" if (folder := self._jobs.subfolder(job)) == "." else f" in {folder}"
        checks = "\n".join([f"\n\nThese must pass{where}:", *commands]) if commands else ""
        return f"<incoming>\n{terms(job)}\n</incoming>\n\n<target>\n{theirs[-200_000:]}\n</target>{checks}"

    async def _launch(
        self, job: Job, purpose: str, role: str, task: str, folder: Path, name: str | None = None
    ) -> Node:
        errand = Errand(
            name=name,
            teammate=False,
            role=self._supervisor.config.roles.get(role, any_roster=True),
            task=self._jobs.masked(f"{task}\n\n{VERDICT}"),
            folder=str(folder),
            worktree=False,
            exempt=True,
            silent=True,
            bare=True,
        )
        ((helper, _),) = await self._supervisor.launcher.launch(self._jobs.tree.parent(self._jobs.node(job)), [errand])
        job.helpers[purpose] = helper.key
        self._jobs.ledger.save(job)
        return helper

    async def _wait(self, job: Job, purpose: str) -> Node:
        helper = self._jobs.tree.nodes[job.helpers[purpose]]
        if helper.status == "paused":  # the user merges in a session that is otherwise left paused
            self._supervisor.enqueue(helper)
            self._supervisor.admit()
        await self._jobs.tree.until(lambda: not helper.live or helper.status == "paused", helper.key)
        if helper.live:  # a pause cancels an agent's merge, but the user's would wait for ever
            raise Refusal("PAUSED", f"The session paused while {helper.id} was at work. Merge again to go on.")
        await self._supervisor.closed([helper])
        return helper

    def dismiss(self, job: Job) -> list[Node]:
        """Returns those who were still at work."""
        live = [helper for key in job.helpers.values() if (helper := self._jobs.tree.nodes[key]).live]
        for helper in live:
            self._supervisor.end(helper, "retired", Outcome(False, "no longer needed", ""))
        job.helpers = {}
        self._jobs.ledger.save(job)
        return live
