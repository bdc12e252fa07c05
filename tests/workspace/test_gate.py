import asyncio
import os
import shutil
import signal
import socket
from base64 import b64encode
from contextlib import suppress

import psutil
import pytest

from legion_core.workspace.network import addresses, streams
from legion_core.workspace.network import gate as gate_module
from legion_core.workspace.network.addresses import local_ports, parse_entry
from legion_core.workspace.network.gate import Gate
from legion_core.workspace.network.logins import registry_logins
from legion_core.workspace.network.registries import find_registries
from legion_core.workspace.network.variables import proxy_env

pytestmark = pytest.mark.filterwarnings('ignore:Overriding the "event_loop_policy"')


class Network:
    """Gates and servers on loopback, and a DNS in which only `names` exist."""

    def __init__(self):
        self.names = {}
        self.looked_up = []
        self.asked = []
        self.answer = False
        self.heard = []
        self.open = []

    async def resolve(self, host):
        self.looked_up.append(host)
        if host == "localhost":
            return ["127.0.0.1", "::1"]
        if host not in self.names:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [self.names[host]]

    async def ask(self, host):
        self.asked.append(host)
        return self.answer

    async def start_gate(self, allowed=(), env=None):
        self.gate = Gate(allowed, env or {}, self.ask)
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        await self.gate.serve(listener)

    async def server(self, handle, host="127.0.0.1"):
        async def attend(reader, writer):
            with suppress(OSError, EOFError):
                await handle(reader, writer)
            writer.close()

        server = await asyncio.start_server(attend, host, 0)
        self.open.append(server)
        return server.sockets[0].getsockname()[1]

    async def record(self, reader, writer):
        """Answers as if it kept connections alive, and records all that it is sent."""
        head = await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 0\r\n\r\n")
        self.heard.append((head + await reader.read()).decode())

    async def not_found(self, reader, writer):
        self.heard.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")

    async def send(self, text, port=None):
        reader, writer = await asyncio.open_connection("127.0.0.1", port or self.port)
        writer.write(text.encode())
        writer.write_eof()
        answer = await reader.read()
        writer.close()
        return answer.decode()

    async def connect(self, target, data=""):
        return await self.send(f"CONNECT {target} HTTP/1.1\r\n\r\n{data}")


async def shout(reader, writer):
    writer.write((await reader.read()).upper())


@pytest.fixture
async def net(monkeypatch):
    net = Network()
    monkeypatch.setattr(gate_module, "resolve", net.resolve)
    monkeypatch.setattr(addresses, "resolve", net.resolve)
    faults = []
    asyncio.get_running_loop().set_exception_handler(lambda _, fault: faults.append(fault))
    yield net
    await net.gate.close()
    for server in net.open:
        server.close()
    assert not faults


@pytest.fixture
def far(net, monkeypatch):
    """Lets a server on loopback stand for `far.test`."""
    net.names["far.test"] = "127.0.0.1"
    monkeypatch.setattr(gate_module, "any_own", lambda addresses: False)
    monkeypatch.setattr(addresses, "any_own", lambda addresses: False)


@pytest.mark.parametrize(
    "written,meant",
    [
        (" Example.TEST. ", "example.test"),
        ("https://me:pw@example.test:8443/simple?from=http://other.test", "example.test:8443"),
        ("https://*.example.test/", "*.example.test"),
        (".example.test", "*.example.test"),
        ("bücher.test", "xn--bcher-kva.test"),
        ("127.0.0.1:5432", "localhost:5432"),
        ("http://[::1]/", "localhost:80"),
        ("2001:db8::1", "[2001:db8::1]"),
        ("localhost", "None"),
        ("*", "None"),
        ("example.test:http", "None"),
        ("", "None"),
    ],
)
def test_entries_are_forgiven(written, meant):
    assert str(parse_entry(written)) == meant


def test_local_ports():
    assert local_ports(["LOCALHOST:81", "http://127.0.0.1:80/x", "localhost:81", "far.test:82", "?"]) == [80, 81]


