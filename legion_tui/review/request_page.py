"""Shows one merge request at a time, and keeps what shows in step with the engine."""

from msgspec.structs import replace
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from legion_core.protocol.commands import Review, ShowMr
from legion_core.protocol.comments import Place
from legion_core.protocol.errors import Refusal
from legion_core.protocol.patch_lines import Patch
from legion_core.protocol.records import DECIDED, ROOT, MergeRequest, NodeName
from legion_tui.render.lines import Line, plain
from legion_tui.review.comments import proper
from legion_tui.review.diff import PatchPage, tabs
from legion_tui.review.marking import MarkedPatch
from legion_tui.review.papers import PATCH_TABS, Paper, Requests, facts, tabs_of
from legion_tui.review.patch import READING, load_patch
from legion_tui.widgets.pane import Rows

UNDECIDED = ("open", "conflict", "failed")
TOO_SOON = "No merge request is showing yet."
_NONE_YET = ("No merge requests yet", "When an agent's work has passed its checks, it waits here for you.")


def first_to_review(mrs: list[MergeRequest]) -> MergeRequest | None:
    """The oldest open one, the user's own before a squad's; failing that, one that needs help, or any."""

    def rank(mr: MergeRequest) -> tuple[bool, ...]:
        return mr.status != "open", mr.status not in UNDECIDED, mr.into != ROOT, mr.awaits_forge

    return min(mrs, key=rank, default=None)


def _edition(mr: MergeRequest) -> object:
    """When this changes, its review is read again."""
    return mr.key, mr.commit, mr.status, mr.evidence


