"""A published merge request follows its pull requests."""

import asyncio

from msgspec.structs import replace

from legion_core.git.forges.api import CHECKS, Pull, Remark
from legion_core.git.forges.pulls import read_pull
from legion_core.merging import remainder
from legion_core.merging.jobs import PENDING
from legion_core.merging.queue import Order
from legion_core.merging.records import Job
from legion_core.protocol.comments import LONGEST_COMMENT, drafts
from legion_core.protocol.describe import names, plural, title_of
from legion_core.protocol.describe_mr import publication, pull_text, withheld_text
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.records import ROOT, NodeName
from legion_core.squads.pipeline import Pipeline

POLL_SECONDS = 60
SLOWEST_POLL = 1800  # after failures, each of which doubles the wait
ROUND = 100_000  # characters for the author at once; the rest come when its fix is ready
NOTE = "Address what was found in the pull request"


def _placed(remark: Remark, pull: Pull) -> Remark:
    """In a stack, what names no line must say which task it is about."""
    if remark.place or not remark.text.strip():
        return remark
    return replace(remark, text=f'On the pull request "{pull.title}":\n{remark.text}')


class Following:
    """Gives the author what its reviewers and checks have said, and closes what was merged. It never pushes."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._jobs = pipeline.jobs
        self._supervisor = pipeline.jobs.supervisor
        self._syncing = asyncio.Lock()
        self._polling: asyncio.Task[None] | None = None

    def start(self) -> None:
        """It does not keep the engine alive."""
        if self._polling is None and not self._supervisor.options.momentary:
            self._polling = self._supervisor.spawn(self._poll())

    async def _poll(self) -> None:
        wait = POLL_SECONDS
        await asyncio.sleep(POLL_SECONDS / 20)
        while True:
            fault = None
            for job in [] if self._supervisor.asleep else self._published():
                try:
                    if news := await self._sync(job):
                        self._tell_apps(news)
                except Refusal as refusal:
                    fault = fault if refusal.code == "MR_BUSY" else refusal
            if fault and wait == POLL_SECONDS:
                self._jobs.ledger.emit(Notice(fault.message, "warning", is_passing=True))
            wait = min(wait * 2, SLOWEST_POLL) if fault else POLL_SECONDS
            await asyncio.sleep(wait)

    def _tell_apps(self, news: str) -> None:
        """Both those that are open, and later ones."""
        ledger = self._jobs.ledger
        ledger.note(ledger.lengths[ROOT], self._jobs.masked(news))
        if not self._supervisor.options.momentary:  # whose shell prints the answer
            ledger.emit(Notice(news))

    async def sync(self, name: NodeName | None, *, tells_apps: bool) -> str:
        """That merge request, or all that are published. One that cannot be read does not hold up the others."""
        published = [self._pipeline.requests.find(name)] if name else self._published() + self._being_fixed()
        if not published or not self._jobs.mrs[published[0].key].url:
            raise Refusal("NOT_FOUND", "No open merge request has a pull request. `legion mr publish` opens one.")
        lines = []
        fault = None
        for job in published:
            try:
                news = await self._sync(job)
                lines.append(news or self._no_news(job))
                if news and tells_apps:
                    self._tell_apps(news)
            except Refusal as refusal:
                fault = refusal
                lines.append(refusal.message)
        if fault:
            raise Refusal(fault.code, "\n".join(lines))
        return "\n".join(lines)

    def _no_news(self, job: Job) -> str:
        mr = self._jobs.mrs[job.key]
        if not self._is_due(job):
            if self._jobs.node(job).live:
                return f"{mr.id} is back with its author. Its pull request is read again once the fix is ready."
            return f"{mr.id} is {mr.status_text}, so it was not looked up."
        return f"{mr.id}: nothing new. It {'' if mr.is_ahead else 'is '}{publication(mr)}"

    def _published(self) -> list[Job]:
        return [job for job in self._jobs.all.values() if self._is_due(job)]

    def _being_fixed(self) -> list[Job]:
        return [self._jobs.all[key] for key, mr in self._jobs.mrs.items() if mr.url and self._jobs.tree.nodes[key].live]

    def _is_due(self, job: Job) -> bool:
        mr = self._jobs.mrs.get(job.key)
        return bool(mr and mr.url and mr.status in PENDING and not self._jobs.node(job).live)

    async def _sync(self, job: Job) -> str:
        """Says what has happened, if anything has."""
        async with self._syncing:
            if not self._is_due(job):
                return ""
            mr = self._jobs.mrs[job.key]
            assert mr.url
            git = (await self._jobs.repository()).git
            urls = [url for url in job.pulls.values() if url not in job.merged_pulls] or [mr.url]
            try:
                pulls = {url: await read_pull(git, url, job.heard) for url in urls}
            except Refusal as refusal:
                why = self._jobs.masked(refusal.message)
                raise Refusal(refusal.code, f"The pull request of {mr.id} could not be read: {why}") from None
            if self._jobs.mrs[job.key] is not mr or not self._is_due(job):
                return ""
            self._pipeline.merging.check_idle(job)
            return await self._take_in(job, pulls)

    async def _take_in(self, job: Job, pulls: dict[str, Pull]) -> str:
        mr = self._jobs.mrs[job.key]
        states = {pull.state for pull in pulls.values()}
        if merged := [url for url, pull in pulls.items() if pull.state == "merged"]:
            job.merged_pulls += merged
            mr.stack_merged = len(job.merged_pulls) if job.pulls else 0
            self._jobs.ledger.save(mr)
            self._jobs.ledger.save(job)
        if "open" in states:
            others = self._note_withheld(job, sum(pull.withheld for pull in pulls.values()))
            remarks = [_placed(one, pull) if job.pulls else one for pull in pulls.values() for one in pull.remarks]
            sent = await self._send_back(job, remarks)
            restack = f"{names(merged)} of {mr.id} was merged. Pull that, and publish again to put the rest on it."
            return "\n".join(filter(None, [restack if merged else "", sent, others]))
        if "closed" in states:
            return self._part_from(job, f"{mr.url} was closed, and not merged. Merge, reject or publish it again.")
        if mr.is_ahead:
            job.merged_as = mr.published
            return self._part_from(job, f"{mr.url} was merged without the latest changes here. {remainder.CURE}")
        assert job.delivered
        job.base = job.delivered.commit  # so its worktree holds nothing unmerged
        job.shown = ""
        job.accepted = None  # of a merge here that was undone
        mr.stack_merged = 0
        self._forget_pulls(job)
        self._jobs.mark(mr, "merged", f"Merged as {pull_text(mr)}.")
        self._pipeline.requests.tell_parent(job, f"The pull request of {mr.id} was merged.")
        await self._pipeline.merging.merge(job, Order())  # which now only clears up
        return f"{mr.id} was merged as {pull_text(mr)}. To bring it to {mr.target}: {remainder.PULL}."

    def _note_withheld(self, job: Job, count: int) -> str:
        """No agent is given them, so the user must hear of them."""
        mr = self._jobs.mrs[job.key]
        before = mr.withheld
        if count != before:
            mr.withheld = count
            self._jobs.ledger.save(mr)
        return f"{mr.id} has {withheld_text(mr)}, which no agent is given: see {mr.url}" if count > before else ""

    def _part_from(self, job: Job, why: str) -> str:
        """The work may still be wanted, so the merge request stays."""
        mr = self._jobs.mrs[job.key]
        mr.url = None
        mr.stack = mr.stack_merged = mr.withheld = 0
        self._forget_pulls(job)
        self._jobs.mark(mr, mr.status, why)
        return f"{mr.id} stays open: {why}"

    def _forget_pulls(self, job: Job) -> None:
        job.pulls = {}
        job.merged_pulls = []
        job.parts = 0
        job.spread = {}
        self._jobs.ledger.save(job)

    async def _send_back(self, job: Job, remarks: list[Remark]) -> str:
        comments = self._pipeline.comments
        room = ROUND
        for remark in remarks:
            if remark.text.strip() and room > 0:
                room -= await self._keep(job, remark)
        # The user's own drafts are theirs to send. Those from the forge outlast a crash, or a refusal, as drafts.
        waiting = [comment for comment in drafts(await comments.follow(job)) if comment.by]
        if not waiting or not self._is_due(job):
            return ""
        self._pipeline.requests.send_back(job, NOTE, waiting, "its pull request")
        self._pipeline.requests.tell_parent(job, f"{self._jobs.node(job).id} was sent back by its pull request.")
        checks = sum(comment.by == CHECKS for comment in waiting)
        counts = {"review comment": len(waiting) - checks, "failing check": checks}
        what = " and ".join(plural(count, noun) for noun, count in counts.items() if count)
        return f"{self._jobs.node(job).id} was sent back with {what}. Its fix will wait for you to publish it."

    async def _keep(self, job: Job, remark: Remark) -> int:
        """As a draft comment. Returns its size."""
        comments = self._pipeline.comments
        text = remark.text[:LONGEST_COMMENT]
        place = replace(remark.place, path=title_of(remark.place.path)) if remark.place else None
        commit = remark.commit if remark.commit in job.pushed and place and not place.is_removed else ""
        try:
            comment = await comments.add(job, text, place, commit, remark.quote, remark.by)
        except Refusal:  # those lines are in a commit that someone else pushed
            comment = await comments.add(job, f"On {place}: {text}"[:LONGEST_COMMENT], by=remark.by)
        comment.pull = "" if remark.by == CHECKS else remark.pull
        self._jobs.ledger.save(comment)
        job.heard.append(remark.id)
        self._jobs.ledger.save(job)
        return len(comment.text) + len(comment.quote) + 300
