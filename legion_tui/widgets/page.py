"""The base of Legion's screens, and the bar at the foot of each."""

import asyncio
import gc
import os
from collections.abc import Callable

from msgspec import Struct
from rich.segment import Segment
from textual import events
from textual.screen import Screen

from legion_core.protocol.commands import Command, MergeMr, Stop
from legion_core.protocol.describe import plural
from legion_core.protocol.fold import View
from legion_core.protocol.records import ROOT, MergeRequest, Node
from legion_tui.render.lines import Hints, Line, cut, hang, key_hints, paragraph, space, width_of
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip, one_line
from legion_tui.widgets.canvas import Canvas
from legion_tui.widgets.host import Host
from legion_tui.widgets.internals import forget_drawn_rows
from legion_tui.widgets.keys import Keystroke


def caveat(mr: MergeRequest) -> str:
    """What a question about taking this work puts before its name."""
    if not mr.verified:
        return "unverified "
    return "" if mr.reviewed else "unreviewed "


def unsent(mr: MergeRequest) -> str:
    """What such a question begins with."""
    return f"{plural(mr.unsent, 'comment')} not sent. " if mr.unsent else ""


class Confirming(Struct):
    question: str
    action: Callable[[], object]


class Page(Screen[None]):
    """A screen of Canvas widgets. Bind keys as usual, and list them in `hints`."""

    BINDINGS = [("escape,q,ctrl+c", "close")]
    DEFAULT_CSS = "Page { overflow: hidden hidden; }"
    app: Host
    watched: int = ROOT  # whose conversation the engine must send while this page is open

    pending: Confirming | None = None
    said: tuple[str, bool] | None = None  # the text, and whether it is an error

    @property
    def view(self) -> View:
        return self.app.view

    @property
    def palette(self) -> Palette:
        return self.app.palette

    @property
    def has_keys(self) -> bool:
        """Whether a question or a line of its own takes every key."""
        return self.pending is not None or self.focused is not None

    @property
    def is_asking(self) -> bool:
        """Whether a line is open in the place of the key bar."""
        return self.focused is not None and self.focused.parent is not None and self.focused.parent.is_modal

    def on_unmount(self) -> None:
        """A closed page is a megabyte of garbage. Left to pile up, that would hold some later key for 90 ms."""
        forget_drawn_rows()
        if not self.app.is_headless:
            asyncio.get_running_loop().call_later(0.15, gc.collect)

    def hints(self) -> Hints:
        """The keys that work now, the most useful first and the way out last."""
        return [("esc", "back")]

    def view_changed(self) -> None:
        """Called while the page shows: when it opens or is returned to, after events (ten times a second at most),
        on a change of theme, and once a second while any agent is at work, for clocks."""
        self.redraw()

    def redraw(self) -> None:
        for canvas in self.walk_children(Canvas):
            if canvas.display:
                canvas.redraw()

    def confirm(self, question: str, action: Callable[[], object]) -> None:
        """Asks in the key bar. `y` calls `action`; any other key cancels, and does nothing else."""
        self.pending = Confirming(question, action)
        self.show_keys()

    def unconfirm(self) -> None:
        """When the user has turned to something else, a later `y` is no answer."""
        if self.pending:
            self.pending = None
            self.show_keys()

    def on_screen_suspend(self) -> None:
        if self.app.screen_stack:
            self.unconfirm()

    def ask(
        self, label: str, done: Callable[[str], object], changed: Callable[[str], object] = str, text: str = ""
    ) -> None:
        """Opens a line to type in the key bar. Enter calls `done`. `changed` hears each edit, and "" on Esc."""
        from legion_tui.widgets.line_input import AskingBar

        self.mount(AskingBar(label, text, done, changed), after=self.query_one(KeyBar))

    def say(self, text: str, error: bool = False) -> None:
        """Shows an outcome in the key bar, until the next key."""
        self.said = (text, error)
        self.show_keys()

    def confirm_stop(self, node: Node) -> None:
        """What `x` does, on any page."""
        if node.key == ROOT:
            self.say("The root can't be stopped: esc on the home screen interrupts it.")
        elif not node.live:
            self.say(f"{node.name} has already ended.")
        else:
            below = any(self.view.nodes[key].live for key in self.view.children.get(node.key, ()))
            self.confirm_command(f"Stop {node.name}{' and its agents' if below else ''}?", Stop(node.key))

    def confirm_command(self, question: str, command: Command[str]) -> None:
        self.confirm(question, lambda: self.app.do(command))

    def confirm_merge(self, mr: MergeRequest) -> None:
        """The consent is to this commit, whatever the merge request becomes before the answer."""
        merge = MergeMr(mr.key, mr.commit, os.environ.get("SSH_AUTH_SOCK"))
        question = f"Merge {caveat(mr)}{clip(mr.id.rpartition('.')[2], 24)} into {clip(mr.target, 24)}?"
        self.confirm(unsent(mr) + question, lambda: self.decide(merge, "Merging…"))

    def decide(self, command: Command[str], doing: str, words: str = "") -> None:
        """Sends a decision on a merge request, which may take as long as its verification."""
        self.say(doing)
        self.app.do(command, self.app.report, words)

    def show_keys(self) -> None:
        """Call it when `hints` has changed, except by a key."""
        for bar in self.walk_children(KeyBar):
            bar.redraw()

    def intercept(self, event: Keystroke) -> bool:
        """Sees each key before any binding or widget does, and says whether it was used."""
        question = self.pending
        if question or self.said:
            self.pending = self.said = None
            if question and isinstance(event, events.Key) and event.character in ("y", "Y"):
                question.action()
            self.show_keys()
        return question is not None

    def after_key(self) -> None:
        """Called once a binding or a widget has had a key, and before the next is read."""
        self.show_keys()

    def on_descendant_focus(self) -> None:
        self.show_keys()

    def on_screen_resume(self) -> None:
        self.view_changed()

    def action_close(self) -> None:
        if self.app.screen is self:
            self.app.pop_screen()
            self.app.update_watch()


def confirmation(palette: Palette, question: str, width: int) -> Line:
    is_roomy = width > max(70, len(question) + 28)
    keys = key_hints(palette, [("y", "yes"), ("any other key", "no") if is_roomy else ("n", "no")], width)
    asked = cut([Segment(one_line(question), palette.title)], width - width_of(keys) - 2)
    return [*asked, space(2), *keys]


class KeyBar(Canvas):
    """The page's keys; or in their place its question, the line being typed, or an outcome."""

    FITS = True

    def draw(self, width: int, height: int) -> list[Line]:
        page = self.screen
        assert isinstance(page, Page)
        return [[space(1), *row] for row in self._rows(page, width - 2)]

    def _rows(self, page: Page, width: int) -> list[Line]:
        palette = self.palette
        if page.is_asking:
            return []
        if page.pending:
            return [confirmation(palette, page.pending.question, width)]
        if page.said:
            text, error = page.said
            mark = Segment("✗ ", palette.error) if error else Segment("· ", palette.accent)
            return hang([mark], paragraph(text[:1000].strip(), palette.error if error else palette.text, width - 2)[:4])
        return [key_hints(palette, page.hints(), width)]
