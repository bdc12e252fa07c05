"""Other vendors' agents in the tree, played by `agent.py` and by programs that go wrong."""

import asyncio
import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
from acp import schema

from legion_core.config.choice import choose_model
from legion_core.config.guests import named_by
from legion_core.config.load import load_config
from legion_core.guests import briefing, client, driver, program
from legion_core.guests.calls import ForeignCall
from legion_core.protocol.commands import Interrupt, Prompt, Rewind, SetCap, SetMode, Undo
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import AssistantMessage, Thinking, ToolResultMessage, text_of
from legion_core.workspace.guest import GuestHome
from legion_core.workspace.protected import Protected
from tests.support.model import call, launch, say
from tests.support.sandboxes import need_bubblewrap

AGENT = [sys.executable, "-I", "-S", str(Path(__file__).with_name("agent.py"))]
SHAPES = {
    "initialize": schema.InitializeRequest,
    "session/new": schema.NewSessionRequest,
    "session/load": schema.LoadSessionRequest,
    "session/prompt": schema.PromptRequest,
    "session/cancel": schema.CancelNotification,
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
}


@pytest.fixture(autouse=True)
def usual_priority(monkeypatch):
    """Beside other tests, a nice agent would hardly get to run."""
    monkeypatch.setattr("legion_core.workspace.view.AGENTS_NICENESS", 0)


@pytest.fixture
def by_the_book(monkeypatch):
    """Holds what both sides say to the protocol's own schema."""
    messages = []

    def recording(method):
        def record(self, message):
            messages.append(copy.deepcopy(message))
            return method(self, message)

        return record

    for name in ("send", "_route"):
        monkeypatch.setattr(program.Program, name, recording(getattr(program.Program, name)))
    yield
    for message in messages:
        if message.get("method") in SHAPES:
            SHAPES[message["method"]].model_validate(message["params"])
        elif message.get("id") == "question":
            schema.RequestPermissionResponse.model_validate(message["result"])


def guest(project, name="guest", command=AGENT, more="worktree: true"):
    project.role(name, f"spawnMode: acp\ncommand: {json.dumps(command)}\n{more}")


