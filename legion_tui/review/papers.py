"""What comes with a merge request: its summary, and the papers beside its diff."""

import asyncio
import re
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace
from rich.segment import Segment

from legion_core.protocol.commands import Review
from legion_core.protocol.comments import Comment, drafts
from legion_core.protocol.describe import awaits_commit, conflict_notes, names, plural
from legion_core.protocol.describe_mr import pull_text, verdict_text, whole_report, withheld_text
from legion_core.protocol.fold import View
from legion_core.protocol.patch_lines import Patch
from legion_core.protocol.records import ACCEPTED, CHECKING, DECIDED, SENT_BACK, MergeRequest
from legion_tui.render.lines import Line, chosen, cut, hang, join, paragraph, space, spaced, spread, width_of
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip, one_line
from legion_tui.review.comments import comment_rows, proper
from legion_tui.review.evidence import WIDEST, evidence_rows, section
from legion_tui.review.patch import path_line, tally
from legion_tui.review.race import race_rows
from legion_tui.state.status import grade_badge, grade_line, is_being_checked, review_marks
from legion_tui.widgets.pane import Move, ScrollPane, flow

PATCH_TABS = ("Diff", "New")

_MOST = 100_000  # characters of one paper
_FENCES = re.compile(r"^```legion-(verify|owners)\b", re.MULTILINE)
_CAPTIONS = {"verify": "**Verified by**\n\n```sh", "owners": "**Owners**\n\n```yaml"}
_NEEDS_UNCOMMITTED = "! Needs your uncommitted work: commit that and merge, or apply this (a)."
_ASIDES = {"note": "an unsent note: r", "message": "an unfinished commit message: w"}
_MISSING = {
    "Contract": ("No contract", "This work did not come from a squad."),
    "Verdict": ("Not reviewed", "No reviewer has judged this work."),
    "Log": ("Not verified", "No commands were run on this work."),
}


def tabs_of(review: Review | None) -> tuple[str, ...]:
    is_race = review is not None and review.race is not None
    present = {
        "Diff": True,
        "New": review and review.since,
        "Comments": review and proper(review.comments),
        "Race": is_race,
        "Evidence": True,
        "Summary": True,
        "Contract": not is_race,
        "Verdict": True,
        "Log": True,
    }
    return tuple(tab for tab, is_present in present.items() if is_present)


def _progress(palette: Palette, review: Review) -> Line:
    """Where the user's own review stands."""
    unsent = len(drafts(review.comments))
    sent = sum(comment.is_sent for comment in review.comments)
    answered = sum(bool(comment.answer) for comment in review.comments)
    said = [
        ("changed since you looked" if review.since else "", palette.info),
        ("unchanged since you looked" if review.since == "" else "", palette.muted),
        (f"{answered} of {sent} answered" if sent else "", palette.info),
        (f"{plural(unsent, 'comment')} to send" if unsent else "", palette.accent),
        *((words, palette.warning) for words in _unfinished(review.comments)),
        (f"you dropped {one_line(names(review.dropped), 60)}" if review.dropped else "", palette.muted),
    ]
    return join(([Segment(text, style)] for text, style in said if text), Segment(" · ", palette.faint))


def _unfinished(comments: list[Comment]) -> list[str]:
    """Each with the key that leads to it."""
    typed = [comment for comment in comments if comment.typing and not comment.is_sent]
    count = len(proper(typed))
    tokens = {comment.token.partition(" ")[0] for comment in typed}
    said = [f"{plural(count, 'unfinished comment')}, which }} goes to"] if count else []
    return said + [words for token, words in _ASIDES.items() if token in tokens]


