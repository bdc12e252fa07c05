"""A pull request, by its address."""

import re
from collections.abc import Container
from urllib.parse import quote

from legion_core.git.forges import github, gitlab
from legion_core.git.forges.api import Api, Pull
from legion_core.git.program import Git
from legion_core.protocol.errors import Refusal

_ADDRESS = re.compile(r"https?://(?P<host>[^/]+)/(?P<path>.+?)(?:/-)?/(?P<kind>pull|merge_requests)/(?P<number>\d+)")


async def read_pull(git: Git, url: str, heard: Container[str]) -> Pull:
    """`heard` holds the ids of the remarks to leave out."""
    api, found = _locate(git, url)
    read = github.read if found["kind"] == "pull" else gitlab.read
    return await read(api, found["path"], found["number"], heard)


async def retarget(git: Git, url: str, branch: str) -> None:
    """A forge does this itself only if the merged branch beneath is deleted."""
    api, found = _locate(git, url)
    if found["kind"] == "pull":
        await api.text(f"repos/{found['path']}/pulls/{found['number']}", "--method=PATCH", f"--raw-field=base={branch}")
    else:
        path = f"projects/{quote(found['path'], safe='')}/merge_requests/{found['number']}"
        await api.text(path, "--method=PUT", f"--raw-field=target_branch={branch}")


def _locate(git: Git, url: str) -> tuple[Api, re.Match[str]]:
    if not (found := _ADDRESS.fullmatch(url)):
        raise Refusal("SYNC_FAILED", f"{url} is no pull request of GitHub's or GitLab's.")
    host = found["host"].partition(":")[0]  # neither program takes a port here
    return Api(git, "gh" if found["kind"] == "pull" else "glab", host), found
