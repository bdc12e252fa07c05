"""Runs the real app on a recording, with the clock stopped."""

from contextlib import asynccontextmanager

from rich.color import ColorSystem

from legion_core.protocol.options import Options
from legion_tui.app import LegionApp
from legion_tui.player import Player
from legion_tui.replay import ReplayApp
from legion_tui.routes import ROUTES
from snapshots.fake import FakeConnection
from snapshots.recorder import PROJECT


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
    app = LegionApp(Options(cwd=PROJECT, interactive=True), Opener(fake), now=lambda: recording.now)
    app.fake = fake
    return _pinned(app, theme)


def _pinned(app, theme):
    app.animation_level = "none"
    app.console._color_system = ColorSystem.TRUECOLOR  # rather than whatever this machine's terminal has
    app.use_theme(theme)
    return app


async def until(pilot, condition):
    """Lets the app run until something is true; the test's own timeout ends a wait that is in vain."""
    while not condition():
        await pilot.pause(0.005)


def shown(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def sees(pilot, *texts):
    await until(pilot, lambda: all(text in shown(pilot.app) for text in texts))


async def perform(pilot, *steps):
    """Each step is a key, or a slash command that opens a screen."""
    app = pilot.app
    await until(pilot, lambda: app.view.nodes)
    for step in steps:
        name, _, argument = step.partition(" ")
        if step in ROUTES:
            ROUTES[step](app)
        elif f"{name} *" in ROUTES:
            ROUTES[f"{name} *"](app, argument)
        else:
            await pilot.press(step)
        await pilot.pause()
        await until(pilot, lambda: _settled(app))
    await pilot.pause()


def _settled(app):
    loading = any(not worker.is_finished for worker in app.workers if worker.node is app.screen)
    return not loading and not any(chart.counting for chart in app.screen.query("Chart"))


@asynccontextmanager
async def staged(recording, *steps, size=(100, 30), theme="dark"):
    async with app_for(recording, theme).run_test(size=size) as pilot:
        await perform(pilot, *steps)
        yield pilot
