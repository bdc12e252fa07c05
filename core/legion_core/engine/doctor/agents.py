"""Checks of the other places where agents work: Pi, other vendors' agents, and the cluster's machines."""

from legion_core.backends import pi_setup
from legion_core.backends.channel import Lost
from legion_core.cluster.connection import SURVEY, Connection, has_token, mismatch
from legion_core.config.guests import KNOWN
from legion_core.engine.doctor.findings import Section, Subject, edit
from legion_core.protocol.describe import names, plural
from legion_core.protocol.errors import Refusal
from legion_core.system.owner import Owner
from legion_core.system.process import command_env
from legion_core.system.programs import which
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
    if not (program := which("pi")):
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


async def cluster(subject: Subject, section: Section) -> None:
    settings = subject.config.settings.subagents
    if settings.cluster.address:
        await check_cluster(settings.cluster.address, section, wants_sandbox=settings.legion.sandbox == "on")
        return
    section.say("None is configured.")
    if remote := [role.name for role in subject.config.roles.offered() if role.spawn_mode == "cluster"]:
        text = f"These roles need a cluster, and cannot be launched: {names(remote)}."
        section.suggest(text, "subagents.cluster.address", "HEAD:6379")


async def check_cluster(address: str, section: Section, *, wants_sandbox: bool) -> None:
    owner = Owner()
    connection = Connection(owner, address)
    try:
        hosts = (await connection.query(SURVEY)).hosts
    except Refusal as refusal:
        return section.flag(refusal.message)
    except Lost as lost:
        return section.flag(f"The cluster at {address} stopped answering: {lost}")
    finally:
        await connection.close()
        await owner.close()
    here = connection.here
    section.say(f"The cluster at {address} answers, and has this Python ({here.python}) and Ray ({here.ray}).")
    if not hosts:
        auth = "RAY_AUTH_MODE=token " if has_token() else ""
        join = f"{auth}ray start --address={address} --disable-usage-stats"
        section.flag(f"It has no CPU, so agents would wait. On a worker, run: {join}")
    for host in sorted(hosts, key=lambda host: host.name):
        if not host.legion:
            section.flag(f"{host.name} did not answer.")
        elif why := mismatch(here, host):
            section.flag(why)
        elif wants_sandbox and host.sandbox_problem:
            section.flag(f"On {host.name}, {host.sandbox_problem}")
        else:
            section.say(f"{host.name} has {plural(int(host.cpus), 'CPU')} and Legion {host.legion}.")
    return None
