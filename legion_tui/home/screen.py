"""The home screen: the conversation with the root."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from textual.app import ComposeResult
from textual.timer import Timer

from legion_core.protocol.commands import ClearQueue, Interrupt, KeepNote, Prompt, Rewound, SetMode
from legion_core.protocol.errors import Refusal
from legion_core.protocol.mentions import mentions_in
from legion_core.protocol.permissions import MODE_MEANINGS, MODES, Mode
from legion_core.protocol.records import ROOT
from legion_core.protocol.slash import SLASHES, split_slash
from legion_core.protocol.waiting import awaiting_user
from legion_tui.chat.messages import Note, Said
from legion_tui.chat.reading import ReadingPage
from legion_tui.chat.transcript import Transcript
from legion_tui.home.background import Background
from legion_tui.home.header import Header
from legion_tui.home.railway import Railway
from legion_tui.home.waiting import Waiting
from legion_tui.home.welcome import welcome
from legion_tui.input.prompt import SPIN, PromptBox
from legion_tui.render.lines import Hints, Line
from legion_tui.render.menu import Item
from legion_tui.render.palette import Palette
from legion_tui.state.status import is_paused, root_is_busy, working
from legion_tui.widgets.keys import Keystroke, name_of
from legion_tui.widgets.page import Page

_RELOADS = ("reload", "trust", "persona")  # commands after which there may be other commands
_TWICE = 0.6  # seconds, within which a second Esc opens the list of turns
_SETTLING = 2  # seconds, by when a line that the engine took has woken the root


def _import_markdown() -> None:
    """While the model thinks, rather than in the way of a key when its reply comes."""
    import legion_tui.chat.markdown  # noqa: F401


class HomeScreen(ReadingPage):
    """The root's transcript over the input. It is never closed, and keeps what was typed across sessions."""

    BINDINGS = [
        ("escape", "escape"),
        ("ctrl+c", "cancel"),
        ("ctrl+g", "merge"),
        ("tab", "queue"),
        ("alt+up", "take_back"),
        ("alt+e", "app.follow('/editor')"),
        ("ctrl+s", "app.follow('/history')"),
        ("ctrl+t", "app.follow('/ps')"),
        ("shift+tab", "next_mode"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.transcript = Transcript(ROOT, self._backdrop, way_back="esc")
        self.prompt = PromptBox(self.submit, self.invitation)
        self._spinner: Timer | None = None
        self._held: list[str] | None = None  # lines entered while the session that they are for opens
        self._coming_mode: Mode | None = None  # asked for, and not yet confirmed
        self._not_sent: Note | None = None  # why the last message was refused
        self._cancelled = False  # whether the last key was a ctrl+c that had nothing to cancel
        self._escaped: float | None = None  # when Esc last interrupted

    def compose(self) -> ComposeResult:
        yield from (Header(), self.transcript, Railway(), Background(), Waiting(), self.prompt, *self.app.docked())

    def _backdrop(self, palette: Palette, width: int, height: int) -> list[Line]:
        resuming = self.app.options.session and ROOT not in self.view.conversations
        begun = len(self.view.nodes) > 1  # by a plan, with no word to the root
        return [] if resuming or begun or self.app.screen.is_modal else welcome(palette, width, height)

    def on_screen_suspend(self) -> None:
        if self.app.screen_stack:
            self.transcript.redraw()
            self.prompt.redraw()

    def invitation(self) -> str:
        """What the input says while it is empty."""
        return "Type to steer it" if root_is_busy(self.view) else "Describe a task, or ask a question"

    def hints(self) -> Hints:
        if self.prompt.completion:
            return [("tab", "complete"), ("↑↓", "choose"), ("esc", "close")]
        busy = root_is_busy(self.view)
        first = [("esc", "interrupt"), ("enter", "steer")] if busy else [("enter", "send"), ("ctrl+j", "newline")]
        if self.prompt.draft.selection:
            return [("ctrl+c", "copy"), ("ctrl+x", "cut"), ("alt+z", "undo")]
        if busy and self.prompt.draft.text:
            first.append(("tab", "queue"))
        elif any(said.queued for said in self.transcript.feed.outbox):
            first.append(("alt+↑", "take back"))
        elif "\n" in self.prompt.draft.text:
            first.append(("alt+e", "editor"))
        views = [("f2", "legion"), ("alt+g", "hub")]
        return [*first, *views, ("ctrl+o", "unfold"), ("ctrl+p", "commands"), ("f1", "help")]

    def view_changed(self) -> None:
        self.redraw()
        self._spin()

    def _spin(self) -> None:
        if not self._spinner and self.is_current and self.app.connection.up and root_is_busy(self.view):
            self._spinner = self.set_timer(SPIN, self._turn)

    def _turn(self) -> None:
        self._spinner = None
        if self.app.screen is self:
            self.prompt.redraw()
            self._spin()

    def show_keys(self) -> None:
        self.prompt.redraw()

    def say(self, text: str, error: bool = False) -> None:
        """What the input's edge can't hold goes into the transcript."""
        if error or "\n" in text or len(text) > self.size.width - 10:
            self.said = None
            self.note(text, "error" if error else "info", is_passing=True)
            self.show_keys()
        else:
            super().say(text)

    def note(self, text: str, level: str = "info", asked: str = "", *, is_passing: bool = False) -> None:
        """`is_passing`: it is true only now, so a later app is not to show it."""
        self.transcript.note(note := Note(text, level, asked))
        self.transcript.redraw()
        if not is_passing:
            self._keep(note)

    def _keep(self, note: Note) -> None:
        async def send(command: KeepNote) -> None:
            with suppress(Refusal):
                await self.app.send(command)

        place = self.transcript.feed.place_of(note)
        if place is not None and self.app.options.interactive and self.app.connection.up:
            self.app.spawn(partial(send, KeepNote(place, note.text, note.level, note.asked)))

    def return_here(self) -> None:
        while len(self.app.screen_stack) > 1:
            self.app.pop_screen()

    def begin_command(self, command: Item) -> None:
        """Runs it, or leaves it in the input for its argument."""
        self.return_here()
        if command.needs_argument:
            self.prompt.clear()
            self.prompt.put(f"{command.value} ")
        else:
            self.submit(command.value)

    def offer(self, text: str) -> None:
        """Puts an earlier message back in the input. What was there goes into the history."""
        if text:
            self.prompt.clear()
            self.prompt.offer(text)

    def rewound(self, outcome: Rewound) -> None:
        self.return_here()
        self.app.update_watch()
        self.transcript.to_end()
        self.note(outcome.report)
        self.offer(outcome.text)

    def start_over(self) -> None:
        """For another session. What was being typed stays."""
        self.return_here()
        self.transcript.reset()
        self.set_focus(None)
        self.remove_children("FindBar")
        self.pending = None

    def hold(self) -> None:
        self._held = self._held or []

    def release(self, opened: bool) -> None:
        """Sends what was held; or gives it back, since it was not meant for the session that is still here."""
        if self._held is None:
            return
        lines = self._held
        self._held = None
        for page in self.app.screen_stack:
            if isinstance(page, Page):
                page.said = None
                page.show_keys()
        if not opened:
            self.prompt.offer("\n".join(lines))
            return
        if self._not_sent:  # as when it says that the engine has ended
            self.transcript.feed.drop(self._not_sent)
        for line in lines:
            self.submit(line)

    def intercept(self, event: Keystroke) -> bool:
        key = name_of(event)
        self._cancelled &= key == "ctrl+c"
        if super().intercept(event):
            return True
        if key == "ctrl+d" and not self.prompt.draft.text:
            self.app.follow("/quit")
            return True
        if key == "question_mark" and not (self.prompt.draft.text or self.transcript.search):
            return self.app.follow("f1")
        if self.transcript.search or (key == "ctrl+f" and self.prompt.draft.cursor == len(self.prompt.draft.text)):
            return False  # ctrl+f moves the cursor only where it can
        return self.prompt.take_key(event)

    def submit(self, line: str, queued: bool = False) -> None:
        if self._held is not None:
            self._held.append(line)
            self.say("Opening…")
            return
        slash = split_slash(line)
        if not (slash and self.app.follow(f"/{slash[0].lower()}", slash[1])):
            self.send(line, queued)

    def send(self, line: str, queued: bool = False) -> None:
        """It shows at once, faintly, until the engine has answered it or the root has read it."""
        if split_slash(line) or line.startswith("!"):
            self.transcript.note(echo := Note("", asked=line, waiting=True))
            self.app.spawn(partial(self._command, echo, queued))
        else:
            if self._not_sent:  # or it would seem to be about this one
                self.transcript.feed.drop(self._not_sent)
            self.transcript.feed.outbox.append(said := Said(line, waiting=True, queued=queued))
            self.app.spawn(partial(self._message, said))
        self.transcript.to_end()

    async def _ask_engine(self, line: str, queued: bool) -> tuple[str, str]:
        """The answer, and its level."""
        self.app.spawn(partial(asyncio.to_thread, _import_markdown))
        try:
            return await self.app.send(Prompt(line, follow_up=queued, typed=self.prompt.draft.typed(line))), "info"
        except Refusal as refusal:
            return refusal.message, "error"

    async def _command(self, echo: Note, queued: bool) -> None:
        """The answer stays above whatever the command set off; unless it is late, and might go unseen there."""
        began = self.app.now()
        slash = split_slash(echo.asked)
        echo.text, echo.level = await self._ask_engine(echo.asked, queued)
        echo.waiting = False
        if echo.level == "error" and mentions_in(echo.asked):
            self.prompt.offer(echo.asked)
        if echo.text and self.app.now() - began > _SETTLING:
            self.transcript.feed.drop(echo)
            self.transcript.note(echo)
        elif not echo.text and not (slash and any(slash[0] == own.name != "init" for own in SLASHES)):
            self.transcript.feed.drop(echo)  # /init, a skill or a template, whose message takes its place
        if not echo.asked.startswith("!!"):  # which the user has kept from the record
            self._keep(echo)
        if slash and slash[0] in _RELOADS:
            self.app.learn_slashes()
        self.transcript.redraw()

    async def _message(self, said: Said) -> None:
        answer, level = await self._ask_engine(said.text, said.queued)
        if not answer:
            self.set_timer(_SETTLING, partial(self._forget, said))
            return
        if said in (outbox := self.transcript.feed.outbox):
            outbox.remove(said)
        if level == "error":
            self.prompt.offer(said.text)
            self._not_sent = Note(answer, level)
            self.transcript.note(self._not_sent)
            self.transcript.redraw()
        else:
            self.note(answer, level, said.text if said.text.startswith("@") else "")

    def _forget(self, said: Said) -> None:
        """The engine kept this line from the root, as it does a preset's alias, so no message will replace it."""
        outbox = self.transcript.feed.outbox
        if said in outbox and not root_is_busy(self.view) and not is_paused(self.view):
            outbox.remove(said)
            self.transcript.redraw()

    def action_close(self) -> None:
        """There is nothing under the home screen."""

    def action_escape(self) -> None:
        earlier = self._escaped
        self._escaped = None
        if self.transcript.to_end():
            return
        if earlier is not None and time.monotonic() - earlier < _TWICE and not self.prompt.draft.text:
            self.app.follow("/rewind")
            return
        self._escaped = time.monotonic()
        self.app.spawn(self._interrupt)

    async def _interrupt(self) -> None:
        """A follow-up was meant for after work that will now not be done, so it returns to the input."""
        with self.app.saying_refusals():
            if root_is_busy(self.view) and (lines := await self.app.send(ClearQueue(only_follow_ups=True))):
                self._return_to_input(lines, [said for said in self.transcript.feed.outbox if not said.queued])
            await self.app.send(Interrupt())

    def _return_to_input(self, lines: list[str], still_sent: list[Said]) -> None:
        draft = self.prompt.draft
        self.transcript.feed.outbox = still_sent
        self.transcript.redraw()
        self.prompt.put("\n\n".join([*lines, draft.expanded(draft.text)]).strip())

    def action_cancel(self) -> None:
        if self.prompt.draft.text:
            self.prompt.clear()
        elif root_is_busy(self.view):
            self.app.spawn(self._interrupt)
        elif self._cancelled:
            self.app.follow("/quit")
        else:
            self._cancelled = True
            self.say("Press ctrl+c again to quit.")

    def action_next_mode(self) -> None:
        if session := self.view.session:
            now = self._coming_mode or session.mode
            self._coming_mode = MODES[(MODES.index(now) + 1) % len(MODES)]
            self.app.spawn(partial(self._set_mode, self._coming_mode))

    async def _set_mode(self, mode: Mode) -> None:
        try:
            await self.app.send(SetMode(mode))
        finally:
            if self._coming_mode == mode:
                self._coming_mode = None
        self.say(f"{MODE_MEANINGS[mode].capitalize()}.")

    def action_queue(self) -> None:
        if not self.prompt.draft.text.strip():
            return
        if root_is_busy(self.view):
            self.submit(self.prompt.take(), queued=True)
        elif working(self.view):
            self.submit(self.prompt.take())
            self.say("Sent at once, since the root was free.")
        else:
            self.say("Nothing is at work to wait for: enter sends it.")

    def action_take_back(self) -> None:
        def restore(lines: list[str]) -> None:
            if lines:
                self._return_to_input(lines, [])
            else:
                self.say("The root has read all that you sent.")

        self.app.do(ClearQueue(), restore)

    def action_merge(self) -> None:
        """A chord and then `y`, so that no typed word can give consent."""
        if mr := next((mr for mr in awaiting_user(self.view) if mr.status == "open"), None):
            self.confirm_merge(mr)
        else:
            self.say("No merge request is open. To write in $EDITOR, press alt+e.")  # elsewhere, that is ctrl+g
