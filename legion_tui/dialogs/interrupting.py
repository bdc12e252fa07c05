"""Dialogs that open of their own accord, perhaps under the hands of a user who is doing something else."""

import time

from legion_tui.dialogs.choices import Choices
from legion_tui.dialogs.dialog import Dialog
from legion_tui.render.lines import Hints
from legion_tui.widgets.keys import Keystroke, name_of, typed_by

_ENDS_TYPING = ("enter", "escape", "up", "down")


class InterruptingDialog(Dialog):
    """Keys that come before it can have been read, and those on their heels, are no answer: they go to the input."""

    typing = False  # whether keys are going to the input

    def intercept(self, event: Keystroke) -> bool:
        if not self.unread:
            return self.take(event)
        self.opened = time.monotonic()
        self.to_input(event)
        return True

    def take(self, event: Keystroke) -> bool:
        """As `intercept`, once it can have been read."""
        return False

    def to_input(self, event: Keystroke) -> None:
        self.typing = name_of(event) not in _ENDS_TYPING
        if self.typing:
            self.app.type_message(event)
        self.redraw()


class InterruptingChoices(InterruptingDialog, Choices):
    """A choice's key only points at it. Any more typing goes to the input, and so do the keys that correct it."""

    _held: Keystroke | None = None  # the key that points, which may yet prove to begin a message

    def hints(self) -> Hints:
        return [("enter", "back to the question")] if self.typing else self.answers()

    def answers(self) -> Hints:
        return [("↑↓", "move"), self.choosing]

    @property
    def choosing(self) -> tuple[str, str]:
        """Elsewhere a choice's key is enough, so this says that here it is not."""
        return f"{'/'.join(self.keys) if len(self.keys) <= 4 else 'a key'} then enter", "choose"

    def take_words(self, typed: list[Keystroke]) -> None:
        for event in typed:
            self.to_input(event)

    def take(self, event: Keystroke) -> bool:
        held = self._held
        self._held = None
        key = name_of(event)
        if (index := self.index_for(event)) is not None and not (held or self.typing):
            self.menu.highlighted = index
            self._held = event
        elif held and key == "backspace":
            self.menu.highlighted = self.default
        elif typed_by(event) or not key or (self.typing and key not in ("pageup", "pagedown")):
            self.menu.highlighted = self.default
            self.take_words([held, event] if held else [event])
        else:
            return False
        self.redraw()
        return True
