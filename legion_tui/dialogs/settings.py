"""`/teams-settings`: each setting as the default, the user's file and the project's have it."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from rich.segment import Segment
from textual import events
from textual.app import ComposeResult

from legion_core.protocol.commands import Reload
from legion_core.protocol.errors import Refusal
from legion_tui.dialogs.choices import Choices, ListDialog
from legion_tui.dialogs.dialog import Words
from legion_tui.dialogs.field import Field
from legion_tui.render.lines import Hints, Line, chosen, paragraph, plain
from legion_tui.render.menu import Item
from legion_tui.render.text import clip, fit
from legion_tui.state.team_settings import LAYERS, SETTINGS, Layers, Setting, parse, read_layers, save, shown
from legion_tui.widgets.keys import Keystroke
from legion_tui.widgets.line_input import LineInput

_NAMES = 21  # cells


class SettingsDialog(ListDialog):
    """A row for each setting and a column for each layer. The cursor is on the user's value or the project's."""

    WIDTH = 76
    BINDINGS = [
        ("k", "menu('cursor_up')"),
        ("j", "menu('cursor_down')"),
        ("left,h", "column('user')"),
        ("right,l", "column('project')"),
        ("tab,shift+tab", "column"),
        ("u,backspace,delete", "unset"),
        ("space", "accept"),
        ("q", "cancel"),
    ]

    def __init__(self) -> None:
        super().__init__("Team settings")
        self.found: Layers | None = None
        self.column = "user"
        self._saved = False  # whether the last key's change has been

    @property
    def setting(self) -> Setting:
        return SETTINGS[self.menu.highlighted or 0]

    @property
    def _cell(self) -> int:
        """The width of a layer's column."""
        return max(4, (self.room.width - _NAMES) // len(LAYERS))

    def parts(self) -> ComposeResult:
        yield from (*super().parts(), Words(self._note))

    def on_mount(self) -> None:
        self.run_worker(self._change())

    async def _change(self, *change: tuple[Path, Setting, object]) -> None:
        """Saves and has the engine reload, if there is a change; then reads the files."""
        app = self.app
        cwd = self.view.session.cwd if self.view.session else app.options.cwd
        try:
            for file, setting, value in change:
                await app.send(Reload())  # a replay, or an engine that is gone, refuses before anything is written
                await asyncio.to_thread(save, file, setting, value)
                await app.send(Reload())
                self._saved = True
            self.found = await asyncio.to_thread(read_layers, cwd, app.options.approve)
        except Refusal as refusal:
            self.error = refusal.message
        if self.is_attached:
            self.fill(len(SETTINGS) if self.found else 0, self.menu.highlighted or 0)
            self.redraw()

    def hints(self) -> Hints:
        keys = [("enter", "change"), ("←→", "file"), ("u", "unset"), ("↑↓", "move")]
        return [*(keys if self.found else ()), ("esc", "close")]

    def corner(self) -> Line:
        if not self.found:
            return []
        file = self.found.files[self.column]
        with suppress(ValueError):
            file = "~" / file.relative_to(Path.home()) if self.column == "user" else Path(*file.parts[-2:])
        return [Segment(clip(str(file), 50), self.palette.faint)]

    def body(self, width: int, height: int) -> list[Line]:
        palette = self.palette
        room = max(1, height - 1 - len(self._note(width, height)))
        self.menu.styles.height = min(self.menu.option_count, room)
        if not self.found:
            return paragraph(self.error or "Reading…", palette.error if self.error else palette.muted, width)[:height]
        inks = {layer: palette.title if layer == self.column else palette.faint for layer in LAYERS}
        layers = [Segment(fit(f"   {layer}", self._cell), ink) for layer, ink in inks.items()]
        return [[Segment(fit("  ● in force", _NAMES), palette.faint), *layers]]

    def _note(self, width: int, height: int) -> list[Line]:
        palette = self.palette
        if not self.found:
            return []
        if self.error:
            rows = paragraph(self.error[:500], palette.error, width)
        elif why := self.found.unheeded(self.setting.key):
            rows = paragraph(why, palette.warning, width)
        elif self._saved:
            rows = paragraph("✓ Saved and reloaded. Agents at work keep their limits.", palette.ok, width)
        else:
            rows = paragraph(self.setting.about, palette.muted, width)
        return [[Segment("─" * width, palette.border)], *[*rows, []][: 4 if self.error else 2]]

    def row(self, index: int, width: int) -> Line:
        assert self.found
        palette = self.palette
        layers = self.found
        cell = self._cell
        key = SETTINGS[index].key
        here = index == self.menu.highlighted
        row = [Segment("▌ " if here else "  ", palette.accent)]
        row.append(Segment(fit(key, _NAMES - 2), palette.strong if here else palette.text))
        for layer in LAYERS:
            text = shown(layers.value(layer, key))
            wins = layer == layers.origin(key)
            sign = Segment(" ●", palette.faint if layer == "default" else palette.ok) if wins else Segment("  ")
            if layer == "project" and layers.unheeded(key):
                sign = Segment(" !", palette.warning)
            value = f" {clip(text or ('none' if wins else '·'), cell - 3)} "
            part = [sign, Segment(value, palette.text if wins else palette.faint)]
            if here and layer == self.column:
                part = [Segment(plain(part), palette.cursor)]
            row += Segment.adjust_line_length(part, cell)
        return chosen(palette, row, width) if here and not palette.selected.reverse else row  # it would hide the cell

    def intercept(self, event: Keystroke) -> bool:
        self.error = ""
        self._saved = False
        return False

    def clicked(self, event: events.Click) -> None:
        """A click on a value chooses it, and another changes it."""
        if (index := event.style.meta.get("option")) is None:
            return
        column = {1: "user", 2: "project"}.get((event.x - _NAMES) // self._cell, self.column)
        if (index, column) == (self.menu.highlighted, self.column):
            self.choose(index)
        self.menu.highlighted = index
        self.action_column(column)
        self.redraw()

    def wheeled(self, step: int) -> None:
        self.step(step)

    def action_column(self, layer: str = "") -> None:
        self.column = layer or ("project" if self.column == "user" else "user")
        self.fill(self.menu.option_count, self.menu.highlighted)

    def action_unset(self) -> None:
        self._set("")

    def choose(self, index: int) -> None:
        assert self.found
        setting = SETTINGS[index]
        heading = f"{setting.key} · {self.column}"
        now = shown(self.found.value(self.column, setting.key))
        if not setting.choices:
            text = f"{setting.about} Leave it empty to unset it."
            self.app.push_screen(Field(heading, text, self._set, LineInput(now)))
            return
        values = [*setting.choices, ""]
        items = [Item(value or "unset") for value in values]
        at = values.index(now) if now and now in values else 0
        self.app.push_screen(Choices(heading, setting.about, items, lambda index: self._set(values[index]), at=at))

    def _set(self, text: str) -> None:
        if self.found:
            change = self.found.files[self.column], self.setting, parse(self.setting, text)
            self.app.spawn(partial(self._change, change))
