"""Textual's `TextArea`. It loads when a note or a form is first opened."""

from rich.text import Text
from textual.content import Content
from textual.widgets import TextArea
from textual.widgets.text_area import EditResult, Location

from legion_tui.render.text import visible
from legion_tui.widgets.keys import NEWLINES, REDO, UNDO


class TextBox(TextArea):
    """As tall as its text, with the keys of the home screen's input. Control characters show as pictures."""

    DEFAULT_CSS = """
    TextBox, TextBox:dark, TextBox:light, TextBox:ansi {
        height: auto; padding: 0; background: transparent; scrollbar-size-vertical: 1;
        & .text-area--cursor { color: $primary; background: transparent; text-style: reverse; }
        & .text-area--placeholder { color: $faint; }
        & .text-area--selection { color: $foreground; background: $selection; text-style: $selection-style; }
    }
    """
    BINDINGS = [
        ("ctrl+b", "cursor_left"),
        ("ctrl+f", "cursor_right"),
        ("alt+left,alt+b", "cursor_word_left"),
        ("alt+right,alt+f", "cursor_word_right"),
        ("alt+shift+left", "cursor_word_left(True)"),
        ("alt+shift+right", "cursor_word_right(True)"),
        ("alt+a", "select_all"),
        ("shift+backspace", "delete_left"),
        ("alt+d", "delete_word_right"),
        ("ctrl+y", "yank"),
        (",".join(UNDO), "undo"),
        (REDO, "redo"),
        (",".join(NEWLINES), "newline"),
    ]

    def __init__(self, text: str, placeholder: str, is_one_line: bool = False) -> None:
        super().__init__(text, placeholder=Content(placeholder), compact=True, highlight_cursor_line=False)
        self.is_one_line = is_one_line
        self.cursor_blink = False
        self.match_cursor_bracket = False
        self._killed = ""

    def get_line(self, line_index: int) -> Text:
        parts = self.document.get_line(line_index).split("\t")
        return Text("\t".join(map(visible, parts)), end="", no_wrap=True)

    def type_text(self, text: str) -> None:
        if self.is_one_line:
            text = " ".join(text.strip("\n").splitlines())
        self.replace(text, *self.selection, maintain_selection_offset=False)

    def delete(self, start: Location, end: Location, *, maintain_selection_offset: bool = True) -> EditResult:
        result = super().delete(start, end, maintain_selection_offset=maintain_selection_offset)
        if len(result.replaced_text) > 1:
            self._killed = result.replaced_text
        return result

    def action_yank(self) -> None:
        self.type_text(self._killed)

    def action_newline(self) -> None:
        self.type_text("\n")
