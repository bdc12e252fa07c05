"""Whether to dispatch a plan, asked under its graph."""

from functools import cached_property

from rich.segment import Segment
from rich.style import Style

from legion_core.protocol.records import Fact, GraphRow, TaskSpec
from legion_tui.dialogs.dialog import SCROLLING
from legion_tui.dialogs.note import Note
from legion_tui.dialogs.question import AskedToChoose
from legion_tui.input.draft import Draft
from legion_tui.render.lines import Hints, Line, cut, hang, join, paragraph, space, spread, wrap
from legion_tui.render.palette import Palette
from legion_tui.render.text import bounded, one_line, safe
from legion_tui.widgets.keys import Keystroke, typed_by


def _graph_row(palette: Palette, row: GraphRow, width: int) -> Line:
    """Cut, never wrapped, since that would break the rails."""
    if not row.key:
        return cut([Segment(row.rails.rstrip(), palette.faint)], width)
    before, dot, after = row.rails.partition("●")
    left = [Segment(before, palette.faint), Segment(dot, palette.info)]
    left += [Segment(safe(f"{after}  {row.key}  "), palette.faint), Segment(one_line(row.title), palette.text)]
    notes = cut([Segment(one_line(row.notes), palette.muted)], width // 3)
    return spread(left, [*_revision(palette, row.revision), space(2), *notes] if row.revision else notes, width)


def _revision(palette: Palette, word: str) -> Line:
    return [Segment(f"  {word}", palette.warning + palette.bold)] if word else []


def _tightened(rows: list[GraphRow]) -> list[GraphRow]:
    """Without the rows between layers, except where one is all that joins a dot to the dot below it."""
    dots = [-1, *(row.rails.find("●") for row in rows), -1]
    return [row for n, row in enumerate(rows, 1) if row.key or dots[n - 1] == dots[n + 1]]


def _fact_rows(palette: Palette, fact: Fact, width: int) -> list[Line]:
    if fact.is_caution:
        return hang([Segment("! ", palette.warning)], paragraph(bounded(fact.value), palette.warning, width - 2))
    first, *others = safe(bounded(fact.value)).split("\n")
    rows = wrap([Segment(safe(fact.label), palette.faint), Segment(first, palette.text)], width)
    return rows + [row for line in others for row in paragraph(line, palette.text, width)]


def _spec_rows(palette: Palette, task: TaskSpec, width: int) -> list[Line]:
    title = [Segment(f"{one_line(task.key)}  ", palette.info), Segment(one_line(task.title), palette.strong)]
    spec = hang([space(2)], paragraph(task.spec, palette.muted, width - 2))
    return [[], *wrap(title + _revision(palette, task.revision), width), *spec]


class Checkpoint(AskedToChoose):
    """The graph, and under it each task's spec. Besides the question's choices, it takes a change in words."""

    WIDTH = 84
    EXTRA = ("revise",)
    BY_INITIAL = True
    DEFAULT_CSS = "Checkpoint Menu { display: none; }"  # its choices are drawn side by side
    BINDINGS = [*SCROLLING, ("left", "menu('cursor_up')"), ("right", "menu('cursor_down')")]

    _specs: tuple[object, list[Line]] = None, []  # as laid out for a palette and a width

    @cached_property
    def _change(self) -> Draft:
        return Draft()

    def choose(self, index: int) -> None:
        if index < len(self.question.choices):
            super().choose(index)
        else:
            self._ask_for_change()

    def take_words(self, typed: list[Keystroke]) -> None:
        """They begin a change, unless they go on with a message that this interrupted."""
        if self.typing:
            super().take_words(typed)
            return
        self._change.paste("".join(map(typed_by, typed)))
        self._ask_for_change()

    def _ask_for_change(self) -> None:
        self.menu.highlighted = self.default
        invitation = 'As in "drop T-003", or "split T-002, and test each half".'
        self.app.push_screen(Note("Change the plan", self._graph, self._change, self._revise, invitation))

    def _graph(self, width: int) -> list[Line]:
        assert self.question.plan
        return [_graph_row(self.palette, row, width) for row in _tightened(self.question.plan.graph[:60])]

    def _revise(self, words: str) -> None:
        if words:
            self.action_close()
            self.answer(words)

    def answers(self) -> Hints:
        scrolling = [("↑↓", "scroll")] if self.scroll.place else []
        return [self.choosing, ("type", "a change"), *scrolling, ("←→", "move"), self.way_out]

    def body(self, width: int, height: int) -> list[Line]:
        """The figures and warnings stay in sight under the graph if there is room, and otherwise come first."""
        palette = self.palette
        assert self.question.plan
        facts = [row for fact in self.question.plan.facts for row in _fact_rows(palette, fact, width)]
        lines = self.question.plan.graph
        pinned = len(facts) <= height - 9
        first, last = ([], [[], *facts]) if pinned else ([*facts, []], [])
        room = max(1, height - 2 - len(last))
        if self._specs[0] != (palette, width):
            specs = [row for task in self.question.plan.specs for row in _spec_rows(palette, task, width)]
            self._specs = (palette, width), specs
        if len(lines) + len(self._specs[1]) > room:
            lines = _tightened(lines)
        every: list[Line | GraphRow] = [*first, *lines, *self._specs[1]]
        showing = self.scroll.window(every, room)
        rows = [_graph_row(palette, row, width) if isinstance(row, GraphRow) else row for row in showing]
        place = [Segment(self.scroll.place, palette.faint)] if self.scroll.place else []
        return [*rows, *last, [], spread(self._choices(), place, width)]

    def _choices(self) -> Line:
        palette = self.palette
        buttons = []
        for index, (key, label) in enumerate(zip(self.keys, self.choices, strict=True)):
            here = index == self.menu.highlighted
            ink = (palette.cursor if here else palette.text + palette.surface) + Style(meta={"option": index})
            letter = Segment(f" {key} ", ink + (palette.bold if here else palette.title))
            buttons.append([letter, Segment(f"{label} ", ink)])
        return join(buttons, space(2))
