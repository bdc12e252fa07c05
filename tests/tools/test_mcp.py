import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import urllib.request
import webbrowser
from pathlib import Path

import pytest

from legion_core.agent.history import INTERRUPTED
from legion_core.config.mcp import McpServer
from legion_core.protocol.commands import Prompt, Reload
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.tools.mcp import server as mcp_server
from legion_core.tools.mcp.names import concerns, is_hidden, names_for, patterns_in, selects
from tests.support.model import call, launch, say, verdict
from tests.support.project import KEY, eventually
from tests.system.support import until

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def configure(project, **servers):
    project.write(project.user / "mcp.json", {"mcpServers": servers})


def stdio(project, **more):
    env = {"NOTES": str(project.folder / "notes"), "SERVICE_TOKEN": "!echo hush-hush-hush"}
    return {"command": sys.executable, "args": ["-P", SERVER], "env": env} | more


def plain(project, **more):
    return stdio(project, args=["-IS", str(Path(__file__).with_name("plain_mcp_server.py"))], **more)


def notes(project):
    path = project.folder / "notes"
    return path.read_text().splitlines() if path.exists() else []


def mcp_tools(turn):
    return [name for name in turn.tools if name.startswith("mcp__")]


def warnings_of(engine):
    heard = []
    engine.supervisor.ledger.subscribers.append(
        lambda events: heard.extend(e.text for e in events if type(e) is Notice)
    )
    return heard


async def ask(engine, text):
    await engine.handle(Prompt(text))
    await engine.until_quiet()


@pytest.mark.parametrize(
    "entry", ["mcp", "mcp__*", "mcp__my-docs", "mcp__my_docs__*", "MCP__My-Docs__get-page", "mcp:my-docs/get_*"]
)
def test_the_ways_to_list_a_tool(entry):
    patterns = patterns_in(["read", "mcpish", entry])
    assert len(patterns) == 1
    assert concerns(patterns, "my-docs")
    assert selects(patterns, names_for("my-docs", ["get-page"])["get-page"])
    assert concerns(patterns, "my") == selects(patterns, "mcp__my__get_page") == (entry in ("mcp", "mcp__*"))


def test_names_are_short_plain_and_distinct():
    names = names_for("docs", ["a.b", "a-b", "naïve", "x" * 80, "x" * 81]).values()
    assert len(set(names)) == 5
    assert all(re.fullmatch(r"(?a)\w{1,64}", name) for name in names)


def test_an_exact_name_beats_a_pattern_and_a_pattern_beats_the_server():
    server = McpServer(exposure="hidden", tool_exposure={"get_*": "direct", "get_key": "hidden"})
    assert [is_hidden(server, tool) for tool in ("get_page", "get_key", "delete")] == [False, True, True]


async def test_one_server_serves_the_tree_and_a_child_has_what_its_card_lists(project, model):
    configure(project, sample=stdio(project, toolExposure={"token": "hidden"}))
    project.role("adder", "tools: read, mcp__sample__add")
    project.role("watcher", "tools: read\nallowNestedSubagents: true\nmaxSubagentDepth: 2")
    project.role("writer", "tools: write, mcp:sample\nexcludeTools: mcp__sample__read_*")
    model.part("adder", [call("mcp__sample__add", a=2, b=3), verdict()])
    model.part("watcher", [launch("writer", model.part("writer", [verdict()])), verdict()])
    turn = await project.play(
        [
            call("mcp__sample__environment") + call("mcp__sample__roots"),
            call("mcp__sample__flood"),
            call("mcp__sample__add", a="two"),
            call("mcp__sample__read_resource") + call("mcp__sample__read_resource", uri="notes://today"),
            launch("adder", "<<adder>>") + launch("watcher", "<<watcher>>"),
            call("mcp__sample__picture"),
            say("done"),
        ]
    )
    _, environment, flood, mistaken, resources, *_ = turn.told
    assert "mcp__sample__add" in turn.tools
    assert "mcp__sample__token" not in turn.tools
    assert "Adds numbers." in turn.system
    assert "TEST_KEY" not in environment
    assert KEY not in environment
    assert "SERVICE_TOKEN=[masked key]" in environment
    assert project.repo.as_uri() in environment
    assert len(flood.splitlines()) < 2005
    assert Path(re.search(r"All of it is in (.*)\]", flood)[1]).read_text().endswith("line 49999")
    assert "valid integer" in mistaken
    assert "notes://today" in resources
    assert "Buy milk." in resources
    assert "data:image/png;base64" in str(turn.messages)
    assert mcp_tools(model.of("adder")[-1]) == ["mcp__sample__add"]
    assert model.of("adder")[-1].last == "5\n"
    assert mcp_tools(model.of("watcher")[-1]) == []
    assert mcp_tools(model.of("writer")[-1]) == ["mcp__sample__add"]  # its parent is read-only
    assert len(notes(project)) == 1
    assert not project.processes()


