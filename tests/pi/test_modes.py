import json
import signal
import subprocess
import threading
from itertools import groupby
from pathlib import Path

import pytest

from tests.support.model import call, launch, never, say, verdict
from tests.support.project import LEGION

READER = [say("Looking.") + call("read", path="notes.txt"), say("It says\u2028one.")]


def shape(records):
    """The kinds of the records that Pi has too, in order, without repeats and without Pi's system messages."""
    kinds = (
        (r["type"], r.get("assistantMessageEvent", {}).get("type"), r.get("message", {}).get("role"))
        for r in records
        if r["type"].startswith(("agent_", "turn_", "message_", "tool_"))
    )
    return [kind for kind, _ in groupby(kind for kind in kinds if kind[2] != "system")]


def of(records, kind):
    return [record for record in records if record["type"] == kind]


def stream(done):
    return [json.loads(line) for line in done.stdout.split("\n") if line]


def test_json_mode_tells_the_root_and_the_tree(project, model):
    model.part("child", [verdict(True, "fine")])
    cue = model.part("root", [launch("helper", "<<child>>", name="kid"), call("nonsense"), say("All\u2028done.")])
    records = stream(project.legion("--mode", "json", "-p", cue))
    assert records[0] | {"type": "session", "version": 3, "cwd": str(project.repo)} == records[0]
    assert [(r["toolName"], r["isError"]) for r in of(records, "tool_execution_end")] == [
        ("subagent", False),
        ("nonsense", True),
    ]
    assert len(of(records, "tool_execution_start")) == 2
    assert len(of(records, "turn_start")) == len(of(records, "turn_end")) == 3
    assert of(records, "agent_end")[-1]["messages"][-1]["content"][0]["text"] == "All\u2028done."
    assert of(records, "agent_settled") == [{"type": "agent_settled", "aborted": False}]
    kid = [r for r in of(records, "legion_node") if r["id"] == "root.kid"][-1]
    assert (kid["parent"], kid["status"], kid["ok"]) == ("root", "settled", True)


def test_json_mode_tells_of_retries_and_failure(project, model):
    answers = iter([say("busy", status=503), say("no entry", status=403)])
    records = stream(project.legion("--mode", "json", "-p", model.part("root", lambda _: next(answers)), code=1))
    assert "busy" in of(records, "auto_retry_start")[0]["errorMessage"]
    assert of(records, "auto_retry_end")[0]["success"] is False
    last = of(records, "message_end")[-1]["message"]
    assert last["stopReason"] == "error"
    assert "no entry" in last["errorMessage"]
    assert sum("no entry" in str(record) for record in of(records, "message_end")) == 1
    assert len(of(records, "message_start")) == len(of(records, "message_end"))
    assert len(of(records, "agent_settled")) == 1


def test_a_reader_that_goes_away_pauses_the_tree(project, model):
    gone = threading.Event()
    legion = project.start("--mode", "json", "-p", model.part("root", [call("ls").once(gone), never()]))
    model.wait_for("root")
    legion.stdout.close()
    gone.set()
    assert legion.wait(30) == 3
    assert "Traceback" not in legion.stderr.read()


def test_a_run_has_the_shape_of_pi_s_own(project, model, rpc, real_rpc):
    theirs, ours, cue = real_rpc("--no-session"), rpc(), model.part("root", READER)
    assert shape(ours.run(cue)) == shape(theirs.run(cue))
    for command in ("get_state", "get_session_stats"):
        assert set(theirs.data(command)) <= set(ours.data(command))


def test_queues_and_abort(project, model, rpc):
    client = rpc()
    client.data("prompt", message=model.part("root", [never(), lambda turn: say(turn.everything)]))
    model.wait_for("root")
    assert "streamingBehavior" in client.error("prompt", message="too soon")
    assert client.data("steer", message="left") == {"disposition": "queued"}
    assert client.data("prompt", message="later", streamingBehavior="followUp") == {"disposition": "queued"}
    assert of(client.seen, "queue_update")[-1] == {"type": "queue_update", "steering": ["left"], "followUp": ["later"]}
    state = client.data("get_state")
    assert (state["isStreaming"], state["pendingMessageCount"]) == (True, 2)
    assert client.data("clear_queue") == {"steering": ["left"], "followUp": ["later"]}
    client.data("abort")
    assert of(client.seen, "agent_settled") == [{"type": "agent_settled", "aborted": True}]
    assert of(client.seen, "message_end")[-1]["message"]["stopReason"] == "aborted"

    assert client.data("bash", command="echo $TEST_KEY shell; exit 3")["exitCode"] == 3
    model.part("root", lambda turn: say(turn.everything))
    assert client.run("again")[-1]["aborted"] is False
    heard = client.data("get_last_assistant_text")["text"]
    assert "shell\n(exit code 3)" in heard
    assert "again" in heard
    assert "left" not in heard
    assert "sk-" not in heard

    client.write({"id": "slow", "type": "bash", "command": "sleep 60"})
    client.write({"type": "abort_bash"})
    assert client.until("response", id="slow")["data"]["cancelled"] is True
    project.finish(client.process)


