"""The base of Legion's widgets: it draws rows, and only those that changed reach the terminal."""

from itertools import zip_longest

from rich.segment import Segment
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from legion_core.protocol.fold import View
from legion_tui.render.lines import Line, width_of
from legion_tui.render.palette import Palette
from legion_tui.widgets.host import Host


class Canvas(Widget):
    """Implement `draw`, and call `redraw` whenever it might give something else.

    Its page redraws it when the view or the theme changes, and it redraws itself on a resize. Give it a height in
    CSS; or set `FITS`, and it is as tall as the rows that it draws. It has no scrolling of its own.
    """

    FITS = False
    app: Host

    def __init__(self) -> None:
        super().__init__(markup=False)
        self.rows: list[Line] = []

    @property
    def view(self) -> View:
        return self.app.view

    @property
    def palette(self) -> Palette:
        return self.app.palette

    def draw(self, width: int, height: int) -> list[Line]:
        """The rows from the top. Short or missing ones are padded and long ones cropped. With `FITS`, `height` is
        the screen's. Both sizes are at least 1."""
        raise NotImplementedError

    def redraw(self) -> None:
        width, height = self.size
        if self.FITS:
            width, height = width or self.app.size.width, self.app.size.height
        if width <= 0 or height <= 0:
            return
        old = self.rows
        self.rows = self.draw(width, height)[:height]
        if self.FITS and (len(old) != len(self.rows) or not self.styles.inline.has_rule("height")):
            self.styles.height = len(self.rows)
        blank: Line = []
        pairs = enumerate(zip_longest(old, self.rows, fillvalue=blank))
        if changed := [_difference(before, after, y, width) for y, (before, after) in pairs if before != after]:
            self.refresh(*changed)

    def on_resize(self) -> None:
        """Textual also resizes a page that another covers, which will be redrawn when it is returned to."""
        if any(top is self.screen or top.is_modal for top in self.app.screen_stack[-1:]):
            self.resized()

    def resized(self) -> None:
        self.redraw()

    def render_line(self, y: int) -> Strip:
        row = self.rows[y] if y < len(self.rows) else []
        base = self.palette.base
        strip = Strip([Segment(text, base + style if style else base) for text, style, _ in row if text])
        return strip.adjust_cell_length(self.size.width, base).simplify()


def _difference(before: Line, after: Line, y: int, width: int) -> Region:
    """Row `y` as far as its last change. Textual writes from a widget's left edge, wherever a region starts."""
    end = max(width_of(before), width_of(after))
    if width_of(before) == width_of(after):
        for one, other in zip(reversed(before), reversed(after), strict=False):
            if one != other:
                break
            end -= one.cell_length
    return Region(0, y, max(1, min(end, width)), 1)