@pytest.mark.parametrize("entry", ["far.test", "*.test", "FAR.test.:{}"])
async def test_a_tunnel_to_a_listed_host_passes_on_a_half_close(net, far, entry):
    port = await net.server(shout)
    await net.start_gate([entry.format(port)])
    assert await net.connect(f"Far.Test.:{port}", "hello") == "HTTP/1.1 200 Connection established\r\n\r\nHELLO"
    assert net.asked == []


async def test_another_host_is_asked_about_before_it_is_looked_up(net, far):
    port = await net.server(shout)
    await net.start_gate(["far.test:1", "*.far.test", "ar.test"])
    status = (await net.connect(f"far.test:{port}")).split("\r\n")[0]
    assert status.startswith("HTTP/1.1 403 Legion's sandbox blocked far.test.")
    assert "sandboxNetwork" in status
    assert net.looked_up == []
    assert net.gate.take_refused() == ["far.test"]
    assert net.gate.take_refused() == []
    net.answer = True
    assert (await net.connect(f"far.test:{port}", "a")).endswith("A")
    assert net.asked == ["far.test", "far.test"]


@pytest.mark.parametrize(
    "host",
    ["localhost", "LocalHost.", "a.localhost", "127.1", "2130706433", "0x7f.1", "0", "[::1]", "[::ffff:127.0.0.1]",
     "[::]", "alias.test", pytest.param(socket.gethostname(), id="hostname")],
)  # fmt: skip
async def test_this_machine_is_refused_unasked_under_any_name(net, host):
    net.names["alias.test"] = "127.0.0.1"
    net.answer = True
    port = await net.server(shout)
    await net.start_gate(["alias.test", "localhost", host])
    assert f"403 Legion's sandbox blocked localhost:{port}." in await net.connect(f"{host}:{port}")
    assert net.asked == []
    assert net.gate.take_refused() == [f"localhost:{port}"]


async def test_this_machine_is_refused_at_its_network_address(net):
    await net.start_gate()
    addresses = [found for interface in psutil.net_if_addrs().values() for found in interface]
    own = [found.address for found in addresses if found.family == socket.AF_INET and found.address[:4] != "127."]
    if not own:
        pytest.skip("there is only loopback")
    port = await net.server(shout, own[0])
    assert f"blocked localhost:{port}." in await net.connect(f"{own[0]}:{port}")
    assert net.asked == []


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
async def test_a_listed_local_port_is_reached_by_proxy_and_by_forward(net, host):
    await net.start_gate()
    try:
        port = await net.server(shout, host)
    except OSError:
        pytest.skip("there is no IPv6")
    await net.gate.close()
    await net.start_gate([f"localhost:{port}"], {"https_proxy": "socks5://unused.test"})
    listener = socket.create_server(("127.0.0.1", 0))
    inside = listener.getsockname()[1]
    await net.gate.forward(listener, lambda: asyncio.open_connection(host, port))
    assert await net.send("hello", inside) == "HELLO"
    assert (await net.connect(f"localhost:{port}", "hello")).endswith("HELLO")


@pytest.mark.parametrize(
    "head",
    [
        "CONNECT \x1b[31m.test:443 HTTP/1.1",
        "CONNECT -rf:443 HTTP/1.1",
        "CONNECT $(id).test:443 HTTP/1.1",
        "CONNECT far.test:99999 HTTP/1.1",
        "CONNECT far.test HTTP/1.1",
        f"CONNECT {'a.' * 200}test:443 HTTP/1.1",
        "GET / HTTP/1.1",
        "GET https://far.test/ HTTP/1.1",
        "GET http://far.test/ HTTP/1.1\r\nA: b\n\nGET http://other.test/ HTTP/1.1",
        "PUT http://far.test/ HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
        "PUT http://far.test/ HTTP/1.1\r\nContent-Length: -1",
        "",
    ],
    ids=lambda head: head[:30],
)
async def test_a_malformed_request_is_never_asked_about(net, head):
    await net.start_gate()
    assert (await net.send(f"{head}\r\n\r\n")).startswith("HTTP/1.1 400 ")
    assert net.asked == []


