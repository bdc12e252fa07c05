"""Taking a merge request, and what counts as the user's consent to that."""

import asyncio
import re
from collections.abc import Sequence

from legion_core.merging.edits import users_edits
from legion_core.merging.jobs import Jobs
from legion_core.merging.queue import STATUS_AFTER, MergeResult, Merging, Order
from legion_core.merging.records import Job
from legion_core.merging.requests import Requests
from legion_core.merging.reviews import Reviews
from legion_core.merging.unseen import clear_to_land
from legion_core.protocol.commands import MergeAll, MergeOutcome
from legion_core.protocol.describe_mr import assurance, edits_notice, size_text
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ACCEPTED, ROOT, Node, NodeName


class Consent:
    """Merges or applies the commit that the user agreed to, and tells its author's parent."""

    def __init__(self, jobs: Jobs, requests: Requests, merging: Merging, reviews: Reviews) -> None:
        self._jobs = jobs
        self._requests = requests
        self._merging = merging
        self._reviews = reviews

    async def agreed(self, name: NodeName | None, commit: str | None = None) -> tuple[Job, str]:
        """The job and the commit that the user takes. Edits of theirs are left out only if they name that commit."""
        job, agreed = self.as_seen(name, commit)
        if "@" not in str(name):
            await self._check_unedited(job)
            self.as_seen(job.key, agreed)  # it may have moved on meanwhile
        return job, agreed

    async def _check_unedited(self, job: Job) -> None:
        if edited := await users_edits(self._jobs, job):
            self._merging.check_idle(job)  # they may be on their way in
            raise Refusal("WORKTREE_EDITED", edits_notice(self._jobs.mrs[job.key], edited))

    def as_seen(self, name: NodeName | None, commit: str | None) -> tuple[Job, str]:
        """Consent is to one commit: the one given, or named as in `NAME@COMMIT`, or else the one last shown."""
        pinned = prefix = ""
        if isinstance(name, str):
            name, pinned, prefix = name.partition("@")
        if pinned and not re.fullmatch("[0-9a-f]{7,}", prefix):
            cure = "After the @ goes the commit that `legion mr show` prints on its first line."
            raise Refusal("INVALID_PARAMS", cure)
        job = self._requests.find(name)
        mr = self._jobs.mrs[job.key]
        seen = commit or prefix or job.shown
        again = f"Look at it with /mr or `legion mr show {mr.id}`."
        if not mr.commit.startswith(seen) and mr.status in ACCEPTED:
            raise Refusal("INVALID_PARAMS", f"The work of {mr.id} is {mr.status} already. It was {mr.commit[:12]}.")
        if not mr.commit.startswith(seen):
            now = f"it holds {mr.commit[:12]}, not {seen[:12]}"
            raise Refusal("CONSENT_REQUIRED", f"The merge request of {mr.id} has changed: {now}. {again}")
        rejected = (self._jobs.all[key] for key, other in self._jobs.mrs.items() if other.status == "rejected")
        if not (name or seen) and any(other.shown for other in rejected):
            raise Refusal("CONSENT_REQUIRED", f"What you looked at was withdrawn, and {mr.id} is open now. {again}")
        return job, mr.commit

    async def merge_for_user(self, job: Job, order: Order) -> str:
        was_merged = self._jobs.mrs[job.key].status == "merged"
        try:
            text = await self._merging.merge(job, order)
        except Refusal as refusal:
            self._tell_of_merge(job, refusal)
            raise
        if not was_merged:
            self._tell_of_merge(job, None)
        return text

    async def merge_listed(self, command: MergeAll) -> list[MergeOutcome]:
        listed = command.commits
        if listed is None:
            listed = {mr.id: "" for mr in self._requests.of(None) if mr.into == ROOT and mr.status == "open"}
        if not listed:
            raise Refusal("NOT_FOUND", "No merge request is open.")
        outcomes = {}
        orders = []
        for name, seen in listed.items():
            try:
                job, commit = self.as_seen(name, seen)
                orders.append((job, Order(consent=commit, ssh_auth_sock=command.ssh_auth_sock)))
            except Refusal as refusal:
                outcomes[name] = MergeOutcome(name, False, f"{name} is not merged. {refusal}")
        names_left = [name for name in listed if name not in outcomes]
        for name, result in zip(names_left, await self.merge_all_for_user(orders), strict=True):
            outcomes[name] = MergeOutcome(name, result.refusal is None, result.text)
        return [outcomes[name] for name in listed]

    async def merge_all_for_user(self, orders: Sequence[tuple[Job, Order]]) -> list[MergeResult]:
        """A result for each, in order."""
        results = {}
        edits = await asyncio.gather(*(users_edits(self._jobs, job) for job, _ in orders))
        for (job, _), edited in zip(orders, edits, strict=True):
            if edited:
                mr = self._jobs.mrs[job.key]
                refusal = Refusal("WORKTREE_EDITED", edits_notice(mr, edited))
                results[job.key] = MergeResult(job, f"{mr.id} is not merged. {refusal}", refusal)
        ready = [(job, order) for job, order in orders if job.key not in results]
        were_merged = {key for key, mr in self._jobs.mrs.items() if mr.status == "merged"}
        for result in await self._merging.merge_all(ready):
            results[result.job.key] = result
            if result.job.key not in were_merged:
                self._tell_of_merge(result.job, result.refusal)
        return [results[job.key] for job, _ in orders]

    def _tell_of_merge(self, job: Job, refusal: Refusal | None) -> None:
        mr = self._jobs.mrs[job.key]
        if refusal is None:
            self._requests.tell_parent(job, f"The user merged {mr.id} into {mr.target}.")
        elif refusal.code in STATUS_AFTER:
            self._requests.tell_parent(job, f"The user's merge of {mr.id} did not go through. {refusal.message}")

    async def merge_for_parent(self, job: Job, parent: Node) -> str:
        """Where that takes the user's consent, and they are at hand, they are asked for it."""
        if job.into == ROOT:
            await self._check_unedited(job)
        try:
            if self._jobs.supervisor.options.merge:
                await clear_to_land(self._jobs, self._reviews, job)
            return await self._merging.merge(job, Order())
        except Refusal as refusal:
            if refusal.code != "CONSENT_REQUIRED" or not self._jobs.supervisor.options.interactive:
                raise
        commit = await self._ask_to_merge(job, parent)
        await self._check_unedited(job)
        return await self._merging.merge(job, Order(consent=commit))

    async def _ask_to_merge(self, job: Job, parent: Node) -> str:
        """Returns the commit that they agreed to. The question is withdrawn if they decide it some other way."""
        mr = self._jobs.mrs[job.key]
        commit = mr.commit
        status = mr.status
        facts = f"{mr.id} · {commit[:7]} · {size_text(mr)}"
        text = f"{mr.title}\n{facts}\n{assurance(mr)}\n\nTo read it first, answer no: it stays open, in /mr."
        title = f"Merge {self._jobs.node(job).name} into {mr.target}?"
        asking = self._jobs.supervisor.questions.ask(parent.key, title, text, mr=mr.key)

        def has_moved() -> bool:
            now = self._jobs.mrs[job.key]
            return now.commit != commit or now.status not in (status, "merging")

        answer = await self._jobs.tree.unless(has_moved, ROOT, asking)
        if has_moved():
            now = self._jobs.mrs[job.key].status
            raise Refusal("CONSENT_REQUIRED", f"{mr.id} changed while the user was being asked. It is {now} now.")
        if answer != "yes":
            raise Refusal("CONSENT_REQUIRED", f"The user said no for now. {mr.id} stays open, and they have /mr.")
        return commit

    async def apply_for_user(self, job: Job) -> str:
        mr = self._jobs.mrs[job.key]
        was_applied = mr.status == "applied"
        text = await self._merging.apply(job)
        if not was_applied:
            self._requests.tell_parent(job, f"The user applied {mr.id} to their working files, with no commit.")
        return text