def test_queued_messages_can_be_read_one_at_a_time(project, model, rpc):
    client, queued = rpc(), threading.Event()
    client.data("set_steering_mode", mode="one-at-a-time")
    assert [client.data("get_state")[name] for name in ("steeringMode", "followUpMode")] == ["one-at-a-time", "all"]
    client.data("set_follow_up_mode", mode="one-at-a-time")
    client.data("set_auto_compaction", enabled=False)
    client.data("new_session")
    assert client.data("get_state")["autoCompactionEnabled"] is False
    cue = model.part("root", [say("ok").once(queued)])
    for step, kind in ((0, "steer"), (3, "follow_up")):
        queued.clear()
        client.data("prompt", message=cue)
        model.wait_for("root", step)
        for message in "ab":
            client.data(kind, message=message)
        queued.set()
        client.until("agent_settled")
        assert model.turns[-1].told[step + 1 :] == ["a\n", "b\n"]

    client.data("prompt", message=model.part("root", [never()]))
    model.wait_for("root", 6)
    client.data("steer", message="instead")
    client.data("abort")  # is answered, though what was queued has begun a run that does not end
    assert of(client.seen, "agent_settled")[-1]["aborted"]
    assert "instead" in model.wait_for("root", 6, times=2).last
    assert client.data("get_state")["isStreaming"]
    project.finish(client.process)


def test_an_abort_on_a_prompt_s_heels_is_answered(project, model, rpc):
    client, prompt = rpc(), {"type": "prompt", "message": model.part("root", [never()])}
    client.write(f"{json.dumps(prompt)}\n{json.dumps({'type': 'abort'})}")
    assert client.until("response", command="abort")["success"]
    project.finish(client.process)


def test_bad_commands_are_answered_and_do_no_harm(project, rpc):
    client = rpc()
    for line in ("not json", "[1]", "{}", '{"type": 5}', "[" * 100_000):
        client.write(line)
        assert client.until("response", command="parse")["success"] is False
    assert "Unknown command" in client.error("dance")
    assert "`message`" in client.error("prompt")
    assert "`level`" in client.error("set_thinking_level", level="extreme")
    assert "test/main" in client.error("set_model", provider="test", modelId="none")
    assert "no command /nope" in client.error("prompt", message="/nope")
    assert "nothing" in client.error("compact")
    assert "unsupported" in client.error("get_tree")
    assert "not found" in client.error("fork", entryId="none")
    assert "no conversation" in client.error("clone")
    assert "unsupported" in client.error("switch_session", sessionPath="/a/b.jsonl")
    assert "`mode`" in client.error("set_steering_mode", mode="some")
    client.write({"type": "extension_ui_response", "id": "nobody's", "value": "yes"})
    client.write('\ufeff{"type": "set_session_name", "name": "half \\ud83d pair"}\r\n')
    assert client.until("response")["success"]
    last = project.finish(client.process, input='{"type": "get_state"}')  # with no newline, and then the end
    assert stream(last)[-1]["data"]["sessionName"] == "half \ufffd pair"


def test_export_html_a_damaged_session_and_a_pause(project, model, rpc):
    client = rpc()
    client.run(model.part("root", READER))
    assert "It says" in Path(client.data("export_html")["path"]).read_text()
    assert client.data("export_html", outputPath="~/a.html") == {"path": str(project.home / "a.html")}
    assert "No such file" in client.error("export_html", outputPath="no/where.html")
    project.write(project.session().path.with_name("damaged") / "legion.db", "not a database" * 100)
    assert "cannot be read" in client.error("switch_session", sessionPath="damaged")
    project.legion("pause")
    project.finish(client.process, code=3)


async def test_resuming_with_no_id_asks_a_client_nothing(project, rpc):
    for _ in range(2):
        await project.play([say("ok")])
    client = rpc("-r")
    assert client.data("get_state")["sessionId"] == project.session().id
    project.finish(client.process)


