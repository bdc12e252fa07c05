"""From one connection to the next: another session, or this one after its engine has died."""

import asyncio

import pytest
from msgspec.structs import replace

from legion_core.ledger.inbox import Summary
from legion_core.protocol import commands as cmd
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.events import Transcript
from legion_core.protocol.options import Options
from legion_core.protocol.records import ROOT, Question
from legion_core.protocol.waiting import Waiting
from snapshots import recordings
from snapshots.conftest import pinned  # noqa: F401
from snapshots.fake import FakeConnection
from snapshots.stage import Opener, app_for, perform, sees, shown, staged, until
from tests.tui.keys import enter, press, sent


class Slow(Opener):
    """The next engine, which comes up when it is told to."""

    refusal = options = None

    def __init__(self):
        super().__init__(FakeConnection(recordings.busy()))
        self.up = asyncio.Event()

    def __call__(self, options):
        self.options = options
        return self

    async def connect(self):
        await self.up.wait()
        if self.refusal:
            raise self.refusal
        return self.connection


@pytest.fixture
def coming(monkeypatch):
    monkeypatch.setattr("legion_core.engine.opening.Opening", slow := Slow())
    return slow


async def test_the_inbox_opens_another_projects_mr_and_leaves_this_ones_grants_behind(coming, monkeypatch, tmp_path):
    coming.connection = FakeConnection(recordings.graded())
    mr = next(iter(coming.connection.recording.reviews.values())).mr
    other = Summary("251231-b41e07", "Go async", 0, False, 2, 1, 9.4, str(tmp_path), [Waiting("mr", mr.id, "Fix it")])
    monkeypatch.setattr("legion_tui.home.inbox.inbox", lambda cwd, everywhere: [other] if everywhere else [])
    async with staged(recordings.empty(), "ctrl+r", "a") as pilot:
        pilot.app.options.approve = pilot.app.options.merge = True
        await press(pilot, "x")
        await sees(pilot, "It needs a decision", "1 MR · $9.40 spent")
        await press(pilot, "enter")
        coming.up.set()
        await until(pilot, lambda: coming.connection.sent_of(cmd.ShowMr))
        assert coming.options == Options(cwd=str(tmp_path), session=other.id, resume=False, interactive=True)
        assert pilot.app.options == coming.options
        await sees(pilot, "review in ")
        await press(pilot, "escape")
        await sees(pilot, "All projects", "Fix it")


async def test_a_line_typed_after_new_goes_to_the_new_session(coming):
    async with staged(recordings.empty()) as pilot:
        await press(pilot, *"/new", "enter", *"one", "enter", *"two", "enter")
        coming.up.set()
        assert not pilot.app.fake.sent_of(cmd.Prompt)
        await until(pilot, lambda: coming.connection.sent_of(cmd.Prompt) == [cmd.Prompt("one"), cmd.Prompt("two")])


async def test_a_line_for_a_session_that_will_not_open_returns_to_the_input(coming):
    coming.refusal = BadSetup("It is not a session.")
    async with staged(recordings.empty()) as pilot:
        await press(pilot, *"/resume nope", "enter", *"go on", "enter")
        coming.up.set()
        await sees(pilot, "It is not a session.")
        assert (pilot.app.home.prompt.draft.text, pilot.app.fake.sent_of(cmd.Prompt)) == ("go on", [])


@pytest.mark.parametrize("first", [True, False])
async def test_quitting_pauses_an_engine_that_is_still_coming_up(coming, first):
    app = app_for(recordings.empty())
    if first:
        app.connection.opener = coming
    async with app.run_test() as pilot:
        if not first:
            await perform(pilot)
            await enter(pilot, "/resume other")
        await press(pilot, "ctrl+q")
        assert app.return_code is None
        coming.up.set()
        await until(pilot, lambda: app.return_code == 0)
    assert coming.connection.sent_of(cmd.Pause)


@pytest.mark.parametrize("line,kept", [("/resume other", False), ("/new", True)])
async def test_a_session_keeps_its_own_model_and_cap_whatever_the_app_was_started_with(coming, line, kept):
    flags = {"model": "dear", "provider": "p", "thinking": "max", "max_cost": 500, "team": "red"}
    async with staged(recordings.empty()) as pilot:
        pilot.app.options = replace(pilot.app.options, **flags)
        await perform(pilot, line)
    assert {name: getattr(coming.options, name) for name in flags} == (flags if kept else dict.fromkeys(flags))


async def test_a_resume_keeps_the_page_and_its_line_but_not_the_old_question(coming):
    coming.up.set()
    async with staged(recordings.busy(), "/legion api") as pilot:
        app, watched = pilot.app, pilot.app.screen.watched
        await press(pilot, "s", *"be brief")
        app.fake.push(Question(key=1, node=0, title="Stale?"))
        app.fake.close()
        await sees(pilot, "The engine died")
        await press(pilot, "enter")
        await until(pilot, lambda: coming.connection.sent_of(cmd.Watch))
        await sees(pilot, "be brief")
        await press(pilot, "enter")
        assert coming.connection.sent_of(cmd.Steer) == [cmd.Steer(6, "be brief")]
        assert coming.connection.sent_of(cmd.Watch)[-1] == cmd.Watch([ROOT, watched])
        assert "Stale?" not in shown(app)


async def test_a_question_is_asked_again_if_the_engine_died_with_its_answer(coming):
    question = Question(key=1, node=0, title="Again?")
    coming.connection.push(question)
    coming.up.set()
    async with staged(recordings.busy()) as pilot:
        pilot.app.fake.push(question)
        await sees(pilot, "Again?")
        await press(pilot, "enter")
        pilot.app.fake.close()
        await sees(pilot, "The engine died")
        await press(pilot, "enter")
        await sees(pilot, "Again?")


@pytest.mark.parametrize("steps,kind", [(("/legion api", "s"), cmd.Steer), (("ctrl+r", "r"), cmd.RejectMr)])
async def test_words_that_the_engine_refuses_go_into_the_history(steps, kind):
    async with staged(recordings.busy(), *steps) as pilot:
        pilot.app.fake.answers[kind] = Refusal("NO", "Not now.")
        await enter(pilot, "my words")
        await sent(pilot, kind)
        await press(pilot, "escape", "up")
        assert pilot.app.home.prompt.draft.text == "my words"


async def test_the_past_is_frozen_once_for_each_connection(coming, monkeypatch):
    frozen = []
    monkeypatch.setattr("gc.freeze", lambda: frozen.append(True))
    monkeypatch.setattr("legion_tui.app.LegionApp.is_headless", False)
    coming.up.set()
    async with staged(recordings.empty()) as pilot:
        pilot.app.fake.push(Transcript(ROOT, []))  # as after lag
        await press(pilot)
        assert len(frozen) == 1
        await enter(pilot, "/new")
        await sees(pilot, "5 live")
        await perform(pilot, "/legion api")
        assert len(frozen) == 2
