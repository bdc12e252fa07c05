"""One agent's conversation, live.

Its place is an entry and a row within it, not a distance from the top, so it only ever lays out what it shows.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice, takewhile

from rich.segment import Segment
from textual import events

from legion_core.protocol.describe import plural
from legion_core.protocol.records import ROOT
from legion_tui.chat.entry import DrawContext, Entry
from legion_tui.chat.feed import Feed
from legion_tui.chat.messages import Reply, Thought
from legion_tui.chat.search import Search
from legion_tui.chat.selection import copied, split, word_at
from legion_tui.render.lines import Line, pad, space, spread, styled, width_of
from legion_tui.render.links import linked
from legion_tui.render.palette import Palette
from legion_tui.render.text import defused
from legion_tui.widgets.canvas import Canvas

Place = tuple[int, int]  # an entry, and one of its rows
Point = tuple[Place, int]  # and a column
Backdrop = Callable[[Palette, int, int], list[Line]]


class Transcript(Canvas):
    """Draws a feed's entries, which can be scrolled, folded, searched and selected."""

    DEFAULT_CSS = "Transcript { height: 1fr; }"

    def __init__(self, node: int, backdrop: Backdrop, way_back: str = "ctrl+end") -> None:
        """`backdrop` fills the room that is left while there are no messages. `way_back` is the key to the end."""
        super().__init__()
        self.node = node
        self._backdrop = backdrop
        self._way_back = way_back
        self.reset()

    def reset(self) -> None:
        self.feed = Feed(self.node != ROOT)
        self.unfolded = False
        self._top: Place | None = None  # None: follow the end
        self._entries: list[Entry] = []
        self._places: list[Place | None] = []  # of the rows on the screen
        self._marked: tuple[Point, Point] | None = None
        self._pressed: Point | None = None
        self._awaited: set[Entry] = set()  # they are being laid out
        self.search: Search | None = None
        self._found: Place | None = None  # the row of the present match

    def find(self, query: str) -> None:
        self.search = self.search or Search()
        self.search.look(query, self._entries, self.unfolded)
        self.redraw()

    def _seek(self, search: Search, height: int) -> None:
        """Brings the present match into sight, once its entry has been laid out."""
        if not search.sought or search.sought[0] not in self._entries:
            return
        entry, which = search.sought
        index = self._entries.index(entry)
        self._found = (index, search.row_of(self._rows(index), which))
        self._top = [self._found, *islice(self._walk(self._found, -1), height // 2)][-1]
        if not entry.laying_out:
            search.sought = None

    def note(self, entry: Entry) -> None:
        if conversation := self.view.conversations.get(self.node):
            self.feed.catch_up(conversation)
        self.feed.note(entry)

    def draw(self, width: int, height: int) -> list[Line]:
        for entry in self._awaited:
            entry.collect()
        self._awaited = {entry for entry in self._awaited if entry.laying_out}
        conversation = self.view.conversations.get(self.node)
        self._entries = self.feed.entries(conversation, self.app.now())
        if self.search:
            self._seek(self.search, height)
        ending = list(islice(self._walk((len(self._entries), 0), -1), height))[::-1]
        if self._top and (not ending or self._top >= ending[0]):
            self._top = None
        places = list(islice(self._walk(self._top, 1), height)) if self._top else ending
        rows = [[space(1), *self._highlighted(place)] for place in places]
        self._places = [*places]
        if not (conversation and conversation.messages) and not self.feed.outbox and (room := height - len(rows)):
            self._places[:0] = [None] * room
            return (self._backdrop(self.palette, width, room) + [[]] * room)[:room] + rows
        return self._with_position(rows, places, width) if self._top else rows

    def _with_position(self, rows: list[Line], places: list[Place], width: int) -> list[Line]:
        """Away from the end, a thumb shows where this is, and a tag shows the way back."""
        (index, row) = places[0]
        thumb = int((index + row / len(self._rows(index))) / len(self._entries) * (len(rows) - 2))
        if not self.search:
            tag = self._tag()
            rows[-1] = spread(Segment.adjust_line_length(rows[-1], max(0, width - width_of(tag) - 3)), tag, width - 1)
        for y in range(max(0, thumb), min(thumb + 2, len(rows))):
            rows[y] = [*pad(rows[y], width - 1), Segment("▐", self.palette.faint)]
        return rows

    def _tag(self) -> Line:
        words = [Segment(f" ↓ {self._way_back} ", self.palette.title), Segment("latest ", self.palette.muted)]
        return styled(words, self.palette.surface)

    def _rows(self, index: int) -> list[Line]:
        entry = self._entries[index]
        rows = entry.rows(DrawContext(self.view, self.palette, max(8, self.size.width - 2), self.unfolded))
        if entry.laying_out and entry not in self._awaited:
            self._awaited.add(entry)
            self.run_worker(self._redraw_after(asyncio.wrap_future(entry.laying_out[1])))
        return rows if self._joined(index) else [[], *rows]

    async def _redraw_after(self, layout: Awaitable[object]) -> None:
        await asyncio.shield(layout)
        self.redraw()

    def _joined(self, index: int) -> bool:
        return index > 0 and self._entries[index].tight and self._entries[index - 1].tight

    def _walk(self, start: Place, step: int) -> Iterator[Place]:
        """Forwards from `start`, or backwards from just before it."""
        first, row = start
        count = len(self._entries)
        for index in range(first, count) if step > 0 else range(min(first, count - 1), -1, -1):
            rows = range(len(self._rows(index)))
            if index == first:
                rows = rows[row:] if step > 0 else rows[:row]
            yield from ((index, each) for each in rows[::step])

    def scroll_rows(self, count: int) -> None:
        if start := next(filter(None, self._places), None):
            self._top = [start, *islice(self._walk(start, 1 if count > 0 else -1), abs(count) + (count > 0))][-1]
            self.redraw()

    def to_start(self) -> None:
        self._top = (0, 0)
        self.redraw()

    def to_end(self) -> bool:
        """Also drops the selection. Whether that changed anything."""
        moved = bool(self._top or self._marked)
        self._top = None
        self._marked = None
        self.redraw()
        return moved

    def toggle_folds(self) -> None:
        self.unfolded = not self.unfolded
        self._marked = None
        for entry in self._entries:
            entry.flipped = False
        self._top = self._top and (self._top[0], 0)
        self.redraw()

    def copy_last_reply(self) -> None:
        replies = (entry for entry in reversed(self._entries) if isinstance(entry, Reply))
        self._copy(next((defused(reply.text) for reply in replies if not isinstance(reply, Thought)), ""))

    def _copy(self, text: str) -> None:
        if text:
            self.app.copy_to_clipboard(text)
        self.app.say(f"Copied {plural(len(text), 'character')}." if text else "There is nothing to copy.")

    def _row(self, place: Place) -> Line:
        return self._rows(place[0])[place[1]]

    def _selected(self, place: Place) -> tuple[int, int] | None:
        """The columns of a row that are."""
        if self._marked:
            (first, left), (last, right) = sorted(self._marked)
            if first <= place <= last:
                return left if place == first else 0, right + 1 if place == last else self.size.width
        return None

    def _highlighted(self, place: Place) -> Line:
        node = self.view.nodes.get(self.node)
        row = linked(self._rows(place[0]), place[1], node.cwd if node else self.app.options.cwd)
        if self.search:
            row = self.search.lit(row, self.palette, place == self._found)
        if not (columns := self._selected(place)):
            return row
        before, within, after = split(row, *columns)
        return [*before, *Segment.apply_style(within, post_style=self.palette.selected), *after]

    def _copy_selection(self) -> None:
        places = takewhile(self._selected, self._walk(min(self._marked)[0], 1)) if self._marked else ()
        self._copy(copied((self._row(place), *columns) for place in places if (columns := self._selected(place))))

    def _point(self, event: events.MouseEvent) -> Point | None:
        place = self._places[min(max(0, event.y), len(self._places) - 1)] if self._places else None
        return (place, min(max(0, event.x - 1), self.size.width)) if place else None

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._pressed = self._point(event) if event.button == 1 else None
        self._marked = None
        self.capture_mouse()
        self.redraw()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._pressed:
            if not 0 <= event.y < self.size.height:
                self.scroll_rows(-1 if event.y < 0 else 1)
            if (point := self._point(event)) and (self._marked or point != self._pressed):
                self._marked = (self._pressed, point)
                self.redraw()

    def on_mouse_up(self, event: events.MouseUp) -> None:
        self.release_mouse()
        pressed = self._pressed
        self._pressed = None
        if pressed and self._marked:
            self._copy_selection()
        elif self._top and event.y == self.size.height - 1 and event.x >= self.size.width - width_of(self._tag()):
            self.to_end()
        elif pressed and event.y < len(self._places) and (index := pressed[0][0]) < len(self._entries):
            entry = self._entries[index]
            row = pressed[0][1] - (not self._joined(index))
            if row >= 0 and (node := entry.node_at(row)) is not None:
                self.app.open_overlay(node)
            elif row >= 0:
                entry.flipped = not entry.flipped
                self.redraw()

    def on_click(self, event: events.Click) -> None:
        if event.chain > 1 and event.y < len(self._places) and (point := self._point(event)):
            place, column = point
            if word := word_at(self._row(place), column):
                self._marked = ((place, word[0]), (place, word[1]))
                self._copy_selection()
                self.redraw()

    def on_mouse_scroll_up(self) -> None:
        self.scroll_rows(-3)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_rows(3)