class RequestPage(PatchPage):
    """Its tabs are two patches, the whole one and what is new, and the papers. `patch` is the one that keys act on."""

    DEFAULT_CSS = """
    RequestPage #side Requests { max-height: 30%; }
    RequestPage #side Files { max-height: 45%; }
    """
    BINDINGS = [
        ("tab", "tab(1)"),
        ("shift+tab", "tab(-1)"),
        ("right_square_bracket", "request(1)"),
        ("left_square_bracket", "request(-1)"),
        ("e", "evidence"),
        ("s", "since"),
    ]
    subject = "review"
    patch: MarkedPatch

    def __init__(self, name: str | None = None) -> None:
        super().__init__(MarkedPatch(self.caption, is_whole=True))
        self.whole = self.patch
        self.news = MarkedPatch(self.caption, is_whole=False)
        self.review: Review | None = None  # what shows, and so what `m` and `a` consent to
        self.tab = "Diff"
        self.paper = Paper(self.caption)
        self.requests = Requests(self._choose)
        self.digest = Paper(lambda: self.files.named("Evidence"))
        self.digest.active = False
        self.side = Vertical(self.requests, self.files, self.digest, id="side")
        self.edited_at: tuple[str, Place] | None = None  # the commit that the user is changing, and where
        self._wanted = name  # until the engine has said which one it names
        self._key: int | None = None
        self._news_read: set[str] = set()  # the commits whose New tab has shown
        self._asked: object = None  # the key, commit and status that were last fetched

    @property
    def mr(self) -> MergeRequest | None:
        return None if self._key is None else self.view.mrs.get(self._key)

    def tab_after(self, step: int) -> str:
        names = tabs_of(self.review)
        place = names.index(self.tab) if self.tab in names else 0
        return names[(place + step) % len(names)]

    def panes(self) -> ComposeResult:
        yield from (Rows(self._facts), Horizontal(self.side, self.whole, self.news, self.paper))

    def on_mount(self) -> None:
        if self._wanted:
            self.fetch(self._wanted)

    def caption(self) -> Line:
        if not self.review:
            return self.patch.named("Merge requests")
        return tabs(self.palette, tabs_of(self.review), self.tab)

    def _facts(self, width: int) -> list[Line]:
        if not (mr := self.mr):
            return []
        air: list[Line] = [[]] if self.app.size.height > 28 else []
        review = self.review
        if review and review.since and review.mr.commit in self._news_read:
            review = replace(review, since=None)
        return air + facts(self.palette, mr, self.view, review, width) + air

    def fit_panes(self) -> None:
        self.side.display = self.app.size.width >= 110 and bool(self.view.mrs)
        self.requests.styles.height = len(self.view.mrs) + 2
        self.files.styles.height = max(1, self.files.count()) + 2
        self.digest.display = self.tab != "Evidence"
        self.pane = self.paper if self.review and self.tab not in PATCH_TABS else self.patch
        for pane in (self.whole, self.news, self.paper):
            pane.display = pane is self.pane

    def view_changed(self) -> None:
        mrs = list(self.view.mrs.values())
        if not self.mr and not self._wanted:
            first = first_to_review(mrs)
            self._key = first.key if first else None
            self._asked = None
            self._clear(READING if first else _NONE_YET)
        if (mr := self.mr) and self._asked != _edition(mr):
            self._asked = _edition(mr)
            if self.review and self.review.mr.commit != mr.commit:
                self._withdraw(self.review.mr.commit)
            self.fetch(mr.key)
        self.requests.mrs = mrs
        self.requests.index = mrs.index(mr) if mr else -1
        self.fit_panes()
        super().view_changed()

    def _withdraw(self, commit: str) -> None:
        self.unconfirm()
        self._clear(READING)
        if self.edited_at is None or self.edited_at[0] != commit:
            self.edited_at = None
            self.say("This merge request has changed. Read it again before you merge it.")

    def fetch(self, name: NodeName) -> None:
        self.run_worker(self._load(name), exclusive=True)

    async def _load(self, name: NodeName) -> None:
        try:
            review = await self.app.send(ShowMr(name))
        except Refusal as refusal:
            if not self.review:
                self._clear(("✗ There is nothing to review", refusal.message))
            return
        if self.review and self.review.mr.commit != review.mr.commit:  # the answer overtook the news of it
            self._withdraw(self.review.mr.commit)
        if not self.review or (self.review.patch, self.review.since) != (review.patch, review.since):
            news = await load_patch(review.since, self.palette) if review.since else Patch()
            self.whole.show(await load_patch(review.patch, self.palette), ("No changes", ""))
            self.whole.dropping = self.app.marks.get(review.mr.commit, set())
            self.news.show(news, ("", ""))
        self._wanted = None
        self._key = review.mr.key
        if self.said == (TOO_SOON, False):
            self.said = ("That key came before this showed. Press it again.", False)
        self._asked = self._asked or _edition(review.mr)
        self.present(review)
        if self.edited_at and self.edited_at[0] != review.mr.commit:
            self.patch.return_to(self.edited_at[1])
            self.edited_at = None

    def present(self, review: Review) -> None:
        """Its patches are loaded already."""
        self.review = review
        self.whole.show_comments(proper(review.comments))
        self.news.show_comments(proper(review.comments))
        self.digest.show(review, self.whole.patch, "Evidence")
        self.view_changed()
        self.turn_to(self.tab_after(0))

    def _choose(self, key: int) -> None:
        self._key = key
        self._wanted = None
        self.edited_at = None
        self._clear(READING)
        self.view_changed()
        self.redraw()

    def _clear(self, why: tuple[str, str]) -> None:
        self.review = None
        self.whole.show(Patch(), why)
        self.news.show(Patch(), why)
        self.digest.show(None, Patch(), "Evidence")

    def turn_to(self, tab: str) -> None:
        if self.review and tab == "New":
            self._news_read.add(self.review.mr.commit)
        self.tab = tab
        self.patch = self.news if tab == "New" else self.whole
        self.files.list_files_of(self.patch)
        if self.review and tab not in PATCH_TABS:
            self.paper.show(self.review, self.whole.patch, tab)
        self.fit_panes()
        self.redraw()

    def turn_to_patch(self) -> bool:
        """Whether one was showing already."""
        if self.tab in PATCH_TABS:
            return True
        self.turn_to("Diff")
        return False

    def on_click(self, event: events.Click) -> None:
        if event.widget is self.pane and event.screen_y == self.pane.region.y and self.review:
            x = event.screen_x - self.pane.region.x - 3
            caption = plain(self.caption())
            clicked = (tab for tab in tabs_of(self.review) if 0 <= x - caption.index(tab) < len(tab))
            self.turn_to(next(clicked, self.tab))
        self.show_keys()

    def action_tab(self, step: int) -> None:
        self.turn_to(self.tab_after(step))

    def action_evidence(self) -> None:
        if self.tab == "Evidence":
            self.turn_to_patch()
        else:
            self.turn_to("Evidence")

    def action_since(self) -> None:
        if self.review and self.review.since:
            self.turn_to("Diff" if self.tab == "New" else "New")
        else:
            self.say("Nothing has changed since you last looked.")

    def cycle(self) -> list[int]:
        """The places in the list that [ and ] go through: those still to decide, while there is another."""
        mrs = self.requests.mrs
        left = [index for index, mr in enumerate(mrs) if mr.status not in DECIDED or index == self.requests.index]
        return left if len(left) > 1 else list(range(len(mrs)))

    def action_request(self, step: int) -> None:
        if self.requests.index in (cycle := self.cycle()):
            self.requests.picked(cycle[(cycle.index(self.requests.index) + step) % len(cycle)])
        else:
            self.requests.picked(0)

    def action_file(self, step: int) -> None:
        if self.turn_to_patch():
            super().action_file(step)

    def undecided(self) -> Review | None:
        """The review as it was shown, if anything can still be done about it."""
        if not self.review or not self.mr:
            self.say(TOO_SOON)
        elif self.mr.status not in UNDECIDED:
            self.say(f"This merge request is already {self.mr.status_text}.")
        else:
            return self.review
        return None
