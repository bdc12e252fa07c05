import json
from html.parser import HTMLParser

from legion_core.protocol import messages as m
from legion_core.protocol.commands import Compact, Prompt
from legion_core.servers.page import page
from tests.support.model import call, launch, say, verdict


async def test_a_child_s_transcript_is_one_branch(project, model):
    model.part("child", [call("ls"), verdict()])
    await project.play([launch("helper", "<<child>>", name="kid"), say("ok")])
    header, *entries = map(json.loads, project.legion("export", "kid").stdout.splitlines())
    assert (header["type"], header["version"]) == ("session", 3)
    assert [entry["message"]["role"] for entry in entries[:-1]] == ["user", "assistant", "toolResult", "assistant"]
    assert [entry["parentId"] for entry in entries] == [None, *(entry["id"] for entry in entries[:-1])]
    project.legion("export", "kid", "-o", "kid.HTML")
    assert "<summary>Result: ls</summary><pre>notes.txt" in project.read("kid.HTML")
    assert "nobody" in project.legion("export", "nobody", code=1).stderr


def test_outside_text_stays_text_on_a_page():
    bad = '"></p></title><script>alert(1)</script><a href=x>'
    blocks = [m.Text(bad), m.Image(bad, "image/png"), m.Image("AAAA", bad)]
    reply = [m.Text(bad), m.Thinking(bad), m.ToolCall(bad, bad, {bad: bad, "path": bad})]
    messages = [
        m.UserMessage(blocks),
        m.AssistantMessage(reply, bad, bad, bad, m.Usage(), "error", bad),
        m.ToolResultMessage(bad, bad, blocks, True),
        m.CustomMessage(bad, blocks, True),
        m.CompactionSummary(bad, 1),
    ]
    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.add(tag), texts.append
    parser.feed(page(bad, messages).decode())
    assert "img" in tags
    assert not tags & {"script", "a"}
    assert texts.count(bad) == 12


def test_code_on_a_page_keeps_its_lines_and_a_result_names_its_call():
    write = m.ToolCall("1", "write", {"path": "a.py", "content": "if a:\n    b"})
    reply = m.AssistantMessage([m.Text("So:\n```py\n  c\n```\nDone."), write], "", "p", "m", m.Usage(), "toolUse")
    html = page("t", [reply, m.ToolResultMessage("1", "write", [m.Text("No.")], True)]).decode()
    assert "<p>So:</p><pre>```py\n  c\n```</pre><p>Done.</p>" in html
    assert "<h2>content</h2><pre>if a:\n    b</pre>" in html
    assert "Failed: write a.py" in html


async def test_pi_goes_on_from_an_export(project, model, real_rpc):
    script = [say("FORGOTTEN") + call("ls"), say("KEPT")]
    cue = model.part("root", lambda turn: script[min(turn.step, 1)] if turn.tools else say("THE-GIST"))
    async with project.engine() as engine:
        for command in (Prompt(cue), Compact(), Prompt("!echo FROM-SHELL"), Prompt("more")):
            await engine.handle(command)
            await engine.until_quiet()
    project.legion("export", "root", "-o", "root.jsonl")
    assert (project.repo / "root.jsonl").stat().st_mode & 0o077 == 0
    real_rpc("--session", "root.jsonl").run("and now")
    sent = json.dumps(model.turns[-1].messages)
    assert all(word in sent for word in ("THE-GIST", "KEPT", "FROM-SHELL", "and now"))
    assert "FORGOTTEN" not in sent
