"""What Legion's own loop promises of retries, reloads and interrupted calls holds when Pi calls the model."""

import asyncio
import threading

import pytest

from legion_core.protocol.commands import Prompt, Steer, Stop
from tests.support.model import call, launch, say, verdict
from tests.support.project import eventually

pytestmark = pytest.mark.usefixtures("pi")

SLOW_TOOL = """
import { appendFileSync } from "node:fs";
export default function (pi) {
  const execute = () => new Promise(() => appendFileSync("begun", "."));
  pi.registerTool({ name: "slow", description: "", parameters: { type: "object", properties: {} }, execute });
}
"""


def only_pi(model, *names):
    return [{"id": name, "api": "mistral-conversations", "baseUrl": model.url.removesuffix("/v1")} for name in names]


async def tell(engine, *lines):
    for line in lines:
        await engine.handle(Prompt(line))
    await engine.until_quiet()


async def test_a_retry_carries_the_steering_and_the_model_since(project, model):
    project.models(only_pi(model, "main", "other"))
    failures = {"Wait!": say("busy", status=503), "Listen!": say(""), "/model test/other": say("busy", status=503)}
    said = [threading.Event() for _ in failures]
    answers = iter([*(failure.once(gate) for failure, gate in zip(failures.values(), said, strict=True)), say("ok")])
    model.part("", lambda turn: next(answers))
    async with project.engine() as engine:
        await engine.handle(Prompt("Delete the notes."))
        for times, (line, gate) in enumerate(zip(failures, said, strict=True), 1):
            await asyncio.to_thread(model.wait_for, "", 0, times)
            await engine.handle(Prompt(line))
            gate.set()
        await engine.until_quiet()
        assert engine.supervisor.tree.root.status == "settled"
    heard = [(turn.model, turn.last.split()[-1]) for turn in model.turns]
    assert heard == [("main", "notes."), ("main", "Wait!"), ("main", "Listen!"), ("other", "Listen!")]


async def test_a_spent_quota_passes_to_the_fallback_and_is_no_overflow(project, model):
    project.configure(top={"retry": {"enabled": False}})
    project.role("backed", "spawnMode: pi\nmodel: test/priced\nfallbackModels: test/other, test/main")
    failures = {"priced": "insufficient_quota", "other": "Too many tokens per day"}
    model.part("kid", lambda turn: say(failures[turn.model], status=429) if turn.model in failures else verdict())
    assert "settled: ok" in (await project.play([launch("backed", "<<kid>>"), say("ok")])).last
    assert [turn.model for turn in model.of("kid")] == ["priced", "other", "main"]


async def test_the_root_moves_to_pi_and_takes_in_a_reload(project, model, monkeypatch):
    monkeypatch.setenv("SECOND", "sk-second-0123456789")
    project.models([{"id": "main"}, *only_pi(model, "other")])
    steps = [call("bash", command="echo length ${#SECOND}"), say("ok")] * 2
    model.part("", lambda turn: say("bad key", status=401) if turn.model == "main" else steps[turn.step])
    one = {"baseUrl": model.url, "api": "openai-completions", "models": only_pi(model, "other")}
    providers = {"test": one | {"apiKey": "$TEST_KEY"}, "two": one | {"apiKey": "$SECOND"}}
    async with project.engine() as engine:
        await tell(engine, "Hello.")
        await tell(engine, "/model test/other", "Again.")
        project.write(project.user / "models.json", {"providers": providers})
        await tell(engine, "/reload", "/model two/other", "Once more.")
    assert [turn.last.strip() for turn in model.turns[2::2]] == ["length 20", "length 0"]
    assert not project.processes()


async def test_after_a_pause_a_call_that_had_not_begun_is_run(project, model):
    project.models([*only_pi(model, "main"), {"id": "other"}])
    project.role("helper", "model: test/other")
    gate = threading.Event()
    model.part("kid", [verdict().once(gate)])
    model.part("root", [launch("helper", "<<kid>>") + call("write", path="x", content="written"), say("ok")])
    async with project.engine() as engine:
        await engine.handle(Prompt("<<root>>"))
        await asyncio.to_thread(model.wait_for, "kid")
    gate.set()
    async with project.engine(again=True) as engine:
        await engine.until_quiet()
    assert project.read("x") == "written"


async def test_extension_tools_that_were_cut_off_together_are_all_said_to_be(project, model):
    project.write(project.user / "agents/slow.js", SLOW_TOOL)
    project.role("guest", "extensions: ./slow.js")
    both, begun = call("slow") + call("slow"), project.write("begun", "")
    model.part("guest", [both, both, verdict()])
    async with project.engine() as engine:
        await engine.handle(Prompt(model.part("root", [launch("guest", "<<guest>>", False, name="guest"), say("ok")])))
        await asyncio.to_thread(eventually, lambda: begun.read_text() == "..")
    async with project.engine(again=True) as engine:
        await asyncio.to_thread(eventually, lambda: begun.read_text() == "....")
        await engine.handle(Stop("guest"))
        await engine.handle(Steer("guest", "Go on."))
        await engine.until_quiet()
    assert [told.count("outcome unknown") for told in model.of("guest")[-1].told[1:]] == [2, 2]
