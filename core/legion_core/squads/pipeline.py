"""Puts the parts together, and follows each node through its life.

What is built on it uses `jobs` (records and worktrees), `vetting` and `merging.merge`.
A node launched with a `driver` and a worktree gathers its children's MRs, and delivers them unsquashed.
"""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from legion_core.merging.comments import Comments
from legion_core.merging.consent import Consent
from legion_core.merging.edits import note_leftovers
from legion_core.merging.foresight import Foresight
from legion_core.merging.gate import Gate, forget_refusals
from legion_core.merging.helpers import Helpers
from legion_core.merging.jobs import PENDING, Jobs, drops_notice
from legion_core.merging.offers import Offers
from legion_core.merging.queue import MergeResult, Merging, Order
from legion_core.merging.records import Job
from legion_core.merging.requests import Requests
from legion_core.merging.reviews import Reviews
from legion_core.merging.separating import Separating
from legion_core.merging.unseen import clear_to_land
from legion_core.merging.verification import Remotes, Verification
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.describe import plural
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import ToolResultMessage
from legion_core.protocol.records import ACCEPTED, ROOT, SENT_BACK, Node
from legion_core.squads import contract
from legion_core.squads.delivery import Delivery
from legion_core.squads.launching import Launching
from legion_core.squads.leading import Leading
from legion_core.squads.vetting import Vetting
from legion_core.supervisor.feature import Draft, Feature
from legion_core.supervisor.supervisor import Outcome, Supervisor

WHOLE_REPORT = "Your last message becomes the commit message, so report the whole change again, not only this round."


