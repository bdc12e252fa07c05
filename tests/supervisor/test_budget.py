import asyncio

import pytest

from legion_core.protocol.commands import Answer, Prompt, SetCap
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.records import Question
from tests.support.events import Ear
from tests.support.model import call, launch, say, verdict


@pytest.fixture
def spender(model):
    model.part("spender", [*[call("ls")] * 6, verdict()])
    return Prompt(model.part("root", [launch("helper", "<<spender>>", model="test/priced"), say("ok")]))


async def test_it_warns_pauses_asks_and_goes_on(project, model, spender):
    async with project.engine(interactive=True, max_cost=5) as engine:
        ear = Ear(engine)
        await engine.handle(spender)
        assert "$4.00 of the $5.00" in (await ear.next(Notice, lambda notice: "spent" in notice.text)).text
        question = await ear.next(Question)
        assert len(model.of("spender")) == 5
        assert {node.status for node in project.nodes().values()} == {"paused"}
        await engine.handle(Answer(question.key, question.choices[0]))
        await ear.root_settles()
    assert (project.view().cost, project.view().session.max_cost) == (pytest.approx(7), 10)


async def test_setting_the_cap_withdraws_the_question(project, spender):
    async with project.engine(interactive=True, max_cost=1) as engine:
        ear = Ear(engine)
        await engine.handle(spender)
        await ear.next(Question)
        await engine.handle(SetCap(0))
        await ear.root_settles()
        assert not project.view().questions
        report = await engine.handle(Prompt("/budget"))
    assert [line.split()[0] for line in report.splitlines()[1:]] == ["$7.00", "$7.00"]


async def test_a_chosen_cap_holds_when_the_session_is_opened_again(project, model, spender):
    for again in (False, True):
        async with project.engine(again, max_cost=None if again else 2) as engine:
            await (asyncio.sleep(0) if again else engine.handle(spender))
            await engine.until_quiet()
        assert (len(model.of("spender")), project.view().session.paused) == (2, "cost")


async def test_tokens_with_no_price_have_a_cap_of_their_own(project, model):
    project.configure(maxUnpricedTokens=1000)
    await project.play([call("ls")])
    assert (len(model.turns), project.view().cost, project.view().session.paused) == (2, None, "cost")


@pytest.mark.parametrize("cap", ["-1", "nan", "inf", "lots"])
async def test_a_bad_cap_is_refused(project, cap):
    async with project.engine() as engine:
        with pytest.raises(Refusal, match="dollars"):
            await engine.handle(Prompt(f"/budget {cap}"))
        assert engine.supervisor.session.max_cost == 50


async def test_a_limit_raised_in_the_settings_withdraws_the_question_at_a_reload(project, spender):
    project.configure(maxCostUsd=1)
    async with project.engine(interactive=True) as engine:
        ear = Ear(engine)
        await engine.handle(spender)
        await ear.next(Question)
        project.configure(maxCostUsd=100)
        await engine.handle(Prompt("/reload"))
        assert not engine.supervisor.questions.open
        await ear.root_settles()


@pytest.mark.parametrize(("quickest", "counted"), [(0, 2), (60, 0)])
async def test_a_resumed_session_judges_a_local_server_by_all_of_its_replies(
    project, model, monkeypatch, quickest, counted
):
    monkeypatch.setattr("legion_core.llm.hosting._QUICKEST_PROVIDER", quickest)
    monkeypatch.setattr("tests.support.model.TOKENS_OUT", 4000)
    project.models([{"id": "main", "contextWindow": 10**8}])
    for again in (False, True):
        async with project.engine(max_cost=1, again=again) as engine:
            await engine.handle(Prompt(model.part("root", [say("one"), say("two")])))
            await engine.until_quiet()
    assert engine.supervisor.budget.cost == pytest.approx(counted * 0.3, abs=0.05)


@pytest.mark.parametrize(
    ("cap", "tokens", "quickest", "calls"),
    [(1, 10_000, 0, 2), (None, 400_000, 0, 2), (None, 400_000, 60, 5), (None, 10_000, 0, 5)],
)
async def test_the_cap_binds_a_local_server_of_no_known_kind(project, model, monkeypatch, cap, tokens, quickest, calls):
    monkeypatch.setattr("legion_core.llm.hosting._QUICKEST_PROVIDER", quickest)
    monkeypatch.setattr("tests.support.model.TOKENS_OUT", tokens)
    project.models([{"id": "main", "contextWindow": 10**8}])
    async with project.engine(max_cost=cap) as engine:
        await engine.handle(Prompt(model.part("root", [*[call("ls")] * 4, say("ok")])))
        await engine.until_quiet()
    assert (len(model.turns), project.view().session.paused) == (calls, "cost" if calls < 5 else None)


@pytest.mark.parametrize("length", [50, 50_000])
async def test_a_wide_launch_passes_the_cap_by_one_reply_at_most(project, model, monkeypatch, length):
    monkeypatch.setattr("tests.support.model.TOKENS_OUT", length)
    priced = {"id": "priced", "cost": {"input": 0, "output": 1e6 / length}, "maxTokens": length}
    project.models([{"id": "main", "contextWindow": 10**6}, priced | {"contextWindow": 10**6}])
    model.part("one", [call("ls"), verdict()])
    tasks = [{"agent": "helper", "task": "<<one>>", "model": "test/priced"}] * 8
    async with project.engine(max_cost=3.5) as engine:
        await engine.handle(Prompt(model.part("root", [call("subagent", tasks=tasks), say("ok")])))
        await engine.until_quiet()
    assert (len(model.of("one")), project.view().cost) == (4, pytest.approx(4))
