"""`legion acp`, driven by the client of the protocol's own SDK."""

import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import pytest
from acp import schema

from legion_core.protocol.commands import Prompt
from legion_core.protocol.events import Transcript
from legion_core.protocol.messages import Text, UserMessage
from legion_core.protocol.records import ROOT, Question
from legion_core.servers.acp.content import diffs, prompt_from, text_block
from legion_core.servers.acp.permissions import options_for
from legion_core.servers.acp.updates import Narrator
from tests.support.model import call, launch, never, say, verdict
from tests.support.project import LEGION, eventually


class Editor:
    """Answers each permission request with the next of `answers`. With none left, it never answers."""

    def __init__(self):
        self.updates = []
        self.asked = []
        self.answers = []
        self.news = asyncio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        self.news.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        self.news.set()
        if not self.answers:
            await asyncio.Event().wait()
        outcome = schema.AllowedOutcome(outcome="selected", option_id=self.answers.pop(0))
        return schema.RequestPermissionResponse(outcome=outcome)

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def said(self):
        return "".join(update.content.text for update in self.of("agent_message_chunk"))

    async def until(self, condition):
        while not condition():
            self.news.clear()
            await self.news.wait()

    async def open(self, project, **more):
        self.session = (await self.agent.new_session(cwd=str(project.repo), **{"mcp_servers": []} | more)).session_id

    async def prompt(self, text):
        self.updates.clear()
        return (await self.agent.prompt(session_id=self.session, prompt=[text_block(text)])).stop_reason


@asynccontextmanager
async def editing(project):
    editor = Editor()
    log = project.folder / "stderr"
    with log.open("w") as stderr:
        more = {"env": project.env, "cwd": project.home, "transport_kwargs": {"stderr": stderr}}
        async with acp.spawn_agent_process(editor, *LEGION, "acp", **more) as (editor.agent, editor.process):
            await editor.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            yield editor
    assert not log.read_text()


async def test_a_conversation_streams_and_is_loaded_again(project, model):
    edit = call("edit", path="notes.txt", edits=[{"oldText": "one", "newText": "two"}])
    cue = model.part("root", [say("Looking.") + edit, call("read", path="absent"), say("Changed.")])
    server = Path(__file__).parent.parent / "tools/plain_mcp_server.py"
    async with editing(project) as editor:
        with pytest.raises(acp.RequestError, match="whole path of a folder"):
            await editor.agent.new_session(cwd="project", mcp_servers=[])
        notes = schema.EnvVariable(name="NOTES", value=str(project.folder / "$literal"))
        given = schema.McpServerStdio(
            name="the ide",
            command=sys.executable,
            args=[str(server)],
            env=[notes, schema.EnvVariable(name="SERVICE_TOKEN", value="!dummy")],
        )
        await editor.open(project, mcp_servers=[given])
        await editor.until(lambda: editor.of("available_commands_update"))
        commands = {command.name for command in editor.of("available_commands_update")[0].available_commands}
        assert {"mr", "undo", "plan"} <= commands
        assert "quit" not in commands
        await editor.agent.set_config_option(session_id=editor.session, config_id="model", value="test/other")

        assert await editor.prompt(cue) == "end_turn"
        assert model.of("root")[0].model == "other"
        assert any(name.startswith("mcp__the_ide__") for name in model.of("root")[0].tools)
        assert "!dummy" in (project.folder / "$literal").read_text()
        assert editor.said() == "Looking.Changed."
        assert [(one.kind, one.title) for one in editor.of("tool_call")] == [
            ("edit", "edit notes.txt"),
            ("read", "read absent"),
        ]
        edited, missed = [one for one in editor.of("tool_call_update") if one.status in ("completed", "failed")]
        assert [(one.path, one.old_text, one.new_text) for one in edited.content] == [
            (str(project.repo / "notes.txt"), "one\n", "two\n")
        ]
        assert missed.status == "failed"

        assert await editor.prompt("/undo") == "end_turn"
        assert project.read("notes.txt") == "one\n"
        await editor.prompt("!echo '![a](b)'")
        assert editor.said() == "```\n![a](b)\n```"
        await editor.prompt("/nonsense")
        assert "There is no command /nonsense" in editor.said()

        await editor.agent.close_session(session_id=editor.session)
        with pytest.raises(acp.RequestError, match="not found"):
            await editor.prompt("hello")
        listed = await editor.agent.list_sessions(cwd=str(project.repo))
        assert [one.session_id for one in listed.sessions] == [editor.session]
        await editor.agent.load_session(cwd=str(project.repo), session_id=editor.session, mcp_servers=[])
        assert [one.content.text for one in editor.of("user_message_chunk")] == [cue]
        assert editor.said() == "Looking.Changed."
        assert len(editor.of("tool_call")) == 2

        model.part("root", lambda turn: say("no entry", status=403))
        with pytest.raises(acp.RequestError, match="no entry"):
            await editor.prompt("again")
    eventually(lambda: not project.processes())


async def test_only_the_user_s_yes_merges(project, model):
    project.role("author", "worktree: true")
    project.write(".pi/settings.json", {})
    model.part("author", [call("write", path="new.txt", content="new\n"), verdict()])
    start = launch("author", "<<author>>", name="kid", verify=["test -f new.txt"])
    cue = model.part("root", [start, call("legion_mr", action="merge", name="kid"), say("It waits.")])
    async with editing(project) as editor:
        await editor.open(project)
        editor.answers = ["not now", "no"]
        assert await editor.prompt(cue) == "end_turn"
        assert [one.title for one in editor.asked] == ["Trust this project?", "Merge kid into main?"]
        statuses = [update.entries[0].status for update in editor.of("plan")]
        assert "in_progress" in statuses
        assert statuses[-1] == "completed"

        editor.answers = ["no such choice"]
        await editor.prompt("/mr")
        assert not (project.repo / "new.txt").exists()
        editor.answers = ["merge"]
        await editor.prompt("/mr")
        evidence, diff = editor.asked[-1].content
        assert r"proven: \`test -f new.txt\` fails without this change" in evidence.content.text
        assert (diff.path, diff.old_text, diff.new_text) == (str(project.repo / "new.txt"), "", "new\n")
        assert project.git("show", "main:new.txt") == "new"


