"""The app's connection from start to end: following it, changing to another session, and the ways out."""

import asyncio
import gc
import os
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from legion_core.protocol.commands import Fork, Forked, Pause, Resume
from legion_core.protocol.describe import plural
from legion_core.protocol.describe_mr import mr_summary
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Closed, Event, Notice, Transcript
from legion_core.protocol.fold import View
from legion_core.protocol.options import Options
from legion_core.protocol.records import ROOT
from legion_core.protocol.waiting import awaiting_user
from legion_core.system import installation
from legion_tui.alerts import Alerts
from legion_tui.home.screen import HomeScreen
from legion_tui.render.text import one_line, safe
from legion_tui.state.connection import EngineConnection, Opener
from legion_tui.state.status import is_at_work, is_paused, root_is_busy, working
from legion_tui.widgets.host import Host

_LISTED = 5  # merge requests, on the way out
_FROZE = "frozen"
_ENDINGS = {
    "user": "It was paused from outside this app.",
    "update": "It was of the old version of Legion.",
    _FROZE: "It did not answer, and was ended from outside.",
}
_PATIENCE = 15  # seconds to wait for the engine to pause; it goes on pausing without the app


class Lifecycle:
    """Folds the engine's events into the app's view. Only it replaces the view or the connection, or ends the app."""

    def __init__(self, app: Host, home: HomeScreen, opener_for: Callable[[Options], Opener], agent: str | None) -> None:
        """`opener_for` starts another session. `agent` names the one to show at first."""
        self._app = app
        self._home = home
        self._opener_for = opener_for
        self._coming: EngineConnection | None = app.connection  # the latest that was asked for, until it is up or fails
        self.alerts = Alerts(app, home, agent)
        self._left_at_work: set[str] = set()  # sessions
        self._is_restarting = False
        self.leaving = False
        self.way_on: list[str] | None = None  # after an update: the arguments that open this session again
        self.farewell = ""  # printed once the terminal is restored

    def connect(self, connection: EngineConnection, same_session: bool = True) -> None:
        """Leaves the present connection once this one is up. For the same session, the pages stay open."""
        self._coming = connection
        self._app.run_worker(self._listen(connection, same_session), group="connection")

    async def _listen(self, connection: EngineConnection, same_session: bool) -> None:
        app = self._app
        try:
            batches = await connection.open()
        except Refusal as refusal:
            connection.close()
            if connection is self._coming:
                self._coming = None
                self._could_not_open(refusal)
            return
        if connection is not self._coming:
            connection.close()
            return
        if app.connection is not connection:
            app.connection.close()
        app.connection = connection
        app.options = connection.options or app.options
        app.is_visiting |= connection.options is not None
        self._coming = None
        if not same_session:
            app.view = View()
            self.alerts = Alerts(app, self._home)
            self._home.start_over()
        pulse: Any = partial(connection.mind_pulse, self._pulse_changed)  # a coroutine would warn if it never began
        app.run_worker(pulse, group="connection", description="pulse")
        await self._follow(connection, batches)

    def _pulse_changed(self) -> None:
        from legion_tui.dialogs.leaving import Frozen

        app = self._app
        if app.connection.is_frozen and not self.leaving:
            app.push_screen(Frozen(self._restart))
        app.changed()

    def _restart(self) -> None:
        """It is opened again once its end is heard of."""
        self._is_restarting = True
        self._app.connection.kill_engine()

    async def _follow(self, connection: EngineConnection, batches: AsyncIterator[list[Event]]) -> None:
        app = self._app
        reason = None
        arrived = False
        async for batch in batches:
            if connection is not app.connection:
                return
            for event in batch:
                app.view.apply(event)
                if isinstance(event, Notice):
                    self._home.note(event.text, event.level, is_passing=event.is_passing or not arrived)
                elif isinstance(event, Closed):
                    reason = event.reason
                elif isinstance(event, Transcript) and event.node == ROOT and not arrived:
                    arrived = True
                    if not app.is_headless:
                        gc.freeze()  # the past is here to stay. Only once: a page that is open now is never collected.
                    if not self._coming and not self.leaving:
                        self._home.release(opened=True)
                        if connection.arrived:
                            connection.arrived()
            app.changed()
        if connection is app.connection and not self.leaving:
            reason = _FROZE if connection.is_frozen else reason
            connection.close()
            self._engine_ended(reason)

    def fork(self, position: int | None = None) -> None:
        """Opens a copy of the conversation: all of it, or up to the turn at `position`."""
        app = self._app
        if not app.options.keep or not (original := app.view.session):
            app.say("This session is not kept, so there would be no way back to it.", error=True)
            return

        def open_fork(forked: Forked) -> None:
            self._home.offer(forked.text)
            self.switch(forked.session, f"This is a fork. `/resume {original.key}` returns to the original.")

        app.do(Fork(position), open_fork)

    def switch(self, session: str | None, hint: str | None = None) -> None:
        """To a new one, if none is named. This one is left as `/detach` would leave it."""
        app = self._app
        is_present = app.view.session and session == app.view.session.key and app.connection.up
        if is_present and app.connection.is_frozen:
            self._restart()
        elif is_present:
            app.do(Resume())
        else:
            self._change_to(replace(app.options, session=session, resume=True), hint)

    def visit(self, session: str, project: str, resume: bool, arrived: Callable[[], object]) -> None:
        """Opens another session, perhaps of another project. What the user granted in this one stays behind."""
        here = self._app.view.session
        cwd = self._app.options.cwd if here and here.project == project else project
        self._change_to(Options(cwd=cwd, session=session, resume=resume, interactive=True), "", arrived)

    def _change_to(self, options: Options, hint: str | None, arrived: Callable[[], object] | None = None) -> None:
        app = self._app
        present = app.view.session
        session = options.session
        same_session = present is not None and session == present.key
        at_work = app.connection.up and is_at_work(app.view)
        if at_work and not app.options.keep:
            cure = "`/legion stop all` ends it."
            app.say(f"This session is not kept, so its work can't be left running. {cure}", error=True)
            return
        if session:  # it has its own, which may have been chosen since the command line was
            options = replace(options, model=None, provider=None, thinking=None, max_cost=None, team=None)
        try:
            opener = self._opener_for(options)
        except Refusal as refusal:
            self._could_not_open(refusal)
            return
        self._left_at_work.discard(session or "")
        if present and at_work:
            self._left_at_work.add(present.key)
            hint = f"The work of {present.key} goes on without you. `/resume {present.key}` returns to it."
        app.say("Opening…")
        self._home.hold()
        connection = EngineConnection(opener, hint)
        connection.arrived = arrived
        connection.options = options if options.cwd != app.options.cwd else None
        self.connect(connection, same_session)

    def _could_not_open(self, refusal: Refusal) -> None:
        app = self._app
        self._home.release(opened=False)
        if not app.view.session:
            self.leaving = True
            app.failure = refusal
            app.exit(refusal.exit_code)
        elif app.connection.up:
            app.say(refusal.message, error=True)
            app.changed()
        else:
            self._offer_resume("It could not be resumed", refusal.message)

    def leave_for_update(self) -> None:
        """Legion has been installed anew. The engine notices that too, and pauses."""
        if self.leaving:
            return
        app = self._app
        self.way_on = ["-r", app.view.session.key] if app.view.session and app.view.session.title else []
        way = f"`{' '.join(['legion', *self.way_on])}`"
        state = "pauses as running commands end" if app.connection.up and is_at_work(app.view) else "is paused"
        self._leave_saying(f"Legion was updated, so its work {state}. {way} goes on in the new version.")

    def _leave_saying(self, why: str) -> None:
        self.leaving = True
        self.farewell = why
        if draft := self._home.prompt.draft.text:
            self.farewell += f"\nYou were writing:\n{safe(self._home.prompt.draft.expanded(draft))}"
        self._app.exit(0)

    def _engine_ended(self, reason: str | None) -> None:
        if installation.is_replaced():
            self.leave_for_update()
            return
        if reason and (session := self._app.view.session) and not os.path.exists(session.project):
            cure = f"If it has moved, `legion -r {session.key}` goes on there."
            self._leave_saying(f"{safe(session.project)} is gone, so the work is paused. {cure}")
            return
        self._app.changed()
        self._app.view.questions.clear()  # whoever asked will ask again, perhaps under the same key
        self.alerts.answered.clear()
        if self._coming:
            return
        self._home.release(opened=False)
        self._home.show_keys()
        if not self._app.view.session:
            why = reason or "The engine died as it started. Try `legion doctor`."
            self._could_not_open(Refusal("ENGINE_GONE", why))
        elif self._is_restarting:
            self._is_restarting = False
            self.switch(self._app.view.session.key, "The engine was restarted.")
        elif reason is None:
            self._app.bell()
            self._offer_resume("The engine died. Resume?", "Nothing is lost but the replies that were being written.")
        else:
            how = _ENDINGS.get(reason, f"It was ended from outside this app ({one_line(reason)}).")
            self._offer_resume("The engine has stopped. Resume?", how)

    def _offer_resume(self, heading: str, text: str) -> None:
        from legion_tui.dialogs.leaving import Ended

        app = self._app
        resume = partial(self.switch, app.view.session.key if app.view.session else None, "Resumed.")
        app.push_screen(Ended(heading, text, app.options.keep, resume, self.quit))

    def quit(self) -> None:
        """Asks first if agents are at work. Asking to quit again is a yes."""
        from legion_tui.dialogs.leaving import Quitting

        app = self._app
        asking = {question.node for question in app.view.questions.values() if question.can_wait}
        at_work = [node for node in working(app.view) if node.key not in asking]
        agents = len(at_work) if app.connection.up and not self._coming else 0
        if not agents:
            self.pause_and_quit()
        elif isinstance(app.screen, Quitting):
            app.screen.choose(0)
        else:
            app.push_screen(Quitting(agents, app.options.keep, self.pause_and_quit, self.detach))

    def pause_and_quit(self, code: int = 0) -> None:
        """An engine that is still coming up is waited for, since it would set its agents to work with nobody there."""
        app = self._app
        if app.connection.is_frozen:
            app.connection.kill_engine()
            app.connection.close()
        connection = self._coming or app.connection
        is_busy = connection.up and (is_at_work(app.view) or app.view.questions)
        if self.leaving or not (self._coming or is_busy):
            self._take_leave(detached=False)
            app.exit(code)
            return

        async def pause() -> None:
            with suppress(Refusal, TimeoutError):
                await asyncio.wait_for(connection.send(Pause()), _PATIENCE)
            app.exit(code)

        app.say("Pausing…")
        self._take_leave(detached=app.connection.up and self._coming is not None)
        app.spawn(pause)

    def detach(self) -> None:
        """Work that is not kept could never be found again, so it is not left running."""
        if self._app.options.keep:
            self._take_leave(detached=True)
            self._app.exit(0)
        else:
            self.quit()

    def _take_leave(self, detached: bool) -> None:
        self.leaving = True
        self.farewell = _way_back(self._app.view, detached) if self._app.options.keep else ""
        for key in sorted(self._left_at_work):
            self.farewell += f"\n{key} was left at work. If it still is, `legion pause --session {key}` pauses it."
        self.farewell = self.farewell.lstrip()


def _way_back(view: View, detached: bool) -> str:
    if not (session := view.session):
        return ""
    if detached and is_at_work(view):
        return f"Detached. The work goes on: `legion attach {session.key}` comes back to it."
    if view.live or root_is_busy(view) or is_paused(view):
        return f"Paused. `legion -r {session.key}` goes on from here."
    if waiting := awaiting_user(view):
        way = f"{plural(len(waiting), 'MR')} to review: `legion mr list`, or `legion -r {session.key}`."
        return safe("\n".join([way, *map(mr_summary, waiting[:_LISTED])]))
    return ""
