"""`legion try`: the user's shell in a ready copy of a merge request, which is gone when they leave."""

import asyncio
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path, PurePath
from tempfile import TemporaryFile

from msgspec.structs import replace

from legion_core.git import reading, reverting
from legion_core.git.repository import Commit
from legion_core.git.worktree import Worktree
from legion_core.merging import keepsakes
from legion_core.merging.jobs import Jobs
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import MergeRequest
from legion_core.system import packing
from legion_core.system.process import attended, bash
from legion_core.system.spawn import own_python
from legion_core.system.tags import tagged
from legion_core.workspace.dependencies.install import install_commands
from legion_core.workspace.view import Purpose
from legion_core.workspace.visit import PASSED_ON, Visit
from legion_core.workspace.workspace import Workspace

Tell = Callable[[str], None]
_MARK = """
_legion_mark() {
    local code=$? mark="(try ${LEGION_TRY#root.}) "
    [[ $PS1 == *"$mark"* ]] || PS1=$mark$PS1
    return $code
}
"""
_BASH = f"""
[ -f ~/.bashrc ] && . ~/.bashrc
{_MARK}
PROMPT_COMMAND+=$'\\n_legion_mark'
"""
_ZSH = f"""
ZDOTDIR=$LEGION_ZDOTDIR
[ -f $ZDOTDIR/.zshenv ] && . $ZDOTDIR/.zshenv
{_MARK}
_legion_mark_last() {{ _legion_mark; precmd_functions=(${{precmd_functions:#_legion_mark_last}} _legion_mark_last) }}
precmd_functions+=(_legion_mark_last)
"""
_FISH = """
functions --copy fish_prompt _legion_prompt
function fish_prompt
    set -l own (_legion_prompt | string collect)
    printf '(try %s) %s' (string replace root. '' $LEGION_TRY) "$own"
end
"""


async def try_out(jobs: Jobs, mr: MergeRequest, argv: list[str], greet: Tell, tell: Tell) -> int:
    """`jobs` are those of an engine that does nothing else. `tell` gets what will still matter afterwards."""
    repository = await jobs.repository()
    commit = await repository.find(mr.commit)
    if commit is None:
        raise Refusal("NOT_FOUND", f"Git no longer has the commit of {mr.id}.")
    checkout = Worktree(repository, jobs.folder / "try")
    workspace = jobs.workspaces.make(jobs.tree.root, checkout, "try", Purpose(shares_ports=True))
    async with AsyncExitStack() as stack:
        await jobs.spares.create(checkout, commit.id, clean=False)
        stack.push_async_callback(jobs.spares.remove, checkout, clean=False)
        await stack.enter_async_context(workspace.opened())
        changed = await reading.changed_paths(repository, mr.base, commit.tree)
        implied = await install_commands(workspace.dependencies, repository.top, checkout.path, changed)
        if implied or workspace.machine.settings.worktree_bootstrap:
            greet("Installing its dependencies…")
        if fault := (await jobs.checker.install(workspace, checkout, implied)).fault:
            tell(fault)
        _copy_settings(await workspace.machine.withheld(workspace.dependencies), repository.top, checkout.path)
        stack.push_async_callback(_keep_edits, checkout, commit, await checkout.snapshot(), tell)
        if not argv:
            greet(f"A copy of {mr.id} ({commit.id[:7]}), with its servers on localhost. `exit` leaves.")
            if await jobs.workspaces.seen_as(str(checkout.path), str(checkout.path)) != str(checkout.path):
                greet("It is mounted at your checkout's path, in this shell only. Your own files stay as they are.")
        return await _visit(jobs, workspace, mr, argv)


def _copy_settings(names: list[str], project: Path, checkout: Path) -> None:
    """Files such as `.env`, without which the project would not start."""
    for name in names:
        copy = checkout / name
        if copy.resolve() == copy and not copy.exists():
            with suppress(OSError):
                shutil.copy(project / name, copy)


