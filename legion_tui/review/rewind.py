"""An agent's turns, each with what it changed, to choose one to go back to."""

from collections.abc import Callable

from msgspec.structs import replace
from rich.segment import Segment
from textual.app import ComposeResult
from textual.containers import Container, Vertical

from legion_core.protocol.commands import Changes, ListTurns, Rewind, Rewound, TurnSummary
from legion_core.protocol.describe import names, plural
from legion_core.protocol.errors import EditsOverlap, Refusal
from legion_core.protocol.patch_lines import Patch
from legion_core.protocol.records import ROOT, Node
from legion_tui.dialogs.choices import Choices
from legion_tui.render.lines import Hints, Line, spread
from legion_tui.render.menu import Item
from legion_tui.render.text import clip, duration, one_line
from legion_tui.review.diff import PatchPage
from legion_tui.review.patch import READING
from legion_tui.widgets.listing import Listing
from legion_tui.widgets.pane import Move

_WIDE = 110  # columns, from which the turns stand beside the diff
_BOTH = Item("Files and conversation", "as if it had not been sent")
_CONVERSATION = Item("Conversation only", "the files stay as they are")
_FILES = Item("Files only", "the conversation stays")
_FORK = Item("Fork", "a new session from there")
_UNCHANGED = "No file changed in this turn"


class Turns(Listing[TurnSummary]):
    """Oldest first, as in the transcript. The cursor starts on the latest."""

    TITLE = "Turns"
    nothing = ("Reading the turns…", "")

    def corner(self) -> Line:
        return [Segment(f"{self.index + 1}/{len(self.keys)}", self.palette.faint)] if self.keys else []

    def first(self) -> str:
        return self.keys[-1]

    def describe(self, turn: TurnSummary, width: int) -> Line:
        files = Segment(plural(turn.files, "file") if turn.files else "", self.palette.info)
        age = duration(self.app.now() - turn.at)
        right = [files, Segment(f" {age:>3} ago", self.palette.faint)]
        return spread([Segment(one_line(turn.title), self.palette.text)], right, width)


class RewindScreen(PatchPage):
    """`rewound` is given the outcome, and `fork` the position of the turn that a new session should begin before."""

    DEFAULT_CSS = """
    RewindScreen Container { height: 1fr; }
    RewindScreen .wide { layout: horizontal; }
    RewindScreen #turns { height: auto; }
    RewindScreen .wide #turns { width: 40%; max-width: 64; height: 1fr; }
    """
    BINDINGS = [("enter", "choose")]

    def __init__(self, node: Node, rewound: Callable[[Rewound], object], fork: Callable[[int], object]) -> None:
        super().__init__()
        self.subject = "rewind" if node.key == ROOT else f"rewind {node.name}"
        self._key = node.key
        self._rewound = rewound
        self._fork = fork
        self._turns = Turns(self._show_turn)
        self._panes = Container(Vertical(self._turns, self.files, id="turns"), self.patch)
        self.patch.active = False
        self.patch.nothing = ("", "")

    def panes(self) -> ComposeResult:
        yield self._panes

    def fit_panes(self) -> None:
        size = self.app.size
        is_wide = size.width >= _WIDE
        self._panes.set_class(is_wide, "wide")
        most = size.height // 2 if is_wide else size.height // 3
        self._turns.styles.height = min(max(len(self._turns.items), 3) + 2, most)
        self.files.display = is_wide

    def caption(self) -> Line:
        return self.patch.named("What this turn changed")

    def hints(self) -> Hints:
        choosing = [("↑↓", "turn"), ("enter", "go back to before it")] if self._turns.items else []
        reading = [("pgup pgdn", "scroll"), ("n N", "file")] if self.patch.count() else []
        return [*choosing, *reading, ("esc", "back")]

    def on_mount(self) -> None:
        self.run_worker(self._load_turns())

    async def _load_turns(self) -> None:
        try:
            turns = await self.app.send(ListTurns(self._key))
        except Refusal as refusal:
            self._turns.nothing = ("✗ There are no turns to show", refusal.message)
        else:
            self._turns.nothing = ("Nothing to go back to", "Each message that you send begins a turn.")
            self._turns.items = {str(turn.position): turn for turn in turns}
        self._turns.take_in()
        self.fit_panes()
        self._show_turn()

    def _show_turn(self) -> None:
        if turn := self._turns.chosen:
            self.workers.cancel_group(self, "patch")
            besides = "It changed commits, branches, the index or folders." if turn.has_changes else ""
            self.patch.show(Patch(), READING if turn.files else (_UNCHANGED, besides))
            if turn.files:
                self.run_worker(self.load(Changes(self._key, turn.position), (_UNCHANGED, "")), group="patch")
        self.redraw()

    def action_move(self, move: Move) -> None:
        pane = self._turns if move in ("up", "down", "home", "end") else self.patch
        pane.move(move)

    def action_choose(self) -> None:
        if not (turn := self._turns.chosen):
            return
        since = [other for other in self._turns.items.values() if other.position >= turn.position]
        items = [_BOTH, _CONVERSATION, _FILES] if any(other.has_changes for other in since) else [_CONVERSATION]
        if self._key == ROOT and self.app.options.keep:
            items.append(_FORK)
        text = f"“{clip(one_line(turn.title), 160)}”"
        if len(since) > 1:
            text += f"\nThis also takes back {plural(len(since) - 1, 'later turn')}."
        if stopping := self._stopping(turn):
            text += f"\nRewinding the conversation stops {names(stopping)}."
        heading = "Go back to before this turn"
        self.app.push_screen(Choices(heading, text, items, lambda index: self._go_back(turn, items[index])))

    def _stopping(self, turn: TurnSummary) -> list[str]:
        if self._key != ROOT:
            return [node.name for node in self.view.live if node.key == self._key]
        return [node.name for node in self.view.live if node.parent == ROOT and node.created >= turn.at]

    def _go_back(self, turn: TurnSummary, choice: Item) -> None:
        if choice is _FORK:
            self._fork(turn.position)
        else:
            self._send(Rewind(self._key, turn.position, choice is not _CONVERSATION, choice is not _FILES))

    def _send(self, command: Rewind) -> None:
        async def send() -> None:
            try:
                self._rewound(await self.app.send(command))
            except Refusal as refusal:
                self.said = None
                if isinstance(refusal, EditsOverlap) and self.app.screen is self:
                    self._ask_to_skip(command, refusal)
                else:
                    self.app.refused(refusal)

        self.say("Rewinding…")
        self.app.spawn(send)

    def _ask_to_skip(self, command: Rewind, refusal: EditsOverlap) -> None:
        title = "Your edits overlap"
        text = f"Later edits overlap with what would be taken back, in {names(refusal.files)}."
        ways = {"Leave those files as they are, and rewind the rest": replace(command, skip_overlaps=True)}
        if refusal.code == "WRITER_UNKNOWN":
            title = "Were these yours?"
            text = f"You or an agent's command changed {names(refusal.files)}."
            ways["Take those back too"] = replace(command, unsure_too=True)
        commands = list(ways.values())

        def chosen(index: int) -> None:
            if index < len(commands):
                self._send(commands[index])

        items = [*map(Item, ways), Item("Change nothing")]
        self.app.push_screen(Choices(title, text, items, chosen, at=len(ways)))
