"""A patch with a cursor, in which lines are selected, commented on, and marked to be dropped."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable

from rich.segment import Segment
from rich.style import Style

from legion_core.protocol.comments import Comment, Place
from legion_core.protocol.patch_lines import Patch
from legion_tui.render.lines import Line, pad, restyled, space, styled
from legion_tui.render.palette import Palette
from legion_tui.review.comments import comment_rows
from legion_tui.review.patch import PatchPane
from legion_tui.widgets.pane import Move

_AHEAD = 3  # rows that stay in sight past the cursor
_WIDEST_COMMENT = 100
_STRUCK = Style(strike=True)


class MarkedPatch(PatchPane):
    """Its rows are the patch's own, with those of comments among them. `cursor` and `top` count both kinds."""

    def __init__(self, name: Callable[[], Line], *, is_whole: bool) -> None:
        super().__init__(name)
        self.is_whole = is_whole  # otherwise its removed lines are an earlier version's, and have no place now
        self.cursor = 0
        self.selected_from: int | None = None  # the row of the patch at the other end of the selection
        self.dropping: set[int] = set()  # rows of the patch. A file's heading stands for the whole file
        self._comments: list[Comment] = []
        self._sources: list[int] = []
        self._notes: dict[int, tuple[Comment, Line]] = {}  # the comments' rows
        self._files: dict[str, int] = {}
        self._numbered: dict[tuple[int, bool], list[int]] = {}  # a file's rows that have a new number, or an old one
        self._commented: int | None = None  # while the cursor stays there, the comments under it are kept in sight
        self._width = 76
        self._laid_out_in: Palette | None = None

    def show(self, patch: Patch, nothing: tuple[str, str], top: int = 0) -> None:
        self.cursor = 0
        self.selected_from = None
        self.dropping = set()
        self._comments = []
        self._notes = {}
        self._files = {file.path: index for index, file in enumerate(patch.files)}
        self._numbered = {}
        self._sources = list(range(len(patch.rows)))
        super().show(patch, nothing, top)

    def show_comments(self, comments: list[Comment]) -> None:
        if comments != self._comments:
            self._comments = comments
            self._lay_out()
            self._commented = self.cursor
            self.redraw()

    def _lay_out(self) -> None:
        """The cursor stays on its line, and that line where it is on the screen."""
        if not self.patch.rows:
            return
        self._laid_out_in = self.palette
        row = self.here
        height = self.position(row) - self.top
        under = defaultdict(list)
        for comment in self._comments:
            source, in_place = self._row_for(comment.place)
            under[source].append((comment, in_place))
        self._sources = []
        self._notes = {}
        done = 0
        for source in sorted(under):
            self._sources += range(done, source + 1)
            done = source + 1
            for comment, in_place in under[source]:
                width = min(self._width - self._gutter - 1, _WIDEST_COMMENT)
                for line in comment_rows(self.palette, comment, width, in_place=in_place, quotes=self.is_whole):
                    self._notes[len(self._sources)] = comment, line
                    self._sources.append(source)
        self._sources += range(done, len(self.patch.rows))
        self.cursor = self.position(row)
        self.top = self.cursor - height

    def _row_for(self, place: Place | None) -> tuple[int, bool]:
        """The row to show it under, and whether that is its own. What the patch lacks comes at the end."""
        file = self._files.get(place.path) if place else None
        if place is None or file is None:
            return len(self.patch.rows) - 1, False
        if not place.first or (place.is_removed and not self.is_whole):
            return self.patch.files[file].start, not place.first
        rows = self.patch.rows

        def number(row: int) -> int:
            return rows[row].old if place.is_removed else rows[row].new

        if (side := (file, place.is_removed)) not in self._numbered:
            self._numbered[side] = list(filter(number, self.patch.span_of(file)))
        above = bisect_right(self._numbered[side], place.last, key=number)
        row = self._numbered[side][above - 1] if above else self.patch.files[file].start
        return row, number(row) == place.last

    # Where things are

    def count(self) -> int:
        return len(self._sources)

    def source(self, index: int) -> int:
        return self._sources[index]

    def position(self, row: int) -> int:
        return bisect_left(self._sources, row)

    @property
    def here(self) -> int:
        """The row of the patch that the cursor is on, or under."""
        return self._sources[self.cursor] if self._sources else 0

    @property
    def file(self) -> int:
        return self.patch.file_at(self.here)

    @property
    def comment(self) -> Comment | None:
        return self._notes[self.cursor][0] if self.cursor in self._notes else None

    @property
    def selection(self) -> range:
        """Rows of the patch: at least the cursor's."""
        other = self.here if self.selected_from is None else self.selected_from
        return range(min(self.here, other), max(self.here, other) + 1)

    def place(self) -> Place:
        """Of the selection. On a file's heading it is the whole file."""
        path = self.patch.files[self.file].path
        rows = [self.patch.rows[row] for row in self.selection]
        if new := [row.new for row in rows if row.new]:
            return Place(path, new[0], new[-1])
        if not (old := [row.old for row in rows if row.old]):
            return Place(path)
        if self.is_whole:
            return Place(path, old[0], old[-1], is_removed=True)
        return Place(path, self.line(), self.line())

    def line(self) -> int:
        """The line of the new file that is at the cursor, or next to it."""
        span = self.patch.span_of(self.file)
        nearby = (*range(self.here, span.stop), *range(self.here, span.start, -1))
        return next((self.patch.rows[row].new for row in nearby if self.patch.rows[row].new), 0)

    def quote(self) -> str:
        rows = (self.patch.rows[row] for row in self.selection)
        return "\n".join(row.kind + row.text.removesuffix("\r") for row in rows if row.kind in "+- ")

    # Moving

    def jump(self, index: int, above: int | None = None) -> None:
        """With `above`, so many rows show above it, unless it is well in sight already."""
        if not self._sources:
            return
        if self.selected_from is not None:  # a selection stays in its file
            span = self.patch.span_of(self.patch.file_at(self.selected_from))
            index = max(self.position(span.start), min(index, self.position(span.stop) - 1))
        self.cursor = max(0, min(index, self.count() - 1))
        ahead = min(_AHEAD, (self.room - 1) // 2)
        if above is not None and not self.top <= self.cursor < self.top + self.room * 2 // 3:
            self.top = self.cursor - above
        self.top = max(min(self.top, self.cursor - ahead), self.cursor + ahead - self.room + 1)
        self.redraw()
        self.moved()
        self.read_ahead_soon()

    def go_to(self, file: int) -> None:
        if 0 <= file < len(self.patch.files):
            self.selected_from = None
            self.shift = 0
            self.cursor = self.top = self.position(self.patch.files[file].start)
            self.redraw()
            self.moved()

    def return_to(self, place: Place) -> None:
        if place.path in self._files:
            self.jump(self.position(self._row_for(place)[0]), self.room // 3)

    def move(self, move: Move) -> None:
        if move in ("left", "right"):
            super().move(move)
            return
        index = self.stepped(self.cursor, move)
        if move in ("up", "down") and self._sources:  # by lines of the patch, over any comments that fit the pane
            row = self.here + 1 if move == "down" else self.here - (self.cursor not in self._notes)
            line = self.position(max(0, min(row, len(self.patch.rows) - 1)))
            rows_on = line - self.cursor if move == "down" else self.cursor - line
            if self.selected_from is not None or 0 < rows_on < self.room - _AHEAD:
                index = line
        if move in ("pageup", "pagedown"):
            self.top += index - self.cursor
        self.jump(index)

    def go_to_change(self, step: int) -> None:
        rows = self.patch.rows
        others = range(self.here + step, len(rows) if step > 0 else 0, step)
        starts = (row for row in others if rows[row].kind in "+-" and rows[row - 1].kind not in "+-")
        self._go_to_first(map(self.position, starts))

    def go_to_comment(self, step: int) -> None:
        """After the last comes the first."""
        starts = {comment.key: index for index, (comment, _) in reversed(self._notes.items())}
        in_order = sorted(starts.values(), reverse=step < 0)
        self._go_to_first([*(index for index in in_order if (index - self.cursor) * step > 0), *in_order])

    def _go_to_first(self, indexes: Iterable[int]) -> None:
        if (index := next(iter(indexes), None)) is not None:
            self.jump(index, self.room // 3)

    def picked(self, index: int) -> None:
        self.cursor = index
        self.selected_from = None
        self.redraw()
        self.moved()

    def wheel(self, step: int) -> None:
        self._commented = None
        self.top = max(0, min(self.top + step * self.WHEEL, self.count() - self.room))
        if self._sources:
            self.picked(max(self.top, min(self.cursor, self.top + self.room - 1)))

    # Marking

    def toggle_drop(self, *, whole_file: bool) -> None:
        """Of the selection, or else of the hunk at the cursor."""
        rows = self.patch.rows
        span = self.patch.span_of(self.file)
        if whole_file or (self.selected_from is None and self.here == span.start):
            marks = {span.start, *(row for row in span if rows[row].kind in "+-")}
        else:
            chosen = self.patch.hunk_at(self.here) if self.selected_from is None else self.selection
            marks = {row for row in chosen if rows[row].kind in "+-"}
        if marks and marks <= self.dropping:
            self.dropping -= {span.start, *marks}
        else:
            self.dropping |= marks
        self.selected_from = None
        self.redraw()
        self.moved()

    def mark_of(self, file: int) -> str:
        span = self.patch.span_of(file)
        if not self.dropping or self.dropping.isdisjoint(span):
            return ""
        return "✗" if span.start in self.dropping else "½"

    # Drawing

    @property
    def _gutter(self) -> int:
        return (self.patch.digits + 1) * (2 if self._width >= self.BOTH_NUMBERS else 1)

    def body(self, width: int, height: int) -> list[Line]:
        if (width, self.palette) != (self._width, self._laid_out_in):
            self._width = width
            if self._comments:
                self._lay_out()
        if self._commented == self.cursor and self._sources:
            self.reveal(self.position(self.here + 1) - 1, height)
        self.reveal(self.cursor, height)
        return super().body(width, height)

    def row(self, index: int, width: int) -> Line:
        palette = self.palette
        source = self._sources[index]
        if index in self._notes:
            line = [space(self._gutter), *styled(pad(self._notes[index][1], width - self._gutter), palette.surface)]
        else:
            line = super().row(source, width)
            if source in self.dropping:
                line = self._struck(line, self.patch.rows[source].kind)
        is_selected = self.selected_from is not None and source in self.selection and index not in self._notes
        if index != self.cursor and not is_selected:
            return line
        is_heading = self.patch.rows[source].kind == "file" and index not in self._notes
        if is_heading:
            return [Segment("❯", palette.cursor + palette.surface), *line[1:]]
        return restyled(pad(line, width), 0, self._gutter, palette.cursor + palette.surface)

    def _struck(self, line: Line, kind: str) -> Line:
        """Not every terminal draws a strike, so there is a cross too. A removed line is coming back."""
        palette = self.palette
        margin, *code = line
        mark = Segment("✗" if kind == "file" else margin.text[:-2] + "✗ ", palette.warning + palette.bold)
        ink = palette.text if kind == "-" else palette.faint + _STRUCK
        return [mark, *(Segment(text, ink if text.strip() else None) for text, _, _ in code)]
