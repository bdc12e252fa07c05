"""A highlighted patch. Only the rows that show are coloured, so its length costs nothing."""

import asyncio
from collections.abc import Callable

from rich.cells import cell_len
from rich.color import Color, blend_rgb
from rich.segment import Segment
from rich.style import Style

from legion_core.protocol.describe import plural
from legion_core.protocol.patch_lines import File, Patch, Row, changed_span, read_patch
from legion_tui.render.lines import Line, chosen, cut, pad, spread, styled, width_of
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip, safe
from legion_tui.widgets.pane import Move, ScrollPane

READING = ("Reading the changes…", "")

_DEFINITIONS = ("def ", "async ", "class ", "@", "func", "fn ", "pub ", "impl", "export ", "static ")
_BLOCK = 24  # rows
_LONG = 500  # a longer line is not coloured, and only the part that shows is ever looked at
_SHIFT = 16
_WARMED = 20  # languages
_PAINTED = 0.025  # seconds, by when a page has reached the terminal


async def load_patch(text: str, palette: Palette) -> Patch:
    """Off the loop, as are the import of Pygments and the slow first use of each language's lexer."""

    def load() -> Patch:
        from legion_tui.chat.code import highlight, language_of

        patch = read_patch(text)
        for language in list(dict.fromkeys(language_of(file.path) for file in patch.files))[:_WARMED]:
            highlight("", language, palette)
        return patch

    return await asyncio.to_thread(load)


def tally(palette: Palette, added: int, removed: int) -> Line:
    sums = [("+", added, palette.ok), ("−", removed, palette.error)]
    return [Segment(f" {sign}{count:,}", style) for sign, count, style in sums if count]


def path_line(palette: Palette, path: str, width: int, style: Style) -> Line:
    """A path that is too long loses its start, since its end says more."""
    path = _visible(path[-width * 2 :]).replace("\n", "␊")
    while cell_len(path) > max(1, width):
        path = "…" + path[2:]
    folder, slash, name = path.rpartition("/")
    return [Segment(folder + slash, palette.muted), Segment(name, style)]


def _visible(text: str) -> str:
    """In code under review even a colour code must show."""
    return safe(text.replace("\x1b", "␛").replace("\r", "␍"))


def _text(row: Row) -> str:
    return row.text.removesuffix("\r") if row.kind == " " else row.text


