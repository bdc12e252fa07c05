"""Pushes a commit, and opens a pull request for it."""

import re
import shutil

from legion_core.git.program import output_of
from legion_core.git.repository import HEADS, Repository
from legion_core.protocol.errors import Refusal
from legion_core.system.process import run_program

_TIMEOUT = 600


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


async def push(repository: Repository, remote: str, commit: str, branch: str, env: dict[str, str]) -> None:
    """With the user's hooks, since LFS uploads from `pre-push`. It replaces only what this clone pushed before."""
    ref = HEADS + branch
    args = ("push", "--quiet", f"--force-with-lease={ref}", "--", remote, f"{commit}:{ref}")
    done = await repository.git.attempt(*args, env=env, hooks=None, timeout=_TIMEOUT)
    if done.code:
        raise Refusal("PUBLISH_FAILED", f"The push to {remote} failed:\n{output_of(done)}")


async def open_request(repository: Repository, remote: str, branch: str, target: str, message: str) -> str:
    """Returns the address of the pull request."""
    git = repository.git
    title, _, body = message.replace("\0", "").partition("\n")
    address = await git("remote", "get-url", "--", remote)
    fitting = ["glab"] if "gitlab" in address else ["gh"] if "github" in address else ["gh", "glab"]
    program = next((name for name in fitting if shutil.which(name, path=git.env.get("PATH"))), None)
    pushed = f"{branch} is pushed to {remote}, but"
    if program is None:
        raise Refusal("PUBLISH_FAILED", f"{pushed} opening a pull request needs {' or '.join(fitting)} on PATH.")
    if program == "gh":
        args = ["pr", "create", f"--head={branch}", f"--base={target}", f"--body={body.strip()}"]
    else:
        args = ["mr", "create", "--yes", f"--source-branch={branch}", f"--target-branch={target}"]
        args.append(f"--description={body.strip()}")
    try:
        done = await run_program([program, *args, f"--title={title}"], cwd=git.folder, env=git.env, timeout=_TIMEOUT)
    except TimeoutError:
        raise Refusal("PUBLISH_FAILED", f"{pushed} {program} did not answer in {_TIMEOUT} s.") from None
    found = re.findall(r"https?://\S+/(?:pull|merge_requests)/\d+", output_of(done))
    if not found:
        raise Refusal("PUBLISH_FAILED", f"{pushed} {program} opened no pull request:\n{output_of(done)}")
    return str(found[-1])