def install(project, monkeypatch, name, script):
    path = project.write(project.folder / "bin" / name, f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{path.parent}:/usr/bin:/bin")


def steps(*lines):
    return "Do this.\n" + "\n".join(f"@@ {line}" for line in lines)


async def messages_of(engine, name):
    ledger = engine.supervisor.ledger
    key = engine.supervisor.tree.find(name).key
    await ledger.flush()
    return await ledger.read(lambda reader: reader.messages(key, 0))


async def results_of(engine, name):
    return [one for one in await messages_of(engine, name) if isinstance(one, ToolResultMessage)]


async def tell(engine, text):
    await engine.handle(Prompt(text))
    await engine.until_quiet()
    return text_of((await messages_of(engine, "root"))[-1])


async def until(condition):
    """For what a guest's process does, of which the engine has no event."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


def test_opencode_is_given_the_file_that_it_cannot_make_in_the_projects_settings(tmp_path):
    folders = [tmp_path / name / ".opencode" for name in ("project", "project/own", "project/absent", "elsewhere")]
    bare, own, absent, elsewhere = folders
    for folder in (bare, own, elsewhere):
        folder.mkdir(parents=True)
    (own / ".gitignore").write_text("mine")
    GuestHome(named_by("opencode"), tmp_path).furnish(Protected(str(bare.parent), list(map(str, folders)), []))
    assert {".gitignore", "node_modules"} <= set((bare / ".gitignore").read_text().split())
    assert (own / ".gitignore").read_text() == "mine"
    assert not absent.exists()
    assert not list(elsewhere.iterdir())


async def test_each_vendors_agent_is_started_as_it_needs(project, monkeypatch, by_the_book):
    await need_bubblewrap()
    project.commit({"opencode.json": '{"share": "disabled"}'})
    agent = f"exec {' '.join(AGENT)}"
    install(project, monkeypatch, "gemini", f'test "$GEMINI_CLI_TRUST_WORKSPACE" && {agent}')
    install(
        project, monkeypatch, "opencode", f"""echo '{{"$schema": "", "share": "disabled"}}' >opencode.json; {agent}"""
    )
    tasks = [
        {"agent": "gemini", "name": "g", "task": steps("choices"), "model": "acp/gemini/pro"},
        {"agent": "opencode", "name": "o", "task": steps("write made.txt")},
    ]
    last = await project.play(lambda turn: say("Over.") if turn.step else call("subagent", tasks=tasks))
    assert "Chosen: default pro" in last.everything
    assert project.read(Path(project.nodes()["root.o"].cwd, "opencode.json")) == '{"share": "disabled"}'


@pytest.mark.parametrize(
    "report",
    [
        {"kind": "execute", "rawInput": {"server": "legion", "tool": "bash"}},
        {"kind": "other", "title": "mcp__legion__bash"},
        {"kind": "other", "title": "legion_bash"},
        {"title": "git status", "_meta": {"gemini-cli": {"mcp": {"server_name": "legion", "tool_name": "bash"}}}},
    ],
)
def test_a_call_of_legions_tool_is_known_as_each_vendor_reports_it(report):
    foreign = ForeignCall("1", "/")
    foreign.update({"toolCallId": "1"} | report)
    assert foreign.is_one_of(["bash"])
    assert not foreign.is_one_of(["subagent"])


def test_installed_agents_are_roles_and_cards_can_name_them(project, monkeypatch):
    install(project, monkeypatch, "codex-acp", "")
    project.role("asker", "runner:\n  type: external-cli\n  adapter: codex-exec\n  command: codex\nmodel: big")
    project.role("absent", "runner: gemini")
    guest(project, "own", ["codex-acp", "--flag"])
    config = load_config(project.repo)

    def model_of(role):
        return choose_model(config, config.roles.get(role), None, ("test/main", None), None).model.name

    assert {"codex", "claude", "opencode"} & {role.name for role in config.roles.offered()} == {"codex"}
    assert [model_of(role) for role in ("codex", "asker", "own")] == ["acp/codex", "acp/codex/big", "acp/own"]
    assert config.roles.get("asker").read_only
    assert "chatgpt.com" in config.models.guests["own"].hosts
    with pytest.raises(Refusal, match="npm install -g @google/gemini-cli"):
        model_of("absent")
    with pytest.raises(Refusal, match="No agent is named 'sh'"):
        config.models.find("acp/sh")


async def test_a_guest_delivers_checked_work_and_only_it_has_its_login(project, model, monkeypatch, by_the_book):
    await need_bubblewrap()
    install(project, monkeypatch, "codex-acp", f"exec {' '.join(AGENT)}")
    for path in (".codex/auth.json", ".codex/config.toml", ".codex/sessions/old", ".gemini/oauth_creds.json"):
        project.write(project.home / path, "mine")
    project.configure(top={"permissions": {"deny": ["Bash(rm *)"]}})
    task = steps(
        "sh cat ~/.codex/auth.json && echo renewed > ~/.codex/auth.json && touch ~/.codex/hooks.json",
        "sh cat ~/.codex/sessions/old ~/.gemini/oauth_creds.json; echo changed > ~/.codex/config.toml",
        'sh echo "key=$TEST_KEY"; ls ~/.local/state/legion/sessions/*/*/legion.db',
        'tool legion_mr {"action": "merge", "name": "one"}',
        "write made.txt",
        "cost 0.25",
        "ask rm notes.txt",
    )
    model.part("peek", [call("bash", command="cat ~/.codex/auth.json"), lambda turn: say(turn.last)])
    root = [
        launch("codex", task, name="one", verify=["grep new made.txt"]),
        launch("worker", "<<peek>>"),
        call("legion_mr", action="merge", name="one"),
        say("Over."),
    ]
    async with project.engine(merge=True) as engine:
        await tell(engine, model.part("root", root))
        own, others, engines, _, written, refused = await results_of(engine, "one")
        messages = await messages_of(engine, "one")
    assert text_of(own) == "mine"
    assert "mine" not in text_of(others)
    assert text_of(engines).startswith("key=\n")
    assert engines.is_error
    assert "You have no tool called legion_mr" in "".join(map(text_of, messages))
    assert "renewed" not in model.of("peek")[1].last
    assert project.read(project.home / ".codex/auth.json") == "renewed\n"
    assert project.read(project.home / ".codex/config.toml") == "mine"
    assert not (project.home / ".codex/hooks.json").exists()
    assert "+new" in written.details["diff"]
    assert refused.is_error
    assert "Bash(rm *) forbids this" in text_of(messages[-1])
    assert Thinking("Thinking.") in next(one for one in messages if isinstance(one, AssistantMessage)).content
    assert project.git("ls-files").split() == ["made.txt", "notes.txt"]
    assert project.nodes()["root.one"].cost == 0.25
    assert not project.processes()


async def test_a_guest_is_the_root_with_undo_plan_mode_tools_and_the_cap(project, model, monkeypatch, by_the_book):
    await need_bubblewrap()
    guest(project)
    monkeypatch.setattr(driver, "TOOL_SECONDS", 0)  # so that each call outlasts the guest's patience
    model.part("scout", [say("FOUND")])
    async with project.engine(model="acp/guest") as engine:
        await engine.handle(
            Prompt(steps("sh echo two > notes.txt; touch .git/hook; until [ -e mine ]; do sleep .02; done"))
        )
        await until(lambda: project.read("notes.txt") == "two\n")
        project.write("mine", "the user's")
        await engine.until_quiet()
        first = text_of((await messages_of(engine, "root"))[-1])
        assert "You are the root agent" in first
        assert not (project.repo / ".git/hook").exists()
        await engine.handle(Undo())
        assert project.read("notes.txt") == "one\n"
        assert project.read("mine") == "the user's"

        order = {"agent": "helper", "task": "<<scout>>", "model": "test/main", "async": False}
        assert "FOUND" in await tell(engine, steps(f"tool subagent {json.dumps(order)}"))

        await engine.handle(SetMode("plan"))
        planned = await tell(engine, steps("sh echo three > notes.txt", "write made.txt"))
        assert "nothing may change" in planned
        assert planned.split("\n")[0] == first.split("\n")[0]  # a new process, in the same session
        assert project.git("status", "--porcelain") == "?? mine"

        await engine.handle(SetCap(1))
        await tell(engine, steps("cost 1.5", "hang"))
        assert engine.supervisor.session.paused == "cost"
        assert "REPLAYED" not in "".join(map(text_of, await messages_of(engine, "root")))


async def test_plan_mode_ends_a_guests_command_that_a_cancel_does_not(project, monkeypatch):
    await need_bubblewrap()
    guest(project)
    monkeypatch.setattr(driver, "CANCEL_SECONDS", 600)
    async with project.engine(model="acp/guest") as engine:
        await engine.handle(Prompt(steps("sh touch begun; sleep 600")))
        await until((project.repo / "begun").exists)
        await engine.handle(SetMode("plan"))
        await until(lambda: "sleep" not in project.programs())


async def test_a_guest_is_steered_interrupted_and_resumed_without_repeating_a_command(project, by_the_book):
    guest(project)
    async with project.engine(model="acp/guest") as engine:
        await engine.handle(Prompt(steps("sh touch first", "hang")))
        await until((project.repo / "first").exists)
        session = (await tell(engine, "Turn left.")).split("\n")[0]
        assert "\nTurn left.\n" in text_of((await messages_of(engine, "root"))[-1])

        await engine.handle(Prompt(steps("sh touch busy", "hang")))
        await until((project.repo / "busy").exists)
        engine.supervisor.send(engine.supervisor.tree.root, "reminder", "Mind the gap.")
        await engine.until_quiet()
        assert "Mind the gap." in text_of((await messages_of(engine, "root"))[-1])

        await engine.handle(Prompt(steps("sh touch second", "hang")))
        await until((project.repo / "second").exists)
        await engine.handle(Interrupt())
        await engine.until_quiet()
        assert (await messages_of(engine, "root"))[-1].stop_reason == "aborted"

        await engine.handle(Prompt(steps("sh echo ran >> count; sleep 600")))
        while "count" not in str(getattr((await messages_of(engine, "root"))[-1], "calls", "")):
            await asyncio.sleep(0.02)  # a call that Legion has not yet heard of is the next test's
        await until((project.repo / "count").exists)
    assert not project.processes()
    async with project.engine(again=True) as engine:
        await engine.until_quiet()
        last = text_of((await messages_of(engine, "root"))[-1])
        assert "outcome unknown" in text_of((await results_of(engine, "root"))[-1])
        position = next(at for at, one in enumerate(await messages_of(engine, "root")) if "second" in text_of(one))
        await engine.handle(Rewind("root", position, files=False))
        rewound = await tell(engine, "Again.")
    assert not rewound.startswith(session)
    assert "To you: Turn left." in rewound
    assert "touch second" not in rewound
    assert last.startswith(f"{session}\nI was told: [Legion] You were interrupted.")
    assert project.read("count") == "ran\n"


async def test_a_guest_is_warned_of_a_prompt_that_it_may_have_begun_unheard(project):
    prompt = 'read -r line && printf %s "$line" > heard; '
    first = f"echo '{CHUNK}'; " + _answer(2, result={"stopReason": "end_turn"}).removeprefix("read -r _; ")
    hello = _answer(0, result={"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": {"resume": {}}}})
    script = f"{hello}{_answer(1, result={'sessionId': 's'})}{prompt}{first}{prompt}sleep 600"
    guest(project, command=["sh", "-c", script])
    async with project.engine(model="acp/guest") as engine:
        await tell(engine, "One.")
        await engine.handle(Prompt("Two."))
        await until(lambda: "Two." in project.read("heard"))
    async with project.engine(again=True) as engine:
        await engine.until_quiet()
    blocks = json.loads(project.read("heard"))["params"]["prompt"]
    assert [block["text"] for block in blocks[:2]] == [briefing.AGAIN, "Two."]


def test_a_guest_does_not_load_the_protocols_models():
    code = "import sys, legion_core.guests.driver; print('acp.schema' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "False\n"


def _answer(number, **outcome):
    return f"read -r _; echo '{json.dumps({'jsonrpc': '2.0', 'id': number, **outcome})}'; "


def _update(**update):
    return json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "s", "update": update}})


HELLO = _answer(0, result={"protocolVersion": 1})
READY = HELLO + _answer(1, result={"sessionId": "s"})
CHUNK = _update(sessionUpdate="agent_message_chunk", content={"type": "text", "text": "x" * 1000})
COMPLAINT = 'level=ERROR message="stream error" small=false agent=build error.error="Quota used up"'
FAULTS = {
    "crashes": (READY + "read -r _; echo it broke >&2; exit 3", "exited with code 3: it broke"),
    "unknown": (HELLO + _answer(1, error={"code": -32000, "message": "Log in"}), "is not signed in"),
    "limited": (READY + _answer(2, error={"code": -32003, "message": "Till noon"}), "usage limit: Till noon"),
    "mute": ("", "gave no answer to initialize"),
    "silent": (READY, "was silent for"),
    "opencode": (READY + f"read -r _; echo '{COMPLAINT}' >&2; ", "It was retrying: Quota used up"),
    "floods": (READY + f"read -r _; yes '{CHUNK}'; ", "flooded Legion"),
    "babbles": ("echo Hello; ", "broke the protocol. It wrote: 'Hello'"),
    "garbles": (READY + f"read -r _; echo '{_update(sessionUpdate='tool_call')}'; ", "toolCallId"),
    "misspeaks": (HELLO + _answer(1, result=[]), "no NewSessionResponse"),
}


@pytest.mark.parametrize(
    ("limit", "names"),
    [
        ((program, "NOISE_SECONDS"), [name for name in FAULTS if name not in ("mute", "silent", "opencode")]),
        ((client, "START_SECONDS"), ["mute"]),
        ((driver, "SILENT_SECONDS"), ["silent", "opencode"]),
    ],
)
async def test_each_guest_that_goes_wrong_fails_alone_with_the_cause(project, monkeypatch, limit, names):
    monkeypatch.setattr(*limit, 0.3)
    for name in names:
        guest(project, name, ["sh", "-c", f"touch kept; setsid sleep 600 & {FAULTS[name][0]}\nsleep 600", name])
    tasks = [{"agent": name, "name": name, "task": "Work."} for name in names]
    await project.play(lambda turn: say("Over.") if turn.step else call("subagent", tasks=tasks))
    nodes = project.nodes()
    assert nodes["root"].status == "settled"
    for name in names:
        node = nodes[f"root.{name}"]
        assert node.status == "failed"
        assert FAULTS[name][1] in node.reason
        assert name == "mute" or Path(node.cwd, "kept").exists()  # that one may not have begun
    assert not project.processes()
