"""What a parent or the user can do with a merge request short of taking it: see, change or reject it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from legion_core.git import reading
from legion_core.merging.comments import Comments
from legion_core.merging.committing import gathered
from legion_core.merging.edits import users_edits
from legion_core.merging.helpers import Helpers
from legion_core.merging.jobs import PENDING, Jobs, binding, drops_notice
from legion_core.merging.offers import evidence_for
from legion_core.merging.queue import Merging
from legion_core.merging.records import Change, Job
from legion_core.merging.remainder import offer_remainder, repeats_merged_work
from legion_core.merging.reviews import Reviews
from legion_core.protocol.commands import Review, RewordMr
from legion_core.protocol.comments import LONGEST_COMMENT, Comment, comment_text, drafts
from legion_core.protocol.describe import find_node, names, plural
from legion_core.protocol.describe_mr import assurance
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import FROM_LEGION, Envelope
from legion_core.protocol.records import ACCEPTED, ROOT, SENT_BACK, MergeRequest, Node, NodeName
from legion_core.supervisor.records import Urgency

TOLD = 8000  # characters of a note and its comments that the author's parent is given


class Requests:
    """`by` is the parent that asks, or None for the user."""

    def __init__(self, jobs: Jobs, merging: Merging, helpers: Helpers, reviews: Reviews, comments: Comments) -> None:
        self._comments = comments
        self._reviews = reviews
        self._jobs = jobs
        self._merging = merging
        self._helpers = helpers
        self._supervisor = jobs.supervisor
        self._tree = jobs.tree

    def of(self, by: Node | None) -> list[MergeRequest]:
        return [
            mr for key, mr in sorted(self._jobs.mrs.items()) if by is None or self._tree.nodes[key].parent == by.key
        ]

    def _author(self, name: NodeName | None, by: Node | None) -> Node:
        if name:
            authors = map(self._jobs.node, self._jobs.all.values())
            with suppress(Refusal):
                return find_node((node for node in authors if by is None or node.parent == by.key), name)
            node = self._tree.find(name)
            if by and node.parent != by.key:
                raise Refusal("FORBIDDEN", f"Only its parent, or the user, handles the work of {node.id}.")
            raise Refusal("NOT_FOUND", f"{node.id} has no worktree of its own, so it has no merge request.")
        pending = [mr for mr in self.of(by) if mr.status in PENDING]
        if len(pending) > 1:
            raise Refusal("INVALID_PARAMS", f"Name one of: {names(mr.id for mr in pending)}.")
        if not pending:
            raise Refusal("NOT_FOUND", "No merge request is open.")
        return self._tree.nodes[pending[0].key]

    def find(self, name: NodeName | None, by: Node | None = None) -> Job:
        """With no name, the only one that is still to be decided."""
        node = self._author(name, by)
        if node.key not in self._jobs.mrs:
            why = "One opens when it ends ok." if node.live else "It ended not ok, or with no change. `continue` it."
            if any(job.race and job.key == node.parent for job in self._jobs.all.values()):
                why = "It is an attempt in a race, whose merge request can `pick` it."
            raise Refusal("NOT_FOUND", f"{node.id} has no merge request. {why}")
        return self._jobs.all[node.key]

    async def show(self, job: Job) -> Review:
        mr = self._jobs.mrs[job.key]
        repository = await self._jobs.repository()
        base = await repository.find(mr.base)
        commit = await repository.find(mr.commit)
        patch = await reading.patch(repository, base.tree, commit.tree) if base and commit else ""
        verdict = job.verdicts.get(binding(job, commit.tree)) if commit else None
        said = f"Not reviewed: {'it has changed since its review' if job.verdicts else 'no reviewer has seen it'}."
        if verdict:
            said = f"{verdict.reviewer}: {'ok' if verdict.ok else 'not ok'}. {verdict.reason}"
        log = job.log or "Not verified: it was given no verify commands."
        evidence = evidence_for(job, job.change) if job.change else None
        findings = verdict.findings if verdict else ""
        review = Review(mr, job.message, patch, job.contract, said, log, evidence, findings, job.report)
        review.edited = await users_edits(self._jobs, job)
        review.conflicts = self._jobs.node(job).conflicts
        review.race = job.race
        review.dropped = tuple(drop.what for drop in job.drops)
        review.worktree = str(self._jobs.folder / job.name)
        return review

    async def show_user(self, name: NodeName | None) -> Review:
        job = self.find(name)
        commit = self._jobs.mrs[job.key].commit
        change = job.change
        review = await self.show(job)
        if review.mr.status in PENDING:
            self._note_shown(job, commit)
            self._note_look(job, change)
        if not job.squash and job.delivered and review.mr.status in PENDING:
            review.commits = tuple(entry.message for entry in await gathered(await self._jobs.repository(), job))
        review.comments = await self._comments.follow(job)
        if job.looked_before and change:
            review.since = await self._between(job.looked_before, change)
        return review

    def _note_look(self, job: Job, change: Change | None) -> None:
        if change != job.looked:
            job.looked_before = job.looked
            job.looked = change
            self._jobs.ledger.save(job)

    async def _between(self, earlier: Change, later: Change) -> str | None:
        """What its author did from one version to the next, without what the target gained meanwhile."""
        repository = await self._jobs.drafts()
        try:
            moved = await repository.merge(later.base, earlier.base, earlier.commit)
            return await reading.patch(repository, moved.tree, later.commit.tree)
        except Refusal:  # git has pruned the earlier one
            return None

    def _note_shown(self, job: Job, commit: str) -> None:
        if job.shown != commit:
            job.shown = commit
            self._jobs.ledger.save(job)

    def pending(self, job: Job) -> MergeRequest:
        mr = self._jobs.mrs[job.key]
        if mr.status not in PENDING:
            raise Refusal("INVALID_PARAMS", f"The merge request of {mr.id} is {mr.status_text}, so it can't change.")
        return mr

    async def reword(self, command: RewordMr) -> str:
        job = self.find(command.name)
        mr = self.pending(job)
        message = self._jobs.masked(command.message.replace("\0", "").strip()) + "\n"
        if not 1 < len(message) <= LONGEST_COMMENT:
            raise Refusal("INVALID_PARAMS", f"A commit message has from 1 to {LONGEST_COMMENT:,} characters.")
        with self._merging.claim(job):
            if command.number:
                commits = [] if job.squash else await gathered(await self._jobs.repository(), job)
                if not 0 < command.number <= len(commits):
                    cure = "`legion mr show` lists a plan's."
                    raise Refusal("NOT_FOUND", f"{mr.id} has no commit {command.number}. {cure}")
                job.rewordings.append((commits[command.number - 1].message, message))
            else:
                job.message = message
                job.is_reworded = True
                mr.title = message.partition("\n")[0]
                self._jobs.ledger.save(mr)
            self._jobs.ledger.save(job)
        return f"Reworded {mr.id}.{' Its pull request has the old message until you publish again.' if mr.url else ''}"

    async def review_again(self, name: NodeName | None) -> str:
        """An objection changes nothing but the verdict: the user decides what follows from it."""
        job = self.find(name)
        mr = self.pending(job)
        with self._merging.claim(job):
            verdict = await self._reviews.review_offer(job)
        return f"{mr.id} is {'approved' if verdict.ok else 'not approved'} by {verdict.reviewer}. {verdict.reason}"

    async def update(self, name: NodeName | None, offer_again: Callable[[Job], Awaitable[MergeRequest]]) -> str:
        """Takes in the user's edits. With none, it runs again any checks that gave no answer."""
        job = self.find(name)
        before = self.pending(job)
        with self._merging.claim(job):
            edited = await users_edits(self._jobs, job)
            if not edited and await repeats_merged_work(self._jobs, job):
                mr = await offer_remainder(self._jobs, self._merging, job)
                reword = "Its message is still that of the whole: w in /mr rewords it."
                return f"{mr.id} is now only what its pull request lacked.\n{assurance(mr)}\n{reword}"
            if not edited and job.evidence and job.evidence.grade == "unchecked":
                return f"{before.id} was checked again.\n{assurance(await self.take_edits(job, offer_again))}"
            if not edited:
                return f"The worktree of {before.id} has no edits. It is in {self._jobs.node(job).cwd}."
            try:
                mr = await self.take_edits(job, offer_again)
            except Refusal as refusal:
                kept = f"Your edits are not taken in, and {before.id} is as it was. They wait in its worktree."
                raise refusal.under(kept, self._jobs.masked) from None
        self.tell_parent(job, f"The user edited {names(edited)} in {mr.id}, and its merge request now has that.")
        return f"{mr.id} now has your edits to {names(edited)}, as {mr.commit[:12]}.\n{assurance(mr)}"

    async def take_edits(self, job: Job, offer_again: Callable[[Job], Awaitable[MergeRequest]]) -> MergeRequest:
        """If the user had seen what they edited, they have seen the result."""
        before = self._jobs.mrs[job.key].commit
        has_leftovers = job.delivered is not None and job.left not in ("", job.delivered.commit.tree)
        mr = await offer_again(job)
        if job.shown == before and not has_leftovers:
            job.looked = job.change
            job.looked_before = None  # or their own edit would show as new
            self._note_shown(job, mr.commit)
        return mr

    def tell_parent(self, job: Job, text: str) -> None:
        """The user is at hand and knows, so this is never the cause of a model call by the root."""
        parent = self._tree.parent(self._jobs.node(job))
        urgency: Urgency = "quiet" if parent.key == ROOT else "info"
        self._supervisor.send(parent, "mail", self._jobs.masked(text), urgency, envelope=FROM_LEGION)

    def reject(self, name: NodeName | None, message: str, by: Node | None = None) -> str:
        """Also withdraws a squad that failed with no MR."""
        node = self._author(name, by)
        job = self._jobs.all[node.key] if node.phase in ("failed", "aborted") else self.find(name, by)
        who = by.id if by else "the user"
        comments = [] if by else drafts(self._comments.of(job))
        if message.strip() or comments:
            self.send_back(job, message, comments, who, by)
            along = f", with {plural(len(comments), 'comment')}" if comments else ""
            text = f"{node.id} is back at work{along}; its result will come to its parent."
        else:
            self._check_undecided(job)
            self.withdraw(job, f"Rejected by {who}.")
            text = f"Rejected {node.id}. Its work stays in {self._jobs.folder / job.name}, on {job.branch}."
        if by is None:
            self._note_shown(job, "")
            if said := "\n\n".join(filter(None, [message.strip(), *map(comment_text, comments)])):
                self.tell_parent(job, f"The user sent the work of {node.id} back to it:\n{said[:TOLD]}")
            else:
                self.tell_parent(job, f"The user rejected the work of {node.id}.")
        return text

    def send_back(self, job: Job, note: str, comments: list[Comment], who: str, by: Node | None = None) -> None:
        """After a refusal the comments are still drafts."""
        self._check_undecided(job)
        mr = self._jobs.mrs.get(job.key)
        envelope = Envelope(f"[Your work was sent back by {who}]\n", f"sent back by {who}", topic=SENT_BACK)
        comments = self._comments.numbered(job, comments)
        parts = [self._comments.letter(note, comments)]
        if mr and mr.status in ("conflict", "failed"):
            parts.append(f"What the merge found:\n{mr.detail}")
        if job.drops:
            parts.append(drops_notice(job))
        self._supervisor.check_continue(self._jobs.node(job))
        self._comments.mark_sent(comments)
        self._supervisor.assign(self._jobs.node(job), "\n\n".join(parts), by, envelope=envelope)

    def _check_undecided(self, job: Job) -> None:
        node = self._jobs.node(job)
        mr = self._jobs.mrs.get(job.key)
        self._merging.check_idle(job)
        if node.live:
            raise Refusal("INVALID_PARAMS", f"{node.id} is at work. Steer it, or stop it.")
        if mr and mr.status in ACCEPTED and node.phase not in ("failed", "aborted"):
            raise Refusal("INVALID_PARAMS", f"The work of {node.id} is {mr.status} already. `continue` gives it more.")

    def withdraw(self, job: Job, why: str) -> None:
        job.withdrawn = True
        self._jobs.ledger.save(job)
        self._helpers.dismiss(job)
        if (mr := self._jobs.mrs.get(job.key)) and mr.status in PENDING:
            self._jobs.mark(mr, "rejected", why)

    async def diff(self, node: Node) -> str:
        """All that has changed in the worktree where it works."""
        job = self._jobs.home(node)
        repository = await self._jobs.repository()
        if job is None:
            raise Refusal("NOT_FOUND", f"{node.id} helps with a merge. Its result will show in the merge request.")
        worktree = await self._jobs.worktree(job)
        mr = self._jobs.mrs.get(job.key)
        if mr and mr.status in ACCEPTED and job.state == "gone":
            return (await self.show(job)).patch
        if job.state == "ready" and worktree.exists:
            tree = await worktree.snapshot()
        else:
            tree = (await repository.tip(job.branch) or job.base).tree
        return await reading.patch(repository.drafts, job.base.tree, tree)
