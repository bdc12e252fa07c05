"""The classic tree."""

from textual import events

from legion_tui.render.lines import Hints
from legion_tui.tree.outline import OutlinePage, Roster


class TreeScreen(OutlinePage):
    """`/legion --tree`: who is doing what, a row each."""

    BINDINGS = [("enter,space", "fold"), ("slash", "search")]
    subject = "tree"

    def __init__(self) -> None:
        super().__init__()
        self.pane = Roster()

    def hints(self) -> Hints:
        keys = [("↑↓", "move"), ("enter", "fold"), ("/", "search"), *self.agent_hints()]
        return [*keys, ("esc", "clear" if self.pane.sought else "back")]

    def on_click(self, event: events.Click) -> None:
        x, y = event.screen_offset - self.pane.region.offset
        if event.widget is not self.pane or self.pane.row_at(y) is None:
            return
        if self.pane.is_fold_mark(x):
            self.action_fold()
        else:
            self.action_open()
