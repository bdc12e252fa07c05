"""An agent's work so far."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from legion_core.protocol.commands import Changes, Command, Diff
from legion_core.protocol.errors import Refusal
from legion_core.protocol.patch_lines import Patch
from legion_core.protocol.records import ROOT, NodeName
from legion_tui.render.lines import Hints, Line, join
from legion_tui.render.palette import Palette
from legion_tui.render.text import one_line
from legion_tui.review.patch import READING, Files, PatchPane, load_patch
from legion_tui.widgets.panes import PanesPage

_UNDERLINE = Style(underline=True)
_SESSION = "This session"
_TURN = "This turn"


def tabs(palette: Palette, names: Sequence[str], chosen: str) -> Line:
    styles = (palette.title + _UNDERLINE if name == chosen else palette.muted for name in names)
    return join(([Segment(name, style)] for name, style in zip(names, styles, strict=True)), Segment("  "))


class PatchPage(PanesPage):
    """A patch, with its files in `side` where there is room."""

    DEFAULT_CSS = """
    PatchPage Horizontal { height: 1fr; }
    PatchPage #side { width: 28%; max-width: 44; }
    """
    BINDINGS = [("n", "file(1)"), ("N", "file(-1)"), ("space", "move('pagedown')")]

    def __init__(self, patch: PatchPane | None = None) -> None:
        super().__init__()
        self.pane = self.patch = patch or PatchPane(self.caption)
        self.files = Files(self.patch)
        self.side = Vertical(self.files, id="side")

    def caption(self) -> Line:
        return self.patch.named("Diff")

    def panes(self) -> ComposeResult:
        yield Horizontal(self.side, self.patch)

    async def load(self, query: Command[str], nothing: tuple[str, str]) -> None:
        """Shows the patch that the engine answers with, from the same row."""
        try:
            self.patch.show(await load_patch(await self.app.send(query), self.palette), nothing, self.patch.top)
        except Refusal as refusal:
            self.patch.show(Patch(), ("✗ There is no diff to show", refusal.message))
        self.fit_panes()
        self.show_keys()

    def fit_panes(self) -> None:
        self.side.display = self.app.size.width >= 110 and bool(self.patch.patch.files)

    def action_file(self, step: int) -> None:
        self.patch.go_to(self.patch.file + step)


class DiffScreen(PatchPage):
    """What one agent has changed, read again on `r`."""

    BINDINGS = [("r", "reload")]

    def __init__(self, node: NodeName, name: str) -> None:
        super().__init__()
        self._node = node
        self.agent = name
        self.subject = f"diff of {name}"

    def hints(self) -> Hints:
        reading = [("↑↓←→", "scroll"), ("n N", "file")] if self.patch.count() else []
        return [*reading, ("r", "refresh"), ("esc", "back")]

    def on_mount(self) -> None:
        self.action_reload()

    def action_reload(self) -> None:
        nothing = "No changes yet", f"What {one_line(self.agent, 40)} edits will show here."
        self.run_worker(self.load(Diff(self._node), nothing), exclusive=True)


class ChangesScreen(DiffScreen):
    """What agents changed in the user's checkout, with none of the user's own edits."""

    BINDINGS = [("tab,shift+tab", "switch")]

    def __init__(self) -> None:
        super().__init__(ROOT, "root")
        self.subject = "what agents changed"
        self._span = _SESSION

    def caption(self) -> Line:
        return tabs(self.palette, (_SESSION, _TURN), self._span)

    def hints(self) -> Hints:
        return [("tab", (_TURN if self._span == _SESSION else _SESSION).lower()), *super().hints()]

    def action_reload(self) -> None:
        nothing = f"No agent has changed your checkout {self._span.lower()}", "/diff NAME shows the work in a worktree."
        changes = Changes(ROOT, "all" if self._span == _SESSION else "latest")
        self.run_worker(self.load(changes, nothing), exclusive=True)

    def action_switch(self) -> None:
        self._span = _TURN if self._span == _SESSION else _SESSION
        self.patch.show(Patch(), READING)
        self.action_reload()
