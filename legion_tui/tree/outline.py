"""The tree of agents as rows that fold, with a cursor and a search; and the screen that shows only that."""

from collections.abc import Callable

from rich.cells import cell_len
from rich.segment import Segment
from textual import events

from legion_core.protocol.records import ROOT, Node
from legion_tui.render.lines import Hints, Line, chosen, pad, spread
from legion_tui.render.text import clip, duration, fit, money, one_line, tokens
from legion_tui.state.agents import Children, first_child, occupation, state, walk
from legion_tui.state.status import head_count
from legion_tui.widgets.pane import Move, ScrollPane
from legion_tui.widgets.panes import AgentsPage


def outline(children: Children, folded: set[int]) -> dict[int, str]:
    """The keys that show, in order, each with the guide lines that go before it."""
    rows = {}
    stack = [(ROOT, "", "")]
    while stack:
        key, guide, indent = stack.pop()
        rows[key] = guide
        for place, child in enumerate(reversed(() if key in folded else children.get(key, ()))):
            stack.append((child, indent + ("├─" if place else "╰─"), indent + ("│ " if place else "  ")))
    return rows


class Outline(ScrollPane):
    """Implement `columns` and `headings`. `moved` hears when the user moves the cursor, or searches."""

    def __init__(self, moved: Callable[[], object] | None = None) -> None:
        super().__init__()
        self._moved = moved or self.redraw
        self.folded: set[int] = set()
        self.sought = ""
        self.matches: list[int] = []
        self.cursor: int | None = None
        self._children: Children = {}
        self._guides: dict[int, str] = {}
        self._keys: list[int] = []
        self._widest = 0

    def columns(self, node: Node, width: int) -> Line:
        raise NotImplementedError

    def headings(self, width: int) -> Line:
        raise NotImplementedError

    def branches(self) -> Children:
        return self.view.children

    @property
    def node(self) -> Node | None:
        return self.view.nodes.get(self._keys[self._index()]) if self._keys else None

    def take_in(self) -> None:
        nodes = self.view.nodes
        children = self.branches()
        sought = self.sought.casefold()
        self.matches = [key for key in walk(children) if sought in _words(nodes[key])] if sought and nodes else []
        if sought:
            kept = set(self.matches)
            for key in reversed(walk(children)):
                if not kept.isdisjoint(children.get(key, ())):
                    kept.add(key)
            children = {key: [child for child in children.get(key, ()) if child in kept] for key in kept}
        self._children = children
        self._guides = outline(children, self.folded) if nodes and (self.matches or not sought) else {}
        self._keys = list(self._guides)
        widths = (len(guide) + cell_len(nodes[key].name[:99]) for key, guide in self._guides.items())
        self._widest = max(widths, default=0)
        if self.cursor is None:
            self.cursor = first_child(self.view) or None

    def count(self) -> int:
        return len(self._keys)

    def _index(self) -> int:
        return self._keys.index(self.cursor) if self.cursor is not None and self.cursor in self._guides else 0

    def body(self, width: int, height: int) -> list[Line]:
        if not self._keys or height < 2:
            return super().body(width, height)
        self.reveal(self._index(), height - 1)
        names = self._names_width(width)
        head = [Segment(fit("  agent", names), self.palette.faint), *self.headings(width - names)]
        rows = [head, *super().body(width, height - 1)]
        return rows + self.notice(width, height - 2, *self.empty()) if len(self.view.nodes) == 1 else rows

    def row_at(self, y: int) -> int | None:
        return super().row_at(y - 1)

    def is_fold_mark(self, x: int) -> bool:
        """Whether this column of the pane is where the cursor's row has its ▾ or ▸."""
        node = self.node
        return bool(node and self._children.get(node.key) and 0 <= x - 2 - len(self._guides[node.key]) < 2)

    def _names_width(self, width: int) -> int:
        return min(max(self._widest + 8, 14), max(width * 2 // 5, width - 19 if width < 50 else 0))

    def row(self, index: int, width: int) -> Line:
        palette = self.palette
        key = self._keys[index]
        names = self._names_width(width)
        if not (node := self.view.nodes.get(key)):
            return []
        below = len(self._children.get(key, ()))
        style = palette.role(node.role) + (palette.bold if below else None)
        fold = Segment("▸ " if key in self.folded else "▾ ", palette.muted)
        name = [
            Segment(self._guides[key], palette.border),
            fold if below else Segment("─ " if key else "  ", palette.border),
            Segment(clip(node.name, names), palette.faint if self.sought and key not in self.matches else style),
            Segment(" !" if node.conflicts else "", palette.warning),
            Segment(f" +{below}" if below and key in self.folded else "", palette.faint),
        ]
        row = [*pad(name, names - 1), Segment(" "), *self.columns(node, width - names)]
        return chosen(palette, row, width) if index == self._index() else row

    def move(self, move: Move) -> None:
        """Left folds, or goes to the parent; right unfolds."""
        if not (node := self.node):
            return
        folding_move = "right" if node.key in self.folded else "left"
        if move == folding_move and self._children.get(node.key):
            self.fold()
        else:
            self.picked(self._keys.index(node.parent or ROOT) if move == "left" else self.stepped(self._index(), move))

    def picked(self, index: int) -> None:
        self.cursor = self._keys[index]
        self._moved()

    def fold(self) -> None:
        if (node := self.node) and self._children.get(node.key):
            self.folded ^= {node.key}
            self.take_in()
            self.redraw()

    def search(self, text: str) -> None:
        self.sought = text.strip()
        if self.sought:
            self.folded.clear()
        self.take_in()
        named = [key for key in self.matches if self.sought.casefold() in self.view.nodes[key].name.casefold()]
        if (best := named or self.matches) and self.cursor not in best:
            self.cursor = best[0]
        self._moved()


class OutlinePage(AgentsPage):
    BINDINGS = [("escape", "back")]
    pane: Outline

    def agent(self) -> Node | None:
        return self.pane.node

    def action_fold(self) -> None:
        self.pane.fold()

    def action_search(self) -> None:
        self.ask("Search", self.pane.search, self.pane.search, self.pane.sought)

    def action_back(self) -> None:
        if self.pane.sought:
            self.pane.search("")
        else:
            self.action_close()


def _words(node: Node) -> str:
    status = "failed" if node.has_failed else node.status
    return f"{node.name} {node.role} {status} {node.phase or ''} {node.task[:2000]}".casefold()


class Roster(Outline):
    """Who is doing what."""

    TITLE = "Agents"
    nothing = ("No agents yet", "Those that the root launches are listed here.")

    def corner(self) -> Line:
        if self.sought:
            return [Segment(f"{len(self.matches):,} with “{clip(self.sought, 20)}”", self.palette.accent)]
        return [Segment(count, self.palette.faint)] if (count := head_count(self.view)) else []

    def foot(self, width: int) -> Line:
        if not (node := self.node):
            return []
        return [Segment(one_line(" · ".join(filter(None, (node.id, node.model, node.spawn_mode)))), self.palette.faint)]

    def empty(self) -> tuple[str, str]:
        return ("No agent matches", "Names, roles, states and tasks are searched.") if self.sought else self.nothing

    def headings(self, width: int) -> Line:
        words = ("role", "state", "doing", "time", "tokens", "cost")
        role, status, task, *figures = ([Segment(word, self.palette.faint)] for word in words)
        return _table(width, role, status, task, figures)

    def columns(self, node: Node, width: int) -> Line:
        palette = self.palette
        ink = palette.muted if node.live else palette.faint
        ticking = node.status == "running" or (node.live and node.key != ROOT and node.status != "paused")
        until = self.app.now() if ticking else node.ended or self.view.last_active(node)
        figures = (duration(until - node.created), tokens(node.tokens), money(node.cost))
        role = [Segment(clip(node.role, 10), ink)]
        status = state(self.view, palette, node)
        task = occupation(self.view, palette, node, ink)
        return _table(width, role, status, task, [[Segment(figure, ink)] for figure in figures])


def _table(width: int, role: Line, status: Line, task: Line, figures: list[Line]) -> Line:
    """Columns go as the room does: tokens and time, then the role, the task, and last the cost."""
    shown = figures if width >= 84 else figures[-1:] if width >= 29 else []
    right = [segment for figure in shown for segment in spread([], figure, 8)]
    left = (pad(role, 11) if width >= 64 else []) + pad(status, 19) + (task if width >= 40 else [])
    return spread(left, right, width) if right else pad(status, width)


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
