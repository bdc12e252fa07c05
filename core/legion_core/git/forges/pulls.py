"""A pull request, by its address."""

import re
from collections.abc import Callable, Container
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from legion_core.git.forges import github, gitlab
from legion_core.git.forges.api import Api, Pull
from legion_core.git.program import Git
from legion_core.protocol.errors import Refusal

LONGEST_POST = 30_000  # characters, which fit one argument of a program
_ADDRESS = re.compile(r"https?://(?P<host>[^/]+)/(?P<path>.+?)(?:/-)?/(?P<kind>pull|merge_requests)/(?P<number>\d+)")


async def read_pull(git: Git, url: str, heard: Container[str]) -> Pull:
    """`heard` holds the ids of the remarks to leave out."""
    api, found = _locate(git, url)
    read = github.read if found["kind"] == "pull" else gitlab.read
    pull = await read(api, found["path"], found["number"], heard)
    return replace(pull, remarks=[replace(remark, pull=url) for remark in pull.remarks])


async def retarget(git: Git, url: str, branch: str) -> None:
    """A forge does this itself only if the merged branch beneath is deleted."""
    api, found = _locate(git, url)
    await _change(api, found, {"base" if found["kind"] == "pull" else "target_branch": branch})


class _Posted(Struct):
    id: int


async def post(git: Git, url: str, text: str) -> str:
    """A comment on the whole pull request. Returns the id by which it could come back as a remark."""
    api, found = _locate(git, url)
    on_github = f"repos/{found['path']}/issues/{found['number']}/comments"
    path = on_github if found["kind"] == "pull" else f"{_path(found)}/notes"
    body = text.replace("\0", "")[:LONGEST_POST]
    return f"note {(await api.one(_Posted, path, '--method=POST', f'--raw-field=body={body}')).id}"


class _Words(Struct):
    title: str
    body: str | None = None  # GitHub's name for it
    description: str | None = None  # GitLab's


async def rewrite(git: Git, url: str, change: Callable[[str], str]) -> None:
    """`change` is given its title and description, as one commit message, and returns them."""
    api, found = _locate(git, url)
    words = await api.one(_Words, _path(found))
    old = f"{words.title}\n\n{words.body or words.description or ''}".replace("\r\n", "\n").strip()
    if (new := change(old).replace("\0", "")) != old:
        title, _, body = new.partition("\n")
        await _change(api, found, {"title": title, "body" if found["kind"] == "pull" else "description": body.strip()})


async def _change(api: Api, found: re.Match[str], fields: dict[str, str]) -> None:
    method = "--method=PATCH" if found["kind"] == "pull" else "--method=PUT"
    await api.text(_path(found), method, *(f"--raw-field={name}={value}" for name, value in fields.items()))


def _path(found: re.Match[str]) -> str:
    if found["kind"] == "pull":
        return f"repos/{found['path']}/pulls/{found['number']}"
    return f"projects/{quote(found['path'], safe='')}/merge_requests/{found['number']}"


def _locate(git: Git, url: str) -> tuple[Api, re.Match[str]]:
    if not (found := _ADDRESS.fullmatch(url)):
        raise Refusal("SYNC_FAILED", f"{url} is no pull request of GitHub's or GitLab's.")
    host = found["host"].partition(":")[0]  # neither program takes a port here
    return Api(git, "gh" if found["kind"] == "pull" else "glab", host), found
