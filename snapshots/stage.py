"""Runs the real app on a recording, with the clock stopped."""

import asyncio
import time
from contextlib import asynccontextmanager

from rich.color import ColorSystem

from legion_core.engine import opening
from legion_core.protocol.options import Options
from legion_core.protocol.records import ROOT
from legion_core.protocol.slash import split_slash
from legion_tui.app import LegionApp
from legion_tui.replay.app import ReplayApp
from legion_tui.replay.player import Player
from snapshots.fake import FakeConnection
from snapshots.recorder import PROJECT

PATIENCE = 60  # seconds


class Opener:
    hint = None

    def __init__(self, connection):
        self.connection = connection

    async def connect(self):
        return self.connection


def replay_for(recording, theme="dark"):
    """Paused at its start, on a clock that only `app.clock[0] += seconds` moves."""
    clock = [0.0]
    app = ReplayApp(Player(recording.timeline, recording.reviews.__getitem__, lambda: clock[0]))
    app.clock, app.player.playing = clock, False
    return _pinned(app, theme)


def app_for(recording, theme="dark"):
    """Its FakeConnection is `app.fake`."""
    recording.session.theme = theme
    fake = FakeConnection(recording)
    options = Options(cwd=PROJECT, interactive=True)
    app = LegionApp(options, Opener(fake), lambda other: opening.Opening(other), now=lambda: recording.now)
    app.fake = fake
    return _pinned(app, theme)


def _pinned(app, theme):
    app.animation_level = "none"
    app.console._color_system = ColorSystem.TRUECOLOR  # rather than whatever this machine's terminal has
    app.use_theme(theme)
    return app


async def until(pilot, condition):
    """Lets the app run until something is true. A wait that is in vain fails, with what the screen showed."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"It never came true. The screen:\n{shown(pilot.app)}"
        await pilot.pause(0.005)


def shown(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


def place_of(app, text):
    """The column and row at which it first shows."""
    return next((row.index(text), y) for y, row in enumerate(shown(app).split("\n")) if text in row)


async def sees(pilot, *texts):
    await until(pilot, lambda: all(text in shown(pilot.app) for text in texts))


async def drawn(pilot):
    """Until the app has handled all that was sent to it. `pilot.pause` only guesses that, from the CPU's use."""
    calm = 0
    while calm < 3:  # a message is in no queue while it is being handled
        await pilot.pause(0)
        calm = 0 if _is_drawing(pilot.app) else calm + 1


def _is_drawing(app):
    if not app.is_running or not app.screen_stack:
        return False
    page = app.screen
    if _has_news(app.connection._connection) or not page.is_mounted or page._layout_required:
        return True
    return any(part.message_queue_size for part in (app, *page.walk_children(with_self=True)))


def _has_news(connection):
    if isinstance(connection, Player):
        return connection.has_news
    return isinstance(connection, FakeConnection) and not connection._batches.empty()


async def settled(pilot):
    """Until the work in the background has ended too, so that the picture will not change again."""
    await drawn(pilot)
    async with asyncio.timeout(60):
        while _is_loading(pilot.app):
            await pilot.pause(0.005)
            await drawn(pilot)


def _is_loading(app):
    page = app.screen
    return any(not worker.is_finished for worker in app.workers if worker.group != "connection") or any(
        transcript.node != page.watched for transcript in page.query("Transcript")
    )


async def perform(pilot, *steps):
    """Each step is a key, a slash command that opens a screen, or a function of the pilot."""
    app = pilot.app
    await until(pilot, lambda: ROOT in app.view.conversations)
    await settled(pilot)
    for step in steps:
        if callable(step):
            await step(pilot)
        elif slash := split_slash(step):
            assert app.follow(f"/{slash[0]}", slash[1])
        else:
            await pilot.press(step)
        await settled(pilot)


@asynccontextmanager
async def staged(recording, *steps, size=(100, 30), theme="dark"):
    async with app_for(recording, theme).run_test(size=size) as pilot:
        await perform(pilot, *steps)
        yield pilot