def test_models_summaries_and_sessions(project, model, rpc):
    project.models([{"id": "main"}, {"id": "deep", "reasoning": True, "contextWindow": 50_000}])
    project.write(project.user / "prompts/fix.md", "Fix it.")
    model.part("", [say("THE-GIST")])
    client = rpc()
    assert client.data("cycle_thinking_level") is None
    assert client.data("cycle_model")["model"]["contextWindow"] == 50_000
    assert client.data("get_available_thinking_levels")["levels"] == ["off", "minimal", "low", "medium", "high"]
    assert client.data("cycle_thinking_level") == {"level": "high"}
    assert of(client.seen, "thinking_level_changed")[-1]["level"] == "high"
    client.data("set_auto_compaction", enabled=False)
    assert client.data("get_state")["autoCompactionEnabled"] is False
    sources = {command["name"]: command["source"] for command in client.data("get_commands")["commands"]}
    assert (sources["fix"], sources["budget"], sources["skill:team-lead"]) == ("prompt", "extension", "skill")
    assert client.data("prompt", message="/budget")["disposition"] == "handled"

    client.run(model.part("root", lambda turn: READER[min(turn.step, 1)] if turn.tools else say("THE-GIST")))
    assert (model.turns[-1].model, model.turns[-1].body["reasoning_effort"]) == ("deep", "high")
    assert client.data("get_session_stats")["tokens"]["total"] == 1100
    assert len(client.data("get_entries", since="00000001")["entries"]) == 2
    assert "THE-GIST" in client.data("compact")["summary"]
    assert of(client.seen, "compaction_end")[0]["reason"] == "manual"
    assert [m["role"] for m in client.data("get_messages")["messages"]] == ["compactionSummary", "assistant"]

    first = client.data("get_state")["sessionId"]
    assert client.data("new_session") == {"cancelled": False}
    assert client.data("get_messages") == {"messages": []}
    assert client.error("switch_session", sessionPath="none")
    client.data("switch_session", sessionPath=first)
    assert client.data("get_last_assistant_text") == {"text": "It says\u2028one."}
    project.finish(client.process)


def test_a_clone_and_a_fork_of_an_unkept_session_leave_nothing(project, model, rpc):
    model.part("", [say("ok")])
    client = rpc("--no-session")
    for text in ("First", "Second"):
        client.run(text)
    original = client.data("get_state")["sessionId"]
    assert client.data("clone") == {"cancelled": False}
    assert client.data("get_state")["sessionId"] != original
    _, second = client.data("get_fork_messages")["messages"]
    assert client.data("fork", entryId=second["entryId"]) == {"text": "Second", "cancelled": False}
    client.run("Other")
    assert model.turns[-1].told == ["First\n", "Other\n"]
    project.finish(client.process)
    assert not list(project.home.rglob("legion.db"))


def test_a_question_is_a_dialog_but_trust_is_not(project, model, rpc):
    project.write(".pi/settings.json", {"defaultModel": "other"})
    outside = [project.home / "refused.txt", project.home / "allowed.txt"]
    client = rpc()
    client.data(
        "prompt", message=model.part("root", [*(call("write", path=str(p), content="x") for p in outside), say("ok")])
    )
    for response in ({"cancelled": True}, {"confirmed": True}):
        dialog = client.until("extension_ui_request", method="confirm")
        client.write({"type": "extension_ui_response", "id": dialog["id"], **response})
    client.until("agent_settled")
    assert [path.exists() for path in outside] == [False, True]
    assert "not trusted" in project.finish(client.process).stderr
    assert model.turns[0].model == "main"


@pytest.mark.parametrize("number", [None, signal.SIGTERM])
def test_the_end_pauses_the_tree_and_leaves_nothing(project, model, rpc, number):
    client = rpc()
    client.data("prompt", message=model.part("root", [call("bash", command="setsid sleep 99 &"), never()]))
    model.wait_for("root", step=1)
    if number:
        client.process.send_signal(number)
        client.process.wait(30)
    done = project.finish(client.process, code=128 + number if number else 0)
    assert of(stream(done), "agent_settled") == [{"type": "agent_settled", "aborted": True}]
    assert project.nodes()["root"].status == "paused"
    assert not project.processes()


def test_pi_s_own_client_drives_legion(project, model, pi):
    package = next(
        folder for folder in Path(pi).parents if (folder / "package.json").exists() and (folder / "dist").exists()
    )
    words = json.dumps(["env", *LEGION])
    shim = project.write(
        "legion.mjs", f'process.execve("/usr/bin/env", [...{words}, ...process.argv.slice(2)], process.env);'
    )
    script = f"""
        import {{ RpcClient }} from {json.dumps(str(package / "dist/modes/rpc/rpc-client.js"))};
        const client = new RpcClient({{ cliPath: {json.dumps(str(shim))}, provider: "test", model: "other" }});
        await client.start();
        await client.promptAndWait({json.dumps(model.part("root", READER))});
        const state = await client.getState();
        console.log(JSON.stringify([state.model.id, state.isStreaming, await client.getLastAssistantText()]));
        await client.stop();
    """
    done = subprocess.run(
        ["node", project.write("drive.mjs", script)], cwd=project.repo, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == ["other", False, "It says\u2028one."]
