"""What can change while a model call is being retried."""

import asyncio
import threading

from legion_core.protocol.commands import Prompt
from legion_core.protocol.events import Activity
from tests.support.events import Ear
from tests.support.model import launch, say, verdict


async def said_during_an_outage(project, model, line):
    """Returns the retry."""
    project.configure(top={"retry": {"baseDelayMs": 1}})
    said = threading.Event()
    model.part("", lambda turn: say("busy", status=529).once(said) if len(model.turns) == 1 else say("ok"))
    async with project.engine() as engine:
        await engine.handle(Prompt("Delete the notes."))
        await asyncio.to_thread(model.wait_for, "")
        await engine.handle(Prompt(line))
        said.set()
        await engine.until_quiet()
    _, retry = model.turns
    return retry


async def test_a_retry_carries_the_steering_since(project, model):
    assert "Wait, do not!" in (await said_during_an_outage(project, model, "Wait, do not!")).everything


async def test_a_retry_goes_to_the_model_chosen_since(project, model):
    assert (await said_during_an_outage(project, model, "/model test/other")).model == "other"


async def test_one_model_s_daily_quota_leaves_its_fallback_and_the_root_alone(project, model):
    project.role("backed", "model: test/priced\nfallbackModels: test/other")
    spent = say("daily quota of this model", status=429, headers={"Retry-After": "7200"})
    model.part("kid", lambda turn: spent if turn.model == "priced" else verdict())
    assert "settled: ok" in (await project.play([launch("backed", "<<kid>>"), say("ok")])).last


async def test_a_change_of_model_ends_the_wait_for_the_old_one(project, model):
    limited = say("slow down", status=429, headers={"Retry-After": "600"})
    one = {"baseUrl": model.url, "api": "openai-completions", "apiKey": "none"}
    providers = {"test": one | {"models": [{"id": "main"}]}, "two": one | {"models": [{"id": "other"}]}}
    project.write(project.user / "models.json", {"providers": providers})
    model.part("", lambda turn: limited if turn.model == "main" else say("ok"))
    async with project.engine() as engine:
        ear = Ear(engine)
        await engine.handle(Prompt("Hello"))
        await ear.next(Activity, lambda activity: "retrying" in activity.text)
        await engine.handle(Prompt("/model two/other"))
        await ear.root_settles()
    assert [turn.model for turn in model.turns] == ["main", "other"]


async def test_a_fallback_that_only_pi_can_reach_is_left_out_of_another_backend(project, model):
    project.write(project.user / "auth.json", {"openai-codex": {"type": "oauth"}})
    project.role("backed", "model: test/priced\nfallbackModels: openai-codex/gpt-5, test/other")
    model.part("kid", lambda turn: say("insufficient_quota", status=429) if turn.model == "priced" else verdict())
    told = (await project.play([launch("backed", "<<kid>>"), say("ok")])).last
    assert "settled: ok" in told
    assert "openai-codex/gpt-5" in told
