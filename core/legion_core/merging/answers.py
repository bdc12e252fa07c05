"""Posts an author's answers to a forge's reviewers. They go out in the user's name, so only when the user asks."""

from collections import defaultdict

from legion_core.git.forges.pulls import post
from legion_core.merging.jobs import Jobs
from legion_core.merging.records import Job
from legion_core.protocol.comments import Comment, unposted
from legion_core.protocol.describe import plural, title_of
from legion_core.protocol.errors import Refusal


async def post_answers(jobs: Jobs, job: Job, comments: list[Comment]) -> str:
    """As one comment on each pull request. Says how it went."""
    due = unposted(comments)
    by_pull = defaultdict(list)
    for comment in due:
        by_pull[comment.pull].append(comment)
    git = (await jobs.repository()).git
    for url, answered in by_pull.items():
        try:
            job.heard.append(await post(git, url, "\n\n".join(map(_answer_text, answered))))
        except Refusal as refusal:
            return jobs.masked(f"The answers could not be posted on {url}: {refusal.message}")
        jobs.ledger.save(job)
        for comment in answered:
            comment.is_posted = True
            jobs.ledger.save(comment)
    return f"Posted {plural(len(due), 'answer')}." if due else "No answer waits to be posted."


def _answer_text(comment: Comment) -> str:
    """No line begins with a model's words, since GitLab and bots take `/merge` there for an order."""
    place = f", on {comment.place}" if comment.place else ""
    return f"> {comment.by}{place}: {title_of(comment.text)}\n\nThe agent's answer: {' '.join(comment.answer.split())}"
