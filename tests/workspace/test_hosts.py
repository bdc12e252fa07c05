import asyncio

import pytest

from legion_core.ledger.ledger import Ledger
from legion_core.supervisor.hosts import HostQuestions
from legion_core.supervisor.questions import Questions


@pytest.fixture
async def ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("LEGION_HOME", str(tmp_path))
    ledger = Ledger(tmp_path / "session.db")
    yield ledger
    await ledger.close()


class User(Questions):
    """Questions that a test can wait for."""

    def __init__(self, ledger):
        super().__init__(ledger, True)
        self.asked = asyncio.Queue()
        self.ended = asyncio.Event()

    async def ask(self, *args, **more):
        self.asked.put_nowait(args)
        try:
            return await super().ask(*args, **more)
        finally:
            self.ended.set()

    async def say(self, answer):
        await self.asked.get()
        [(question, _)] = self.open.values()
        self.answer(question.key, answer)
        return question


def want(hosts):
    return asyncio.create_task(hosts.allows(1, "root.kid", "far.test"))


@pytest.mark.parametrize("answer", ["now", "always", "no"])
async def test_one_answer_serves_everybody(ledger, answer):
    user = User(ledger)
    hosts = HostQuestions(user, "/shop")
    waiters = [want(hosts), want(hosts)]
    assert (await user.say(answer)).title == "Let root.kid reach far.test?"
    assert {*await asyncio.gather(*waiters), await want(hosts)} == {answer != "no"}
    assert user.asked.empty()
    nobody = Questions(ledger, False)
    assert await want(HostQuestions(nobody, "/shop")) == (answer == "always")
    assert not await want(HostQuestions(nobody, "/other"))


async def test_the_question_stays_until_its_last_waiter_goes(ledger):
    user = User(ledger)
    hosts = HostQuestions(user, "/shop")
    first = want(hosts)
    second = want(hosts)
    await user.asked.get()
    first.cancel()
    await asyncio.wait([first])
    assert not user.ended.is_set()
    second.cancel()
    await user.ended.wait()
    assert not user.open
    third = want(hosts)
    await user.say("now")
    assert await third


async def test_a_damaged_file_is_named_and_left_alone(ledger, tmp_path):
    (tmp_path / "hosts.json").write_text("{")
    user = User(ledger)
    waiter = want(HostQuestions(user, "/shop"))
    assert "hosts.json is not valid JSON" in (await user.say("always")).text
    assert "this session only" in (await user.say("ok")).title
    assert await waiter
    assert (tmp_path / "hosts.json").read_text() == "{"
