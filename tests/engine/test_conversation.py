import asyncio
import json
import threading

import pytest

from legion_core.protocol.commands import Answer, ListSlashes, Prompt
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.messages import Image
from legion_core.protocol.records import Question
from legion_core.protocol.slash import SLASHES
from tests.support.events import Ear
from tests.support.model import call, launch, say, verdict
from tests.support.project import KEY


async def type_in(engine, *lines):
    answers = []
    for line in lines:
        answers.append(await engine.handle(Prompt(line)))
        await engine.until_quiet()
    return answers[-1]


async def test_every_slash_command_has_a_handler_or_is_the_apps(project):
    apps = {"find", "history", "editor", "rewind", "inbox", "login", "logout", "new", "detach", "quit"}
    async with project.engine() as engine:
        handled = {name for feature in engine.supervisor.features for name in feature.slashes}
    assert {slash.name for slash in SLASHES} - handled == apps


async def test_a_mistyped_command_is_not_sent_to_the_model_but_a_path_is(project, model):
    model.part("", [say("ok")])
    async with project.engine() as engine:
        with pytest.raises(BadSetup, match="Did you mean /budget"):
            await engine.handle(Prompt("/budgte 5"))
        await type_in(engine, "/etc/hosts is wrong", "@alice too")
    assert model.turns[-1].told == ["/etc/hosts is wrong\n", "@alice too\n"]


async def test_the_users_shell_command_is_read_with_their_next_message(project, model):
    model.part("", [say("ok")])
    async with project.engine() as engine:
        assert await type_in(engine, "!!echo PRIVATE", "!cat notes.txt; exit 3") == "one\n(exit code 3)"
        assert not model.turns
        await type_in(engine, "why?")
    assert "cat notes.txt" in model.turns[0].last
    assert "PRIVATE" not in model.turns[0].last


async def test_at_name_continues_a_teammate_and_the_root_hears_the_result(project, model):
    model.part("pat", [verdict(True, "FIRST"), verdict(True, "SECOND")])
    async with project.engine() as engine:
        await type_in(
            engine, model.part("root", [launch("helper", "<<pat>>", name="pat"), say("ok")]), "@pat once more"
        )
        assert "ok: SECOND" in await type_in(engine, "/legion status pat")
        assert (await type_in(engine, "/legion-status")).endswith("2 settled")
    assert "once more" in model.of("pat")[-1].last
    assert "SECOND" in model.of("root")[-1].last


async def test_skills_and_templates_are_commands(project, model):
    model.part("", [say("ok")])
    project.write(project.user / "prompts/fix.md", "Fix $1 now")
    async with project.engine() as engine:
        names = [slash.name for slash in await engine.handle(ListSlashes())]
        await type_in(engine, "/fix login", "/skill:team-lead split it")
    assert {"fix", "skill:team-lead"} <= set(names)
    assert model.turns[-1].told[0] == "Fix login now\n"
    assert model.turns[-1].last.endswith("</skill>\n\nsplit it\n")


async def test_a_change_of_model_holds_for_the_session(project, model):
    model.part("", [say("ok")])
    async with project.engine() as engine:
        await type_in(engine, "one", "/model other", "/thinking low", "two")
        with pytest.raises(Refusal, match="MODEL_NOT_FOUND"):
            await type_in(engine, "/model test/absent")
    async with project.engine(again=True) as engine:
        await type_in(engine, "three")
    assert [turn.model for turn in model.turns] == ["main", "other", "other"]
    assert project.nodes()["root"].thinking == "low"


@pytest.mark.parametrize(
    "answer,trusted,saved", [("trust", True, [True]), ("don't trust", False, [False]), ("not now", False, [])]
)
async def test_trust_is_asked_before_the_first_message_is_sent(project, model, answer, trusted, saved):
    project.role("local", folder=project.repo / ".pi/agents")
    async with project.engine(interactive=True) as engine:
        ear, typed = Ear(engine), asyncio.create_task(type_in(engine, model.part("root", [say("ok")])))
        question = await ear.next(Question)
        assert ".pi" in question.text
        assert not model.turns
        await engine.handle(Answer(question.key, answer))
        await typed
    file = project.user / "trust.json"
    assert ("- local:" in model.turns[0].system) == trusted
    assert (list(json.loads(file.read_text()).values()) if file.exists() else []) == saved


async def test_reload_takes_up_new_roles_and_a_bad_file_changes_nothing(project, model):
    model.part("done", [verdict()])
    async with project.engine() as engine:
        project.role("newcomer")
        await type_in(engine, "/reload")
        project.write(project.user / "settings.json", "{")
        with pytest.raises(BadSetup, match=r"settings\.json"):
            await type_in(engine, "/reload")
        await type_in(engine, model.part("root", [launch("newcomer", "<<done>>"), say("ok")]))
    assert project.nodes()["root.newcomer-0"].ok


async def test_a_presets_alias_picks_it_and_the_session_keeps_its_snapshot(project, model):
    model.part("done", [verdict()])
    model.part("root", lambda turn: say("ok") if turn.step % 2 else launch("helper", "<<done>>", model="test/priced"))
    project.write(project.user / "teams.json", {"teams": {"thrift": {"model": "test/other", "aliases": ["Be cheap"]}}})
    async with project.engine() as engine:
        await type_in(engine, "be  CHEAP: <<root>> go")
    project.write(project.user / "teams.json", {})
    async with project.engine(again=True) as engine:
        await type_in(engine, "again", "/team normal", "and again")
    assert model.turns[0].last == "<<root>> go\n"
    assert "overrode" in model.of("root", step=1)[0].last
    assert [turn.model for turn in model.of("done")] == ["other", "other", "priced"]


