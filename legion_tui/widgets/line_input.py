"""Textual's `Input`, and the bar that holds one at the foot of a page."""

from collections.abc import Callable

from textual.binding import Binding
from textual.containers import HorizontalGroup
from textual.widget import Widget
from textual.widgets import Input, Static

from legion_tui.render.lines import Line, as_text, key_hints
from legion_tui.render.text import defused, one_line
from legion_tui.widgets.host import Host
from legion_tui.widgets.keys import REDO, UNDO


class LineInput(Input):
    """One line, with the keys of the home screen's input. A pasted line break shows as ⏎, and is kept."""

    DEFAULT_CSS = """
    LineInput, LineInput:focus, LineInput:ansi {
        width: 1fr; background: transparent; background-tint: transparent; color: $foreground;
        & > .input--cursor { color: $primary; background: transparent; text-style: reverse; }
        & > .input--placeholder { color: $faint; text-style: none; }
        & > .input--selection { color: $foreground; background: $selection; text-style: $selection-style; }
    }
    """
    BINDINGS = [
        ("ctrl+b", "cursor_left"),
        ("ctrl+f", "cursor_right"),
        ("alt+left,alt+b", "cursor_left_word"),
        ("alt+right,alt+f", "cursor_right_word"),
        ("alt+shift+left", "cursor_left_word(True)"),
        ("alt+shift+right", "cursor_right_word(True)"),
        ("alt+a", "select_all"),
        ("shift+backspace", "delete_left"),
        ("alt+backspace,ctrl+backspace", "delete_left_word"),
        ("alt+d", "delete_right_word"),
        ("ctrl+y", "yank"),
        (",".join(UNDO), "undo"),
        (REDO, "redo"),
    ]

    def __init__(self, text: str = "", placeholder: str = "", secret: bool = False, longest: int = 0) -> None:
        super().__init__(placeholder=placeholder, password=secret, select_on_focus=False, compact=True)
        self.cursor_blink = False
        self._longest = longest or None  # of one paste
        self._killed = ""
        self._earlier: list[str] = []
        self._undone: list[str] = []
        self.type_text(text)

    @property
    def text(self) -> str:
        return self.value.replace("⏎", "\n")

    def on_mount(self) -> None:
        self.screen.set_focus(self)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "cut" or bool(self.selected_text)  # cutting nothing would empty the clipboard

    def type_text(self, text: str) -> None:
        self.replace(defused(text.strip("\n")[: self._longest]).replace("\n", "⏎"), *self.selection)

    def replace(self, text: str, start: int, end: int) -> None:
        """Every edit comes here. The letters of a word are undone together."""
        start, end = sorted((start, end))
        if end - start > 1 and not text:
            self._killed = self.value[start:end]
        if not (len(text) == 1 and start == end and self.value[start - 1 : start].strip() and self._earlier):
            self._earlier.append(self.value)
        self._undone.clear()
        super().replace(text, start, end)

    def action_yank(self) -> None:
        self.type_text(self._killed)

    def action_undo(self) -> None:
        self._go_back(self._earlier, self._undone)

    def action_redo(self) -> None:
        self._go_back(self._undone, self._earlier)

    def _go_back(self, values: list[str], others: list[str]) -> None:
        if values:
            others.append(self.value)
            self.value = values.pop()
            self.action_end()


class Labelled(HorizontalGroup):
    """Something to type in, after a label and a ❯."""

    DEFAULT_CSS = """
    Labelled > .label {
        width: auto; max-width: 50%; color: $primary; text-style: bold; text-wrap: nowrap; text-overflow: ellipsis;
    }
    """

    def __init__(self, label: str, *parts: Widget) -> None:
        super().__init__(Static(f"{one_line(label)} ❯ ".lstrip(), markup=False, classes="label"), *parts)


class InputBar(Labelled):
    """A line that has a page's keys while it is open. `changed` hears of each edit, before the next key is read."""

    DEFAULT_CSS = """
    InputBar { padding: 0 1; }
    InputBar > #corner { width: auto; margin-left: 2; }
    """
    BINDINGS = [Binding("enter", "accept", priority=True), Binding("escape,ctrl+c", "close", priority=True)]
    app: Host

    def __init__(self, label: str, line: LineInput, changed: Callable[[str], object]) -> None:
        self.line = line
        self._changed = changed
        self._corner = Static(id="corner")
        super().__init__(label, line, self._corner)

    def on_mount(self) -> None:
        self.watch(self.line, "value", self._edited, init=False)
        self.show_corner()

    def _edited(self) -> None:
        self._changed(self.line.text)
        self.show_corner()

    def corner(self) -> Line:
        raise NotImplementedError

    def show_corner(self) -> None:
        self._corner.update(as_text(self.corner()))

    def action_close(self) -> None:
        self.screen.set_focus(None)
        self.remove()


class AskingBar(InputBar):
    """In the place of a page's key bar. No key gets past it."""

    def __init__(self, label: str, text: str, done: Callable[[str], object], changed: Callable[[str], object]) -> None:
        super().__init__(label, LineInput(text), changed)
        self._done = done

    @property
    def is_modal(self) -> bool:
        return True

    def corner(self) -> Line:
        width = self.app.size.width
        return key_hints(self.app.palette, [("enter", "ok"), ("esc", "cancel")], width) if width > 72 else []

    def action_accept(self) -> None:
        super().action_close()
        self._done(self.line.text.strip())

    def action_close(self) -> None:
        super().action_close()
        self._changed("")