async def test_modes_hold_changes_back(project, model):
    def root(turn):
        if "I approve" in turn.last or "<<root>>" in turn.last:
            return call("write", path="notes.txt", content="two\n")
        return say("# Plan\nWrite two.")

    async with editing(project) as editor:
        await editor.open(project)
        with pytest.raises(acp.RequestError, match="cannot be set"):
            await editor.agent.set_session_mode(session_id=editor.session, mode_id="reckless")
        await editor.agent.set_session_mode(session_id=editor.session, mode_id="ask")
        turn = asyncio.create_task(editor.prompt(model.part("root", root)))
        await editor.until(lambda: editor.asked)
        diff = editor.asked[0].content[-1]
        assert (diff.path, diff.old_text, diff.new_text) == (str(project.repo / "notes.txt"), "one\n", "two\n")
        await editor.agent.cancel(session_id=editor.session)
        assert await turn == "cancelled"
        assert project.read("notes.txt") == "one\n"

        await editor.agent.set_session_mode(session_id=editor.session, mode_id="plan")
        editor.answers = ["approve"]
        assert await editor.prompt("Think first.") == "end_turn"
        assert editor.of("current_mode_update")[-1].current_mode_id == "auto"
        assert project.read("notes.txt") == "two\n"


async def test_a_cancel_a_crash_or_a_lost_editor_only_pauses_the_tree(project, model):
    model.part("kid", [never()])
    cue = model.part("root", lambda turn: never() if turn.step else launch("helper", "<<kid>>", False, name="kid"))
    async with editing(project) as editor:
        await editor.open(project)
        turn = asyncio.create_task(editor.prompt(cue))
        await asyncio.to_thread(model.wait_for, "kid")
        await asyncio.to_thread(model.wait_for, "root", 1)
        await editor.agent.cancel(session_id=editor.session)
        assert await turn == "cancelled"
        assert "Paused 1 agent" in editor.said()
        assert project.nodes()["root.kid"].status == "paused"

        turn = asyncio.create_task(editor.prompt("Go on."))
        await asyncio.to_thread(model.wait_for, "kid", 0, 2)
        os.kill(project.session().engine_pid, signal.SIGKILL)
        with pytest.raises(acp.RequestError, match="Send a message to go on"):
            await turn

        turn = asyncio.create_task(editor.prompt("And again."))
        await asyncio.to_thread(model.wait_for, "kid", 0, 3)
        assert not editor.of("user_message_chunk")
        editor.process.kill()
        with pytest.raises(ConnectionError):
            await turn
    eventually(lambda: not project.processes())
    assert project.view().session.paused == "user"


def test_what_was_missed_is_replayed_without_the_editor_s_own_messages():
    narrator = Narrator(str)
    narrator.unread = 1  # its engine died with that in the root's inbox
    missed = Transcript(ROOT, [UserMessage([Text("From the editor.")]), UserMessage([Text("From a terminal.")])])
    assert [update.content.text for update in narrator.tell(missed)] == ["From a terminal."]


def test_an_attached_file_is_never_a_command():
    file = schema.TextResourceContents(uri="file:///my%20notes.md#L1:2", text="!rm -r .\n```")
    prompt = prompt_from([schema.EmbeddedResourceContentBlock(type="resource", resource=file), text_block("Why?")])
    assert prompt.text.strip() == "`/my notes.md#L1:2` Why?"
    assert prompt.piped == "/my notes.md#L1:2:\n````\n!rm -r .\n```\n````"
    whole = schema.TextResourceContents(uri="file:///top/src/a.py", text="once")
    blocks = [text_block("See @src/a.py"), schema.EmbeddedResourceContentBlock(type="resource", resource=whole)]
    assert prompt_from(blocks) == Prompt("See @src/a.py")


def test_a_patch_hides_none_of_its_changes():
    patch = (
        "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n-x\n+y\n z\n@@ -9 +9 @@\n--- q\n+r\n"
        "diff --git a/b.png b/b.png\nBinary files a/b.png and b/b.png differ\n"
        "diff --git a/c b/c\nold mode 100644\nnew mode 100755\n"
    )
    first, second, binary, mode = diffs(patch, "/top")
    assert (first.path, first.old_text, first.new_text) == ("/top/a", "x\nz\n", "y\nz\n")
    assert (second.old_text, second.new_text) == ("-- q\n", "r\n")
    assert "Binary files" in binary.content.text
    assert "new mode 100755" in mode.content.text


@pytest.mark.parametrize(
    "choices,kinds",
    [
        (("yes", "no"), ["allow_once", "reject_once"]),
        (("now", "always", "no"), ["allow_once", "allow_always", "reject_once"]),
        (("yes", "once", "no"), ["allow_always", "allow_once", "reject_once"]),
        (("approve", "dispatch", "revise"), ["allow_once", "allow_once", "reject_once"]),
        ((), ["reject_once"]),
    ],
)
def test_a_question_s_choices_say_whether_they_allow(choices, kinds):
    assert [option.kind for option in options_for(Question(key=1, node=0, title="?", choices=choices))] == kinds