def facts(palette: Palette, mr: MergeRequest, view: View, review: Review | None, width: int) -> list[Line]:
    """What is being consented to, and what stands behind it."""
    author = view.nodes.get(mr.key)
    conflicts = author.conflicts if author else ()
    status = palette.status(mr.status)
    route = Segment(f"{clip(mr.id.removeprefix('root.'), 30)} → {clip(mr.target, 24)}", palette.muted)
    # A merge makes a commit of its own, so once it is made this one would only mislead.
    pushed = f", pushed as {mr.pushed_as[:7]}" if mr.url and mr.pushed_as and not mr.is_ahead else ""
    commit = [] if mr.status in ACCEPTED else [[Segment(one_line(mr.commit[:7] + pushed), palette.faint)]]
    items = [
        [Segment(mr.status_label, status.style)],
        [route],
        *commit,
        *review_marks(palette, replace(mr, unsent=0)),
    ]  # those are counted below
    items += [[Segment(clip(pull_text(mr), width), palette.info)]] if mr.url else []
    if mr.url and mr.withheld:
        items.append([Segment(f"{withheld_text(mr)}, to read there", palette.muted)])
    if is_busy := is_being_checked(view, mr.key):
        items.append([Segment(f"{CHECKING}…", palette.info)])
    if mr.detail == SENT_BACK and author and author.has_failed:
        items.append([Segment(f"! its author failed: {clip(author.reason, 50)}", palette.warning)])
    if mr.is_ahead:
        items.append([Segment("! has changes to push", palette.warning)])
    below = flow(items, width - 2)
    below.append(cut(grade_line(palette, mr), width - 2))
    if review and mr.status not in ACCEPTED and (progress := _progress(palette, review)):
        below.append(cut(progress, width - 2))
    if review and review.edited and mr.status not in DECIDED and not is_busy:
        notice = f"! Your edits to {names(review.edited)} are not in it: u takes them in, and z discards them."
        below += paragraph(notice, palette.warning, width - 2)[:2]
    if conflicts:
        below += paragraph(one_line(f"! {' '.join(conflict_notes(conflicts))}"), palette.warning, width - 2)[:2]
    if awaits_commit(mr):
        below += paragraph(_NEEDS_UNCOMMITTED, palette.warning, width - 2)
    if mr.detail not in ("", SENT_BACK):
        ink = palette.muted if mr.status in ACCEPTED else palette.error
        below += paragraph(one_line(mr.detail), ink, width - 2)[:2]
    return hang([status, Segment(" ")], [cut([Segment(one_line(mr.title), palette.strong)], width - 2), *below])


def paper(palette: Palette, review: Review, patch: Patch, tab: str, width: int) -> list[Line]:
    if tab == "Log":
        return _log(palette, review.log, width)
    if tab == "Comments":
        return spaced([comment_rows(palette, comment, width, in_place=False) for comment in proper(review.comments)])
    if tab == "Race" and review.race:
        return race_rows(palette, review.race, width)
    if tab == "Evidence":
        return _evidence(palette, review, patch, min(width, WIDEST))
    if tab != "Summary":
        from legion_tui.chat.markdown import markdown  # here, in the thread

        contract = _FENCES.sub(lambda fence: _CAPTIONS[fence[1]], review.contract)
        text = verdict_text(review) if tab == "Verdict" else contract
        return markdown(text[:_MOST], palette, width) + _left_out(palette, text)
    messages = spaced([_message(palette, message, width) for message in review.commits or [review.message]])
    rows = [*section(palette, "Commit messages" if review.commits else "Commit message", messages, width), []]
    if review.mr.detail:
        rows += [*paragraph(review.mr.detail[:_MOST], palette.error, width), []]
    for file in patch.files:
        sums = tally(palette, file.added, file.removed)
        path = path_line(palette, file.path, width - width_of(sums) - 2, palette.text)
        rows.append(spread(path, sums, min(width, 72)))
    if report := whole_report(review):
        whole = paragraph(report[:_MOST], palette.text, width) + _left_out(palette, report)
        rows += [[], *section(palette, "The author's report", whole, width)]
    return [*rows, [], *paragraph(f"{review.mr.branch}\n{review.mr.commit}", palette.faint, width)]


