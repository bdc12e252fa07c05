"""Dialogs that hold a list, which is Textual's `OptionList`."""

from collections.abc import Callable, Sequence
from functools import cached_property

from rich.segment import Segment
from textual import events, on
from textual.app import ComposeResult
from textual.css.styles import RulesMap
from textual.strip import Strip
from textual.style import Style
from textual.visual import RenderOptions, Visual
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from legion_tui.dialogs.dialog import Clickable, Dialog
from legion_tui.render.lines import Hints, Line, pad, styled
from legion_tui.render.menu import Item, menu_row, names_width, thumb, window
from legion_tui.render.palette import Palette
from legion_tui.widgets.keys import Keystroke


class _Row(Visual):
    """An option that is drawn only once it shows, so that a list of thousands can be narrowed at every key."""

    def __init__(self, dialog: "ListDialog", index: int) -> None:
        self._dialog = dialog
        self._index = index

    def render_strips(self, width: int, height: int | None, style: Style, options: RenderOptions) -> list[Strip]:
        return [Strip(styled(pad(self._dialog.row(self._index, width), width), self._dialog.palette.base))]

    def get_optimal_width(self, rules: RulesMap, container_width: int) -> int:
        return container_width

    def get_height(self, rules: RulesMap, width: int) -> int:
        return 1


class Menu(Clickable, OptionList, can_focus=False):
    # A row is drawn again when its style changes, so the chosen one's must differ in every theme.
    DEFAULT_CSS = """
    Menu { background: transparent; scrollbar-size-vertical: 0; }
    Menu > .option-list--option-highlighted { text-style: bold; }
    """

    def scroll_to_highlight(self, top: bool = False) -> None:
        """To the middle, so that its neighbours show."""
        super().scroll_to_highlight(top)
        if self.is_mounted and self.size.height:
            first = window(self.option_count, self.highlighted or 0, self.size.height).start
            self.scroll_to(y=first, animate=False, force=True, immediate=True)

    def render_line(self, y: int) -> Strip:
        """With the scroll bar that panes have."""
        row = super().render_line(y)
        if not (bar := thumb(self.option_count, self.scroll_offset.y, self.size.height)):
            return row
        palette = self.screen.palette
        edge = Segment(" ┃" if y in bar else "  ", palette.base + palette.faint)
        return Strip([*row.crop(0, self.size.width - 2), edge])

    @on(events.MouseScrollUp)
    @on(events.MouseScrollDown)
    def leave_to_dialog(self, event: events.MouseEvent) -> None:
        """The list would scroll the chosen row out of sight."""
        event.prevent_default()


class ListDialog(Dialog):
    """Implement `row` and `choose`, and call `fill` whenever the rows change."""

    BINDINGS = [("up,shift+tab,ctrl+p", "menu('cursor_up')"), ("down,tab,ctrl+n", "menu('cursor_down')")]

    _options: tuple[Option, ...] = ()
    _filled_in: Palette | None = None

    @cached_property
    def menu(self) -> Menu:
        return Menu(compact=True)

    def parts(self) -> ComposeResult:
        yield from (*super().parts(), self.menu)

    def row(self, index: int, width: int) -> Line:
        raise NotImplementedError

    def choose(self, index: int) -> None:
        raise NotImplementedError

    def fill(self, count: int, at: int | None) -> None:
        self._options += tuple(Option(_Row(self, index)) for index in range(len(self._options), count))
        self.menu.set_options(self._options[:count])
        self.menu.highlighted = at
        self._filled_in = self.palette

    def view_changed(self) -> None:
        if self._filled_in is not self.palette:
            self.fill(self.menu.option_count, self.menu.highlighted)
        super().view_changed()

    def hints(self) -> Hints:
        return [("↑↓", "move"), ("enter", "choose"), ("esc", "cancel")]

    def clicked(self, event: events.Click) -> None:
        if (index := event.style.meta.get("option")) is not None:
            self.choose(index)

    async def action_menu(self, action: str) -> None:
        await self.menu.run_action(action)

    def step(self, rows: int) -> None:
        """Unlike the arrows, it stops at either end."""
        self.menu.highlighted = (self.menu.highlighted or 0) + rows

    def action_accept(self) -> None:
        if self.menu.highlighted is None:
            self.menu.highlighted = 0
        else:
            self.choose(self.menu.highlighted)


class Choices(ListDialog):
    """A few choices. `keys` has a letter for each, and by default they are numbered. `at` is where Enter would go."""

    def __init__(
        self,
        heading: str,
        text: str,
        items: Sequence[Item],
        done: Callable[[int], object],
        keys: str = "",
        at: int | None = 0,
    ) -> None:
        super().__init__(heading, text)
        self.done = done
        self.default = at
        self.keys = keys or "123456789"[: len(items)]
        keyed = zip(self.keys.ljust(len(items)), items, strict=True)
        self.items = [Item(f"{key}  {item.value}", item.detail) for key, item in keyed]
        self.fill(len(items), at)

    def body(self, width: int, height: int) -> list[Line]:
        self.menu.styles.height = room = min(len(self.items), max(1, height - 3))
        return super().body(width, height - room)

    def row(self, index: int, width: int) -> Line:
        is_chosen = index == self.menu.highlighted
        return menu_row(self.palette, self.items[index], is_chosen, "", names_width(self.items, width), width)

    def index_for(self, event: Keystroke) -> int | None:
        """Of the choice whose key this is."""
        letter = (event.character or "").lower() if isinstance(event, events.Key) else ""
        return self.keys.index(letter) if letter and letter in self.keys else None

    def intercept(self, event: Keystroke) -> bool:
        if (index := self.index_for(event)) is not None:
            self.choose(index)
        return index is not None

    def choose(self, index: int) -> None:
        self.action_close()
        self.done(index)
