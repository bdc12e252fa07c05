"""The line in which a search of a transcript is typed."""

from rich.segment import Segment
from textual.binding import Binding

from legion_tui.chat.transcript import Transcript
from legion_tui.render.lines import Line, key_hints, space
from legion_tui.widgets.line_input import InputBar, LineInput

_KEYS = [("↑", "older"), ("↓", "newer"), ("esc", "close")]


class FindBar(InputBar):
    """The keys that it has no use for go on to its page, so that the transcript still scrolls."""

    DEFAULT_CSS = "FindBar { background: $surface; }"
    BINDINGS = [Binding("up,enter,ctrl+f", "step(1)", priority=True), ("down", "step(-1)")]

    def __init__(self, transcript: Transcript, query: str) -> None:
        super().__init__("find", LineInput(query, longest=200), transcript.find)
        self._transcript = transcript

    def corner(self) -> Line:
        palette = self.app.palette
        search = self._transcript.search
        place = []
        if search and search.total:
            place = [Segment(f"{search.total - search.at:,} of {search.total:,}", palette.text)]
        elif self.line.value.strip():
            place = [Segment("no match", palette.warning)]
        return [*place, space(3), *key_hints(palette, _KEYS, 64)] if self.app.size.width > 64 else place

    def action_step(self, older: int) -> None:
        if search := self._transcript.search:
            search.step(older, self._transcript.unfolded)
        self._transcript.redraw()
        self.show_corner()

    def action_close(self) -> None:
        super().action_close()
        self._transcript.search = None
        self._transcript.redraw()
