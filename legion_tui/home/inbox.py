"""`/inbox`: all that waits, in every session. Enter goes to where the chosen thing is decided."""

import asyncio
from collections.abc import Callable
from pathlib import Path, PurePath

from msgspec import Struct
from rich.segment import Segment
from textual.app import ComposeResult

from legion_core.ledger.inbox import Summary, dismiss, headline, inbox, most_pressing, total
from legion_core.protocol.waiting import DISMISSIBLE, Waiting
from legion_tui.render.lines import Hints, Line, cut, paragraph, space, spread
from legion_tui.render.text import duration, fit, money, one_line
from legion_tui.widgets.listing import Listing, Sheet
from legion_tui.widgets.panes import PanesPage

POLL = 3  # seconds


class Position(Struct, frozen=True):
    """Where the user was in the inbox, to return to after a visit."""

    is_everywhere: bool = False
    key: str | None = None


Thing = tuple[Summary, Waiting]  # and the session that it waits in


class Things(Listing[Thing]):
    """A row for each thing that waits."""

    nothing = ("Looking…", "")
    is_everywhere = False
    _total = ""

    def fill(self, found: list[Summary]) -> None:
        self.items = {f"{summary.id} {one.key}": (summary, one) for summary, one in most_pressing(found)}
        self.nothing = "Nothing waits for you", "MRs, questions, blocked tasks and failures of every session show here."
        self._total = total(found)
        self.take_in()

    def title(self) -> Line:
        return self.named("All projects" if self.is_everywhere else "This project")

    def foot(self, width: int) -> Line:
        return cut([Segment(self._total, self.palette.text)], width) if self._total else []

    def describe(self, thing: Thing, width: int) -> Line:
        palette = self.palette
        summary, one = thing
        label = self._mark(one)
        left = [label, Segment(f" {one.label:<9}", label.style)]
        left.append(Segment(one_line(headline(summary, one)), palette.text))
        place = PurePath(summary.project).name if self.is_everywhere else one.short_name
        right = [space(2), Segment(one.state, label.style)]
        if width > 110 or self.is_everywhere:
            right += [space(2), Segment(fit(place, 12), palette.muted)]
        if width > 110:
            right += [space(2), Segment(fit(summary.title, width // 4), palette.faint)]
        return spread(left, [*right, Segment(fit(self.age(summary, one), 7, right=True), palette.faint)], width)

    def _mark(self, one: Waiting) -> Segment:
        palette = self.palette
        match one.kind:
            case "mr":
                return Segment("✓", palette.ok) if one.is_ready else Segment("!", palette.warning)
            case "question" | "message":
                return Segment("?", palette.title)
            case "paused":
                return palette.status("paused")
        return palette.status("failed")

    def age(self, summary: Summary, one: Waiting) -> str:
        if self.view.session and self.view.session.key == summary.id:
            return "here"
        return "live" if summary.live else duration(self.app.now() - (one.since or summary.updated))


class Details(Sheet[Thing]):
    """The chosen thing, and the session that it is in."""

    def title(self) -> Line:
        chosen = self.listing.chosen
        return self.named(one_line(chosen[1].short_name or "Session") if chosen else "")

    def foot(self, width: int) -> Line:
        return []

    def write(self, thing: Thing, width: int) -> list[Line]:
        palette = self.palette
        summary, one = thing
        place = Segment(f"{one_line(PurePath(summary.project).name)} · {summary.id}  ", palette.faint)
        session = [place, Segment(one_line(summary.title), palette.muted)]
        rows = paragraph(one.title, palette.text + palette.bold, width)[:1]
        rows += [*paragraph(one.detail, palette.text, width), [], []][:3]
        return [*rows, spread(session, [Segment(f"  {money(summary.cost)}", palette.text)], width)]


class InboxScreen(PanesPage):
    """`visit` opens a thing's session, and then the thing."""

    BINDINGS = [("enter", "open"), ("x", "dismiss_thing"), ("a", "toggle_projects")]
    DEFAULT_CSS = "InboxScreen Details.under { height: 7; }"
    SAYS_RATE = False
    subject = "inbox"

    def __init__(self, visit: Callable[[Summary, Waiting, Position], object], position: Position) -> None:
        super().__init__()
        self._visit = visit
        self.pane = self.things = Things(self._moved)
        self.things.is_everywhere = position.is_everywhere
        self._start = position.key
        self.details = Details(self.things).add_class("under")

    def panes(self) -> ComposeResult:
        yield from (self.things, self.details)

    def facts(self, width: int) -> list[Line]:
        """The present session's would be taken for the totals."""
        return []

    def on_mount(self) -> None:
        self.details.display = False
        self.set_interval(POLL, self._read_soon)

    def on_screen_resume(self) -> None:
        self._read_soon()

    def hints(self) -> Hints:
        scope = ("a", "this project" if self.things.is_everywhere else "all projects")
        if not self.things.chosen:
            return [scope, ("esc", "back")]
        kind = self.things.chosen[1].kind
        keys = [("enter", {"mr": "review", "question": "answer", "paused": "resume"}.get(kind, "open"))]
        if kind in DISMISSIBLE:
            keys.append(("x", "dismiss"))
        return [*keys, ("↑↓", "choose"), scope, ("esc", "back")]

    def _moved(self) -> None:
        self.details.display = self.things.chosen is not None
        self.redraw()

    def _read_soon(self) -> None:
        if self.is_current:
            self.run_worker(self._read, exclusive=True)  # type: ignore[arg-type]  # it takes a function too

    async def _read(self) -> None:
        self.things.fill(await asyncio.to_thread(inbox, Path(self.app.options.cwd), self.things.is_everywhere))
        if self._start in self.things.keys:
            self.things.cursor = self._start
        self._start = None
        self._moved()

    def action_toggle_projects(self) -> None:
        self.things.is_everywhere = not self.things.is_everywhere
        self._read_soon()

    def action_open(self) -> None:
        if not self.things.chosen:
            return
        summary, one = self.things.chosen
        if one.kind == "damaged":
            self.say(one.detail, error=True)
        elif not Path(summary.project).is_dir():
            self.say(f"{summary.project} is gone. If it has moved, run `legion` in its new place.", error=True)
        else:
            self._visit(summary, one, Position(self.things.is_everywhere, self.things.cursor))

    def action_dismiss_thing(self) -> None:
        if not self.things.chosen:
            return
        summary, one = self.things.chosen
        if one.kind not in DISMISSIBLE:
            self.say("It needs a decision: enter opens it.")
            return
        try:
            dismiss(summary.id, [one])
        except OSError as error:
            self.say(f"It could not be dismissed: {error.strerror}.", error=True)
        self._read_soon()