class PatchPane(ScrollPane):
    """A patch that scrolls, sideways too. `moved` hears when another file may be showing."""

    WHEEL = 3
    BOTH_NUMBERS = 90  # columns, from which a line has its old number beside its new

    def __init__(self, name: Callable[[], Line]) -> None:
        super().__init__()
        self.patch = Patch()
        self.shift = 0
        self.nothing = READING
        self.moved: Callable[[], object] = lambda: None
        self._name_of = name
        self._cropped = False  # whether a line that shows runs past the edge
        self._chosen: int | None = None  # a file that was jumped to, which the end may keep from reaching the top
        self._colours: dict[int, Line] = {}
        self._coloured_in: Palette | None = None

    def show(self, patch: Patch, nothing: tuple[str, str], top: int = 0) -> None:
        self.patch = patch
        self.nothing = nothing
        self.top = top
        self.shift = 0
        self._chosen = None
        self._colours = {}
        self.redraw()
        self.moved()

    @property
    def file(self) -> int:
        """The index of the one being read."""
        return self.patch.file_at(self.top + 1) if self._chosen is None else self._chosen

    def source(self, index: int) -> int:
        """The row of the patch that is drawn there."""
        return index

    def mark_of(self, file: int) -> str:
        """A sign, if all or part of that file is to be dropped."""
        return ""

    def go_to(self, file: int) -> None:
        if 0 <= file < len(self.patch.files):
            self.top = self.patch.files[file].start
            self.shift = 0
            self._chosen = file
            self.redraw()
            self.moved()

    def move(self, move: Move) -> None:
        if move == "left":
            self.shift = max(0, self.shift - _SHIFT)
        elif move == "right":
            self.shift += _SHIFT if self._cropped else 0
        else:
            self._chosen = None
        super().move(move)
        self.moved()
        self.read_ahead_soon()

    def read_ahead_soon(self) -> None:
        self.set_timer(_PAINTED, self._read_ahead)

    def _read_ahead(self) -> None:
        """Colours the next page while this one is being read."""
        for index in map(self.source, range(self.top + self.room, min(self.count(), self.top + 2 * self.room))):
            if index not in self._colours and self.patch.rows[index].kind in "+- ":
                self._colour(index)

    def title(self) -> Line:
        return self._name_of()

    def corner(self) -> Line:
        files = self.patch.files
        sums = tally(self.palette, sum(file.added for file in files), sum(file.removed for file in files))
        return [Segment(plural(len(files), "file"), self.palette.faint), *sums] if files else []

    def foot(self, width: int) -> Line:
        if not (files := self.patch.files):
            return []
        place = Segment(f"{self.file + 1}/{len(files)} ", self.palette.faint)
        column = Segment(f"  from column {self.shift + 1}" if self.shift else "", self.palette.accent)
        room = width - width_of([place, column])
        return [place, *path_line(self.palette, files[self.file].path, room, self.palette.text), column]

    def count(self) -> int:
        return len(self.patch.rows)

    def body(self, width: int, height: int) -> list[Line]:
        self._cropped = False
        return super().body(width, height)

    def row(self, index: int, width: int) -> Line:
        palette = self.palette
        row = self.patch.rows[index]
        if row.kind == "file":
            return self._heading(self.patch.files[self.patch.file_at(index)], width)
        numbers = [row.old, row.new] if width >= self.BOTH_NUMBERS else [row.new or row.old]
        margin = "".join(f"{number or '':>{self.patch.digits}} " for number in numbers)
        if row.kind not in "+- ":
            mark = f"{'⋮' if row.kind == 'hunk' else '':>{len(margin) - 1}}   "
            return [Segment(mark + clip(row.text, width), palette.faint if row.kind == "hunk" else palette.warning)]
        looks = {"+": (palette.ok, palette.added), "-": (palette.error, palette.removed)}
        ink, paper = looks.get(row.kind, (None, None))
        code = self._code(index, width)
        if ink and palette.ansi:  # with no background to tint, the text takes the colour
            code = [Segment(segment.text, ink) for segment in code]
        line = [Segment(f"{margin}{row.kind} ", ink or palette.faint), *code]
        self._cropped |= width_of(line) > width
        return styled(pad(line, width), paper) if paper else cut(line, width)

    def _heading(self, file: File, width: int) -> Line:
        palette = self.palette
        right = [Segment(file.status, palette.muted), *tally(palette, file.added, file.removed), Segment(" ")]
        name = path_line(palette, file.path, width - width_of(right) - 4, palette.strong)
        return styled(spread([Segment("▍", palette.accent), *name], right, width), palette.surface)

    def _code(self, index: int, width: int) -> Line:
        text = self.patch.rows[index].text
        if len(text) > _LONG:
            return [Segment(_visible(text[self.shift : self.shift + width * 4]), self.palette.text)]
        if self._coloured_in is not self.palette:
            self._coloured_in = self.palette
            self._colours = {}
        if index not in self._colours:
            self._colour(index)
        code = self._emphasised(self._colours[index], index)
        return _split(code, self.shift)[1] if self.shift else code

    def _colour(self, index: int) -> None:
        """Lexes the old and the new text around a row, each as the code that it is."""
        from legion_tui.chat.code import highlight, language_of

        rows = self.patch.rows
        start = end = index
        while start and rows[start - 1].kind in "+- " and not self._begins_block(start):
            start -= 1
        while end + 1 < len(rows) and rows[end + 1].kind in "+- " and not self._begins_block(end + 1):
            end += 1
        language = language_of(self.patch.files[self.patch.file_at(index)].path)
        removes = any(row.kind == "-" for row in rows[start : end + 1])
        for side in ("- ", "+ ") if removes else ("+ ",):
            lines = [at for at in range(start, end + 1) if rows[at].kind in side]
            code = "\n".join(_visible(_text(rows[at])) if len(rows[at].text) <= _LONG else "" for at in lines)
            self._colours.update(zip(lines, highlight(code, language, self.palette), strict=False))

    def _begins_block(self, index: int) -> bool:
        """Best before a definition, where no string or comment is open; but at the latest every two blocks."""
        rows = self.patch.rows
        if index % (2 * _BLOCK) == 0:
            return not any(self._defines(at) for at in range(max(1, index - _BLOCK), min(len(rows), index + _BLOCK)))
        return self._defines(index)

    def _defines(self, index: int) -> bool:
        rows = self.patch.rows
        return rows[index].text[:80].lstrip().startswith(_DEFINITIONS) and not rows[index - 1].text[:80].strip()

    def _emphasised(self, code: Line, index: int) -> Line:
        row = self.patch.rows[index]
        if row.kind == " " or self.palette.ansi or not (span := changed_span(self.patch.rows, index)):
            return code
        start, end = (cell_len(_visible(row.text[:at])) for at in span)
        before, rest = _split(code, start)
        changed, after = _split(rest, end - start)
        theme = self.palette.theme
        pair = (theme.added, theme.ok) if row.kind == "+" else (theme.removed, theme.error)
        paper, ink = (Color.parse(colour).get_truecolor() for colour in pair)
        return before + styled(changed, Style(bgcolor=blend_rgb(paper, ink, 0.2).hex)) + after


def _split(line: Line, cells: int) -> tuple[Line, Line]:
    if cells >= (width := width_of(line)):
        return line, []
    before, after = Segment.divide(line, [cells, width])
    return before, after


class Files(ScrollPane):
    """Its cursor is on the file that the patch shows."""

    TITLE = "Files"
    active = False

    def __init__(self, patch: PatchPane) -> None:
        super().__init__()
        self.list_files_of(patch)

    def list_files_of(self, patch: PatchPane) -> None:
        self._patch = patch
        patch.moved = self.redraw

    def count(self) -> int:
        return len(self._patch.patch.files)

    def body(self, width: int, height: int) -> list[Line]:
        self.reveal(self._patch.file, height)
        return super().body(width, height)

    def row(self, index: int, width: int) -> Line:
        palette = self.palette
        file = self._patch.patch.files[index]
        letter = file.status[:1].upper() or "M"
        status = Segment(f"{letter} ", {"A": palette.ok, "D": palette.error}.get(letter, palette.info))
        if mark := self._patch.mark_of(index):
            status = Segment(f"{mark} ", palette.warning + palette.bold)
        sums = tally(palette, file.added, file.removed)
        row = spread([status, *path_line(palette, file.path, width - width_of(sums) - 4, palette.text)], sums, width)
        return chosen(palette, row, width) if index == self._patch.file else row

    def move(self, move: Move) -> None:
        self.picked(self.stepped(self._patch.file, move))

    def picked(self, index: int) -> None:
        self._patch.go_to(index)
