"""Checks, grades and reviews work that no agent delivered: the user's uncommitted files, or a branch."""

import os

from legion_core.evidence.results import Batch
from legion_core.evidence.runs import line_of
from legion_core.git.repository import Commit, NoGit, Repository
from legion_core.git.uncommitted import start_from
from legion_core.merging.errands import VERDICT, Errand
from legion_core.merging.records import Change, Job
from legion_core.merging.reviews import evidence_text
from legion_core.protocol.commands import CheckWork
from legion_core.protocol.errors import Refusal
from legion_core.protocol.evidence import CheckReport
from legion_core.protocol.records import ROOT
from legion_core.protocol.verdicts import split_verdict
from legion_core.squads.pipeline import Pipeline

MAIN_LINES = ("refs/remotes/origin/HEAD", "refs/heads/main", "refs/heads/master", "@{upstream}")
REVIEW = "Review the user's own change, which is in your working directory."


async def check_work(pipeline: Pipeline, command: CheckWork) -> CheckReport:
    """It goes through the same verification as a merge request, as a job that is never saved."""
    jobs = pipeline.jobs
    verification = pipeline.verification
    await jobs.supervisor.shells.learn_secrets()
    try:
        repository = await jobs.repository()
        head, _ = await repository.head()
    except NoGit as refusal:
        raise Refusal(refusal.code, f"Checking your work needs {refusal.lack}") from None
    start = await start_from(repository, head)
    if command.grade:
        subject, change = await _change(repository, head, start.base, command.ref)
    else:
        subject = "your files"
        change = Change(start.base, start.base)
    name = f"check-{os.urandom(4).hex()}"
    job = Job(key=ROOT, name=name, branch="", base=start.base, into=ROOT, target=None, since=0, goal="")
    # The base's, so that a change cannot do away with the checks. A first test is found in the change.
    checks = await verification.checks_of(change.base) or await verification.checks_of(change.commit)
    trials = await verification.trials(job, change)
    findings = await trials.compare(Batch(checks, keep_going=False), retry=True)
    report = CheckReport(
        subject=jobs.masked(subject),
        note=jobs.masked(start.note),
        checks=tuple(map(line_of, findings)),
        failure="\n\n".join(dict.fromkeys(one.log for one in findings if one.state != "passed")),
        ok=all(finding.state == "passed" for finding in findings),
    )
    if change.base.tree == change.commit.tree or any(finding.state == "failed" for finding in findings):
        report.already_failing = tuple(test for finding in findings for test in finding.already_failing)
        return report
    report.details = await trials.grade(findings)
    report.evidence = report.details.grade
    report.verified = report.details.verified
    if command.review:
        await _review(pipeline, job, change, report)
    return report


async def _review(pipeline: Pipeline, job: Job, change: Change, report: CheckReport) -> None:
    assert report.details
    supervisor = pipeline.supervisor
    tree = supervisor.tree
    diff = await pipeline.reviews.diff_text(change.base.tree, change.commit.tree)
    task = "\n\n".join([REVIEW, evidence_text(report.details), diff, VERDICT])
    checkout = await pipeline.jobs.worktree(job, "review")
    await checkout.create(change.commit.id)
    try:
        role = supervisor.config.roles.get("reviewer", any_roster=True)
        errand = Errand(role=role, task=task, folder=str(checkout.path))
        ((reviewer, _),) = await supervisor.launch(tree.root, [errand])
        pipeline.reviews.assign(reviewer, None)
        try:
            await tree.until(lambda: not reviewer.live or reviewer.status == "paused", reviewer.key)
        finally:
            if reviewer.live:
                supervisor.retire(reviewer, "the review was cut off")
        await supervisor.closed([reviewer])
    finally:
        await checkout.remove()
    findings = split_verdict(tree.assignments[reviewer.key].result)[0]
    report.review = f"{reviewer.reason}\n{findings.strip()}".strip()
    report.approved = reviewer.ok is True
    report.ok = report.ok and report.approved


async def _change(repository: Repository, head: Commit, files: Commit, ref: str | None) -> tuple[str, Change]:
    """What is to be checked, in words and as commits."""
    if ref is None and files != head:
        return "your uncommitted work", Change(head, files)
    named = head
    if ref is not None:
        found = None if ref.startswith("-") else await repository.find(ref)
        if found is None:
            raise Refusal("NOT_FOUND", f"{ref} is no branch or commit of this repository.")
        named = found
    if named != head and await repository.contains(head.id, named.id):
        return f"your work since {ref}", Change(named, files)
    if named != head:
        return f"{ref}, since it left your branch", Change(await _fork(repository, head.id, named) or head, named)
    for line in MAIN_LINES:
        if (fork := await _fork(repository, line, head)) and fork != head:
            return f"your branch, since it left {line.split('/', 2)[-1]}", Change(fork, files)
    subject = "your uncommitted work" if files != head else "your files, in which nothing has changed"
    return subject, Change(head, files)


async def _fork(repository: Repository, revision: str, commit: Commit) -> Commit | None:
    found = await repository.git.ask("merge-base", revision, commit.id)
    return await repository.find(found) if found else None