async def test_headers_are_bounded(net):
    await net.start_gate()
    assert (await net.send(f"GET http://far.test/ HTTP/1.1\r\nA: {'a' * 2**20}")).startswith("HTTP/1.1 431 ")


async def test_plain_http_reaches_the_server_as_its_own_request(net, far):
    port = await net.server(net.record)
    await net.start_gate(["far.test"])
    head = f"PUT http://far.test:{port}?q HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\nContent-Length: 2"
    assert await net.send(f"{head}\r\n\r\nhi") == "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    assert net.heard == [
        f"PUT /?q HTTP/1.1\r\nHost: far.test:{port}\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi"
    ]


@pytest.mark.parametrize(
    "framing,body",
    [("A: b", ""), ("Content-Length: 2", "hi"), ("Transfer-Encoding: chunked", "2\r\nhi\r\n0\r\n\r\n")],
)
async def test_a_second_request_never_reaches_the_users_proxy(net, framing, body):
    await net.start_gate(["far.test"], {"HTTP_PROXY": f"127.0.0.1:{await net.server(net.record)}"})
    await net.send(f"PUT http://far.test/ HTTP/1.1\r\n{framing}\r\n\r\n{body}GET http://other.test/ HTTP/1.1\r\n\r\n")
    assert net.heard == [
        f"PUT http://far.test/ HTTP/1.1\r\nHost: far.test\r\n{framing}\r\nConnection: close\r\n\r\n{body}"
    ]


async def test_a_tunnel_goes_through_the_users_proxy_with_its_login(net):
    await net.start_gate(["far.test"], {"https_proxy": f"http://me:p%40ss@127.0.0.1:{await net.server(net.record)}/"})
    assert "200" in await net.connect("far.test:443", "hello")
    assert net.heard[0].startswith("CONNECT far.test:443 HTTP/1.1\r\n")
    assert net.heard[0].endswith(f"Proxy-Authorization: Basic {b64encode(b'me:p@ss').decode()}\r\n\r\nhello")


@pytest.mark.parametrize("exempt", ["*", "a.test, .test", "far.test", "10.0.0.0/8,test"])
async def test_no_proxy_is_honoured(net, far, exempt):
    await net.start_gate(["far.test"], {"ALL_PROXY": "socks5://unused.test", "NO_PROXY": exempt})
    assert (await net.connect(f"far.test:{await net.server(shout)}", "a")).endswith("A")


async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(net):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 No\r\n\r\n")

    port = await net.server(refuse)
    for proxy, words in [
        ("socks5://me:dummy@proxy.test", "socks5:// proxy in ALL_PROXY"),
        ("http://me:dummy@proxy.test:port", "can't read the proxy address in ALL_PROXY"),
        (f"http://me:dummy@127.0.0.1:{port}", f"your proxy localhost:{port}: it refused the login"),
    ]:
        await net.start_gate(["far.test"], {"ALL_PROXY": proxy})
        answer = await net.connect("far.test:443")
        await net.gate.close()
        assert words in answer
        assert "dummy" not in answer


async def test_a_host_that_is_down_is_not_called_refused(net):
    await net.start_gate(["far.test"])
    assert "502 Legion could not reach far.test:443: Name or service not known" in await net.connect("far.test:443")
    assert net.gate.take_refused() == []


async def test_a_slow_reader_holds_the_server_back_and_loses_nothing(net):
    size = 200 << 20
    stalled = asyncio.Event()

    async def flood(reader, writer):
        for _ in range(size >> 20):
            writer.write(bytes(1 << 20))
            if not stalled.is_set():
                try:
                    await asyncio.wait_for(writer.drain(), 0.2)
                except TimeoutError:
                    stalled.set()
            await writer.drain()

    port = await net.server(flood)
    await net.start_gate([f"localhost:{port}"])
    reader, writer = await asyncio.open_connection("127.0.0.1", net.port)
    writer.write(f"CONNECT localhost:{port} HTTP/1.1\r\n\r\n".encode())
    await reader.readuntil(b"\r\n\r\n")
    await asyncio.wait_for(stalled.wait(), 10)
    while data := await reader.read(1 << 20):
        size -= len(data)
    writer.close()
    assert size == 0


