"""Running a model's shell command, and running a program for Legion itself."""

import asyncio
import errno
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from msgspec import Struct

from legion_core.protocol.errors import Refusal
from legion_core.system.capture import Capture, Log
from legion_core.system.files import StrPath
from legion_core.system.masking import proxy_logins, real_secrets
from legion_core.system.programs import which
from legion_core.system.spawn import Child
from legion_core.system.tags import sibling, tagged

UPDATE_INTERVAL = 0.25
STRAGGLING = 0.03  # seconds for which a process may outlive its shell, and not count as left in the background

_UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
}
# Set when Legion is started from a git hook or alias. They would point every worktree at the user's checkout.
ONE_CHECKOUT = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")

running: dict[Child, str] = {}  # the shells that this process waits for, with their tags


class Shell(Struct):
    """Where and how one agent's commands run."""

    cwd: str
    env: dict[str, str]
    tag: str
    secrets: set[str]  # to mask; the set may grow
    spill_dir: str
    program: str | None = None  # None: bash
    prefix: str | None = None  # run before each command, in the same shell
    wrapper: tuple[str, ...] = ()  # a program that runs the shell, and its arguments


class Background(Struct):
    """What a command left running."""

    name: str  # by which the owner finds its processes
    log: str  # the file that gets their output
    group: int = 0  # their process group, as their own shell would name it


class Finished(Struct):
    code: int  # as a shell gives it: 128 plus the number of a fatal signal, and 124 after a timeout
    output: str
    timed_out: bool = False
    size: int = 0  # of all its output, in bytes
    spill: str | None = None  # the file that holds that, if `output` is cut
    wall: str = ""  # the wall of its workspace that it failed on, with the cure
    background: Background | None = None


class Completed(Struct):
    code: int
    stdout: bytes
    stderr: bytes


def command_env(secret_names: Iterable[str], secret_values: Iterable[str], pass_env: Iterable[str]) -> dict[str, str]:
    """This process's environment without provider keys, by name or by value, and with nothing that waits for a user."""
    dropped = {*secret_names, *ONE_CHECKOUT}
    passed = set(pass_env)
    logins = proxy_logins(os.environ)  # these are only masked: without them no command could reach the network
    secrets = [secret for secret in real_secrets(secret_values) if secret not in logins]
    return {
        name: value
        for name, value in os.environ.items()
        if name in passed or not (name in dropped or any(secret in value for secret in secrets))
    } | _UNATTENDED


def attended(env: Mapping[str, str]) -> dict[str, str]:
    """A command's environment, with the user's own pager and editor again."""
    own = {name: os.environ[name] for name in _UNATTENDED if name in os.environ}
    return {name: value for name, value in env.items() if name not in _UNATTENDED} | own


async def run_shell(
    command: str,
    shell: Shell,
    timeout: float | None,
    on_output: Callable[[str], None] | None = None,
    pipes: tuple[int, ...] = (),
) -> Finished:
    """Returns when the shell exits. `on_output` gets the latest of the output, a few times a second at most; and
    all of it, if the command is cancelled. It inherits the `pipes`."""
    capture = Capture(shell.secrets, shell.spill_dir)
    name = f"command-{os.urandom(4).hex()}"
    update: asyncio.TimerHandle | None = None

    def show(listener: Callable[[str], None]) -> None:
        nonlocal update
        update = None
        listener(capture.recent())

    def take(chunk: bytes) -> None:
        nonlocal update
        capture.feed(chunk)
        if on_output and update is None:
            update = asyncio.get_running_loop().call_later(UPDATE_INTERVAL, show, on_output)

    child = _start_shell(command, shell, name, take, pipes)
    running[child] = shell.tag
    timed_out = False
    try:
        code = await child.wait(timeout)
        if child.has_survivors():
            await asyncio.sleep(STRAGGLING)
    except TimeoutError:
        code = 124
        timed_out = True
    except asyncio.CancelledError:
        if on_output:
            on_output(capture.finish())
        raise
    finally:
        del running[child]
        on_output = None
        if update:
            update.cancel()
    output = capture.finish()
    finished = Finished(code if code >= 0 else 128 - code, output, timed_out, capture.total, capture.spill)
    if not timed_out and child.has_survivors():
        capture = Log(shell.secrets, shell.spill_dir)  # which `take` feeds from now on
        finished.background = Background(name, capture.begin(output), child.pid)
    return finished


async def run_program(
    argv: Sequence[StrPath],
    *,
    cwd: StrPath | None,
    env: Mapping[str, str],
    input: bytes | None = None,
    timeout: float | None = None,
) -> Completed:
    """Raises OSError if it cannot start, and TimeoutError, once it has been ended, if it takes too long."""
    argv = [which(os.fspath(argv[0]), env.get("PATH")) or argv[0], *argv[1:]]
    stdout: list[bytes] = []
    stderr: list[bytes] = []
    code = await Child(argv, cwd=cwd, env=env, stdout=stdout.append, stderr=stderr.append, stdin=input).wait(timeout)
    return Completed(code, b"".join(stdout), b"".join(stderr))


def _start_shell(command: str, shell: Shell, name: str, sink: Callable[[bytes], None], pipes: tuple[int, ...]) -> Child:
    if "\0" in command:
        raise Refusal("INVALID_PARAMS", "A command cannot hold a NUL character.")
    try:
        script = f"{shell.prefix}\n{command}" if shell.prefix else command
        argv = [*shell.wrapper, shell.program or bash(), "-c", script]
        env = tagged(tagged(shell.env, sibling(shell.tag, name)), shell.tag)
        return Child(argv, cwd=shell.cwd, env=env, stdout=sink, pass_fds=pipes, lasting=True)
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise Refusal("TOO_LARGE", "The command is too long. Write it to a file, and run that.") from None
        if not os.path.isdir(shell.cwd):
            raise Refusal("START_FAILED", f"The working directory {shell.cwd} no longer exists.") from None
        raise Refusal("START_FAILED", f"The shell could not start: {error}") from None


@cache
def bash() -> str:
    return which("bash") or "/bin/sh"
