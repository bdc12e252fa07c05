"""Choosing a model, a thinking level, a theme, a session, an agent or a command."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, cast

from legion_core.protocol.commands import Choice, ListChoices, Prompt, SetModel
from legion_core.protocol.describe import plural
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.messages import Level
from legion_core.protocol.records import ROOT
from legion_tui.dialogs.picker import Picker
from legion_tui.dialogs.setup import choose_provider
from legion_tui.input.completion import slash_items
from legion_tui.render.lines import Hints
from legion_tui.render.menu import Item
from legion_tui.render.text import duration, money
from legion_tui.render.theme import load_theme, theme_files
from legion_tui.state.status import is_paused
from legion_tui.widgets.host import Host

if TYPE_CHECKING:
    from legion_core.ledger.inbox import Summary

_ADD = "Add a provider…"
_LEVELS = {
    "off": "answers at once",
    "minimal": "barely thinks",
    "low": "for simple work",
    "medium": "for everyday work",
    "high": "for hard problems",
    "xhigh": "slower, and costs more",
    "max": "as long as it takes",
}


class ModelPicker(Picker):
    """Any `provider/id` may be typed, listed or not."""

    BINDINGS = [("ctrl+s", "accept(True)")]
    save = False

    def hints(self) -> Hints:
        return [("enter", "use"), ("ctrl+s", "use and make default"), ("↑↓", "move"), ("esc", "cancel")]

    def matches(self, query: str) -> list[Item]:
        found = super().matches(query)
        new = "/" in query.strip("/") and all(item.value != query for item in found)
        return [*found, Item(query, "as typed")] if new else found

    def action_accept(self, save: bool = False) -> None:
        self.save = save
        super().action_accept()


def _marked(items: list[Item], current: str) -> list[Item]:
    return [Item(i.value, f"in use · {i.detail}".removesuffix(" · ")) if i.value == current else i for i in items]


def _then(app: Host, action: Callable[[str], object]) -> Callable[[str], object]:
    """For an action that may open a screen, and so must wait until the picker has closed."""
    return lambda value: app.call_next(action, value)


def choose_model(app: Host, note: Callable[[str], object]) -> None:
    def show(choices: list[Choice]) -> None:
        def use(name: str) -> None:
            if name == _ADD:
                choose_provider(app, note)
            else:
                app.do(SetModel(name, save=picker.save))

        current = root.model if (root := app.view.nodes.get(ROOT)) else ""
        items = _marked([Item(choice.value, choice.detail) for choice in choices], current)
        picker = ModelPicker("Model", [*items, Item(_ADD)], _then(app, use), current)
        app.push_screen(picker)

    app.do(ListChoices("models"), show)


def choose_thinking(app: Host) -> None:
    current = (root.thinking if (root := app.view.nodes.get(ROOT)) else None) or "off"
    items = _marked([Item(*pair) for pair in _LEVELS.items()], current)
    app.push_screen(Picker("Thinking", items, lambda level: app.do(SetModel(thinking=cast(Level, level))), current))


def set_theme(app: Host, name: str) -> None:
    """Shows it, and has the engine save it."""
    with app.saying_refusals():
        app.use_theme(name)
        app.do(Prompt(f"/theme {name.lower()}"))


class ThemePicker(Picker):
    """The theme under the cursor shows at once, and Esc brings back the one that was in use."""

    def __init__(self, in_use: str) -> None:
        super().__init__("Theme", _marked([_theme_item(name) for name in theme_files()], in_use), self._keep, in_use)
        self._in_use = in_use

    def _keep(self, name: str) -> None:
        load_theme(name)
        set_theme(self.app, name)

    def _preview(self, name: str) -> None:
        with suppress(BadSetup):
            self.app.use_theme(name)

    def after_key(self) -> None:
        if self.found:
            self._preview(self.found[self.menu.highlighted or 0].value)
        super().after_key()

    def action_cancel(self) -> None:
        self._preview(self._in_use)
        super().action_cancel()


def _theme_item(name: str) -> Item:
    try:
        return Item(name, load_theme(name).description)
    except BadSetup:
        return Item(name, "has a mistake: enter says which")


def choose_session(app: Host) -> None:
    async def show() -> None:
        from legion_core.ledger.inbox import summaries

        with app.saying_refusals():
            found = await asyncio.to_thread(summaries, app.options.cwd)
            app.push_screen(session_picker(app, found))

    app.spawn(show)


def session_picker(app: Host, summaries: "list[Summary]") -> Picker:
    present = app.view.session.key if app.view.session else None
    sessions = {f"{summary.id[-6:]}  {summary.title or 'untitled'}": summary for summary in summaries}

    def describe(summary: "Summary") -> str:
        age = "live" if summary.live else f"{duration(app.now() - summary.updated)} ago"
        facts = (
            "this one" if summary.id == present else age,
            summary.paused and f"{summary.paused} paused",
            summary.open_mrs and plural(summary.open_mrs, "MR"),
            summary.cost is not None and money(summary.cost),
        )
        return " · ".join(str(fact) for fact in facts if fact)

    items = [Item(name, describe(summary)) for name, summary in sessions.items()]
    at = next((name for name, summary in sessions.items() if summary.id == present and is_paused(app.view)), "")
    picker = Picker("Sessions", items, lambda name: app.follow("/resume", sessions[name].id), at)
    if not items:
        picker.empty = "This project has no other session yet."
    return picker


class HistoryPicker(Picker):
    """Messages are prose, in which a fuzzy match would find anything: each typed word must be there."""

    MOST_FOUND = 200

    def matches(self, query: str) -> list[Item]:
        words = query.lower().split()
        found = (item for item in self.items if all(word in item.value.lower() for word in words))
        return list(islice(found, self.MOST_FOUND))

    def hints(self) -> Hints:
        return [("↑↓", "move"), ("enter", "put in the input"), ("esc", "cancel")]


def choose_message(app: Host, history: Callable[[], Awaitable[list[str]]], use: Callable[[str], object]) -> None:
    """It opens at once, so that what is typed next goes to it."""
    picker = HistoryPicker("Earlier messages", [], use)

    async def fill() -> None:
        picker.items = [Item(line) for line in reversed(await history())]
        picker.edited()
        picker.redraw()

    app.push_screen(picker)
    app.spawn(fill)


def choose_command(app: Host, begin: Callable[[Item], object]) -> None:
    """`begin` is given a command that has no screen of its own."""
    items = {item.value: item for item in slash_items(app.slashes)}

    def use(name: str) -> None:
        if not app.follow(name):
            begin(items[name])

    app.push_screen(Picker("Commands", list(items.values()), _then(app, use)))
