"""Writes a new task, or edits one. If the engine refuses it, the form stays to be put right."""

import math
import re
from collections.abc import Callable
from typing import Any

from rich.text import Text
from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import HorizontalGroup, VerticalScroll
from textual.widgets import Static

from legion_core.protocol.board import EditTask, NewTask, Task
from legion_core.protocol.errors import BadSetup, Refusal
from legion_tui.dialogs.dialog import Dialog, Words
from legion_tui.render.lines import Hints, Line, paragraph
from legion_tui.widgets.keys import Keystroke, name_of
from legion_tui.widgets.text_box import TextBox

# Each field's label, and what it says while it is empty.
FIELDS = {
    "title": ("Title", "One line"),
    "spec": ("Spec", "All that its agent is told"),
    "deps": ("After", "Ids, as in T-001, T-002"),
    "acceptance": ("Done when", "How to judge the result"),
    "verify": ("Verify", "Commands that must pass, one a line"),
    "files_touched": ("Files", "Paths, with commas between"),
    "estimated_minutes": ("Minutes", "An estimate"),
    "agent": ("Role", "worker"),
    "assignee": ("Keep for", "A teammate's name"),
}
_LONG = ("spec", "acceptance", "verify")


def _written(task: Task | None, name: str) -> str:
    if not (value := getattr(task, name, "")):
        return ""
    if name == "verify":  # scripts last, so that no command is read back as one of their lines
        return "\n".join(sorted(value, key=lambda command: "\n" in command))
    if isinstance(value, tuple):
        return ", ".join(value)
    return value if isinstance(value, str) else f"{value:g}"


def _commands(text: str) -> list[str]:
    """One a line; but `set -e` begins a script, whose lines share a shell."""
    lines, *scripts = re.split(r"(?m)^(?=set -e)", text)
    return [*lines.split("\n"), *scripts]


def _read(name: str, text: str) -> Any:
    if name == "estimated_minutes":
        try:
            if 0 <= (minutes := float(text.removesuffix("m") or 0)) < math.inf:
                return minutes
        except ValueError:
            pass
        raise BadSetup(f"Minutes takes a number, such as 15, not {text[:20]!r}.")
    if name == "deps":
        return tuple(text.replace(",", " ").split())
    if name in ("verify", "files_touched"):
        return tuple(filter(None, map(str.strip, _commands(text) if name == "verify" else text.split(","))))
    return text


class TaskForm(Dialog):
    """A box for each field. Only those that were changed are sent."""

    WIDTH = 84
    DEFAULT_CSS = """
    TaskForm Static { width: 13; height: 1; }
    TaskForm #fields { height: auto; scrollbar-size-vertical: 1; }
    """
    BINDINGS = [
        ("tab", "next(1)"),
        ("shift+tab", "next(-1)"),
        Binding("down", "leave(1)", priority=True),
        Binding("up", "leave(-1)", priority=True),
    ]

    def __init__(self, task: Task | None, saved: Callable[[str], object]) -> None:
        super().__init__(f"Edit {task.key}" if task else "New task")
        self._edited = task
        self._saved = saved
        self._boxes = {
            name: TextBox(_written(task, name), example, is_one_line=name not in _LONG)
            for name, (_, example) in FIELDS.items()
        }
        self._as_opened = {name: box.text for name, box in self._boxes.items()}
        self._labels = {name: Static(markup=False) for name in FIELDS}
        self._fields = VerticalScroll(id="fields", can_focus=False)
        self._saving = self._leaving = False

    def parts(self) -> ComposeResult:
        with self._fields:
            for name, box in self._boxes.items():
                yield HorizontalGroup(self._labels[name], box)
        yield Words(self.body)

    def on_mount(self) -> None:
        for box in self._boxes.values():
            if box.is_one_line:  # a long text shows from its start
                box.move_cursor(box.document.end)
        self.set_focus(self._boxes["title"])

    def hints(self) -> Hints:
        newline = [("ctrl+j", "newline")] if any(self._boxes[name] is self.focused for name in _LONG) else []
        return [("enter", "save"), ("tab", "next"), *newline, ("esc", "discard" if self._leaving else "cancel")]

    def body(self, width: int, height: int) -> list[Line]:
        """What is wrong. The fields share the room that it leaves, and the one with the cursor has most of it."""
        palette = self.palette
        error = paragraph(self.error[:500], palette.warning if self._leaving else palette.error, width)[:3]
        gap: list[Line] = [[]] if height > 14 else []
        error = gap + error if self.error else []
        self._fields.styles.max_height = max(1, height - len(error))
        spare = max(0, height - len(error) - len(FIELDS))
        for name, box in self._boxes.items():
            here = box is self.focused
            box.styles.max_height = 1 + (spare * 2 // 3 if here else min(spare // 9, 2))
            label = Text(("❯ " if here else "  ") + FIELDS[name][0], palette.title if here else palette.muted)
            if label != self._labels[name].content:
                self._labels[name].update(label, layout=False)
        return error

    def intercept(self, event: Keystroke) -> bool:
        if name_of(event) not in ("escape", "ctrl+c"):
            self.error = ""
            self._leaving = False
        return False

    def action_next(self, step: int) -> None:
        boxes = list(self._boxes.values())
        place = boxes.index(self.focused) if self.focused in boxes else 0
        self.set_focus(boxes[(place + step) % len(boxes)])

    def action_leave(self, step: int) -> None:
        """From a field's last row, or its first."""
        if isinstance(box := self.focused, TextBox):
            is_at_edge = box.navigator.is_last_wrapped_line if step > 0 else box.navigator.is_first_wrapped_line
            if not is_at_edge(box.cursor_location):
                raise SkipAction
        self.action_next(step)

    def _changes(self) -> dict[str, str]:
        return {name: box.text.strip() for name, box in self._boxes.items() if box.text != self._as_opened[name]}

    def action_cancel(self) -> None:
        if self._leaving or not self._changes():
            self.action_close()
        else:
            self._leaving = True
            self.error = "Press esc again to discard what you wrote."

    def action_accept(self) -> None:
        if not self._boxes["title"].text.strip():
            self.set_focus(self._boxes["title"])
            self.error = "A task needs a title."
        elif not self._saving:
            self._saving = True
            self.app.spawn(self._send)

    async def _send(self) -> None:
        app = self.app
        task = self._edited
        try:
            fields = {name: _read(name, text) for name, text in self._changes().items()}
            answer = await app.send(EditTask(task.key, fields) if task else NewTask(fields))
        except Refusal as refusal:
            self.error = refusal.message
            self._saving = False
            self.redraw()
            return
        self.action_close()
        self._saved(task.key if task else answer)
        app.say(answer if task else f"Created {answer}.")
