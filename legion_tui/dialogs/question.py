"""A question from any agent. They come one at a time, oldest first."""

from collections.abc import Callable
from itertools import zip_longest

from rich.segment import Segment

from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, Question
from legion_tui.dialogs.field import Field
from legion_tui.dialogs.interrupting import InterruptingChoices, InterruptingDialog
from legion_tui.render.lines import Hints, Line
from legion_tui.render.menu import Item
from legion_tui.render.text import clip
from legion_tui.widgets.keys import Keystroke, name_of

_LONGEST_HEADING = 44


def _heading_and_text(question: Question) -> tuple[str, str]:
    """A title may name a path, and none of it may be cut off."""
    if len(question.title) <= _LONGEST_HEADING:
        return question.title, question.text
    return "Question", f"{question.title}\n\n{question.text}"


class Asked(InterruptingDialog):
    """A question's dialog. It closes by itself if the question goes, and Esc puts it off or gives its default."""

    BINDINGS = [(key, f"app.follow('{key}')") for key in ("f2", "ctrl+r")]  # it waits beneath what they open
    question: Question
    send: Callable[[str], object]

    @property
    def gone(self) -> bool:
        """It was answered from another terminal, or its agent has ended."""
        return self.view.questions.get(self.question.key) != self.question

    @property
    def way_out(self) -> tuple[str, str]:
        return "esc", "later" if self.question.can_wait else clip(self.question.default, 20) or "skip"

    def corner(self) -> Line:
        node = self.view.nodes.get(self.question.node)
        queued = len(self.view.questions)
        who = [Segment(clip(node.name, 24), self.palette.role(node.role))] if node and node.key != ROOT else []
        return who + ([Segment(f"{' · ' if who else ''}1 of {queued}", self.palette.faint)] if queued > 1 else [])

    def view_changed(self) -> None:
        if self.gone:
            self.action_close()
        else:
            self.redraw()

    def intercept(self, event: Keystroke) -> bool:
        """Putting it off answers nothing, so that need not wait until it can have been read."""
        if self.unread and self.question.can_wait and name_of(event) == "escape":
            return False
        return super().intercept(event)

    def action_cancel(self) -> None:
        if self.question.can_wait:
            self.app.put_off.add(self.question.key)
        else:
            self.answer(self.question.default)
        super().action_cancel()

    def answer(self, text: str) -> None:
        self.send(text)


class AskedToChoose(Asked, InterruptingChoices):
    """The choices are numbered, unless they are yes and no, or `BY_INITIAL` is set."""

    EXTRA: tuple[str, ...] = ()  # choices of the dialog's own, after the question's
    BY_INITIAL = False

    def __init__(self, question: Question, send: Callable[[str], object]) -> None:
        self.question = question
        self.send = send
        self.choices = choices = (*question.choices, *self.EXTRA)
        items = [Item(*pair) for pair in zip_longest(choices, question.meanings, fillvalue="")]
        # Enter alone must not throw away what could wait.
        is_preselected = question.default in choices and not (question.can_wait and question.default == "cancel")
        at = choices.index(question.default) if is_preselected else None
        keys = "".join(choice[0] for choice in choices) if self.BY_INITIAL else ""
        if [choice.lower() for choice in choices] == ["yes", "no"]:
            keys = "yn"
        super().__init__(*_heading_and_text(question), items, lambda n: self.answer(choices[n]), keys, at)

    def answers(self) -> Hints:
        return [*super().answers(), self.way_out]


class AskedToType(Asked, Field):
    """Once anything is typed only the user closes it, or their next words would be keys of the page beneath."""

    def __init__(self, question: Question, send: Callable[[str], object]) -> None:
        self.question = question
        self.send = send
        super().__init__(*_heading_and_text(question), lambda typed: self.answer(typed or question.default))

    def hints(self) -> Hints:
        return [("esc", "close")] if self.gone else [("enter", "ok"), self.way_out]

    def view_changed(self) -> None:
        if self.line.text:
            self.redraw()
        else:
            super().view_changed()

    def body(self, width: int, height: int) -> list[Line]:
        self.error = "This question has been answered or withdrawn." if self.gone else ""
        return super().body(width, height)

    def answer(self, text: str) -> None:
        if self.gone:
            self.app.refused(Refusal("NOT_FOUND", "That answer came too late."), self.line.text)
        else:
            super().answer(text)
