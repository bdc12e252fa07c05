"""The mediators that resolve a conflict, and the review of what they make."""

from itertools import count

from legion_core.git.repository import Commit, Merged
from legion_core.merging.errands import Errands
from legion_core.merging.gate import Gate
from legion_core.merging.jobs import Jobs, terms
from legion_core.merging.records import Change, Job
from legion_core.merging.reviews import Reviews
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node

MEDIATE = """\
Two changes conflict. Your working directory holds their merge, with conflict markers. Those are committed, so \
`git diff` shows nothing. Above each ======= is what the target has now, and below it the incoming change. Resolve \
every conflict so that both changes keep their purpose, remove the markers, and change nothing else. Run no git \
command that writes. If the two cannot both hold, say so with a verdict that is not ok."""
CHECK_MEDIATION = """\
Two changes conflicted, and a mediator merged them; the result is in your working directory. The diff below is what \
the target would gain. Check that it does all that the incoming change was for, and undoes nothing in the target."""


class Helpers:
    def __init__(self, jobs: Jobs, reviews: Reviews) -> None:
        self._jobs, self._reviews, self._supervisor = jobs, reviews, jobs.supervisor
        self._errands = Errands(jobs)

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
            await self._errands.launch(job, purpose, "worker", task, scratch.path, name)
        mediator = await self._errands.wait(job, purpose)
        if mediator.ok is False:
            code = "STOPPED" if mediator.status == "retired" else "NOT_RESOLVED"
            raise Refusal(code, f"{mediator.id} did not resolve it: {mediator.reason}")
        tree = await scratch.snapshot()
        if marked := await repository.unresolved(tree, merged.conflicts):
            raise Refusal("NOT_RESOLVED", f"{mediator.id} left conflict markers in {', '.join(marked)}.")
        if faults := await Gate(self._jobs).faults(job, merged.tree, tree, "never"):
            raise Refusal("NOT_RESOLVED", f"{mediator.id} added what no merge request may carry:\n{faults}")
        change = Change(onto, await repository.commit(tree, onto.id, job.message))
        verdict = await self._reviews.judge(job, purpose, f"{CHECK_MEDIATION}\n\n{both}", change, scratch.path)
        if not verdict.ok:
            stopped = self._jobs.tree.nodes[job.helpers[f"{purpose} {tree}"]].status == "retired"
            code = "STOPPED" if stopped else "NOT_RESOLVED"
            raise Refusal(code, f"{verdict.reviewer} did not approve the resolution: {verdict.in_full}")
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

    def dismiss(self, job: Job) -> list[Node]:
        return self._errands.dismiss(job)
