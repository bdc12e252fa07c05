"""Why the user's change to a merge request was refused."""

from rich.segment import Segment

from legion_core.protocol.errors import Refusal
from legion_tui.dialogs.dialog import SCROLLING, Dialog
from legion_tui.render.lines import Hints, Line, paragraph


class Failure(Dialog):
    """Legion's words stay above the check's output, which opens at its end, where runners give the cause."""

    WIDTH = 104
    BINDINGS = [*SCROLLING, ("q", "cancel")]

    def __init__(self, refusal: Refusal) -> None:
        self._words = refusal.words
        super().__init__("It fails the checks", refusal.detail)
        self.scroll.top = len(refusal.detail)

    def hints(self) -> Hints:
        return [("↑↓", "scroll"), ("esc", "back")]

    def body(self, width: int, height: int) -> list[Line]:
        words = paragraph(self._words, self.palette.warning, width)[: height // 2]
        return [*words, [Segment("─" * width, self.palette.border)], *self.passage(width, height - len(words) - 1)]
