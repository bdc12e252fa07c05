"""What `--merge` may land. The user gave that consent before there was anything to see, so the grade decides."""

from legion_core.merging.jobs import PENDING, Jobs, binding
from legion_core.merging.offers import evidence_for
from legion_core.merging.records import Job
from legion_core.merging.reviews import Reviews, approves
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.records import ROOT


async def clear_to_land(jobs: Jobs, reviews: Reviews, job: Job) -> None:
    """Refuses, unless its merge request may go to the user's branch unseen. That may take a review."""
    mr = jobs.mrs[job.key]
    if job.into != ROOT or mr.status not in PENDING or job.change is None:
        return
    by_hand = f"It stays open, for the user to judge: /mr, or `legion mr show {mr.id}`."
    if jobs.supervisor.session.mode == "plan":
        raise Refusal("CONSENT_REQUIRED", f"Plan mode is on, so --merge leaves it.\n{by_hand}")
    if mr.evidence == "unchecked":
        raise Refusal("CONSENT_REQUIRED", f"It is unchecked, so --merge leaves it: {mr.evidence_sentence}\n{by_hand}")
    if mr.evidence == "untested":
        jobs.ledger.emit(Notice(f"{mr.id} is untested, which --merge allows: {mr.evidence_sentence}", "warning"))
    if mr.evidence != "tests-changed":
        return
    verdict = job.verdicts.get(binding(job, job.change.commit.tree))
    if verdict is None or (verdict.ok and not approves(verdict, evidence_for(job, job.change))):
        verdict = await reviews.review_offer(job)
    if not verdict.ok:
        why = f"It changes tests, and {verdict.reviewer} has not approved that: {verdict.in_full}"
        raise Refusal("CONSENT_REQUIRED", f"{why}\n{by_hand}")