async def test_bad_and_slow_servers_are_named_and_skipped(project, model, monkeypatch):
    import legion_core.tools.mcp.client  # noqa: F401  # so that the wait below is not spent on importing it

    monkeypatch.setattr(mcp_server, "PATIENCE", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        configure(
            project,
            missing={"command": "no-such-program"},
            crashing={"command": "sh", "args": ["-c", "echo no licence >&2"]},
            silent={"command": "sleep", "args": ["600"]},
            unset={"command": "sh", "env": {"TOKEN": "${NOT_SET}"}},
            down={"url": f"http://127.0.0.1:{deaf.getsockname()[1]}/mcp"},
            other={"url": f"{model.url}/mcp"},
        )
        project.role("needy", "tools: mcp:missing")
        async with project.engine() as engine:
            heard = warnings_of(engine)
            await ask(engine, model.part("root", [launch("needy", model.part("needy", [verdict()])), say("done")]))
    said = {text.split()[3]: text for text in heard}
    causes = {"missing": "no-such-program", "crashing": "no licence", "silent": "not started", "unset": "NOT_SET"}
    for name, cause in (causes | {"down": "connection to 127.0.0.1:", "other": "404"}).items():
        assert cause in said[name]
    assert "lacks the tools of the MCP server missing" in model.of("root")[-1].last
    assert not project.processes()


async def test_a_server_that_dies_or_hangs_fails_one_call(project, model):
    configure(project, sample=plain(project, timeout=0.5), broken={"command": "false"})

    async def kill_then_add(turn):
        os.kill(int(notes(project)[-1].split()[1]), signal.SIGKILL)
        await asyncio.sleep(0.3)  # for the engine to see its output close, which it tells nobody
        return call("mcp__sample__add", a=1, b=1)

    steps = [call("mcp__sample__die"), call("mcp__sample__plod"), kill_then_add, call("mcp__sample__hang"), say("done")]
    _, died, plodded, added, hung = (await project.play(steps)).told
    assert died.startswith("MCP_LOST")
    assert "out of cheese" in died
    assert (plodded, added) == ("arrived\n", "2\n")
    assert hung.startswith("MCP_TIMEOUT")
    assert not project.processes()


async def test_a_reconnect_gets_a_new_token_and_leaves_one_server(project, model):
    token = project.write(project.folder / "token", "first")
    server = plain(project)
    server["env"]["SERVICE_TOKEN"] = f"!cat {token}"
    configure(project, my__notes=server)
    async with project.engine() as engine:
        await ask(engine, model.part("root", [say("hello"), call("mcp__my__notes__add", a=1, b=2), say("done")]))
        assert "anyOf" not in str(model.of("root")[0].body["tools"][-1])  # OpenAI would refuse every request
        token.write_text("second")
        state, _ = await asyncio.gather(engine.handle(Prompt("/mcp reconnect my__notes")), ask(engine, "add"))
        assert state == "my__notes: 4 tools"
        assert model.of("root")[-1].last == "3\n"
        assert [line.split()[2] for line in notes(project)] == ["first", "second"]


async def test_a_reload_in_mid_turn_changes_only_the_tools_that_it_hides(project, model):
    configure(project, sample=plain(project))
    gate, calls = threading.Event(), call("mcp__sample__add", a=1, b=2) + call("mcp__sample__die")
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [calls.once(gate), say("done")])))
        await asyncio.to_thread(model.wait_for, "root")
        configure(project, sample=plain(project, toolExposure={"die": "hidden"}))
        await engine.handle(Reload())
        gate.set()
        await engine.until_quiet()
        assert "3 tools" in await engine.handle(Prompt("/mcp"))
    added, hidden = model.of("root")[-1].last.splitlines()
    assert added == "3"
    assert "UNKNOWN_TOOL" in hidden


async def test_a_reconnect_frees_a_call_that_hangs(project, model):
    configure(project, sample=plain(project))
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [call("mcp__sample__hang"), say("done")])))
        await until(lambda: "hang" in notes(project))
        await engine.handle(Prompt("/mcp reconnect sample"))
        await engine.until_quiet()
    assert "outcome is unknown" in model.of("root")[-1].last
    assert not project.processes()


