"""A dialog with one line to type."""

from collections.abc import Callable

from textual.app import ComposeResult

from legion_core.protocol.errors import Refusal
from legion_tui.dialogs.dialog import Dialog, Words
from legion_tui.render.lines import Hints, Line
from legion_tui.widgets.line_input import Labelled, LineInput


class Field(Dialog):
    """If `done` raises a Refusal, that shows, and the line stays to be put right. It may return the next dialog.

    The line's placeholder is the answer while nothing is typed.
    """

    def __init__(self, heading: str, text: str, done: Callable[[str], object], line: LineInput | None = None) -> None:
        super().__init__(heading, text)
        self.done = done
        self.line = line or LineInput()

    def parts(self) -> ComposeResult:
        yield from (*super().parts(), Labelled("", self.line), Words(self.error_rows))

    def on_mount(self) -> None:
        self.watch(self.line, "value", self.edited, init=False)  # unlike a message, before the next key is read

    def edited(self) -> None:
        self.error = ""

    def hints(self) -> Hints:
        return [("enter", "ok"), ("esc", "cancel")]

    def body(self, width: int, height: int) -> list[Line]:
        return super().body(width, height - 1 - len(self.error_rows(width, height)))

    def action_accept(self) -> None:
        self.finish(self.line.text.strip() or self.line.placeholder)

    def finish(self, value: str) -> None:
        try:
            following = self.done(value)
        except Refusal as refusal:
            self.error = refusal.message
            self.redraw()
            return
        self.action_close()
        if isinstance(following, Dialog):
            self.app.push_screen(following)
