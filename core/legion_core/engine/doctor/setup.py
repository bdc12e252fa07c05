"""Checks of what the user has configured: settings, extensions, roles' tools, permissions and the project's checks."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from legion_core.config.paths import user_dir
from legion_core.config.skills import skill_named
from legion_core.engine.doctor.findings import Section, Subject, edit
from legion_core.engine.mcp_tools import McpTools
from legion_core.protocol.commands import CheckWork
from legion_core.protocol.describe import names, plural, title_of
from legion_core.protocol.errors import Refusal
from legion_core.protocol.evidence import skips_note, some
from legion_core.system.owner import Owner
from legion_core.system.process import command_env
from legion_core.system.programs import which
from legion_core.tools.mcp.names import concerns, patterns_in
from legion_core.tools.mcp.server import Host, Server

SETTING = "subagents.legion.verify"


async def settings(subject: Subject, section: Section) -> None:
    section.say(f"Configuration: {user_dir()}")
    if subject.fault:
        section.flag(subject.fault.message, edit(subject.fault.file), fatal=subject.loaded is None)
    config = subject.config
    section.say(f"Project: {config.root}" + (f", with {config.project_dir}" if config.project_dir else ""))
    section.say(f"Session: {subject.folder.id if subject.folder else 'none yet'}")
    if config.untrusted:
        cure = "/trust in the app trusts it for good, and this for one run:"
        section.flag(f"This project is not trusted, so {config.untrusted_names} is ignored. {cure}", "legion --approve")
    if unknown := [key for key in config.unknown_keys if key.startswith("subagents.")]:
        files = [user_dir(), *filter(None, [config.project_dir])]
        fix = "\n".join(edit(file) for folder in files if (file := folder / "settings.json").exists())
        section.flag(f"These settings mean nothing to Legion, and are ignored: {', '.join(unknown)}.", fix)
    for warning in config.warnings:
        if warning not in config.notes.skips:  # those are in `files`
            section.flag(warning, edit(config.notes.files.get(warning)))


async def extensions(subject: Subject, section: Section) -> None:
    section.say(f"Pi: {which('pi') or 'not on PATH; only Pi extensions and subscription logins need it'}")
    config = subject.config
    section.say(f"Skills: {names(skill.name for skill in config.skills)}")
    section.say(f"Prompt templates: {names(template.name for template in config.templates)}")
    if not config.mcp_servers:
        section.say("MCP servers: none")
    async with _servers(subject) as servers:
        for server in servers:
            if server.problem:
                fix = edit(config.mcp_files[server.name])
                section.flag(f"The MCP server {server.name} is skipped: {server.problem}", fix)
            else:
                section.say(f"MCP server {server.name}: {plural(len(server.offers), 'tool')}")
    for role in config.roles.offered():
        if missing := [name for name in role.skills if not skill_named(config.skills, name)]:
            section.flag(f"The role {role.name} lists skills that do not exist: {names(missing)}.", edit(role.path))


@asynccontextmanager
async def _servers(subject: Subject) -> AsyncIterator[list[Server]]:
    """A session's own servers. With no session, each is started for a moment."""
    if subject.supervisor:
        yield await next(each for each in subject.supervisor.features if isinstance(each, McpTools)).servers()
        return
    config = subject.config
    owner = Owner()
    env = command_env(config.secret_names, config.secret_values, config.settings.subagents.legion.pass_env)
    host = Host(str(subject.cwd), env, config.secrets, owner, warn=lambda text: None)
    servers = [Server(name, written, host) for name, written in config.mcp_servers.items()]
    try:
        await asyncio.gather(*(server.ready() for server in servers))
        yield servers
    finally:
        await asyncio.gather(*(server.close() for server in servers))
        await owner.close()


async def tools(subject: Subject, section: Section) -> None:
    section.say(f"Search: {which('rg') or 'git grep; ripgrep would be faster'}")
    config = subject.config
    roles = config.roles.offered()
    sources = ", ".join(f"{number} {source}" for source, number in Counter(role.source for role in roles).items())
    section.say(f"Roles: {sources or 'none'}" + (f", in the team {config.team}" if config.team else ""))
    for role in roles:
        if unknown := [name for name in role.dropped_tools if name not in role.restricted_tools]:
            cure = "Take them out, or list the Pi extension that provides them under `extensions`."
            section.flag(f"The role {role.name} loses unknown tools: {names(unknown)}. {cure}", edit(role.path))
        if role.restricted_tools:
            cure = "List the plain tool; `acceptanceRole: read-only` keeps its shell from writing."
            text = f"The role {role.name} gets nothing from {names(role.restricted_tools)}. {cure}"
            section.flag(text, edit(role.path))
        for entry in role.other_tools:
            if (wanted := patterns_in([entry])) and not any(concerns(wanted, name) for name in config.mcp_servers):
                text = f"The role {role.name} lists {entry}, but no such MCP server is configured."
                section.flag(text, edit(user_dir() / "mcp.json"))


async def permissions(subject: Subject, section: Section) -> None:
    """The rules and hooks that are in force. Those that cannot be read are among the settings' warnings."""
    config = subject.config
    rules = [rule for rule in config.rules if not rule.problem]
    for source, effect in dict.fromkeys((rule.source, rule.effect) for rule in rules):
        texts = [rule.text for rule in rules if (rule.source, rule.effect) == (source, effect)]
        section.say(f"{effect.title()}, from {source}: {', '.join(texts)}")
    if not rules:
        section.say("Rules: none. Local git and commands outside the sandbox ask first")
    for hook in config.hooks.usable:
        event = f"{hook.event} on {hook.matcher}" if hook.matcher else hook.event
        section.say(f"Hook for {event}, from {hook.source}, with {hook.seconds:g} s: {title_of(hook.command)}")
    if not config.hooks.usable:
        section.say("Hooks: none")
    for unsupported in config.hooks.unsupported:
        section.say(f"Not run: {unsupported}")
    if config.untrusted:
        section.say("The project's allow rules and hooks wait for your trust; its deny and ask rules are in force")
    for rule in rules:
        if rule.effect == "allow" and rule.kind is None and "bash" in rule.tools:
            section.flag(f"{rule.source} allows {rule.text}, so any command may leave the sandbox unasked.")


async def checks(subject: Subject, section: Section) -> None:
    chosen = subject.config.settings.subagents.legion.verify
    if not subject.check_alone:  # a model's `diagnose` must not wait for a test suite
        section.say("/check runs the project's checks, and so does `legion doctor checks`.")
        return
    try:
        report = await subject.check_alone(subject.cwd, subject.approve, CheckWork(grade=False))
    except Refusal as refusal:
        section.say(f"Not run: {refusal.message}")  # another section has the cause as an issue
        return
    if not report.checks:
        why = f"{SETTING} is empty" if chosen == () else f"none were found. {SETTING} sets them"
        section.say(f"The project has no checks: {why}.")
    for check in report.checks:
        if check.state == "passed":
            section.say(f"Passes in a workspace: {check.command} ({check.summary}; {check.seconds:.1f} s)")
        else:
            why = check.fault or check.summary
            section.flag(f"`{check.command}` does not pass in a workspace: {why}. To see its output:", "legion check")
    if note := skips_note(report.checks):
        section.say(note)
    if report.already_failing:
        section.flag(f"These tests fail, and will blame no merge request: {some(report.already_failing)}")
