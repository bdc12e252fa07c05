"""What the app does of its own accord as the view changes: it asks, rings, and says what was missed."""

import asyncio
import time
from functools import partial

from legion_core.protocol.commands import Answer
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.records import ROOT, Question
from legion_core.protocol.waiting import awaiting_user
from legion_tui.home.screen import HomeScreen
from legion_tui.state.status import held_messages, while_away
from legion_tui.widgets.editor import edit_file
from legion_tui.widgets.host import Host
from legion_tui.widgets.page import Page

TYPING = 1.0  # seconds after a key in which no dialog opens, since the next key would answer it


class Alerts:
    """Remembers what the user has been asked and told in one session."""

    def __init__(self, app: Host, home: HomeScreen, agent: str | None = None) -> None:
        self.app = app
        self._home = home
        self._agent = agent
        self.answered: set[int] = set()  # questions whose answers are on their way
        app.put_off = set()
        self._greeted = self._offered_setup = False
        self._rung: set[tuple[str, object]] = set()
        self._theme: str | None = None
        self._persona: str | None = None
        self._editing: int | None = None  # the plan that the user has just chosen to edit

    def update(self, typed_at: float) -> bool:
        """Whether something still waits for the user to stop typing."""
        if not (session := self.app.view.session) or ROOT not in self.app.view.nodes:
            return False
        if session.theme != self._theme:
            self._theme = session.theme
            self._follow_theme(session.theme)
        if not self._greeted:
            self._greeted = True
            self._greet()
        if session.persona != self._persona:  # onboarding ends so, having made commands
            self._persona = session.persona
            self.app.learn_slashes()
        self._ring()
        return self._interrupt(typed_at)

    def _follow_theme(self, name: str | None) -> None:
        try:
            if name:
                self.app.use_theme(name)
        except BadSetup as error:
            self._home.note(error.message, "warning", is_passing=True)

    def _greet(self) -> None:
        app = self.app
        if missed := while_away(app.view, app.now()):
            self._home.note(missed, is_passing=True)
        app.spawn(self._point_out)
        self._rung |= {("mr", mr.key) for mr in awaiting_user(app.view)}
        app.learn_slashes()
        if self._agent:
            key = self._agent.removeprefix("#")  # a pane of its own is given a key
            app.open_agent(int(key) if key != self._agent and key.isdecimal() else self._agent)

    async def _point_out(self) -> None:
        connection = self.app.connection
        hint = connection.hint
        if hint is None:
            hint = await asyncio.to_thread(lambda: connection.opener.hint)  # it reads ledgers
        if hint:
            self._home.note(hint, is_passing=True)

    def _ring(self) -> None:
        view = self.app.view
        waiting: set[tuple[str, object]] = {("question", key) for key in view.questions}
        waiting |= {("mr", mr.key) for mr in awaiting_user(view)}
        waiting |= {("peer", key) for key in held_messages(view)}
        if waiting - self._rung:
            self.app.bell()
        self._rung = waiting

    def _interrupt(self, typed_at: float) -> bool:
        app = self.app
        page = app.screen
        self.answered &= app.view.questions.keys()
        app.put_off &= app.view.questions.keys()
        showing = {screen.question.key for screen in app.screen_stack if hasattr(screen, "question")}
        settled = self.answered | app.put_off | showing
        question = next((asked for key, asked in app.view.questions.items() if key not in settled), None)
        needs_setup = not app.view.nodes[ROOT].model and not self._offered_setup
        if not (question or needs_setup) or not app.connection.up or not isinstance(page, Page) or page.is_modal:
            return False
        if page.pending or page.is_asking or time.monotonic() - typed_at < TYPING:
            return True
        if question:
            self._ask(question)
        else:
            from legion_tui.dialogs.setup import choose_provider

            self._offered_setup = True
            choose_provider(app, self._home.note)
        return False

    def _ask(self, question: Question) -> None:
        from legion_tui.dialogs.checkpoint import Checkpoint
        from legion_tui.dialogs.question import AskedToChoose, AskedToType
        from legion_tui.home.permission import AskedAboutPlan, AskedToPermit

        answer = partial(self._answer, question)
        editing = self._editing == question.node
        self._editing = None
        if editing and question.file and edit_file(self.app, question.file):
            answer("done")
        elif not question.choices:
            self.app.push_screen(AskedToType(question, answer))
        elif question.shown:
            dialog = AskedAboutPlan if question.shown.kind == "plan" else AskedToPermit
            self.app.push_screen(dialog(question, answer))
        elif question.plan:
            self.app.push_screen(Checkpoint(question, answer))
        else:
            self.app.push_screen(AskedToChoose(question, answer))

    def _answer(self, question: Question, text: str) -> None:
        self.answered.add(question.key)
        self._editing = question.node if text == "edit" else None

        async def send() -> None:
            try:
                await self.app.send(Answer(question.key, text))
            except Refusal as refusal:
                self.answered.discard(question.key)
                self.app.refused(refusal, "" if text in (*question.choices, question.default) else text)
                self.app.changed()

        self.app.spawn(send)
