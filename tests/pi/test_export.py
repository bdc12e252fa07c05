import json

from legion_core.protocol.commands import Compact, Prompt
from tests.support.model import call, launch, say, verdict


async def test_a_child_s_transcript_is_one_branch(project, model):
    model.part("child", [call("ls"), verdict()])
    await project.play([launch("helper", "<<child>>", name="kid"), say("ok")])
    header, *entries = map(json.loads, project.legion("export", "kid").stdout.splitlines())
    assert (header["type"], header["version"]) == ("session", 3)
    assert [entry["message"]["role"] for entry in entries[:-1]] == ["user", "assistant", "toolResult", "assistant"]
    assert [entry["parentId"] for entry in entries] == [None, *(entry["id"] for entry in entries[:-1])]
    assert "nobody" in project.legion("export", "nobody", code=1).stderr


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
    assert all(word in sent for word in ("THE-GIST", "KEPT", "FROM-SHELL", "and now")) and "FORGOTTEN" not in sent
