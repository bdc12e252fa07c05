"""Checks of the machine: launching, memory, disk, and the programs that Legion runs."""

import os
import platform
import shlex
import shutil
import sqlite3
import sys
from contextlib import suppress
from importlib.metadata import version

from legion_core.config.paths import state_dir, user_dir
from legion_core.config.secrets import Secrets
from legion_core.config.settings import LegionSettings
from legion_core.engine.doctor.findings import Section, Subject, edit
from legion_core.git.program import MINIMUM, Git
from legion_core.ledger import sessions
from legion_core.ledger.inbox import summarise
from legion_core.ledger.reader import Unwritten, reading
from legion_core.protocol.describe import plural
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.system.memory import available_mb
from legion_core.system.process import command_env
from legion_core.workspace import seccomp
from legion_core.workspace.confinement import INSTALL, probe
from legion_core.workspace.dependencies.survey import survey
from legion_core.workspace.network.addresses import parse_entry

LOW_DISK_MB = 500
LOWEST_FLOOR_MB = 128


async def spawn(subject: Subject, section: Section) -> None:
    limits = subject.config.settings.subagents.legion
    children = limits.max_children_per_node
    section.say(f"Limits: depth {limits.max_depth}, {children} children each, {limits.max_active_nodes} active")
    for key, limit, usual in (
        ("maxDepth", limits.max_depth, 4),
        ("maxChildrenPerNode", limits.max_children_per_node, 8),
        ("maxActiveNodes", limits.max_active_nodes, 30),
    ):
        if not limit:
            section.suggest(f"{key} is 0, so no child can be launched.", f"subagents.legion.{key}", usual)
    for role in subject.config.roles.offered():
        if role.kind != "pi":
            section.flag(f"The role {role.name} has `kind: {role.kind}`; only `pi` can be run.", edit(role.path))
        if role.spawn_mode == "inprocess" and role.worktree:
            section.flag(f"The role {role.name} is `inprocess`, so it cannot have a worktree.", edit(role.path))
        if role.nests and role.max_depth == 1:
            text = f"The role {role.name} can launch nobody until its `maxSubagentDepth` is 2 or more."
            section.flag(text, edit(role.path))
    await _sandbox(limits, section)


async def _sandbox(settings: LegionSettings, section: Section) -> None:
    for path in map(os.path.expanduser, settings.sandbox_writable):
        if not os.path.exists(path):
            section.flag(f"sandboxWritable names {path}, which does not exist.", f"mkdir -p {shlex.quote(path)}")
    if settings.sandbox == "off":
        section.say("Sandbox: off, so every role has an unconfined shell")
        return
    for entry in settings.sandbox_network if settings.sandbox_network != "open" else ():
        if parse_entry(entry) is None:
            forms = "example.com, *.example.com, example.com:8443 or localhost:5432"
            text = f"sandboxNetwork names {entry!r}, which can match nothing. An entry is like {forms}."
            section.flag(text, edit(user_dir() / "settings.json"))
    found = await probe()
    fix = _install("bubblewrap") if found.problem == INSTALL else ""
    if found.method == "none":
        text = f"No sandbox: read-only roles have no shell, and the others' needs your word. {found.problem}"
        section.flag(text, fix)
        return
    section.say(f"Sandbox: works, with {found.method if found.method == 'bubblewrap' else found.method.title()}")
    for lack in found.lacking():
        section.say(f"  Without mounts, {lack}")
    if found.method == "bubblewrap" and not seccomp.can_restart():
        section.say("  Before Linux 7.4, a signal can interrupt a call such as mkdir there, as on a network disk")
    if found.problem:
        section.flag(f"Shells are less confined than they could be: {found.problem}", fix)
    if settings.sandbox_network == "open":
        section.say("Network: open, so ports are shared and verifications run one at a time")


