"""`/ps`: the commands that run in the background, and the output of the chosen one."""

from rich.segment import Segment
from textual.app import ComposeResult

from legion_core.protocol.commands import StopBackground
from legion_core.protocol.records import BackgroundCommand
from legion_tui.home.background import POLL, output_of, title
from legion_tui.render.lines import Hints, Line, paragraph, spread
from legion_tui.render.links import linked
from legion_tui.render.text import clip, duration, one_line
from legion_tui.widgets.listing import Listing
from legion_tui.widgets.pane import Move, ScrollPane
from legion_tui.widgets.panes import PanesPage

MOST_READ = 32_000  # bytes, which are laid out between two keys


class Commands(Listing[BackgroundCommand]):
    TITLE = "Commands"
    nothing = ("Nothing is running in the background", "A command that ends in & shows here, such as !npm run dev &")

    def find(self) -> dict[str, BackgroundCommand]:
        return dict(reversed(self.view.background.items()))

    def describe(self, command: BackgroundCommand, width: int) -> Line:
        age = [Segment(duration(self.app.now() - command.started), self.palette.faint)]
        return spread(title(self.view, self.palette, command, width), age, width)


class Output(ScrollPane):
    """It follows the end until the user scrolls away, and stands still from then until they return."""

    TITLE = "Output"
    WHEEL = 3
    active = False
    nothing = ("No output yet", "What it sends to a file of its own does not show here.")

    def __init__(self) -> None:
        super().__init__()
        self.text = ""
        self.is_following = True
        self._wrapped: dict[str, list[Line]] = {}  # each line's rows, kept since most are there at the next reading
        self._for: tuple[str, object] = ("", None)

    def corner(self) -> Line:
        return [] if self.is_following else [Segment("held · end follows again", self.palette.warning)]

    def body(self, width: int, height: int) -> list[Line]:
        look = (width, self.palette)
        if (self.text, look) != self._for:
            known = self._wrapped if look == self._for[1] else {}
            lines = self.text.split("\n") if self.text else []
            self._wrapped = {line: known.get(line) or paragraph(line, self.palette.muted, width) for line in lines}
            self.lines = [row for line in lines for row in self._wrapped[line]]
            self._for = (self.text, look)
        if self.is_following:
            self.top = self.count()
        return super().body(width, height)

    def row(self, index: int, width: int) -> Line:
        return linked(self.lines, index, self.app.options.cwd)

    def move(self, move: Move) -> None:
        self.is_following = self.stepped(self.top, move) >= self.count() - self.room
        super().move(move)


class ProcessesScreen(PanesPage):
    """The arrows choose a command, and the page keys scroll its output."""

    BINDINGS = [("x", "stop"), ("ctrl+t", "close")]
    SAYS_RATE = False
    subject = "background"

    def __init__(self) -> None:
        super().__init__()
        self.pane = self.commands = Commands(self._moved)
        self.output = Output()

    def panes(self) -> ComposeResult:
        yield from (self.commands, self.output)

    def on_mount(self) -> None:
        self.set_interval(POLL, self._read_soon)

    def hints(self) -> Hints:
        keys = [("x", "stop"), ("↑↓", "choose"), ("pgup pgdn", "scroll")] if self.commands.chosen else []
        return [*keys, ("esc", "back")]

    def view_changed(self) -> None:
        chosen = self.commands.cursor
        self.commands.take_in()
        count = len(self.commands.keys)
        self.commands.styles.height = min(count, 6) + 2 if count else "1fr"
        self.output.display = bool(count)
        if self.commands.cursor != chosen:
            self._moved()
        super().view_changed()

    def _moved(self) -> None:
        self.output.text = ""
        self.output.is_following = True
        self.commands.redraw()
        self._read_soon()

    def _read_soon(self) -> None:
        if self.commands.chosen and self.output.is_following:
            self.run_worker(self._read(self.commands.chosen.key), exclusive=True)

    async def _read(self, key: str) -> None:
        self.output.text = await output_of(self.app, key, MOST_READ) or ""
        self.redraw()

    def action_move(self, move: Move) -> None:
        (self.commands if move in ("up", "down") else self.output).move(move)

    def action_stop(self) -> None:
        if command := self.commands.chosen:
            self.confirm_command(f"Stop {clip(one_line(command.command), 40)}?", StopBackground(command.key))
