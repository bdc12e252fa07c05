"""What the user does to a merge request before deciding on it: comments, drops, edits, and a try."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from textual.app import SuspendNotSupported

from legion_core.protocol import commands as cmd
from legion_core.protocol.comments import Comment, Place
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import MergeRequest, NodeName
from legion_tui.dialogs.choices import Choices
from legion_tui.dialogs.dialog import Dialog
from legion_tui.dialogs.failure import Failure
from legion_tui.dialogs.note import Note
from legion_tui.input.draft import Draft
from legion_tui.render.lines import Line, paragraph
from legion_tui.render.menu import Item
from legion_tui.render.text import clip
from legion_tui.review.comments import proper, quoted
from legion_tui.review.request_page import UNDECIDED, RequestPage
from legion_tui.widgets.editor import edit_file, editor, handing_over
from legion_tui.widgets.pane import Move

Saving = cmd.AddComment | cmd.EditComment
BUSY = "Your last change is still being checked."


class WorkingPage(RequestPage):
    """Each key acts at the patch's cursor. Drops are marked first, so that the checks run once for all of them."""

    BINDINGS = [
        ("J", "change(1)"),
        ("K", "change(-1)"),
        ("right_curly_bracket", "next_comment(1)"),
        ("left_curly_bracket", "next_comment(-1)"),
        ("v", "select"),
        ("shift+down", "extend('down')"),
        ("shift+up", "extend('up')"),
        ("c", "comment"),
        ("x", "delete_comment"),
        ("d", "drop(False)"),
        ("D", "drop(True)"),
        ("u", "update"),
        ("z", "restore"),
        ("w", "reword"),
        ("o", "open"),
        ("t", "try"),
    ]

    @property
    def is_checking(self) -> bool:
        return self.mr is not None and self.mr.branch in self.app.checks

    def _at_a_line(self) -> cmd.Review | None:
        review = self.undecided()
        if review and not self.turn_to_patch():
            self.refuse_words("That key acts on a line of the diff. Choose one, and press it again.")
            return None
        return review if review and self.patch.patch.files else None

    def refuse_words(self, why: str) -> None:
        """For a key that cannot open its box. A dialog takes the words meant for that, which would act as keys."""
        self.app.push_screen(Dialog("Not now", why))

    def _leave_marks(self, leave: Callable[[], object]) -> None:
        if self.whole.dropping and not self.is_checking:
            self.confirm("Leave without dropping what you marked?", leave)
        else:
            leave()

    def action_request(self, step: int) -> None:
        self._leave_marks(partial(super().action_request, step))

    def own_comment(self) -> Comment | None:
        comment = self.patch.comment if self.patch.selected_from is None else None
        return comment if comment and not comment.is_sent else None

    # The cursor

    def action_change(self, step: int) -> None:
        self.turn_to_patch()
        self.patch.go_to_change(step)

    def action_next_comment(self, step: int) -> None:
        self.turn_to_patch()
        self.patch.go_to_comment(step)

    def action_select(self) -> None:
        if self.turn_to_patch() and self.patch.patch.files:
            self.patch.selected_from = self.patch.here if self.patch.selected_from is None else None
            self.redraw()

    def action_extend(self, move: Move) -> None:
        if self.pane is self.patch and self.patch.selected_from is None:
            self.action_select()
        self.action_move(move)

    def action_close(self) -> None:
        if self.pane is self.patch and self.patch.selected_from is not None:
            self.action_select()
        else:
            self._leave_marks(super().action_close)

    # Comments

    def action_comment(self) -> None:
        if self.mr and self.mr.status not in UNDECIDED:
            self.refuse_words(f"This merge request is {self.mr.status_text}. Only an open one takes comments.")
            return
        if not (review := self._at_a_line()):
            return
        mr = review.mr
        place = self.patch.place()
        left = (comment for comment in proper(review.comments) if not comment.text and comment.place == place)
        if comment := self.own_comment() or next(left, None):
            text = comment.typing or comment.text
            typing = cmd.KeepTyping(mr.key, comment.key, text, comment.place, comment.commit, comment.quote)
            self._write(typing, partial(cmd.EditComment, mr.key, comment.key))
            return
        quote = self.patch.quote()
        commit = mr.base if place.is_removed else mr.commit
        token = os.urandom(6).hex()
        add = partial(cmd.AddComment, mr.key, place=place, commit=commit, quote=quote, token=token)
        self._write(cmd.KeepTyping(mr.key, token, "", place, commit, quote), add)

    def _write(self, typing: cmd.KeepTyping, save: Callable[[str], Saving]) -> None:
        def done(text: str) -> None:
            self.patch.selected_from = None
            command = save(text)
            if text or isinstance(command, cmd.EditComment):
                self._save(command)

        heading = f"Comment on {typing.place or 'the whole change'}"
        about = partial(quoted, self.palette, "\n".join(typing.quote.split("\n")[:12]))
        invitation = "It goes to the author with your other comments, when you press r."
        self.open_note(heading, about, typing, done, invitation)

    def aside(self, mr: MergeRequest, token: str, text: str = "") -> cmd.KeepTyping:
        """For words that are no comment: as the user left them, or else `text`."""
        left = (comment.typing for comment in (self.review.comments if self.review else ()) if comment.token == token)
        return cmd.KeepTyping(mr.key, token, next(left, text))

    def open_note(
        self,
        heading: str,
        about: Callable[[int], list[Line]],
        typing: cmd.KeepTyping,
        done: Callable[[str], object],
        invitation: str,
        action: Callable[[str], str] = lambda text: "save",
    ) -> None:
        """The engine is told of every key, so neither Esc nor a crash loses any."""

        def keep(text: str) -> None:
            self.app.spawn(partial(self.keep_typing, replace(typing, text=text)))

        draft = Draft()
        draft.set(typing.text)
        self.app.push_screen(Note(heading, about, draft, done, invitation, action, keep))

    async def keep_typing(self, typing: cmd.KeepTyping) -> None:
        with suppress(Refusal):  # the engine is gone, and the next key tells its successor
            self._take_comments(typing.name, await self.app.send(typing))

    def _save(self, command: Saving) -> None:
        self.app.do(command, partial(self._take_comments, command.name), command.text)

    def _take_comments(self, name: NodeName | None, comments: list[Comment]) -> None:
        if self.is_attached and self.review and self.review.mr.key == name:
            self.review = replace(self.review, comments=comments)
            if self.app.screen is self:
                self.present(self.review)

    def on_screen_resume(self) -> None:
        if self.review:
            self.present(self.review)

    def action_delete_comment(self) -> None:
        if not (review := self._at_a_line()):
            return
        if comment := self.own_comment():
            self.confirm("Delete this comment?", partial(self._save, cmd.EditComment(review.mr.key, comment.key, "")))
        else:
            self.say("x deletes the unsent comment under the cursor. } goes to the next one.")

    # Changing it

    def action_drop(self, whole_file: bool) -> None:
        if not self._at_a_line():
            return
        if self.is_checking:
            self.say(BUSY)
        elif self.patch is self.whole:
            self.whole.toggle_drop(whole_file=whole_file)
        else:
            self.say("Drop from the whole diff: s shows it.")

    def action_update(self) -> None:
        if not (review := self.undecided()):
            return
        mr = review.mr
        if self.whole.dropping and not review.edited:
            cuts = self.whole.patch.cuts(self.whole.dropping)
            self._change(mr, cmd.DropFromMr(mr.key, cuts, mr.commit), "Checking the rest…")
        else:
            self._change(mr, cmd.UpdateMr(mr.key), "Checking your edits…" if review.edited else "Checking…")

    def action_restore(self) -> None:
        if not (review := self.undecided()):
            return
        if self.is_checking:
            self.say(f"{BUSY} If it passes, z then puts a drop back.")
        elif self.whole.dropping:
            self.whole.dropping = set()
            self.redraw()
        elif review.edited:
            discard = partial(self.run_and_refresh, cmd.RestoreToMr(review.mr.key, discards_edits=True), "Discarding…")
            self.confirm(f"Discard your edits to {clip(names(review.edited), 40)}?", discard)
        elif review.dropped:
            restore = partial(self._change, review.mr, cmd.RestoreToMr(review.mr.key), "Checking it…")
            self.confirm(f"Put back {clip(review.dropped[-1], 40)}?", restore)
        else:
            self.say("Nothing has been dropped.")

    def action_reword(self) -> None:
        if not (review := self.undecided()):
            return
        mr = review.mr
        messages = [review.message, *review.commits]

        def reword(number: int) -> None:
            def done(text: str) -> None:
                if text not in ("", messages[number].strip()):
                    self.run_and_refresh(cmd.RewordMr(mr.key, text, number), "Rewording…", text)

            typing = self.aside(mr, f"message {number}", messages[number].strip())
            subject = messages[number].partition("\n")[0]
            is_draft = typing.text != messages[number].strip()
            said = f"This is your unfinished draft; empty it to discard it. The message is now: {subject}"

            def about(width: int) -> list[Line]:
                return paragraph(said, self.palette.muted, width) if is_draft else []

            self.open_note("Commit message", about, typing, done, "Left empty, it stays as it was.")

        if review.commits:
            items = [Item(clip(message.partition("\n")[0], 56)) for message in review.commits]
            items.append(Item("The whole plan", "as one pull request"))
            self.app.push_screen(Choices("Reword", "", items, lambda index: reword((index + 1) % len(items))))
        else:
            reword(0)

    def run_and_refresh(self, command: cmd.Command[str], doing: str, words: str = "") -> None:
        """For a change that leaves its commit as it is."""

        def done(answer: str) -> None:
            self.app.report(answer)
            if self.is_attached and self.mr:
                self.fetch(self.mr.key)

        self.say(doing)
        self.app.do(command, done, words)

    def _change(self, mr: MergeRequest, command: cmd.Command[str], doing: str) -> None:
        async def send() -> None:
            has_passed = False
            try:
                self.app.report(await self.app.send(command))
                has_passed = True
            except Refusal as refusal:
                self.edited_at = None
                if refusal.code == "VERIFY_FAILED" and self.app.screen is self:
                    self.app.report(refusal.words)
                    self.app.push_screen(Failure(refusal))
                else:
                    self.app.report(refusal.message)  # a failing check says more than the key bar holds
                    self.app.refused(refusal)
                if self.is_attached and self.mr:
                    self.fetch(self.mr.key)
            finally:
                self.app.marks.pop(mr.commit, None)
                self.app.checks.pop(mr.branch).set_result(has_passed)
                self.app.changed()

        if self.is_checking:
            self.say(BUSY)
            return
        self.app.checks[mr.branch] = asyncio.Future()
        self.app.marks[mr.commit] = self.whole.dropping
        if self.patch.patch.files:
            line = self.patch.line()
            self.edited_at = mr.commit, Place(self.patch.place().path, line, line)
        self.say(doing)
        self.app.spawn(send)

    def action_open(self) -> None:
        if not (review := self._at_a_line()) or not self.app.options.interactive:
            return
        if self.is_checking:
            self.say(BUSY)
            return
        mr = review.mr
        name = self.patch.place().path
        file = Path(review.worktree).resolve() / name
        try:
            if file.resolve() != file:  # an agent's link must not choose what is edited
                self.say(f"{name} is a link, or behind one.", error=True)
                return
            before = file.stat().st_mtime_ns
            ended_well = edit_file(self.app, str(file), self.patch.line())
            was_saved = file.stat().st_mtime_ns != before
        except OSError as error:
            self.say(f"{name} cannot be opened in its worktree: {error.strerror}.", error=True)
            return
        if was_saved and ended_well:
            self._change(mr, cmd.UpdateMr(mr.key), "Checking your edits…")
            return
        self.fetch(mr.key)
        if ended_well:
            self.say("Nothing was saved. If your editor is still open, u takes in what you save.")
        else:
            self.say(f"{editor()} ended with an error. $EDITOR names another.", error=True)

    def action_try(self) -> None:
        if self.is_checking:
            self.confirm("Your change is still being checked. Try it without that?", self._try)
        else:
            self._try()

    def _try(self) -> None:
        if not (self.review and self.view.session and self.app.options.interactive):
            return
        session = self.view.session
        legion = [sys.executable, "-P", "-m", "legion_tui.cli", "try", "--session", session.key, self.review.mr.id]
        said = []  # which the screen would wipe as it returns
        with (
            suppress(SuspendNotSupported),
            handing_over(self.app),
            subprocess.Popen(legion, cwd=session.project, stderr=subprocess.PIPE, text=True, errors="replace") as child,
        ):
            for line in child.stderr or ():
                print(line, end="", file=sys.__stderr__, flush=True)
                said.append(line)
        if said:
            self.app.report("".join(said).strip())