class Pipeline(Feature):
    """Everything between a child's launch in a worktree and the merge of its work."""

    def __init__(self, supervisor: Supervisor, remote: Remotes) -> None:
        super().__init__(supervisor)
        self.jobs = jobs = Jobs(supervisor)
        self.gate = Gate(jobs)
        self.worktrees = worktrees = Worktrees(jobs, self.gate)
        self.comments = Comments(jobs)
        self.reviews = Reviews(jobs, worktrees, self.comments)
        self.verification = Verification(jobs, remote)
        self.launching = Launching(jobs, worktrees, self.reviews, self.verification)
        self.helpers = Helpers(jobs, worktrees, self.reviews, self.gate, self.verification)
        self.foresight = Foresight(jobs, worktrees)
        separating = Separating(jobs, self.verification)
        self.vetting = Vetting(jobs, worktrees, self.gate, separating, self.reviews)
        self.leading = Leading(jobs, worktrees, self.reviews, self.vetting, self.verification)
        offers = Offers(jobs, separating)
        self.delivery = Delivery(jobs, worktrees, self.vetting, self.leading, separating, offers)
        self.merging = Merging(jobs, worktrees, offers, self.verification, self.helpers)
        self.requests = Requests(jobs, self.merging, self.helpers, self.reviews, self.comments)
        self.consent = Consent(jobs, self.requests, self.merging, self.reviews)
        self._refused: set[int] = set()  # MRs that `--merge` could not merge

    async def restore(self) -> None:
        for job in self.jobs.all.values():  # a ledger need not hold them, since its contracts do
            job.contract_commands = contract.commands(job.contract)
        for mr in self.jobs.mrs.values():
            if mr.status == "merging":
                with suppress(Refusal):  # with the repository out of reach, the next merge settles it
                    await self.merging.targets.settle(self.jobs.all[mr.key])

    async def check_launch(self, draft: Draft) -> None:
        await self.launching.check(draft)

    def launched(self, node: Node, draft: Draft) -> None:
        self.launching.launched(node, draft)
        if job := self.jobs.all.get(node.key):
            self.comments.ask_for_answers(job)

    async def prepare(self, node: Node) -> None:
        if job := self.jobs.home(node):
            await (self.worktrees.catch_up(job) if job.key == node.key else self.worktrees.ready(job))
            if job.key == node.key:
                self.leading.watch(job)
        await self.reviews.show_files(node)

    def check_continue(self, node: Node, by: Node | None) -> None:
        if job := self.jobs.all.get(node.key):
            self.merging.check_idle(job)
        elif not self.jobs.home(node) and self.tree.assignments[node.key].workspace != self.supervisor.session.project:
            raise Refusal("FORBIDDEN", f"{node.id} helped with one merge, and takes no other work.")
        if not self.tree.assignments[node.key].read_only and (squad := self.jobs.home(self.tree.parent(node))):
            self.launching.check_writer(squad)

    def continued(self, node: Node) -> None:
        if squad := self.jobs.home(self.tree.parent(node)):
            self.leading.share_contract(squad, node)
        if job := self.jobs.all.get(node.key):
            mr = self.jobs.mrs.get(job.key)
            merged = mr is not None and mr.status in ACCEPTED
            job.behind = job.squash and job.delivered is not None and mr is not None and not merged
            if merged:
                job.looked = job.looked_before = None
                job.drops = []
                job.is_reworded = False
                self.comments.forget_sent(job)
            else:
                job.was_sent_back = True
                self.jobs.tell(job, WHOLE_REPORT)
                envelopes = filter(None, (letter.envelope for letter in self.supervisor.inboxes.letters(node)))
                if job.drops and not any(envelope.topic == SENT_BACK for envelope in envelopes):  # which has it
                    self.jobs.tell(job, drops_notice(job))
            self.comments.ask_for_answers(job)
            self.requests.withdraw(job, SENT_BACK)
            job.withdrawn = False
            job.delivered = None
            job.dependencies = ()
            job.was_sent_back |= job.reworks > 0
            job.reworks = 0
            job.last_word = None
            forget_refusals(job)
            if node.phase:
                self.leading.reopen(job)
            else:  # its new orders may overrule an objection, as a new contract does for a squad
                job.verdicts = {bound: verdict for bound, verdict in job.verdicts.items() if verdict.ok}

    def check_write(self, node: Node, path: Path) -> None:
        if (job := self.jobs.home(node)) and path.is_relative_to(worktree := self.jobs.folder / job.name):
            for folder in {worktree, worktree / self.jobs.subfolder(job)}:  # a contract may name paths from either
                self.leading.check_write(job, node, self.jobs.masked(os.path.relpath(path, folder)))

    def verify_replaced(self, node: Node) -> None:
        if node.phase == "done":  # what has passed is not what it must pass now
            self.leading.enter(self.jobs.all[node.key], "implementing", "its commands were replaced")

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        if not self.tree.assignments[node.key].read_only:
            self.foresight.answered(node)

    def reminder(self, node: Node, outcome: Outcome) -> str:
        """What a reviewer or an author has left out of its last word."""
        return self.reviews.reminder(node, outcome) or self.comments.take_answers(node, outcome)

    async def conclude(self, node: Node, outcome: Outcome) -> Outcome | str:
        job = self.jobs.all.get(node.key)
        concluded = await self.delivery.conclude(job, outcome) if job else outcome
        if job and node.phase == "done" and isinstance(concluded, Outcome):
            await note_leftovers(self.jobs, job)
        return concluded

    def ended(self, node: Node, outcome: Outcome) -> Outcome:
        self.reviews.ended(node, outcome)
        job = self.jobs.all.get(node.key)
        if job is None:
            return outcome
        self.reviews.dismiss(job)
        if not self.tree.assignments[node.key].read_only:
            self.foresight.changed(node.key)
        return self.delivery.ended(job, outcome)

    def stopped(self, node: Node) -> None:
        """Stopping what has failed withdraws it. An open MR stays open."""
        job = self.jobs.all.get(node.key)
        mr = self.jobs.mrs.get(node.key)
        if job and (self._stands_failed(job) or (mr and mr.status in ("conflict", "failed"))):
            with suppress(Refusal):
                self.merging.check_idle(job)
                self.requests.withdraw(job, "Withdrawn by a stop.")

    async def close(self) -> None:
        await self.jobs.spares.close()

    async def clear_to_land(self, job: Job) -> None:
        await clear_to_land(self.jobs, self.reviews, job)

    async def merge_open(self) -> list[str]:
        """What `--merge` does as a run ends."""
        jobs = [
            self.jobs.all[key]
            for key, mr in sorted(self.jobs.mrs.items())
            if mr.into == ROOT and mr.status in ("open", "merging") and self.tree.nodes[key].ok
        ]
        held_back = [result for result in await asyncio.gather(*map(self._held_back, jobs)) if result]
        keys = {result.job.key for result in held_back}
        merged = await self.consent.merge_all_for_user([(job, Order()) for job in jobs if job.key not in keys])
        results = [*merged, *held_back]
        self._refused |= {one.job.key for one in results if one.refusal and one.refusal.code != "PAUSED"}
        await self.tidy()
        return [result.text for result in results]

    async def _held_back(self, job: Job) -> MergeResult | None:
        try:
            await self.clear_to_land(job)
        except Refusal as refusal:
            return MergeResult(job, f"{self.jobs.node(job).id} is not merged. {refusal.message}", refusal)
        return None

    def _stands_failed(self, job: Job) -> bool:
        """Whether its author was to deliver a merge request, and ended without. A plan speaks for itself."""
        node = self.jobs.node(job)
        was_to_deliver = job.squash and not self.tree.assignments[job.key].read_only
        return node.phase == "failed" or (was_to_deliver and node.has_failed)

    def failures(self) -> list[str]:
        """The root's own squads, workers and MRs that stand failed."""
        lines = []
        for job in self.jobs.all.values():
            node = self.jobs.node(job)
            mr = self.jobs.mrs.get(job.key)
            if job.into != ROOT or job.withdrawn:
                continue
            if node.phase == "failed":
                lines.append(f"The squad {node.id} failed: {job.failure} Its work is in {node.cwd}.")
            elif self._stands_failed(job):
                kept = f" Its work is in {node.cwd}." if job.state == "ready" else ""
                lines.append(f"{node.id} failed: {node.reason.rstrip('.') or 'it gave no reason'}.{kept}")
            elif mr and mr.status in PENDING and (mr.status in ("conflict", "failed") or job.key in self._refused):
                lines.append(f"The merge request of {node.id} is not merged ({mr.status}). {mr.detail}")
        return lines

    async def tidy(self) -> list[str]:
        lines = []
        for job in sorted(self.jobs.all.values(), key=lambda job: -job.key):  # children before their parents
            node = self.jobs.node(job)
            mr = self.jobs.mrs.get(job.key)
            finished = job.state != "ready" or (mr and mr.status in ACCEPTED and node.ok) or (node.ok and not mr)
            if job.state == "gone" or node.live or (mr and mr.status in PENDING):
                continue
            try:
                with self.merging.claim(job):
                    if finished and await self.worktrees.retire(job, job.base.tree):
                        lines.append(f"Removed the worktree and the branch of {node.id}, which held nothing unmerged.")
                    elif count := await self.worktrees.remove_scratch(job):
                        lines.append(f"Removed {plural(count, 'scratch checkout')} of {node.id}. Its work stays.")
            except (Refusal, OSError) as error:
                lines.append(f"The worktree of {node.id} is kept: {error}")
        return lines