async def _keep_edits(checkout: Worktree, commit: Commit, began: str, tell: Tell) -> None:
    file = keepsakes.new_folder(f"try-{commit.id[:7]}") / "edits.patch"
    try:
        if (tree := await checkout.snapshot()) != began:
            await reverting.save_patch(checkout.repository.drafts, began, tree, file)
            tell(f"What you changed there is not in the merge request. It is kept in {file}.")
    except Refusal:  # as for a nested repository, which no patch can hold
        tell(await keepsakes.keep(checkout.path.parent, [checkout.path.name], f"try-{commit.id[:7]}"))


async def _visit(jobs: Jobs, workspace: Workspace, mr: MergeRequest, argv: list[str]) -> int:
    view = workspace.view
    assert view
    if view.method == "none" and workspace.machine.settings.sandbox == "on":
        problem = (await workspace.machine.confinement()).problem
        cure = 'To run its code with all your rights, set subagents.legion.sandbox to "off".'
        raise Refusal("NO_SANDBOX", f"There is no sandbox, so nothing was run. {problem} {cure}")
    session = jobs.supervisor.session
    tag = jobs.supervisor.owner.tag("try")
    scope = view.scope(tag, view.folder / os.path.relpath(session.cwd, session.project), install=False)
    env = tagged(attended(scope.shell.env), tag) | {"LEGION_TRY": mr.id}
    if venv := _project_venv(workspace, env):
        env |= {"VIRTUAL_ENV": venv, "PATH": f"{venv}/bin{os.pathsep}{env.get('PATH', os.defpath)}"}
    scope = replace(scope, niceness=0, shell=replace(scope.shell, env=env, secrets=set()))
    if len(argv) == 1:  # it may be a whole line, as for ssh
        argv = [bash(), "-c", *argv]
    with TemporaryFile() as orders:
        orders.write(packing.pack(Visit(scope, argv or marked(os.environ.get("SHELL") or bash()))))
        orders.seek(0)
        program, own_env = own_python("legion_core.workspace.visit", str(orders.fileno()))
        signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
        try:
            process = subprocess.Popen(program, env=own_env, pass_fds=(orders.fileno(),))
            _leave_signals_to(process)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
    try:
        async with view.command():
            code = await asyncio.to_thread(process.wait)
            return code if code >= 0 else 128 - code
    finally:
        await jobs.supervisor.owner.sweep("try")


def _project_venv(workspace: Workspace, env: dict[str, str]) -> str:
    """The one at the project's top, as the copy has it. Empty if the user has one of the project's active already."""
    dependencies = workspace.dependencies
    own = [each for each in dependencies.environments if each.dedicated]
    own.sort(key=lambda each: os.path.basename(each.prefix) not in (".venv", "venv"))
    venv = next((each for each in own if each.kind == "venv" and each.home == "."), None)
    if venv is None or any(each.prefix == dependencies.activated for each in own):
        return ""
    view = workspace.view
    assert view
    return env.get(venv.variable, venv.prefix) if venv.variable else view.place(view.folder / venv.prefix)


def _leave_signals_to(process: "subprocess.Popen[bytes]") -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGQUIT):  # the terminal sends these to it too
        loop.add_signal_handler(number, lambda: None)
    for number in (signal.SIGTERM, signal.SIGHUP):  # an interactive shell ignores TERM
        loop.add_signal_handler(number, process.send_signal, signal.SIGHUP)


def marked(shell: str) -> list[str]:
    """The user's shell with `(try NAME)` before its prompt, so that a copy is never taken for their checkout.

    Their start-up files set the prompt, some anew for every line, so the mark is put on after those have run.
    Any file that it needs is written where it runs, which may be a sandbox.
    """
    program = shlex.quote(shell)
    match PurePath(shell).name:
        case "fish":
            return [shell, "--init-command", _FISH]
        case "bash":
            script = f'rc=$(mktemp) && printf %s {shlex.quote(_BASH)} > "$rc" && exec {program} --rcfile "$rc"'
        case "zsh":
            script = f'rc=$(mktemp -d) && printf %s {shlex.quote(_ZSH)} > "$rc/.zshenv"'
            script += f" && LEGION_ZDOTDIR=${{ZDOTDIR:-$HOME}} ZDOTDIR=$rc exec {program}"
        case _:
            script = f'PS1="(try ${{LEGION_TRY#root.}}) $ " exec {program}'
    return [bash(), "-c", script]
