"""Text of many lines, written as in the input."""

from collections.abc import Callable

from textual.app import ComposeResult

from legion_tui.dialogs.dialog import Dialog
from legion_tui.render.lines import Hints, Line
from legion_tui.widgets.editor import edit_text
from legion_tui.widgets.line_input import Labelled
from legion_tui.widgets.text_box import TextBox


class Note(Dialog):
    """`about` gives the rows above the text, for a width. After Esc its owner can offer the text again."""

    WIDTH = 84
    DEFAULT_CSS = "Note TextBox { min-height: 3; }"
    BINDINGS = [("alt+e", "editor")]
    way_out = "later"

    def __init__(
        self,
        heading: str,
        about: Callable[[int], list[Line]],
        text: str,
        keep: Callable[[str], object],
        done: Callable[[str], object],
        invitation: str,
        action: Callable[[str], str] = lambda text: "ok",
    ) -> None:
        """`action` says what Enter would do with a text. `keep` hears of each change, and of "" once it is done."""
        super().__init__(heading)
        self._about = about
        self._kept = text
        self._done = done
        self._action = action
        self._keep = keep
        self._input = TextBox(text, invitation)

    def parts(self) -> ComposeResult:
        yield from (*super().parts(), Labelled("", self._input))

    def on_mount(self) -> None:
        self._input.move_cursor(self._input.document.end)
        self.set_focus(self._input)

    def hints(self) -> Hints:
        enter = ("enter", self._action(self._input.text.strip()))
        return [enter, ("ctrl+j", "new line"), ("alt+e", "editor"), ("esc", self.way_out)]

    def body(self, width: int, height: int) -> list[Line]:
        about = self._about(width)[: max(0, height // 2 - 1)]
        above = [*about, []] if about else []
        self._input.styles.max_height = max(1, height - len(above))
        return above

    def after_key(self) -> None:
        if self._input.text != self._kept:
            self._kept = self._input.text
            self._keep(self._kept)
        super().after_key()

    def action_accept(self) -> None:
        row, column = self._input.cursor_location
        if self._input.document[row][:column].endswith("\\"):
            self._input.replace("\n", (row, column - 1), (row, column), maintain_selection_offset=False)
        else:
            self.action_close()
            self._done(self._input.text.strip())
            self._keep("")

    def action_editor(self) -> None:
        if (text := edit_text(self.app, self._input.text)) is not None:
            self._input.select_all()
            self._input.type_text(text)
