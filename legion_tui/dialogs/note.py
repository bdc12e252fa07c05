"""Text of many lines, written as in the input."""

from collections.abc import Callable

from rich.segment import Segment

from legion_tui.dialogs.dialog import Dialog
from legion_tui.input.draft import Draft
from legion_tui.render.lines import Hints, Line, hang
from legion_tui.widgets.editor import edit_text
from legion_tui.widgets.keys import NEWLINES, Keystroke, name_of, typed_by

_FEWEST_ROWS = 3


class Note(Dialog):
    """`about` gives the rows above the text, for a width. Esc leaves `draft` as it is, for its owner to offer again."""

    WIDTH = 84

    def __init__(
        self,
        heading: str,
        about: Callable[[int], list[Line]],
        draft: Draft,
        done: Callable[[str], object],
        invitation: str,
        action: Callable[[str], str] = lambda text: "ok",
        keep: Callable[[str], object] | None = None,
    ) -> None:
        """`action` says what Enter would do with a text. `keep` hears of each change, and of "" once it is done."""
        super().__init__(heading)
        self._about = about
        self._draft = draft
        self._done = done
        self._invitation = invitation
        self._action = action
        self._keep = keep
        self._width = self.WIDTH

    def hints(self) -> Hints:
        enter = ("enter", self._action(self._draft.text.strip()))
        return [enter, ("ctrl+j", "new line"), ("alt+e", "editor"), ("esc", "later" if self._keep else "cancel")]

    def intercept(self, event: Keystroke) -> bool:
        if name_of(event) in ("escape", "ctrl+c"):
            return False
        before = self._draft.text
        self._press(name_of(event), typed_by(event))
        if self._keep and self._draft.text != before:
            self._keep(self._draft.expanded(self._draft.text))
        self.redraw()
        return True

    def body(self, width: int, height: int) -> list[Line]:
        self._width = width - 3
        about = self._about(width)[: max(0, height // 2 - 1)]
        above = [*about, []] if about else []
        room = max(1, height - len(above))
        rows = self._draft.rows(self.palette, self._width, room, self._invitation, idle=False)
        rows += [[] for _ in range(len(rows), min(room, _FEWEST_ROWS))]
        return [*above, *hang([Segment("❯ ", self.palette.title)], rows)]

    def _press(self, key: str, typed: str) -> None:
        draft = self._draft
        if not key:
            draft.paste(typed)
        elif key == "enter" and draft.text[: draft.cursor].endswith("\\"):
            draft.replace(draft.cursor - 1, draft.cursor, "\n")
        elif key == "enter":
            self.action_close()
            self._done(draft.take()[-1])
        elif key in NEWLINES:
            draft.insert("\n")
        elif key in ("up", "down", "shift+up", "shift+down"):
            draft.move_row(-1 if key.endswith("up") else 1, self._width, selecting=key.startswith("shift"))
        elif key == "alt+e":
            if (text := edit_text(self.app, draft.expanded(draft.text))) is not None:
                draft.set(text)
        else:
            draft.press(key, typed)
