"""Above the input: what runs in the background, each with the last line that it printed."""

from contextlib import suppress

from rich.segment import Segment

from legion_core.protocol.commands import ReadBackground
from legion_core.protocol.errors import Refusal
from legion_core.protocol.fold import View
from legion_core.protocol.records import ROOT, BackgroundCommand
from legion_tui.render.lines import Line, key_hints, space, spread
from legion_tui.render.links import linked
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip, one_line, uncoloured
from legion_tui.widgets.canvas import Canvas
from legion_tui.widgets.host import Host

POLL = 1.0  # seconds between two readings of a command's output
MOST_ROWS = 2


def title(view: View, palette: Palette, command: BackgroundCommand, width: int) -> Line:
    """Whose it is, unless it is the root's, and its first `width` cells."""
    node = view.nodes.get(command.node)
    owner = [Segment(f"{clip(node.name, 16)} ", palette.role(node.role))] if node and node.key != ROOT else []
    words = one_line(command.command).removesuffix("&").rstrip()
    return [Segment("& ", palette.info), *owner, Segment(clip(words, width), palette.text)]


async def output_of(app: Host, key: str, most: int) -> str | None:
    """As a terminal would show it, where a carriage return starts a line again. None once the command has ended."""
    with suppress(Refusal):
        lines = uncoloured(await app.send(ReadBackground(key, most))).rstrip().split("\n")
        return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return None


class Background(Canvas):
    """It asks the engine for output only while something runs."""

    FITS = True

    def __init__(self) -> None:
        super().__init__()
        self._last_lines: dict[str, str] = {}
        self._is_polling = False

    def _shown(self) -> list[BackgroundCommand]:
        """The root's and the user's first, since a child's end with it."""
        return sorted(self.view.background.values(), key=lambda one: (one.node != ROOT, -one.started))[:MOST_ROWS]

    def draw(self, width: int, height: int) -> list[Line]:
        shown = self._shown()
        if shown and not self._is_polling:
            self._is_polling = True
            self.app.spawn(self._poll)
        rows = []
        for command in shown:
            last = Segment(f"  {self._last_lines.get(command.key, '')}", self.palette.faint)
            more = len(self.view.background) - len(shown)
            offer = f"{more} more" if more else "output, stop" if width >= 100 else "open"
            keys = [("ctrl+t", offer)] if command is shown[-1] else []
            left = [*title(self.view, self.palette, command, width // 4), last]
            row = spread(left, key_hints(self.palette, keys, 24), width - 2)
            rows.append([space(1), *linked([row], 0, self.app.options.cwd)])
        return rows

    async def _poll(self) -> None:
        lines = {}
        for command in self._shown() if self.screen.is_current else ():
            output = await output_of(self.app, command.key, 2000) or ""
            lines[command.key] = one_line(output.rpartition("\n")[2])
        self._last_lines = lines or self._last_lines
        self.redraw()
        if self.view.background:
            self.set_timer(POLL, lambda: self.app.spawn(self._poll))
        else:
            self._is_polling = False

    def on_click(self) -> None:
        self.app.follow("/ps")