def _message(palette: Palette, message: str, width: int) -> list[Line]:
    subject, _, body = message[:_MOST].strip().partition("\n")
    below = hang([space(2)], paragraph(body.strip(), palette.text, width - 2)) if body else []
    return paragraph(subject, palette.strong, width) + below


def _evidence(palette: Palette, review: Review, patch: Patch, width: int) -> list[Line]:
    """What the checks showed, and then what a reviewer did."""
    tasks = [row for task in review.mr.unfinished for row in paragraph(one_line(task), palette.warning, width)]
    parts = [
        evidence_rows(palette, review, width),
        section(palette, "Unfinished tasks", tasks, width),
        section(palette, "Review", paper(palette, review, patch, "Verdict", width), width),
    ]
    return spaced(parts)


def _log(palette: Palette, log: str, width: int) -> list[Line]:
    """Of a long log it is the end that matters."""
    rows = _left_out(palette, log)
    for line in log[-_MOST:].splitlines():
        failed = line.startswith(("FAILED", "ERROR", "E  ", "error"))
        ink = palette.strong if line[:2] == "$ " else palette.error if failed else palette.muted
        rows += paragraph(line, ink, width)
    return rows


def _left_out(palette: Palette, text: str) -> list[Line]:
    more = len(text) - _MOST
    return [[Segment(f"{more:,} more characters: see `legion mr show`.", palette.warning)]] if more > 0 else []


class Paper(ScrollPane):
    """It is laid out in a thread, since a log or a list of files can be long."""

    WHEEL = 3

    def __init__(self, name: Callable[[], Line]) -> None:
        super().__init__()
        self._name_of = name
        self._showing: tuple[Review, Patch, str] | None = None
        self._for: object = None

    def show(self, review: Review | None, patch: Patch, tab: str) -> None:
        if (showing := (review, patch, tab) if review else None) != self._showing:
            self._showing = showing
            self.lines = []
            self.nothing = ("", "")
            self._for = None
            self.top = 0
            self.redraw()

    def title(self) -> Line:
        return self._name_of()

    def body(self, width: int, height: int) -> list[Line]:
        if self._showing and self._for != (self.palette, width):
            self._for = (self.palette, width)
            self.app.spawn(partial(self._write, self._showing, width))
        return super().body(width, height)

    async def _write(self, showing: tuple[Review, Patch, str], width: int) -> None:
        wanted = (self.palette, width)
        rows = await asyncio.to_thread(paper, self.palette, *showing, min(width, 110))
        if showing is self._showing and wanted == self._for and self.is_attached:
            self.lines = rows
            self.nothing = _MISSING.get(showing[2], ("", ""))
            self.redraw()


class Requests(ScrollPane):
    """The merge requests, with the one that shows marked."""

    TITLE = "Merge requests"
    nothing = ("Nothing here", "")
    active = False

    def __init__(self, choose: Callable[[int], object]) -> None:
        super().__init__()
        self._choose = choose
        self.mrs: list[MergeRequest] = []
        self.index = 0

    def count(self) -> int:
        return len(self.mrs)

    def body(self, width: int, height: int) -> list[Line]:
        self.reveal(self.index, height)
        return super().body(width, height)

    def row(self, index: int, width: int) -> Line:
        palette = self.palette
        mr = self.mrs[index]
        status = palette.status(mr.status)
        name = clip(mr.id.removeprefix("root."), width)
        state = grade_badge(palette, mr) if mr.status == "open" else [Segment(mr.status_label, status.style)]
        row = spread([status, Segment(f" {name}", palette.text)], state, width)
        return chosen(palette, row, width) if index == self.index else row

    def move(self, move: Move) -> None:
        self.picked(self.stepped(self.index, move))

    def picked(self, index: int) -> None:
        if 0 <= index < len(self.mrs) and index != self.index:
            self._choose(self.mrs[index].key)