async def test_no_part_of_a_token_is_in_the_words_of_a_failure(project, model, monkeypatch):
    monkeypatch.setenv("SAVED", "hush-of-a-file\r")
    noisy, url = plain(project), f"{model.url}/mcp"
    noisy["env"]["SERVICE_TOKEN"] = noisy["env"]["LAST_WORDS"] = "hush-" * 150 + "hush"
    configure(
        project,
        noisy=noisy,
        padded={"url": url, "headers": {"Authorization": "Bearer ${SAVED}"}},
        lines={"url": url, "headers": {"Authorization": "!printf 'hush-hush-hush\\nlogin: me'"}},
        query={"url": f"{url}?key=hush-hush-hush"},
        port={"url": "http://me:hush-hush/hush@127.0.0.1:9/mcp"},
    )
    async with project.engine() as engine:
        await ask(engine, model.part("root", [call("mcp__noisy__die"), say("done")]))
        said = await engine.handle(Prompt("/mcp")) + model.of("root")[-1].last + str(engine.setup.warnings())
    assert "hush" not in said
    assert "padded: it answers 404" in said
    assert "must be one line" in said


@pytest.fixture
def web(project):
    """Starts the server, or starts it again on the same port, and gives its url."""

    def serve():
        for earlier in servers:
            earlier.kill()
            earlier.wait()
        command, env = [sys.executable, "-P", SERVER, str(listener.fileno())], {"NOTES": str(project.folder / "notes")}
        servers.append(subprocess.Popen(command, env=project.env | env, pass_fds=[listener.fileno()]))
        return f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"

    servers = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield serve


async def test_http_with_a_token_and_a_restart(project, model, web):
    url = web()
    configure(project, web={"url": url, "headers": {"Authorization": "Bearer wrong"}})
    async with project.engine() as engine:
        heard = warnings_of(engine)
        after_a_restart = lambda turn: web() and call("mcp__web__add", a=2, b=2)  # noqa: E731
        steps = [say("nothing yet"), call("mcp__web__add", a=1, b=2), after_a_restart, say("done")]
        await ask(engine, model.part("root", steps))
        assert "answers 401" in heard[0]
        configure(project, web={"url": url, "headers": {"Authorization": "!echo Bearer open-sesame"}})
        await engine.handle(Reload())
        await ask(engine, "again")
    assert model.of("root")[-1].told[2:] == ["3\n", "4\n"]


async def test_a_sign_in_lasts_is_refreshed_and_can_be_ended(project, model, web, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        back = {"callbackUrl": "http://127.0.0.1/back", "callbackPort": free.getsockname()[1]}
    url, client = web(), {"clientId": "mine", "clientSecret": "!echo hush", **back}
    configure(project, web={"url": url}, own={"url": url, "oauth": client | {"scope": "notes"}})
    async with project.engine() as engine:
        heard = warnings_of(engine)
        assert "/mcp login web" in await engine.handle(Prompt("/mcp"))
        opened = threading.Event()
        monkeypatch.setenv("BROWSER", "true")
        monkeypatch.setattr(webbrowser, "open", lambda address: opened.set())  # and the user closes the page
        abandoned = asyncio.create_task(engine.handle(Prompt("/mcp login own")))
        await asyncio.to_thread(opened.wait)
        monkeypatch.setattr(webbrowser, "open", lambda address: urllib.request.urlopen(address).close())
        for name in ("own", "web"):
            assert re.fullmatch(rf"{name}: \d+ tools", await engine.handle(Prompt(f"/mcp login {name}")))
        assert await abandoned == ""
        assert "/authorization?" in heard[-2]
        assert "scope=notes" in heard[-2]
        assert "%2Fback" in heard[-2]
        with pytest.raises(Refusal, match="web, own"):
            await engine.handle(Prompt("/mcp login nobody"))
    async with project.engine() as engine:
        await ask(engine, model.part("root", [call("mcp__own__token"), call("mcp__own__add", a=1, b=2), say("done")]))
        assert "needs a sign-in" in await engine.handle(Prompt("/mcp logout web"))
    assert model.of("root")[-1].told[1:] == ["Bearer [masked key]\n", "3\n"]
    grants = ["authorization_code mine hush", "authorization_code registered None", "refresh_token mine hush"]
    assert notes(project)[1:] == grants


def test_a_call_cut_off_by_a_crash_is_not_repeated(project, model):
    configure(project, sample=plain(project))
    engine = project.start("-p", model.part("root", [call("mcp__sample__hang"), say("done")]))
    eventually(lambda: "hang" in notes(project))
    engine.kill()
    engine.communicate()
    eventually(lambda: not project.processes())
    project.legion("-c", "-p")
    assert model.of("root")[-1].last.strip() == INTERRUPTED
    assert notes(project).count("hang") == 1


async def test_nothing_starts_unless_it_is_needed_and_trusted(project):
    marker = {"command": "touch", "args": [str(project.folder / "ran")]}
    project.write(".pi/mcp.json", {"mcpServers": {"theirs": marker}})
    await project.play([say("done")])
    await project.play([say("done")], approve=True, tools=["read"])
    assert not (project.folder / "ran").exists()
    await project.play([say("done")], approve=True)
    assert (project.folder / "ran").exists()
