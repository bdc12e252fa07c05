"""Pushes a commit, and opens a pull request for it."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct

from legion_core.git.program import output_of
from legion_core.git.repository import HEADS, Repository
from legion_core.protocol.errors import Refusal
from legion_core.system.process import run_program
from legion_core.system.programs import which

_TIMEOUT = 600
_ADDRESS = re.compile(r"(?:[\w+]+://(?P<host>[^/]+)/|(?P<ssh>[^/:]+):/?)(?P<path>[^/]+/.+?)(?:\.git)?/?")
_REQUEST = re.compile(r"https?://\S+/(?:pull|merge_requests)/\d+")


async def remote_of(repository: Repository, branch: str) -> str:
    """Where the user would push `branch`."""
    git = repository.git
    remotes = (await git("remote")).splitlines()
    for key in (f"branch.{branch}.pushRemote", "remote.pushDefault", f"branch.{branch}.remote"):
        if (remote := await git.ask("config", "--", key)) in remotes:
            return str(remote)
    if "origin" in remotes or len(remotes) == 1:
        return "origin" if "origin" in remotes else remotes[0]
    raise Refusal("NO_REMOTE", "There is no remote to publish to. Add one with `git remote add origin URL`.")


class Unpushed(Struct, frozen=True):
    """The commits that a push of some commit would make public."""

    subjects: dict[str, str]  # by hash, newest first
    beneath: str | None  # the newest commit before them that the remote has


async def unpushed(repository: Repository, remote: str, branch: str, commit: str, env: Mapping[str, str]) -> Unpushed:
    """What is only on some other remote, perhaps a private one, counts too, unless that is `branch`'s upstream."""
    git = repository.git
    upstreams = {remote, "upstream", await git.ask("config", "--", f"branch.{branch}.remote") or remote}
    public = [f"--remotes={name}" for name in upstreams]
    form = ("--ignore-missing", "--boundary", "--date-order", "--no-commit-header", "--format=%m%H %s")
    listing = await git("rev-list", *form, commit, "--not", *public, "--")
    if listing:  # the remote may have more than was last fetched
        address = await git("remote", "get-url", "--push", "--", remote)
        heads = (await _reach(repository, remote, env, "ls-remote", "--heads", "--", address)).splitlines()
        known = "".join(f"^{line.split()[0]}\n" for line in heads)
        listing = await git("rev-list", *form, "--stdin", commit, "--not", *public, "--", input=known)
    entries = [line.partition(" ") for line in listing.split("\n") if line]
    subjects = {name[1:]: subject for name, _, subject in entries if not name.startswith("-")}
    return Unpushed(subjects, next((name[1:] for name, _, _ in entries if name.startswith("-")), None))


async def _reach(repository: Repository, remote: str, env: Mapping[str, str], *args: str) -> str:
    done = await repository.git.attempt(*args, env=env, hooks=None, timeout=_TIMEOUT)
    if done.code:
        raise Refusal("PUBLISH_FAILED", f"The push to {remote} failed:\n{output_of(done)}")
    return done.stdout.decode(errors="replace")


async def push(
    repository: Repository, remote: str, commit: str, branch: str, earlier: Sequence[str], env: Mapping[str, str]
) -> bool:
    """With the user's hooks, since LFS uploads from `pre-push`. Returns whether the remote had the branch already.

    It replaces only one of the `earlier` commits.
    Git's own lease would not do: it is the remote-tracking branch, which any fetch moves and a shallow clone lacks.
    """
    reach = partial(_reach, repository, remote, env)
    ref = HEADS + branch
    there = ""
    if earlier:
        address = await repository.git("remote", "get-url", "--push", "--", remote)
        there = (await reach("ls-remote", "--", address, ref)).partition("\t")[0]
    if there and there not in earlier:
        cure = "Publishing again would discard that. Go on there with git, or delete that branch first."
        raise Refusal("PUBLISH_FAILED", f"Someone has pushed to {branch} on {remote}. {cure}")
    await reach("push", "--quiet", f"--force-with-lease={ref}:{there}", "--", remote, f"{commit}:{ref}")
    return bool(there)


def _place(address: str) -> tuple[str, str]:
    """The host and the `owner/name` of a remote. Both are empty for a folder."""
    found = _ADDRESS.fullmatch(address)
    return (found["host"] or found["ssh"], found["path"]) if found else ("", "")


def _attempts(program: str, host: str, fork: str, branch: str, target: str, message: str) -> list[list[str]]:
    """The arguments to try, in order, until the program names a pull request."""
    title, _, body = message.replace("\0", "").partition("\n")
    body = body.strip()
    if program == "glab":
        source = [f"--head={fork}"] if fork else []
        branches = [*source, f"--source-branch={branch}", f"--target-branch={target}"]
        return [["mr", "create", "--yes", *branches, f"--title={title}", f"--description={body}"]]
    head = f"{fork.partition('/')[0]}:{branch}" if fork else branch
    create = ["pr", "create", f"--head={head}", f"--base={target}", f"--title={title}", f"--body={body}"]
    if not fork:
        return [create]
    # `gh pr create` cannot name an organisation's fork, but the API can. It does not name a request that exists.
    pulls = ["api", "repos/{owner}/{repo}/pulls", f"--hostname={host.rpartition('@')[2].partition(':')[0]}"]
    pulls += [f"--raw-field=head={head}", f"--raw-field=base={target}"]
    new = [f"--raw-field=head_repo={fork}", f"--raw-field=title={title}", f"--raw-field=body={body}"]
    return [create, [*pulls, "--method=GET", "--jq=.[].html_url"], [*pulls, *new, "--jq=.html_url"]]


async def open_request(repository: Repository, remote: str, branch: str, target: str, message: str) -> str:
    """Returns the address of the pull request."""
    git = repository.git
    pushed = f"{branch} is pushed to {remote}, but"
    places = {name: _place(await git("remote", "get-url", "--", name)) for name in (await git("remote")).splitlines()}
    host, path = places[remote]
    # Both programs prefer `upstream` as the base, and look for the branch there unless they are told where it is.
    fork = path if any(other not in ("", path) for _, other in places.values()) else ""
    fitting = ["glab"] if "gitlab" in host else ["gh"] if "github" in host else ["gh", "glab"]
    faults = []
    for program in (name for name in fitting if which(name, path=git.env.get("PATH"))):
        for arguments in _attempts(program, host, fork, branch, target, message):
            try:
                done = await run_program([program, *arguments], cwd=git.folder, env=git.env, timeout=_TIMEOUT)
            except TimeoutError:
                raise Refusal("PUBLISH_FAILED", f"{pushed} {program} did not answer in {_TIMEOUT} s.") from None
            said = output_of(done)
            if found := _REQUEST.findall(said):  # gh fails if there is one already, and names it
                return str(found[-1])
            if said or done.code:
                faults.append(f"{program} opened no pull request:\n{said}")
    why = "\n".join(dict.fromkeys(faults)) or f"opening a pull request needs {' or '.join(fitting)} on PATH."
    raise Refusal("PUBLISH_FAILED", f"{pushed} {why}")
