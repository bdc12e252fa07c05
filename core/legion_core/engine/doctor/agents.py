"""Checks of the other programs that do agents' work: Pi, and other vendors' agents."""

import shutil

from legion_core.backends import pi_setup
from legion_core.config.guests import KNOWN
from legion_core.engine.doctor.findings import Section, Subject, edit
from legion_core.protocol.describe import names
from legion_core.system.process import command_env
from legion_core.system.spawn import Child

PATIENCE = 10  # seconds


async def pi(subject: Subject, section: Section) -> None:
    """That it starts, and that the extensions of the roles that run in it exist."""
    config = subject.config
    common = pi_setup.extensions_for_every_child()
    by_extensions = [role for role in config.roles.offered() if not role.spawn_mode and (role.extensions or common)]
    roles = [role for role in config.roles.offered() if role.spawn_mode == "pi" or role in by_extensions]
    if not roles:
        return
    for role in roles:
        if missing := [name for name in role.extensions if pi_setup.is_missing(name, role.path, str(config.root))]:
            section.flag(f"The role {role.name} lists extensions that do not exist: {names(missing)}.", edit(role.path))
    if missing := [name for name in common if pi_setup.is_missing(name, "", str(config.root))]:
        variable = pi_setup.FOR_EVERY_CHILD
        section.flag(f"{variable} lists extensions that do not exist: {names(missing)}.", f"unset {variable}")
    who = names(role.name for role in roles)
    if not (program := shutil.which("pi")):
        section.flag(f"These roles run in Pi, and `pi` is not on PATH: {who}.", pi_setup.INSTALL_PI)
    elif version := await _version(program, command_env(config.secret_names, config.secret_values, ())):
        section.say(f"Pi {version} runs these roles: {who}")
    else:
        text = f"These roles run in Pi, which does not start: {who}. It {pi_setup.NEEDS_NODE}."
        section.flag(text, "node --version; pi --version")


async def _version(program: str, env: dict[str, str]) -> str:
    said = bytearray()
    try:
        code = await Child([program, "--version"], cwd="/", env=env, stdout=said.extend).wait(PATIENCE)
    except OSError:  # a time-out too
        return ""
    return "" if code else said.decode(errors="replace").strip().rpartition("\n")[2]


async def guests(subject: Subject, section: Section) -> None:
    """Which are installed, and how to add the rest. None is started, and no login is read."""
    for guest in KNOWN:
        if guest.is_installed:
            section.say(f"{guest.title} is installed: the role {guest.name}, or `legion --agent {guest.name}`")
        else:
            section.say(f"To add {guest.title}: {guest.install}")
