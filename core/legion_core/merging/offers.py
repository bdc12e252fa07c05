"""Makes a change into a merge request."""

import time

from legion_core.git import reading
from legion_core.merging.jobs import Jobs, binding
from legion_core.merging.records import Change, Job
from legion_core.merging.separating import Separating
from legion_core.protocol.evidence import Evidence
from legion_core.protocol.records import ACCEPTED, MergeRequest


def evidence_for(job: Job, change: Change) -> Evidence | None:
    """What `verify` last found, if that was of this change."""
    return job.evidence if job.evidence and job.evidence.tree == change.commit.tree else None


class Offers:
    """An author's delivery opens a merge request, and a mediator's resolution opens it again."""

    def __init__(self, jobs: Jobs, separating: Separating) -> None:
        self._jobs = jobs
        self._separating = separating

    async def describe(self, job: Job, change: Change) -> MergeRequest:
        """Makes `change` what the job offers, and returns the MR for it, not yet saved."""
        size = await reading.size(await self._jobs.repository(), change.base.tree, change.commit.tree)
        verdict = job.verdicts.get(binding(job, change.commit.tree))
        evidence = evidence_for(job, change)
        is_published = self._is_published(job, change)
        job.change = change
        self._jobs.ledger.save(job)
        return MergeRequest(
            key=job.key,
            id=self._jobs.node(job).id,
            status="open",
            branch=job.branch,
            commit=change.commit.id,
            base=change.base.id,
            into=job.into,
            target=job.target or "HEAD",
            title=job.message.partition("\n")[0],
            created=time.time(),
            files=len(size.files),
            insertions=size.insertions,
            deletions=size.deletions,
            reviewed=bool(verdict and verdict.ok),
            verified=bool(evidence and evidence.verified),
            evidence=evidence.grade if evidence else None,
            evidence_sentence=evidence.sentence if evidence else "",
            unfinished=job.unfinished,
            needs_uncommitted=bool(await self._separating.missing(job)),
            published=change.commit.id if is_published else "",
        )

    def _is_published(self, job: Job, change: Change) -> bool:
        """An author that only answers its reviewers makes a new commit, but nothing to push."""
        earlier = self._jobs.mrs.get(job.key)
        if not (earlier and job.change and earlier.published == job.change.commit.id):
            return False
        return change.commit.tree == job.change.commit.tree

    def open(self, mr: MergeRequest) -> None:
        earlier = self._jobs.mrs.get(mr.key)
        if earlier and earlier.status not in ACCEPTED:
            mr.url = earlier.url
            mr.stack = earlier.stack
            mr.stack_merged = earlier.stack_merged
            mr.withheld = earlier.withheld
            mr.published = mr.published or earlier.published or (earlier.commit if earlier.url else "")
        mr.unsent = earlier.unsent if earlier else 0
        self._jobs.mrs[mr.key] = mr
        self._jobs.ledger.save(mr)
        self._jobs.tree.log(self._jobs.tree.nodes[mr.key], "mr", mr.title, mr.into, "open")
