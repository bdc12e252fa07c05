"""The files of a patch, as an index to it."""

from rich.segment import Segment

from legion_tui.render.lines import Line, chosen, spread, width_of
from legion_tui.review.patch import PatchPane, path_line, tally
from legion_tui.widgets.pane import Move, ScrollPane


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
        sums = tally(palette, file.added, file.removed)
        row = spread([status, *path_line(palette, file.path, width - width_of(sums) - 4, palette.text)], sums, width)
        return chosen(palette, row, width) if index == self._patch.file else row

    def move(self, move: Move) -> None:
        self.picked(self.stepped(self._patch.file, move))

    def picked(self, index: int) -> None:
        self._patch.go_to(index)
