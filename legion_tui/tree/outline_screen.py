"""The classic tree."""

from textual import events
from textual.app import ComposeResult

from legion_core.protocol.records import Node
from legion_tui.render.lines import Hints
from legion_tui.tree.outline import Roster
from legion_tui.widgets.panes import AgentsPage


class TreeScreen(AgentsPage):
    BINDINGS = [
        ("enter,space", "fold"),
        ("slash", "search"),
        ("escape", "back"),
    ]
    subject = "tree"

    def __init__(self) -> None:
        super().__init__()
        self.pane = self.roster = Roster()

    def compose(self) -> ComposeResult:
        yield self.heading()
        yield self.roster
        yield from self.foot()

    def agent(self) -> Node | None:
        return self.roster.node

    def hints(self) -> Hints:
        keys = [("↑↓", "move"), ("enter", "fold"), ("/", "search"), *self.agent_hints()]
        return [*keys, ("esc", "clear" if self.roster.sought else "back")]

    def on_click(self, event: events.Click) -> None:
        x, y = event.screen_offset - self.roster.region.offset
        if event.widget is not self.roster or self.roster.row_at(y) is None:
            return
        if self.roster.is_fold_mark(x):
            self.action_fold()
        else:
            self.action_open()

    def action_fold(self) -> None:
        self.roster.fold()

    def action_search(self) -> None:
        self.ask("Search", self.roster.search, self.roster.search, self.roster.sought)

    def action_back(self) -> None:
        if self.roster.sought:
            self.roster.search("")
            self.show_keys()
        else:
            self.action_close()