async def tunnel(net):
    """The client's reader and writer, and the server's writer."""
    accepted = asyncio.Queue()

    async def hold(reader, writer):
        accepted.put_nowait(writer)
        await reader.read()

    port = await net.server(hold)
    await net.start_gate([f"localhost:{port}"])
    reader, writer = await asyncio.open_connection("127.0.0.1", net.port)
    writer.write(f"CONNECT localhost:{port} HTTP/1.1\r\n\r\n".encode())
    await reader.readuntil(b"\r\n\r\n")
    return reader, writer, await accepted.get()


async def test_a_trickle_that_swells_arrives_whole_and_in_order(net):
    reader, writer, server = await tunnel(net)
    for number in range(30):
        piece = b"%d," % number * (500_000 if number == 15 else 1)
        server.write(piece)
        assert await reader.readexactly(len(piece)) == piece
    server.close()
    assert await reader.read() == b""
    writer.close()


async def test_a_reply_that_trickles_is_gathered_until_the_client_speaks(net, monkeypatch):
    monkeypatch.setattr(streams, "_SHORTEST_REST", 600)
    monkeypatch.setattr(streams, "_LONGEST_REST", 600)
    reader, writer, server = await tunnel(net)
    for _ in range(streams._TRICKLE + 1):
        server.write(b"token")
        assert await reader.read(100) == b"token"
    server.write(b"last")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(reader.read(100), 0.02)
    writer.write(b"next")
    writer.write_eof()
    assert await reader.read() == b"last"
    writer.close()


async def test_closing_ends_connections_and_their_questions(net):
    asked = asyncio.Event()

    async def ask(host):
        asked.set()
        await asyncio.Event().wait()

    net.ask = ask
    await net.start_gate()
    client = asyncio.create_task(net.connect("far.test:443"))
    await asked.wait()
    assert net.gate.undecided() == ["far.test"]
    await net.gate.close()
    assert await client == ""
    assert net.gate.undecided() == []


def test_the_users_own_options_are_kept():
    env = {"GRADLE_OPTS": "-Xmx1g -Dhttps.proxyPassword=dummy", "GIT_CONFIG_COUNT": "1", "PIP_CONFIG_FILE": os.devnull}
    added = proxy_env(env, 3128)
    assert added["GRADLE_OPTS"].startswith("-Xmx1g ")
    assert "dummy" not in added["GRADLE_OPTS"]
    assert added["GIT_CONFIG_COUNT"] == "2"
    assert added["GIT_CONFIG_KEY_1"] == "http.proxy"
    assert "PIP_PROXY" not in added


# Each tool's command and files. URL is its registry, and STALE a proxy that it can't reach from a workspace.
NPMRC = {".npmrc": "proxy=http://STALE\nhttps-proxy=http://STALE\nfetch-retries=0\nupdate-notifier=false"}
TOOLS = {
    "curl": ("curl URL", {}),
    "git": ("git ls-remote URL", {".gitconfig": "[http]\nproxy=http://STALE"}),
    "pip": ("pip download --retries 0 --disable-pip-version-check -i URL thing", {}),
    "uv": ("UV_HTTP_RETRIES=0 uv pip install --target out -i URL thing", {}),
    "poetry": (
        "POETRY_KEYRING_ENABLED=false POETRY_VIRTUALENVS_CREATE=false poetry lock",
        {
            "pyproject.toml": '[tool.poetry]\npackage-mode=false\ndependencies={thing="*"}\n'
            'source=[{name="own",url="URL"}]'
        },
    ),
    "npm": ("npm view --registry URL thing", NPMRC),
    "pnpm": ("pnpm add --registry URL thing", {**NPMRC, "package.json": "{}"}),
    "yarn": ("yarn info --registry URL thing", {}),
    "corepack": ("NODE_USE_ENV_PROXY=1 COREPACK_NPM_REGISTRY=URL corepack install -g pnpm@9", {}),
    "go": ("GOPROXY=URL GOSUMDB=off go list -m thing.test/thing@latest", {}),
    "cargo": (
        "cargo info --registry own thing",
        {".cargo/config.toml": 'http.proxy="STALE"\nnet.retry=0\nregistries.own.index="sparse+URL"'},
    ),
    "mvn": (
        "mvn -B -s settings.xml -Dmaven.repo.local=out a:thing:1:run",
        {
            "settings.xml": "<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>URL</url></mirror>"
            "</mirrors></settings>"
        },
    ),
    "gradle": (
        "GRADLE_USER_HOME=$HOME/.gradle gradle --no-daemon help",
        {
            "settings.gradle": "buildscript { repositories { maven { url = 'URL'; allowInsecureProtocol = true } }\n"
            "dependencies { classpath 'a:thing:1' } }",
        },
    ),
}


