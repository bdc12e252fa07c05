"""The tree of agents as a galaxy, with a cursor."""

import asyncio
from collections.abc import Callable

from rich.segment import Segment
from textual import events

from legion_core.protocol.records import ROOT, Node
from legion_tui.render.lines import Line, centre, join, width_of
from legion_tui.render.text import clip
from legion_tui.state.agents import first_child, occupation, state, walk
from legion_tui.state.status import current_rates, head_count
from legion_tui.tree.galaxy_layout import Sky, glide, lay_out
from legion_tui.tree.galaxy_picture import Picture, Star, star_of
from legion_tui.widgets.busy_pane import BusyPane
from legion_tui.widgets.pane import Move

_GLOW_WINDOW = 15  # seconds
_FRAME = 1 / 15


class Galaxy(BusyPane):
    """Keeps a picture of the tree up to date. Stars glide to their new places."""

    def __init__(self, turns: asyncio.Lock, choose: Callable[[int], object]) -> None:
        """`choose` is given the agent that is clicked."""
        super().__init__(turns)
        self.picture: Picture | None = None
        self.gliding = False
        self._choose = choose
        self._cursor = ROOT
        self._placed = False  # once placed, only the user moves it, or `x` could hit a bystander
        self._stars: dict[int, Star] = {}
        self._children: dict[int, list[int]] = {}

    @property
    def cursor(self) -> int:
        return self._cursor if self._cursor in self._stars else ROOT

    @property
    def node(self) -> Node | None:
        return self.view.nodes.get(self.cursor)

    def take_in(self) -> None:
        view = self.view
        rates = current_rates(view, self.app.now(), _GLOW_WINDOW)
        most = max((node.tokens for node in view.nodes.values()), default=0)
        self._stars = {
            key: star_of(node, bool(view.children.get(key)), most, rates.get(key, 0), self._stars.get(key))
            for key, node in view.nodes.items()
        }
        self._children = {key: list(keys) for key, keys in view.children.items()}
        self.INTERVAL = min(2.5, max(0.25, len(view.nodes) / 50))  # in a crowd something has always changed
        if not self._placed:
            self._cursor = first_child(view)
            self._placed = self._cursor != ROOT and view.nodes[self._cursor].live
        self.rework()

    async def prepare(self, width: int, height: int) -> None:
        stars = self._stars
        old = self.picture
        palette = self.palette
        if ROOT not in stars or height < 1:
            return
        sky = Sky(width, max(1, height - 2) if len(stars) == 1 else height)
        goal = lay_out(self._children, sky)
        shown = old.layout.places if old and old.sky == sky and self.app.animation_level != "none" else {}
        places, self.gliding = glide(shown, goal.places, sky, self.gliding)
        layout = goal._replace(places=places)
        stars = {key: stars[key] for key in places}
        if not old or (old.sky, old.layout, old.stars, old.palette) != (sky, layout, stars, palette):
            await self.turn()
            picture = Picture(sky, layout, stars, palette)
            for _ in picture.paint(tints=self.app.console.color_system == "truecolor"):
                await self.turn()
            self.picture = picture
        if self.gliding:
            self.set_timer(_FRAME, self.rework)

    def title(self) -> Line:
        folded = self.node if self.size.height < 3 else None  # the keys still act on the cursor, so it must show
        return self.named("Galaxy") + ([Segment(f" · {clip(folded.name, 24)}", self.palette.text)] if folded else [])

    def corner(self) -> Line:
        failed = sum(star.status == "failed" for star in self._stars.values())
        parts = [[Segment(count, self.palette.faint)] if (count := head_count(self.view)) else []]
        return join([*parts, [Segment(f"✗ {failed}", self.palette.error)] if failed else []], Segment("  "))

    def foot(self, width: int) -> Line:
        palette = self.palette
        if not (node := self.node) or len(self._stars) < 2:
            return []
        name = [Segment(clip(node.name, 24), palette.role(node.role) + palette.bold)]
        role = [Segment(clip(node.role, 16), palette.muted)] if width > 50 and node.key != ROOT else []
        row = join([name, role, state(self.view, palette, node)], Segment("  "))
        task = occupation(self.view, palette, node, palette.faint) if width - width_of(row) > 8 else []
        return join([row, task], Segment("  "))

    def body(self, width: int, height: int) -> list[Line]:
        if ROOT not in self._stars:
            return self.notice(width, height, "Waiting for the engine", "")
        if not self.picture:
            return []
        alone = len(self.picture.stars) == 1
        rows = self.picture.rows(-1 if alone else self.cursor, self.selected)
        if alone:
            rows.append(centre([Segment("No agents yet", self.palette.muted + self.palette.bold)], width))
            rows.append(centre([Segment("Those that the root launches orbit here.", self.palette.faint)], width))
        return rows

    def move(self, move: Move) -> None:
        """Up and down visit every agent; left and right go in and out; the page keys go round an orbit."""
        if not self._stars:
            return
        order = walk(self._children)
        key = self.cursor
        if move in ("pageup", "pagedown"):
            order = [each for each in order if self._stars[each].depth == self._stars[key].depth]
        places = {
            "left": self._stars[key].parent or ROOT,
            "right": (self._children.get(key) or [key])[0],
            "home": ROOT,
            "end": order[-1],
        }
        self.point_at(places.get(move, order[(order.index(key) + (-1 if "up" in move else 1)) % len(order)]))
        self.redraw()

    def point_at(self, key: int) -> None:
        self._cursor = key
        self._placed = True
        if key not in self._stars:  # the history can be ahead
            self.take_in()

    def on_click(self, event: events.Click) -> None:
        if self.picture and 0 < event.y < self.size.height - 1:
            self._choose(self.picture.nearest(event.x - 2, event.y - 1))
