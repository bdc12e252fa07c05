"""A question about an agent's command, change or plan, which is drawn apart from Legion's own words."""

from functools import lru_cache

from rich.segment import Segment

from legion_core.protocol.permissions import Shown
from legion_tui.chat.code import diff_lines, diff_rows, highlight, language_of
from legion_tui.chat.markdown import markdown
from legion_tui.dialogs.question import AskedToChoose
from legion_tui.render.lines import Hints, Line, hang, pad, paragraph, space, styled, wrap_indented
from legion_tui.render.palette import Palette
from legion_tui.render.text import bounded
from legion_tui.widgets.keys import Keystroke

_LEAST_ROWS = 3  # for what is shown, before Legion's words get any


@lru_cache(2)  # a dialog is drawn again at every key
def _rows(shown: Shown, palette: Palette, width: int) -> list[Line]:
    text = bounded(shown.text)
    if shown.kind == "plan":
        return markdown(text, palette, width)
    if shown.kind == "patch":
        changes = diff_rows(diff_lines(text), language_of(shown.path), palette, width)
        return [*paragraph(shown.path, palette.strong, width), *changes]
    is_command = shown.kind == "command"
    lines = highlight(text, "bash" if is_command else "json", palette)
    rows = [row for line in lines for row in wrap_indented(line, width - 4)]
    start = [Segment(" $ " if is_command else "   ", palette.title)]
    return [styled(pad(row, width), palette.surface) for row in hang(start, rows, [space(3)])]


class AskedToPermit(AskedToChoose):
    WIDTH = 92
    BY_INITIAL = True

    def passage(self, width: int, room: int) -> list[Line]:
        assert self.question.shown
        rows = _rows(self.question.shown, self.palette, width)
        words = [*paragraph(self.text, self.palette.muted, width), []] if self.text else []
        words = words[: max(0, room - 1 - min(len(rows), _LEAST_ROWS))]
        showing = self.scroll.window(rows, max(1, room - 1 - len(words)))
        place = f"{self.scroll.place} · pgup pgdn" if self.scroll.place else ""
        return [*showing, [Segment(place.rjust(width), self.palette.warning)], *words]


class AskedAboutPlan(AskedToPermit):
    """To begin a message is to revise it."""

    def answers(self) -> Hints:
        return [*super().answers()[:-1], ("type", "what to change")]

    def take(self, event: Keystroke) -> bool:
        used = super().take(event)
        if self.typing and self.is_current:
            self.action_cancel()
        return used