async def virtualenvs(subject: Subject, section: Section) -> None:
    config = subject.config
    if not (config.root / ".git").exists():
        return
    env = command_env(config.secret_names, config.secret_values, ())
    with suppress(Refusal):  # the runtime section says what is wrong with git
        for warning in (await survey(Git(config.root, env), env)).warnings:
            section.flag(warning)


async def memory(subject: Subject, section: Section) -> None:
    free = available_mb()
    section.say(f"Available: {free:,} MB")
    floor = subject.config.settings.subagents.legion.min_free_mem_mb
    section.say(f"Needed to start an agent's process: {floor:,} MB")
    if free < floor:
        text = "Agents with a worktree, and Pi's, cannot start. Close other programs, or lower the floor."
        section.suggest(text, "subagents.legion.minFreeMemMb", free // 2 // LOWEST_FLOOR_MB * LOWEST_FLOOR_MB)


def storage(subject: Subject, section: Section) -> None:
    state = state_dir()
    nearest = next(folder for folder in (state, *state.parents) if os.path.exists(folder))
    free = shutil.disk_usage(nearest).free >> 20
    section.say(f"State: {state}, with {free:,} MB free")
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        section.flag(f"{nearest} is not a folder that you can write.", "export LEGION_HOME=~/legion-state", fatal=True)
        return
    if free < LOW_DISK_MB:
        section.flag("The disk is nearly full, and worktrees need room.", "legion gc")
    folders = sessions.folders(subject.cwd)
    size = sum(file.stat().st_size for folder in folders if (file := folder.ledger).exists())
    section.say(f"This project: {plural(len(folders), 'session')}, whose ledgers take {size / 2**20:,.1f} MB")
    for folder in folders:
        try:
            with reading(folder.ledger):
                summary = summarise(folder)
        except Unwritten:
            continue
        except BadSetup as error:
            section.flag(f"{error} To delete that session and its work:", f"legion gc --delete {folder.id}")
            continue
        if summary and not summary.live and (summary.paused or summary.open_mrs):
            counts = ((summary.paused, "paused agent"), (summary.open_mrs, "open MR"))
            waiting = " and ".join(plural(number, noun) for number, noun in counts if number)
            section.say(f"Session {folder.id} has {waiting}: legion -r {folder.id}")


async def runtime(subject: Subject, section: Section) -> None:
    section.say(f"Legion {version('legion-tui')} on {platform.system()} {platform.release()}")
    section.say(f"Python {platform.python_version()} ({sys.executable}), SQLite {sqlite3.sqlite_version}")
    secrets = subject.loaded.secrets if subject.loaded else Secrets()
    try:
        await _git(Git(subject.cwd, command_env(secrets.names, secrets.values, ())), section)
    except Refusal as refusal:
        section.flag(f"Worktrees and merge requests need git. {refusal.message}", _install("git"))


async def _git(git: Git, section: Section) -> None:
    section.say(installed := await git("version"))
    if tuple(int(number) for number in installed.split()[2].split(".")[:2]) < MINIMUM:
        section.flag(f"Worktrees and merge requests need git {MINIMUM[0]}.{MINIMUM[1]} or newer.", _install("git"))
    elif (found := await git.attempt("rev-parse", "--git-dir")).code:
        why = found.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
        trust = f"git config --global --add safe.directory {shlex.quote(str(git.folder))}"
        fix = trust if "dubious" in why else "git init"
        section.flag(f"Worktrees and merge requests need a repository: {why}", fix)
    elif not await git.ask("rev-parse", "--verify", "--quiet", "HEAD"):
        section.flag("The repository has no commit to cut a worktree from.", 'git add -A && git commit -m "Begin"')
    elif not await git.ask("var", "GIT_COMMITTER_IDENT"):
        fix = 'git config --global user.name "Your Name"\ngit config --global user.email you@example.com'
        section.flag("Git does not know who you are, so merges into your branch are committed as Legion.", fix)


def _install(package: str) -> str:
    return f"brew install {package}" if sys.platform == "darwin" else f"sudo apt install {package}"
