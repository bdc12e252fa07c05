"""The engine's way into a cluster: it checks the address and the token, and keeps the relay running."""

import asyncio
import ipaddress
import os
import re
import socket
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from legion_core.backends.channel import Lost
from legion_core.protocol.errors import Refusal
from legion_core.system.owner import Owner
from legion_core.system.spawn import Child, own_python
from legion_core.system.tags import tagged

DIAL_SECONDS = 5
START_SECONDS = 45
TOKEN = "Copy ~/.ray/auth_token from its head to this machine, or set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH."
_FOR_RAY = re.compile(r"RAY_(AUTH_|USE_TLS|TLS_|TMPDIR|gcs_|DEFAULT_PYTHON_|ENABLE_WINDOWS_OR_OSX_)")

# What the relay can be asked for
PLACE = b"+"
SURVEY = b"?"  # the machines that have CPUs
COUNT = b"#"  # how many CPUs there are, and how many are free


class Host(Struct):
    name: str
    node: str  # Ray's id for it
    legion: str = ""  # empty if it did not answer
    python: str = ""
    ray: str = ""
    cpus: float = 0
    sandbox_problem: str = ""


class Greeting(Struct):
    hosts: list[Host] = []
    cpus: float = 0
    free: float = 0  # of those
    error: str = ""
    denied: bool = False  # the tokens differ, or only one side has one


def unavailable(address: str, why: str) -> Refusal:
    return Refusal("CLUSTER_UNAVAILABLE", f"The cluster at {address} cannot be used: {why}")


def endpoint(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address and "@" not in address:
            return parts.hostname, parts.port
    raise unavailable(address, "subagents.cluster.address must be its head's HOST:PORT, as for `ray start --address`.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def has_token() -> bool:
    """In any of the places where Ray looks."""
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token")
    with suppress(OSError):
        return bool(os.environ.get("RAY_AUTH_TOKEN", "").strip() or path.read_bytes().strip())
    return False


def mismatch(ours: Host, theirs: Host) -> str:
    """Ray itself lets no machine join whose Python or Ray differs."""
    if theirs.legion == ours.legion:
        return ""
    cure = "Install the same Legion into the Python that runs Ray there."
    return f"Legion is {theirs.legion} on {theirs.name}, and {ours.legion} here. {cure}"


class Relay:
    """One relay process."""

    def __init__(self, owner: Owner, address: str, *, token: bool) -> None:
        argv, env = own_python("legion_core.cluster.relay", address)
        env |= {name: value for name, value in os.environ.items() if _FOR_RAY.match(name)}
        env |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token" if token else "disabled"}
        env["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # or under `uv run`, Ray sends workers all of the working directory
        owner.start_warden()
        self._said = b""
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        with theirs:
            env = tagged(env, owner.tag("cluster"))
            self._child = Child(argv, cwd="/", env=env, stdin=theirs.fileno(), stdout=self._hear)

    def _hear(self, chunk: bytes) -> None:
        self._said = (self._said + chunk)[-500:]

    @property
    def alive(self) -> bool:
        try:
            return bool(self._control.recv(1, socket.MSG_PEEK))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    async def greeting(self) -> Greeting:
        try:
            async with asyncio.timeout(START_SECONDS):
                said = await asyncio.get_running_loop().sock_recv(self._control, 1 << 16)
        except TimeoutError:
            return Greeting(error=f"Ray did not connect within {START_SECONDS} s. Is that the port of a Ray head?")
        if not said:
            return Greeting(error=f"Ray ended as it started: {self._said.decode(errors='replace').strip()}")
        return msgspec.json.decode(said, type=Greeting)

    async def open(self, request: bytes) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                while True:
                    with suppress(BlockingIOError):
                        socket.send_fds(self._control, [request], [theirs.fileno()])
                        break
                    await asyncio.sleep(0.05)  # hundreds were launched at once
            return await asyncio.open_unix_connection(sock=ours, limit=1 << 20)
        except BaseException:
            ours.close()
            raise

    async def close(self) -> None:
        self._control.close()
        with suppress(TimeoutError):
            await self._child.wait(1)


class Connection:
    """The relay to one cluster, which is started when it is first needed."""

    def __init__(self, owner: Owner, address: str) -> None:
        self._owner = owner
        self.address = address
        self._relay: Relay | None = None
        self._connecting = asyncio.Lock()
        self.here = Host("", "")

    async def connect(self) -> Relay:
        """On first need, and again if the relay has ended, as it does when the head is lost."""
        async with self._connecting:
            await self._check_way()
            if self._relay is None or not self._relay.alive:
                await self.close()
                await self._start()
            assert self._relay
            return self._relay

    async def _check_way(self) -> None:
        host, port = endpoint(self.address)
        if find_spec("ray") is None:
            raise unavailable(self.address, "Ray is not installed. Install Legion with its extra `cluster`.")
        if not is_loopback(host) and not has_token():
            raise unavailable(self.address, f"any address but loopback needs Ray's token. {TOKEN}")
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(host, port), DIAL_SECONDS)
        except (OSError, UnicodeError) as error:
            why = str(error) or f"no answer within {DIAL_SECONDS} s"
            raise unavailable(self.address, f"it is unreachable ({why}). Is its head running?") from None
        writer.close()

    async def _start(self) -> None:
        """With a token, Ray also refuses a head that checks none. Only one on loopback is then tried without."""
        with_token = [True] if has_token() else []
        if is_loopback(endpoint(self.address)[0]):
            with_token.append(False)
        for token in with_token:
            relay = Relay(self._owner, self.address, token=token)
            try:
                greeting = await relay.greeting()
                if not greeting.error:
                    self._relay = relay
                    self.here = greeting.hosts[0]
                    return
            finally:
                if self._relay is not relay:
                    await relay.close()
            if not greeting.denied:
                raise unavailable(self.address, greeting.error)
        raise unavailable(self.address, f"its head must run with RAY_AUTH_MODE=token, and with the same token. {TOKEN}")

    async def place(self) -> tuple[Host, asyncio.StreamReader, asyncio.StreamWriter]:
        """Waits for a CPU. It is held until the writer is closed."""
        greeting, reader, writer = await self._ask(PLACE)
        (host,) = greeting.hosts
        if why := mismatch(self.here, host):
            writer.close()
            raise unavailable(self.address, why)
        return host, reader, writer

    async def query(self, request: bytes) -> Greeting:
        greeting, _, writer = await self._ask(request)
        writer.close()
        return greeting

    async def _ask(self, request: bytes) -> tuple[Greeting, asyncio.StreamReader, asyncio.StreamWriter]:
        try:
            reader, writer = await (await self.connect()).open(request)
            try:
                said = await reader.readline()
                greeting = msgspec.json.decode(said, type=Greeting) if said else Greeting(error="its head was lost")
                if greeting.error:
                    raise Lost(greeting.error)
            except BaseException:
                writer.close()
                raise
        except OSError as error:
            raise Lost(str(error)) from None
        return greeting, reader, writer

    async def close(self) -> None:
        relay = self._relay
        self._relay = None
        if relay:
            await relay.close()
