"""Writes a new task, or edits one. If the engine refuses it, the form stays to be put right."""

import math
import re
from collections.abc import Callable
from typing import Any

from rich.segment import Segment
from rich.style import Style
from textual import events

from legion_core.protocol.board import EditTask, NewTask, Task
from legion_core.protocol.errors import BadSetup, Refusal
from legion_tui.dialogs.dialog import Dialog
from legion_tui.input.draft import Draft
from legion_tui.render.lines import Hints, Line, hang, pad, paragraph, styled
from legion_tui.render.menu import window
from legion_tui.render.text import fit, one_line
from legion_tui.widgets.keys import NEWLINES, Keystroke, name_of, typed_by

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
_LABEL = 13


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
    """A draft for each field. Only those that were changed are sent."""

    WIDTH = 84

    def __init__(self, task: Task | None, saved: Callable[[str], object]) -> None:
        super().__init__(f"Edit {task.key}" if task else "New task")
        self._edited = task
        self._saved = saved
        self.drafts = {name: Draft() for name in FIELDS}
        for name, draft in self.drafts.items():
            draft.set(_written(task, name))
            draft.move(0 if name in _LONG else draft.cursor)  # a long text shows from its start
        self.field = "title"
        self._saving = self._leaving = False
        self._width = 40

    def hints(self) -> Hints:
        newline = [("ctrl+j", "newline")] if self.field in _LONG else []
        return [("enter", "save"), ("tab", "next"), *newline, ("esc", "discard" if self._leaving else "cancel")]

    def body(self, width: int, height: int) -> list[Line]:
        palette = self.palette
        self._width = max(2, width - _LABEL - 1)
        error = paragraph(self.error[:500], palette.warning if self._leaving else palette.error, width)[:3]
        gap: list[Line] = [[]] if height > 14 else []
        error = gap + error if self.error else []
        spare = max(0, height - len(error) - len(FIELDS))
        rows: list[Line] = []
        for name, (label, example) in FIELDS.items():
            if here := name == self.field:
                at = len(rows)
            most = 1 + (spare * 2 // 3 if here else min(spare // 9, 2))
            text = self.drafts[name].rows(palette, self._width, most, example, idle=not here)
            head = Segment(fit(("❯ " if here else "  ") + label, _LABEL), palette.title if here else palette.muted)
            rows += [styled(pad(row, width), Style(meta={"field": name})) for row in hang([head], text)]
        return [rows[index] for index in window(len(rows), at, max(1, height - len(error)))] + error

    def clicked(self, event: events.Click) -> None:
        self.field = event.style.meta.get("field", self.field)
        self.redraw()

    def intercept(self, event: Keystroke) -> bool:
        if name_of(event) in ("escape", "ctrl+c"):
            return False
        self._press(name_of(event), typed_by(event))
        self.redraw()
        return True

    def _press(self, key: str, typed: str) -> None:
        draft = self.drafts[self.field]
        names = list(FIELDS)
        self.error = ""
        self._leaving = False
        if not key:
            draft.insert(typed if self.field in _LONG else one_line(typed, 100_000))
        elif key == "enter":
            self._save()
        elif key in NEWLINES:
            draft.insert("\n" if self.field in _LONG else "")
        elif step := {"tab": 1, "down": 1, "shift+tab": -1, "up": -1}.get(key):
            if "tab" in key or not draft.move_row(step, self._width):
                self.field = names[(names.index(self.field) + step) % len(names)]
        else:
            draft.press(key, typed)

    def _changes(self) -> dict[str, str]:
        typed = {name: draft.text for name, draft in self.drafts.items()}
        return {name: text.strip() for name, text in typed.items() if text != _written(self._edited, name)}

    def action_cancel(self) -> None:
        if self._leaving or not self._changes():
            self.action_close()
        else:
            self._leaving = True
            self.error = "Press esc again to discard what you wrote."

    def _save(self) -> None:
        if not self.drafts["title"].text.strip():
            self.field = "title"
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
