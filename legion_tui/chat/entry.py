"""What a transcript is a list of, and the parts that its entries share."""

from concurrent import futures

from msgspec import Struct
from rich.segment import Segment
from rich.style import Style

from legion_core.protocol.describe import plural
from legion_core.protocol.fold import View
from legion_tui.render.lines import Line, paragraph, space
from legion_tui.render.palette import Palette
from legion_tui.render.text import bounded, safe

GUTTER = 2  # cells, for an entry's glyph
LONG = 3000  # characters, beyond which laying them out may delay a key
_PATIENCE = 0.015  # seconds


class DrawContext(Struct, frozen=True):
    """All that an entry is drawn from, besides itself."""

    view: View
    palette: Palette
    width: int
    unfolded: bool

    @property
    def inner(self) -> int:
        return self.width - GUTTER


class Layouts:
    """The thread in which slow entries are drawn."""

    def __init__(self) -> None:
        self._thread = futures.ThreadPoolExecutor(1)
        self._latest: futures.Future[list[Line]] | None = None

    def begin(self, entry: "Entry", context: DrawContext) -> futures.Future[list[Line]]:
        """Gives it a moment to finish; but not behind another, since a screenful of such moments would add up."""
        idle = not self._latest or self._latest.done()
        self._latest = self._thread.submit(entry.draw, context)
        futures.wait([self._latest], _PATIENCE * idle)
        return self._latest


_LAYOUTS = Layouts()


class Entry:
    """One thing in a transcript. Implement `draw`: its rows are kept until its state or its context changes."""

    tight = False  # tight entries have no blank row between them
    flipped = False  # folded or unfolded by a click, against the rest
    _cache: tuple[object, list[Line]] = (None, [])
    _lowered: tuple[object, str] = (None, "")
    laying_out: tuple[object, futures.Future[list[Line]]] | None = None

    def draw(self, context: DrawContext) -> list[Line]:
        raise NotImplementedError

    def texts(self) -> tuple[str, ...]:
        """What a search looks in."""
        return ()

    def lowered(self) -> str:
        if (texts := self.texts()) != self._lowered[0]:
            self._lowered = texts, "\n".join(map(bounded, texts)).lower()
        return self._lowered[1]

    def state(self, view: View) -> object:
        """Whatever else its rows depend on."""
        return None

    def node_at(self, row: int) -> int | None:
        """The agent that a click on this row opens."""
        return None

    def is_slow(self, context: DrawContext) -> bool:
        """If so it is drawn in a thread, and so must not read the view."""
        return False

    def sketch(self, context: DrawContext) -> list[Line]:
        """What stands for a slow entry until it has first been drawn."""
        return [[]]

    def collect(self) -> None:
        """Takes the rows that a thread has finished. Only here do they change unasked."""
        if self.laying_out and self.laying_out[1].done():
            self._cache = (self.laying_out[0], self.laying_out[1].result())
            self.laying_out = None

    def rows(self, context: DrawContext) -> list[Line]:
        context = DrawContext(context.view, context.palette, context.width, context.unfolded != self.flipped)
        if self.laying_out or (key := (context, self.state(context.view))) == self._cache[0]:
            return self._cache[1]
        if self.is_slow(context):
            self._cache = (None, self._cache[1] or self.sketch(context))
            self.laying_out = (key, _LAYOUTS.begin(self, context))
            self.collect()
        else:
            self._cache = (key, self.draw(context))
        return self._cache[1]


def sketched(context: DrawContext, text: str) -> list[Line]:
    """Its lines as they are, cropped."""
    indent = space(GUTTER)
    ink = context.palette.muted
    return [[indent, Segment(line[: context.inner], ink)] for line in safe(bounded(text)).split("\n")]


def folded(context: DrawContext, rows: list[Line], keep: int) -> list[Line]:
    if context.unfolded or len(rows) <= keep + 1:
        return rows
    return [*rows[:keep], more(context, len(rows) - keep)]


def more(context: DrawContext, lines: int) -> Line:
    return [Segment(f"… {plural(lines, 'more line')} · ctrl+o", context.palette.faint)]


def excerpt(context: DrawContext, text: str, style: Style, width: int, keep: int, end: bool = False) -> list[Line]:
    """All of the text when unfolded. Otherwise its first or last `keep` rows, and only those are laid out."""
    text = text.strip("\n")
    if context.unfolded:
        return paragraph(bounded(text), style, width)
    reach = (keep + 2) * max(width, 40)
    part = text[-reach:] if end else text[:reach]
    rows = paragraph(part, style, width)
    if len(rows) <= keep + 1 and part == text:
        return rows
    beyond = max(text.count("\n") - part.count("\n"), (len(text) - len(part)) // max(1, width))  # near enough
    hidden = [more(context, max(1, len(rows) - keep + beyond))]
    return hidden + rows[-keep:] if end else rows[:keep] + hidden
