"""Merge requests: read one, then merge, apply, reject or publish it."""

import asyncio
import os
from bisect import bisect
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from legion_core.protocol import commands as cmd
from legion_core.protocol.comments import drafts, unposted
from legion_core.protocol.describe import names, plural
from legion_core.protocol.describe_mr import merged_text, mr_summary
from legion_core.protocol.errors import Refusal, UnpushedCommits
from legion_core.protocol.records import DECIDED, ROOT, MergeRequest
from legion_tui.dialogs.choices import Choices
from legion_tui.dialogs.help import ReviewKeys
from legion_tui.render.lines import Hints, Line
from legion_tui.render.menu import Item
from legion_tui.render.text import clip
from legion_tui.review.comments import summaries
from legion_tui.review.request_page import UNDECIDED
from legion_tui.review.working_page import BUSY, WorkingPage
from legion_tui.widgets.page import caveat, unsent

_ANSWERS = (Item("yes"), Item("no"))
_STILL_MARKED = "What you marked is still in it. Back in the diff, u drops that, and z keeps it."


class ReviewScreen(WorkingPage):
    """The decisions. Each is about the commit that shows."""

    BINDINGS = [
        ("m", "merge"),
        ("M", "merge_all"),
        ("a", "apply"),
        ("r", "reject"),
        ("R", "review"),
        ("p", "publish"),
        ("f", "sync"),
        ("P", "pick"),
        ("question_mark", "keys"),
    ]

    def hints(self) -> Hints:
        review = self.review
        decides = self.app.options.interactive and self.mr and self.mr.status in UNDECIDED  # a replay decides nothing
        in_patch = bool(decides and review and self.pane is self.patch)
        if in_patch and self.patch.selected_from is not None:
            return [("↑↓", "select"), ("c", "comment"), ("d", "drop"), ("esc", "cancel")]
        is_marked = decides and self.whole.dropping
        is_on_draft = in_patch and self.own_comment()
        offered = [
            (decides and review and review.edited and not self.is_checking, "u", "update"),
            (decides and review and review.edited and not is_marked and not self.is_checking, "z", "discard edits"),
            (decides and review and not review.edited and review.mr.evidence == "unchecked", "u", "check again"),
            (self.is_checking, "…", "checking"),
            (is_marked and not self.is_checking, "u", "drop and check"),
            (is_marked and not self.is_checking, "z", "keep"),
            (is_on_draft, "c", "edit"),
            (is_on_draft, "x", "delete"),
            (review and review.since, "s", "whole diff" if self.tab == "New" else "what is new"),
            (decides and self.mr and self.mr.is_ahead, "p", "push"),
            (decides and self.mr and self.mr.url, "f", "sync"),
            (decides and not (is_marked or self.is_checking), "m", "merge"),
            (decides and self.tab == "Race", "P", "pick another"),
            (decides and self.tab == "Summary", "w", "reword"),
            (decides and self.tab in ("Verdict", "Evidence"), "R", "review anew"),
            (self.app.options.interactive and len(self._open()) > 1 and not self.app.checks, "M", "all"),
            (in_patch and not is_on_draft, "c", "comment"),
            (decides and (self.is_checking or not is_marked), "r", "send back"),
            (in_patch and review and not is_on_draft and drafts(review.comments), "}", "your comments"),
            (review, "tab", self.tab_after(1).lower()),
            (decides and self.mr and not self.mr.url, "p", "publish"),
            (len(self.view.mrs) > 1, "[ ]", self._place_in_cycle()),
            (decides, "t", "try"),
            (in_patch, "d", "drop"),
            (in_patch, "o", "edit"),
            (decides and review and review.dropped and not (is_marked or review.edited), "z", "put back"),
            (decides, "a", "apply"),
            (decides and self.tab != "Summary", "w", "reword"),
            (review, "n N", "file"),
            (True, "esc", "back"),
            (review, "?", "keys"),
        ]
        return [(key, does) for applies, key, does in offered if applies]

    def _place_in_cycle(self) -> str:
        """A count that took in decided ones would disagree with the header's."""
        cycle = self.cycle()
        if any(self.requests.mrs[index].status in DECIDED for index in cycle):
            return "other MRs"
        return f"MR {bisect(cycle, self.requests.index)}/{len(cycle)}"

    def action_keys(self) -> None:
        self.app.push_screen(ReviewKeys())

    def _as_marked(self) -> MergeRequest | None:
        """Lines that show as struck out must not be taken, nor a commit that is about to be replaced."""
        if self.whole.dropping or self.is_checking:
            self.refuse_words(BUSY if self.is_checking else _STILL_MARKED)
            return None
        review = self.undecided()
        if not (review and self.mr):
            return None
        return self.mr if self.mr.commit == review.mr.commit else review.mr  # it may have been published since

    def action_merge(self) -> None:
        if mr := self._as_marked():
            self.confirm_merge(mr)

    def _open(self) -> list[MergeRequest]:
        return [mr for mr in self.view.mrs.values() if mr.into == ROOT and mr.status == "open"]

    def action_merge_all(self) -> None:
        """The consent is to the commits that are listed, whatever opens or changes before the answer."""
        if self.whole.dropping or self.app.checks:
            self.say(BUSY if self.app.checks else _STILL_MARKED)
            return
        if not (mrs := self._open()):
            self.say("No merge request is open.")
            return
        merge = cmd.MergeAll({mr.id: mr.commit for mr in mrs}, os.environ.get("SSH_AUTH_SOCK"))

        def go() -> None:
            self.say("Merging…")
            self.app.do(merge, self._report_all)

        self._ask_at_length(f"Merge {plural(len(mrs), 'merge request')}?", "\n".join(map(mr_summary, mrs)), go)

    def _report_all(self, outcomes: list[cmd.MergeOutcome]) -> None:
        self.app.report(merged_text(outcomes))
        if left := [outcome.id for outcome in outcomes if not outcome.merged]:
            self.app.say(f"Not merged: {names(left)}. The home screen says why.", error=True)
        else:
            self.app.say(f"Merged {plural(len(outcomes), 'merge request')}.")

    def _ask_at_length(self, heading: str, text: str, action: Callable[[], object]) -> None:
        self.app.push_screen(Choices(heading, text, _ANSWERS, lambda no: None if no else action(), "yn", at=1))

    def action_pick(self) -> None:
        race = self.review.race if self.review else None
        if race is None or not (review := self.undecided()):
            return
        others = [attempt for attempt in race.attempts if not attempt.dropped and attempt.name != race.winner]
        if not others:
            self.say("No other attempt passed the checks.")
            return

        def pick(index: int) -> None:
            self.decide(cmd.PickAttempt(review.mr.key, others[index].name), "Checking that attempt…")

        items = [Item(attempt.author, attempt.grade or "") for attempt in others]
        keys = "".join(attempt.name for attempt in others)
        self.app.push_screen(Choices("Pick another attempt", "Its diff shows here next.", items, pick, keys))

    def action_apply(self) -> None:
        if mr := self._as_marked():
            apply = cmd.ApplyMr(mr.key, mr.commit)
            question = f"Apply {caveat(mr)}{clip(mr.id.rpartition('.')[2], 24)} to your files, with no commit?"
            self.confirm(unsent(mr) + question, lambda: self.decide(apply, "Applying…"))

    def action_reject(self) -> None:
        """While a change of the user's is checked the note can be written, and it goes once that has passed."""
        if not (mr := self.mr if self.is_checking and self.review else self._as_marked()):
            return
        comments = drafts(self.review.comments) if self.review else []

        def about(width: int) -> list[Line]:
            """A drop that lands meanwhile moves them."""
            return summaries(self.palette, drafts(self.review.comments) if self.review else comments, width)

        def action(note: str) -> str:
            return "send back" if note or comments else "reject"

        def done(note: str) -> None:
            if check := self.app.checks.get(mr.branch):
                self.say("It goes once your change has passed its checks.")
                self.app.spawn(partial(send_after, check, note))
            else:
                self.decide(cmd.RejectMr(mr.key, note), "Sending it back…" if note or comments else "Rejecting…", note)

        async def send_after(check: Awaitable[bool], note: str) -> None:
            await asyncio.sleep(0)  # the box has yet to say that it is empty
            await self.keep_typing(replace(typing, text=note))
            if await check:
                await self.keep_typing(replace(typing, text=""))
                done(note)
            else:
                self.app.report(f"So {mr.id} was not sent back. r has your note.")

        heading = f"Send back with {plural(len(comments), 'comment')}" if comments else "Send back, or reject"
        invitation = "A note to go with them, if you like." if comments else "A note sends it back to its author."
        typing = self.aside(mr, "note")
        self.open_note(heading, about, typing, done, invitation, action)

    def action_publish(self) -> None:
        if not (mr := self._as_marked()):
            return
        assert self.review
        publish = cmd.PublishMr(mr.key, mr.commit, os.environ.get("SSH_AUTH_SOCK"))
        count = len(self.review.commits)
        if mr.url and (due := unposted(self.review.comments)):
            items = [Item("push, and post", "in your name"), Item("only push")]
            ways = (replace(publish, posts_answers=True), publish)
            text = unsent(mr) + "\n".join(f"To {one.by}: {one.answer}" for one in due)
            heading = f"Post {plural(len(due), 'answer')} with the push?"
            self.app.push_screen(Choices(heading, text, items, lambda way: self._publish(ways[way]), at=None))
            return
        if mr.url or count < 2:
            new = f"Push it, and open a pull request into {clip(mr.target, 24)}?"
            question = f"Push it to its pull request{'s' if mr.stack > 1 else ''}?" if mr.url else new
            self.confirm(unsent(mr) + question, partial(self._publish, publish))
            return
        items = [Item("one pull request", f"with {count} commits"), Item("one for each task", f"a stack of {count}")]
        ways = (publish, replace(publish, each=True))
        text = f"{unsent(mr)}It is for {mr.target}."
        self.app.push_screen(Choices("Push it, and open", text, items, lambda way: self._publish(ways[way]), at=None))

    def action_sync(self) -> None:
        if review := self.undecided():
            self.decide(cmd.SyncMr(review.mr.key), "Reading its pull request…")

    def action_review(self) -> None:
        if mr := self._as_marked():
            review = partial(self.run_and_refresh, cmd.ReviewMr(mr.key), "A reviewer is reading it…")
            self.confirm("Have a new reviewer read it?", review)

    def _publish(self, command: cmd.PublishMr) -> None:
        """If commits of the user's own would be pushed with it, they are shown those and asked again."""

        async def send() -> None:
            try:
                self.app.report(await self.app.send(command))
            except Refusal as refusal:
                needed = refusal.subjects if isinstance(refusal, UnpushedCommits) else {}
                if not needed or self.app.screen is not self:
                    self.app.refused(refusal)
                    return
                self.said = None
                agreed = replace(command, with_commits=tuple(needed))
                commits = [f"  {commit[:12]} {subject}" for commit, subject in needed.items()]
                listing = "\n".join(["It cannot be published without these, which you have not pushed:", *commits])
                self._ask_at_length("Push your own commits too?", listing, partial(self._publish, agreed))

        self.say("Publishing…")
        self.app.spawn(send)
