"""Checks that the cluster answers, and that each of its machines can take an agent."""

from legion_core.backends.channel import Lost
from legion_core.cluster.connection import SURVEY, Connection, has_token, mismatch
from legion_core.engine.doctor.findings import Section, Subject
from legion_core.protocol.describe import names, plural
from legion_core.protocol.errors import Refusal
from legion_core.system.owner import Owner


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
