"""Runs the `git` program, so that nothing in an agent's files can make it run anything else."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import cache, wraps
from pathlib import Path
from typing import Any, BinaryIO, ParamSpec, TypeVar

from legion_core.protocol.errors import Refusal
from legion_core.system.process import ONE_CHECKOUT, Completed
from legion_core.system.programs import which
from legion_core.system.spawn import Child

P = ParamSpec("P")
T = TypeVar("T")
MINIMUM = (2, 38)  # for `merge-tree --write-tree`
_TO_FINISH = 0.5  # seconds
LEGION = {
    "GIT_AUTHOR_NAME": "Legion",
    "GIT_AUTHOR_EMAIL": "legion@localhost",
    "GIT_COMMITTER_NAME": "Legion",
    "GIT_COMMITTER_EMAIL": "legion@localhost",
}
_QUIET = (
    "core.fsmonitor=false",
    "core.ignoreStat=false",  # or git would see no edit, and the worktree would be deleted as unchanged
    "core.quotePath=false",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "reftable.lockTimeout=10000",  # all branches share one lock, and git gives up on it after 0.1 s
)


class GitError(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__("GIT_FAILED", message)


def naming_disk_faults(work: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """A full disk or a missing permission is the user's to put right, so it is a refusal and not a bug."""

    @wraps(work)
    async def named(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await work(*args, **kwargs)
        except OSError as error:
            raise GitError(f"A file could not be read or written: {error}") from None

    return named


def output_of(done: Completed) -> str:
    return (done.stdout + done.stderr).decode(errors="replace").strip()


@cache
def git_program(path: str | None) -> str:
    return which("git", path=path) or "git"


async def _wait(child: Child, timeout: float | None) -> int:
    """Cancelled, git is given a moment to end by itself: a signal at the wrong instant leaves its lock file behind."""
    waiting = asyncio.create_task(child.wait(timeout))
    try:
        return await asyncio.shield(waiting)
    except asyncio.CancelledError:
        try:
            await asyncio.wait([waiting], timeout=_TO_FINISH)
        finally:
            waiting.cancel()
            await asyncio.gather(waiting, return_exceptions=True)
        raise


class Git:
    """Git in one folder. With `git_dir`, it never reads that folder's `.git` file, which an agent can replace."""

    def __init__(self, folder: Path, env: Mapping[str, str], git_dir: Path | None = None) -> None:
        self.folder = folder
        self.git_dir = git_dir
        self.env = {name: value for name, value in env.items() if name not in ONE_CHECKOUT}
        self.env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}

    def at(self, folder: Path, git_dir: Path | None = None) -> "Git":
        return Git(folder, self.env, git_dir)

    def using(self, env: Mapping[str, str]) -> "Git":
        return Git(self.folder, env, self.git_dir)

    async def attempt(
        self,
        *args: str,
        input: str | None = None,
        env: Mapping[str, str] | None = None,
        hooks: str | None = os.devnull,
        timeout: float | None = None,
        settings: tuple[str, ...] = (),
        keep: int | None = None,
        into: BinaryIO | None = None,
    ) -> Completed:
        """`hooks` is the folder to take hooks from, or None for the one that is configured. Output past `keep` bytes
        is dropped, but for a little that shows there was more. With `into`, it all goes to that file."""
        argv = [git_program(self.env.get("PATH"))]
        stdout = bytearray()
        stderr = bytearray()
        for setting in (*_QUIET, *settings, *([] if hooks is None else [f"core.hooksPath={hooks}"])):
            argv += ["-c", setting]
        if self.git_dir:
            argv += ["-c", "core.splitIndex=false"]  # its index is copied, and must be whole
            argv += [f"--git-dir={self.git_dir}", f"--work-tree={self.folder}"]
        stdin = None if input is None else os.fsencode(input)

        def take(chunk: bytes) -> None:
            if into:
                into.write(chunk)
            elif keep is None or len(stdout) <= keep:
                stdout.extend(chunk)

        try:
            whole = {**self.env, **(env or {})}
            child = Child([*argv, *args], cwd=self.folder, env=whole, stdout=take, stderr=stderr.extend, stdin=stdin)
            return Completed(await _wait(child, timeout), bytes(stdout), bytes(stderr))
        except TimeoutError:
            raise GitError(f"git {args[0]} did not end within {timeout:g} s.") from None
        except OSError as error:
            raise GitError(f"Could not run git in {self.folder}: {error}") from None

    async def __call__(self, *args: str, input: str | None = None, env: Mapping[str, str] | None = None) -> str:
        """Its output, less the last newline. File names come back as `os` would give them."""
        done = await self.attempt(*args, input=input, env=env)
        if done.code:
            raise GitError(f"git {args[0]} failed in {self.folder}: {output_of(done)}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    async def feed(self, file: BinaryIO, *args: str) -> None:
        """With the rest of `file` as its input."""
        said = bytearray()
        argv = [git_program(self.env.get("PATH")), *args]
        child = Child(argv, cwd=self.folder, env=self.env, stdout=said.extend, stdin=file.fileno())
        if await child.wait():
            raise GitError(f"git {args[0]} failed: {said.decode(errors='replace').strip()}")

    async def ask(self, *args: str) -> str | None:
        """The output of a query, or None where git answers no."""
        done = await self.attempt(*args)
        return None if done.code else os.fsdecode(done.stdout).removesuffix("\n")