async def test_a_roster_team_picked_in_the_session_survives_a_restart(project, model):
    project.configure({"teams": {"lean": {"members": ["scout"]}}})
    async with project.engine() as engine:
        await type_in(
            engine, "/legion team lean", model.part("root", [say("ok"), call("subagent", action="list"), say("ok")])
        )
    async with project.engine(again=True) as engine:
        await type_in(engine, "who?")
    assert "- scout" in model.turns[-1].last
    assert "centurion" not in model.turns[-1].last


async def test_notify_command_gets_the_question_as_text(project):
    project.configure(notifyCommand='printf "%s" "$LEGION_EVENT $LEGION_MESSAGE" > told')
    async with project.engine(interactive=True) as engine:
        ear = Ear(engine)
        engine.supervisor.spawn(engine.supervisor.questions.ask(0, "Change $(touch oops)?"))
        await ear.next(Question)
    assert project.read("told") == "question Change $(touch oops)?"
    assert not (project.repo / "oops").exists()


async def test_a_message_resumes_a_session_that_was_only_attached_to(project, model):
    await project.play([say("ok")])
    async with project.engine(again=True, resume=False, interactive=True) as engine:
        await type_in(engine, "Still there?")
    assert model.turns[-1].last == "Still there?\n"


async def test_a_key_in_a_message_to_an_ended_child_is_not_stored(project, model):
    model.part("pat", [verdict()])
    async with project.engine() as engine:
        await type_in(
            engine, model.part("root", [launch("helper", "<<pat>>", name="pat"), say("ok")]), f"@pat use {KEY}"
        )
    assert len(model.of("pat")) == 2
    assert KEY.encode() not in project.session().ledger.read_bytes()


async def test_a_model_that_thinks_starts_at_medium_and_a_preset_may_name_an_alias(project, model):
    project.models([{"id": "main", "reasoning": True}, {"id": "other"}])
    project.write(
        project.user / "teams.json", {"teams": {"t": {"model": "test/main", "agents": {"explore": "test/other"}}}}
    )
    model.part("done", [verdict()])
    async with project.engine() as engine:
        await type_in(engine, "/team t", model.part("root", [launch("scout", "<<done>>"), say("ok")]))
    assert (model.turns[0].body["reasoning_effort"], model.of("done")[0].model) == ("medium", "other")


async def test_a_cap_is_read_as_people_type_it_and_a_command_in_any_case(project):
    async with project.engine() as engine:
        for line, cap in [("/Budget $1,000", 1000), ("/budget OFF", 0), ("/budget .5", 0.5)]:
            await engine.handle(Prompt(line))
            assert engine.supervisor.session.max_cost == cap
        for odd in ("1,5", "nan", "1e9", "-3"):
            with pytest.raises(BadSetup, match="number of dollars"):
                await engine.handle(Prompt(f"/budget {odd}"))


async def test_an_image_goes_with_a_message_to_a_teammate(project, model):
    model.part("kid", [verdict(), verdict()])
    model.part("root", lambda turn: say("ok") if turn.step else launch("helper", "<<kid>>", name="bob"))
    async with project.engine() as engine:
        for prompt in (Prompt("<<root>>"), Prompt("@bob match this", (Image("QUJD", "image/png"),))):
            await engine.handle(prompt)
            await engine.until_quiet()
    assert "base64,QUJD" in str(model.of("kid")[-1].messages)


async def test_a_busy_root_reads_shell_output_with_the_steering_and_a_follow_up_later(project, model):
    gate = threading.Event()
    model.part("root", [call("ls").once(gate), say("steered"), say("followed up")])
    async with project.engine() as engine:
        await engine.handle(Prompt("<<root>>"))
        await asyncio.to_thread(model.wait_for, "root")
        for prompt in (Prompt("LATER", follow_up=True), Prompt("!echo THE-$((1+1))"), Prompt("Look at that")):
            await engine.handle(prompt)
        gate.set()
        await engine.until_quiet()
    _, steered, followed = (turn.last for turn in model.turns)
    assert "THE-2" in steered
    assert "Look at that" in steered
    assert "LATER" not in steered
    assert "LATER" in followed


async def test_a_key_added_by_reload_leaves_the_roots_shell(project, model, monkeypatch):
    monkeypatch.setenv("SECOND", "sk-second-0123456789")
    model.part("root", [call("bash", command="echo length ${#SECOND}"), say("ok")] * 2)
    one = {"baseUrl": model.url, "api": "openai-completions", "models": [{"id": "main"}]}
    providers = {"test": one | {"apiKey": "$TEST_KEY"}, "two": one | {"apiKey": "$SECOND"}}
    async with project.engine() as engine:
        await engine.handle(Prompt("<<root>>"))
        await engine.until_quiet()
        project.write(project.user / "models.json", {"providers": providers})
        for line in ("/reload", "again"):
            await engine.handle(Prompt(line))
        await engine.until_quiet()
    assert [turn.last.strip() for turn in model.turns[1::2]] == ["length 20", "length 0"]


async def test_the_time_limit_leaves_an_idle_app_as_it_is(project):
    async with project.engine(interactive=True) as engine:
        await engine.conversation.open.wait()
        engine._time_is_up()
        assert not engine.supervisor.asleep
