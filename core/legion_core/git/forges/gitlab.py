"""A merge request on GitLab, which Legion calls a pull request to tell it from its own."""

from collections.abc import Container
from urllib.parse import quote

from msgspec import Struct

from legion_core.git.forges.api import Api, Pull, Remark, failing_check
from legion_core.protocol.comments import Place
from legion_core.protocol.errors import Refusal

DEVELOPER = 30  # the lowest role that may push


class _Pipeline(Struct):
    id: int
    project_id: int
    status: str = ""
    web_url: str | None = None
    yaml_errors: str | None = None


class _Request(Struct):
    state: str
    title: str = ""
    head_pipeline: _Pipeline | None = None


class _User(Struct):
    id: int
    username: str


class _Position(Struct):
    head_sha: str = ""
    old_path: str | None = None
    new_path: str | None = None
    old_line: int | None = None
    new_line: int | None = None


class _Note(Struct):
    id: int
    body: str
    author: _User
    system: bool
    resolvable: bool = False
    resolved: bool | None = None
    position: _Position | None = None


class _Discussion(Struct):
    notes: list[_Note]


class _Member(Struct):
    access_level: int


class _Job(Struct):
    id: int
    name: str
    status: str
    allow_failure: bool = False


async def read(api: Api, path: str, number: str, heard: Container[str]) -> Pull:
    project = f"projects/{quote(path, safe='')}"
    request = await api.one(_Request, f"{project}/merge_requests/{number}")
    if request.state in ("merged", "closed"):
        return Pull("merged" if request.state == "merged" else "closed")
    discussions = await api.items(_Discussion, f"{project}/merge_requests/{number}/discussions")
    notes = [note for discussion in discussions for note in discussion.notes if _is_open(note)]
    notes = [note for note in notes if f"note {note.id}" not in heard]
    writers = {user for user in {note.author.id for note in notes} if await _may_push(api, project, user)}
    remarks = [_remark(note) for note in notes if note.author.id in writers]
    checks = await _checks(api, request.head_pipeline, heard) if request.head_pipeline else []
    return Pull("open", remarks + checks, len(notes) - len(remarks), request.title)


def _is_open(note: _Note) -> bool:
    return note.resolvable and not note.resolved and not note.system


async def _may_push(api: Api, project: str, user: int) -> bool:
    try:
        return (await api.one(_Member, f"{project}/members/all/{user}")).access_level >= DEVELOPER
    except Refusal as refusal:
        if refusal.code != "NOT_FOUND":
            raise
        return False


def _remark(note: _Note) -> Remark:
    at = note.position or _Position()
    place = None
    if at.old_path and at.old_line and not at.new_line:
        place = Place(at.old_path, at.old_line, at.old_line, is_removed=True)
    elif at.new_path:
        place = Place(at.new_path, at.new_line or 0, at.new_line or 0)
    return Remark(f"note {note.id}", note.author.username, note.body, place, at.head_sha)


async def _checks(api: Api, pipeline: _Pipeline, heard: Container[str]) -> list[Remark]:
    project = f"projects/{pipeline.project_id}"  # a fork runs its own
    jobs = await api.items(_Job, f"{project}/pipelines/{pipeline.id}/jobs")
    failed = [job for job in jobs if job.status == "failed" and not job.allow_failure]
    if pipeline.status == "failed" and not failed and (id := f"pipeline {pipeline.id}") not in heard:
        return [failing_check(id, "pipeline", pipeline.yaml_errors, pipeline.web_url)]  # or one that it set off
    new = [job for job in failed if f"job {job.id}" not in heard]
    return [failing_check(f"job {job.id}", job.name, await api.log(f"{project}/jobs/{job.id}/trace")) for job in new]
