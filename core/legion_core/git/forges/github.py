"""A pull request on GitHub."""

from collections.abc import Container

from msgspec import Struct

from legion_core.git.forges.api import Api, Pull, Remark, T, failing_check
from legion_core.protocol.comments import Place

# REST knows nothing of resolved threads, and tells of write access only to those who have it themselves.
_QUERY = """query($owner: String!, $name: String!, $number: Int!, $endCursor: String) {
  repository(owner: $owner, name: $name) { pullRequest(number: $number) { %s(first: 100, after: $endCursor) {
    nodes { %s }
    pageInfo { hasNextPage endCursor }
} } } }"""
_FIELDS = {
    "reviews": "id state body authorCanPushToRepository author { login }",
    "reviewThreads": "isResolved comments(first: 100) { nodes { id } }",
}


class _User(Struct):
    login: str


class _Head(Struct):
    sha: str


class _Pull(Struct):
    state: str
    merged: bool
    head: _Head
    title: str = ""


class _Review(Struct, rename="camel"):
    id: str
    state: str
    body: str
    author_can_push_to_repository: bool
    author: _User | None


class _Id(Struct):
    id: str


class _Ids(Struct):
    nodes: list[_Id | None]


class _Thread(Struct, rename="camel"):
    is_resolved: bool
    comments: _Ids


class _Comment(Struct):
    id: int
    node_id: str
    user: _User | None
    body: str
    path: str
    original_commit_id: str
    diff_hunk: str = ""
    original_line: int | None = None
    original_start_line: int | None = None
    side: str | None = None


class _Output(Struct):
    title: str | None = None
    summary: str | None = None


class _App(Struct):
    slug: str = ""


class _Run(Struct):
    id: int
    name: str
    conclusion: str | None
    output: _Output
    app: _App | None = None


class _Runs(Struct):
    check_runs: list[_Run]


class _Status(Struct):
    id: int
    state: str
    context: str
    description: str | None = None
    target_url: str | None = None


class _Statuses(Struct):
    statuses: list[_Status]


async def read(api: Api, path: str, number: str, heard: Container[str]) -> Pull:
    pull = await api.one(_Pull, f"repos/{path}/pulls/{number}")
    if pull.state != "open":
        return Pull("merged" if pull.merged else "closed")
    remarks, withheld = await _comments(api, path, number)
    new = [remark for remark in remarks if remark.id not in heard]
    return Pull("open", new + await _checks(api, f"repos/{path}", pull.head.sha, heard), withheld, pull.title)


async def _nodes(api: Api, shape: type[T], path: str, number: str, connection: str) -> list[T]:
    owner, _, name = path.partition("/")
    query = _QUERY % (connection, _FIELDS[connection])
    fields = [f"--raw-field=query={query}", f"--raw-field=owner={owner}", f"--raw-field=name={name}"]
    fields += [f"--field=number={number}", f"--jq=.data.repository.pullRequest.{connection}.nodes | map(values)"]
    return await api.items(shape, "graphql", *fields)


async def _comments(api: Api, path: str, number: str) -> tuple[list[Remark], int]:
    """With how many are by others. A comment on a line is part of a review, which says whether its author may push."""
    reviews = [one for one in await _nodes(api, _Review, path, number, "reviews") if one.state != "PENDING"]
    if not reviews:
        return [], 0
    withheld = 0
    said: dict[str, list[Remark]] = {}  # by writer
    for review in reviews:
        if review.author and review.author_can_push_to_repository:
            own = said.setdefault(review.author.login, [])
            if review.state == "APPROVED":
                own.clear()  # they are content now
            elif review.state != "DISMISSED":
                own.append(Remark(f"review {review.id}", review.author.login, review.body))
        elif review.body.strip() and review.state not in ("APPROVED", "DISMISSED"):
            withheld += 1
    remarks = [remark for own in said.values() for remark in own]
    comments = await api.items(_Comment, f"repos/{path}/pulls/{number}/comments")
    threads = await _nodes(api, _Thread, path, number, "reviewThreads")
    resolved = {one.id for thread in threads if thread.is_resolved for one in thread.comments.nodes if one}
    for comment in (one for one in comments if one.node_id not in resolved):
        if comment.user and comment.user.login in said:
            remarks.append(_on_lines(comment, comment.user.login))
        else:
            withheld += 1
    return remarks, withheld


def _on_lines(comment: _Comment, by: str) -> Remark:
    last = comment.original_line or 0
    first = min(comment.original_start_line or last, last)
    rows = comment.diff_hunk.split("\n")[1:]  # the hunk ends at the comment's last line
    quote = "\n".join(rows[first - last - 1 :]) if last else ""
    place = Place(comment.path, first, last, is_removed=comment.side == "LEFT")
    return Remark(f"comment {comment.id}", by, comment.body, place, comment.original_commit_id, quote)


async def _checks(api: Api, repository: str, commit: str, heard: Container[str]) -> list[Remark]:
    remarks = []
    for runs in await api.pages(_Runs, f"{repository}/commits/{commit}/check-runs"):
        for run in runs.check_runs:
            if run.conclusion in ("failure", "timed_out", "startup_failure") and f"check {run.id}" not in heard:
                log = await _job_log(api, repository, run)
                summary = (run.output.summary or "")[:2000]
                remarks.append(failing_check(f"check {run.id}", run.name, run.output.title, summary, log))
    for page in await api.pages(_Statuses, f"{repository}/commits/{commit}/status"):
        for status in page.statuses:
            if status.state in ("failure", "error") and (id := f"status {status.id}") not in heard:
                remarks.append(failing_check(id, status.context, status.description, status.target_url))
    return remarks


async def _job_log(api: Api, repository: str, run: _Run) -> str:
    if not run.app or run.app.slug != "github-actions":
        return ""
    path = f"{repository}/actions/jobs/{run.id}/logs"
    # A recent gh prints no colours without this flag, and an older one does not know it.
    return await api.log(path, "--allow-escape-sequences", until="##[error]") or await api.log(path, until="##[error]")