async def run_tool(net, home, command, files, url, enough=lambda: False):
    """It is ended once the test has seen `enough`, since some try again for ten seconds."""
    await net.start_gate()
    if not shutil.which(next(word for word in command.split() if "=" not in word)):
        pytest.skip(f"it is not installed: {command}")
    stale = await net.server(lambda reader, writer: asyncio.sleep(0))
    for name, text in files.items():
        (home / name).parent.mkdir(exist_ok=True, parents=True)
        (home / name).write_text(text.replace("URL", url).replace("STALE", f"127.0.0.1:{stale}"))
    env = {"HOME": str(home), "PATH": os.environ["PATH"]}
    env["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # which halve a short run's CPU
    env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    env |= registry_logins(find_registries(env, home), env, home / "logins")
    (home / ".netrc").unlink(missing_ok=True)
    env |= proxy_env(env, net.port)
    tool = await asyncio.create_subprocess_shell(
        f"{command.replace('URL', url)} >output 2>&1 </dev/null", cwd=home, env=env, start_new_session=True
    )
    while tool.returncode is None and not enough():
        await asyncio.sleep(0.02)
    with suppress(ProcessLookupError):
        os.killpg(tool.pid, signal.SIGKILL)
    await tool.wait()
    return (home / "output").read_text()


@pytest.mark.parametrize("tool", TOOLS)
async def test_a_tool_uses_the_gate(net, tmp_path, tool):
    refused = []

    def is_refused():
        refused.extend(net.gate.take_refused())
        return "registry.test" in refused

    output = await run_tool(net, tmp_path, *TOOLS[tool], "https://registry.test/", is_refused)
    assert is_refused(), output


@pytest.mark.parametrize("tool", [tool for tool in TOOLS if tool != "yarn"])  # Yarn has no exceptions to its proxy
async def test_a_tool_reaches_the_workspaces_own_loopback_directly(net, tmp_path, tool):
    url = f"http://127.0.0.1:{await net.server(net.not_found)}/"
    output = await run_tool(net, tmp_path, *TOOLS[tool], url, lambda: net.heard)
    assert net.heard, output


async def test_pips_own_proxy_is_overridden(net, tmp_path):
    files = {".config/pip/pip.conf": "[global]\nproxy = http://STALE"}
    output = await run_tool(net, tmp_path, TOOLS["pip"][0], files, "https://registry.test/")
    assert net.gate.take_refused() == ["registry.test"], output


@pytest.mark.parametrize("tool", ["pip", "uv", "poetry", "npm", "pnpm"])
async def test_a_tool_logs_in_with_the_filtered_copy(net, tmp_path, tool):
    port = await net.server(net.not_found)
    login = b64encode(b"me:dummy").decode()
    command, files = TOOLS[tool]
    files = files | {
        ".netrc": "machine 127.0.0.1 login me password dummy",
        ".npmrc": f"registry=URL\n//127.0.0.1:{port}/:_auth={login}\nupdate-notifier=false",
    }
    output = await run_tool(net, tmp_path, command, files, f"http://127.0.0.1:{port}/")
    assert f"Basic {login}" in "".join(net.heard), output
