"""The only process that imports Ray. It joins each socket that the engine hands it to an actor, and carries bytes.

A Ray driver takes over signals, blocks while it connects, and ends its whole process when the head is lost. None of
that may happen to an engine. When this process ends, Ray ends its actors.

Its standard input is one end of a socket pair. There, and first on each socket that it is handed, it writes one line
of JSON: what it found, or an `error`. It runs as `__main__` and imports nothing of Legion, so Ray sends its code by
value, and even a host with no Legion can say so.
"""

import asyncio
import json
import logging
import os
import platform
import socket
import subprocess
import sys
import zlib
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

import psutil
import ray
from ray.exceptions import AuthenticationError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

CHUNK = 1 << 20
SURVEY_SECONDS = 20
RAYS_OWN = ("RAY_", "SPT_NOENV", "PYTHONBREAKPOINT")  # variables that it sets in a worker, its token among them


def nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call, unused-ignore]


def describe() -> dict[str, str]:
    """Installs from different commits can share a version number, so it comes with a digest of the protocol."""
    try:
        package = util.find_spec("legion_core")
        top = Path((package and package.origin) or "").parent
        protocol = b"".join((top / name).read_bytes() for name in ("cluster/wire.py", "backends/channel.py"))
        legion = f"{metadata.version('legion-tui')} ({zlib.crc32(protocol):08x})"
    except (ImportError, OSError, ValueError):
        legion = "not installed"
    node = ray.get_runtime_context().get_node_id()
    versions = {"legion": legion, "python": platform.python_version(), "ray": ray.__version__}
    return {"name": socket.gethostname(), "node": node, **versions}


def examine() -> dict[str, str]:
    host = describe()
    if host["legion"] != "not installed":
        from legion_core.workspace.confinement import probe

        found = asyncio.run(probe())
        host["sandbox_problem"] = found.problem if found.method == "none" else ""
    return host


class Slot:
    """The actor. It holds one CPU, for a process of Legion's that leaves when this one's socket closes."""

    async def start(self) -> dict[str, str]:
        host = describe()
        sockets = next(node["RayletSocketName"] for node in nodes() if node["NodeID"] == host["node"])
        hidden = [str(Path(sockets).parents[1]), os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray"]
        env = {name: value for name, value in os.environ.items() if not name.startswith(RAYS_OWN)}
        ours, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-P", "-m", "legion_core.cluster.host", *hidden]
            subprocess.Popen(argv, stdin=theirs.fileno(), cwd="/", env=env, start_new_session=True)
        self._reader, self._writer = await asyncio.open_unix_connection(sock=ours, limit=CHUNK)
        return host

    async def read(self) -> bytes:
        return await self._reader.read(CHUNK)

    async def write(self, data: bytes) -> None:
        self._writer.write(data)
        await self._writer.drain()


def reply(**found: Any) -> bytes:
    return json.dumps(found).encode() + b"\n"


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, slots: Any) -> None:
    actor = slots.remote()
    started = asyncio.ensure_future(actor.start.remote())

    async def outward() -> None:
        while data := await reader.read(CHUNK):
            await actor.write.remote(data)

    async def inward() -> None:
        try:
            writer.write(reply(hosts=[await started]))
        except RayError as error:
            writer.write(reply(error=str(error)[-1000:]))
            return
        while data := await actor.read.remote():
            writer.write(data)
            await writer.drain()

    both = [asyncio.create_task(outward()), asyncio.create_task(inward())]
    try:
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
    finally:
        ray.kill(actor)
        for task in (*both, started):
            task.cancel()
        await asyncio.gather(*both, started, return_exceptions=True)


def count_cpus() -> bytes:
    return reply(cpus=ray.cluster_resources().get("CPU", 0), free=ray.available_resources().get("CPU", 0))


async def survey() -> list[dict[str, Any]]:
    async def one(node: dict[str, Any]) -> dict[str, Any]:
        host = {"name": node["NodeManagerHostname"], "node": node["NodeID"], "cpus": node["Resources"]["CPU"]}
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        task: Any = ray.remote(examine).options(num_cpus=0, scheduling_strategy=there).remote()
        with suppress(RayError, TimeoutError):
            host |= await asyncio.wait_for(task, SURVEY_SECONDS)
        return host

    return await asyncio.gather(*(one(node) for node in nodes() if node["Resources"].get("CPU")))


async def attend(request: bytes, sock: socket.socket, slots: Any) -> None:
    """`?` asks for the hosts, `#` for the numbers of CPUs, and `+` for an actor."""
    reader, writer = await asyncio.open_unix_connection(sock=sock, limit=CHUNK)
    try:
        if request == b"?":
            writer.write(reply(hosts=await survey()))
        elif request == b"#":
            writer.write(await asyncio.to_thread(count_cpus))
        else:
            await carry(reader, writer, slots)
    finally:
        writer.close()


async def serve(engine: socket.socket) -> None:
    slots = ray.remote(num_cpus=1)(Slot)
    tasks = set()
    while True:
        request, descriptors, *_ = await asyncio.to_thread(socket.recv_fds, engine, 1, 1)
        if not descriptors:
            os._exit(0)
        tasks.add(task := asyncio.create_task(attend(request, socket.socket(fileno=descriptors[0]), slots)))
        task.add_done_callback(tasks.discard)


def connect(address: str) -> bytes:
    # Ray would look for one for a minute before it said so.
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        join = f"ray start --address={address} --num-cpus=0 --disable-usage-stats"
        return reply(error=f"this machine is not part of it. Run: RAY_AUTH_MODE={os.environ['RAY_AUTH_MODE']} {join}")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except AuthenticationError:
        return reply(error="the tokens differ", denied=True)
    except Exception as error:
        return reply(error=str(error)[-1000:])
    return reply(hosts=[describe()])


def main(address: str) -> None:
    engine = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    engine.sendall(connect(address))
    if ray.is_initialized():
        asyncio.run(serve(engine))


if __name__ == "__main__":
    main(sys.argv[1])
