"""The top of the home screen: where this is, what it costs, and what needs the user."""

from collections.abc import Sequence
from pathlib import PurePath

from rich.segment import Segment
from textual import events

from legion_core.protocol.describe import plural
from legion_core.protocol.fold import View
from legion_core.protocol.records import ROOT
from legion_core.protocol.waiting import awaiting_user
from legion_tui.render.lines import Line, centre, join, pad, space, spread, styled, width_of
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip, one_line
from legion_tui.state.status import context_use, held_messages, model_of, spending
from legion_tui.state.troubles import troubles
from legion_tui.widgets.canvas import Canvas


class Header(Canvas):
    """It says as much as fits, and a click on a fact opens the screen that says more."""

    FITS = True
    _edges: Sequence[tuple[int, str]] = ()  # where each fact begins, and the command that a click on it runs

    def draw(self, width: int, height: int) -> list[Line]:
        banner = self.app.options.banner
        wrong = troubles(self.view)
        for detail in range(6, -1, -1):
            facts = _facts(self.view, self.palette, wrong, detail)
            gap = space(3 if detail > 4 else 2)
            left, right = self._place(detail), join((fact for fact, _ in facts), gap)
            if width_of(left + right) + 4 <= width:
                break
        tails = (join((fact for fact, _ in facts[index:]), gap) for index in range(len(facts)))
        self._edges = [(width - 1 - width_of(tail), command) for tail, (_, command) in zip(tails, facts, strict=True)]
        rows = [[space(1), *spread(left, right, width - 2), space(1)]]
        if banner:
            rows.append(pad(centre([Segment(one_line(banner), self.palette.warning)], width), width))
        return [styled(row, self.palette.surface) for row in rows]

    def on_click(self, event: events.Click) -> None:
        command = next((command for start, command in reversed(self._edges) if event.x >= start), "")
        if command and event.y == 0:
            self.app.follow(command)

    def _place(self, detail: int) -> Line:
        palette = self.palette
        session = self.view.session
        project = PurePath(session.project if session else self.app.options.cwd).name
        names = [project, session.branch if session else None] if detail > 1 else []
        if session and session.is_named and detail > 1:
            names.append(session.title)
        if session and detail > 5:
            names += [session.team, session.preset]
        parts = (
            [Segment(clip(name, 24), palette.muted if n else palette.text)] for n, name in enumerate(names) if name
        )
        place = join(parts, Segment(" · ", palette.faint))
        if session and session.persona:
            place += [Segment("  as " if place else "as ", palette.faint)]
            place += [Segment(clip(session.persona, 20), palette.role(session.persona) + palette.bold)]
        return [Segment("⚔ legion  ", palette.title), *place]


def _facts(view: View, palette: Palette, wrong: str, detail: int) -> list[tuple[Line, str]]:
    """Each with the command that says more. Less `detail` leaves out more, and never what needs the user."""
    session = view.session
    root = view.nodes.get(ROOT)
    if not session or not root:
        return []
    model = model_of(root) if detail > 5 else model_of(root).partition("/")[2]
    held = len(held_messages(view))
    waiting = awaiting_user(view)
    published = sum(mr.awaits_forge for mr in waiting)
    about = f", {published} published" if published else " to review"
    used = view.cost is not None or root.tokens
    facts = (
        (detail > 2, [Segment(model or "no model", palette.muted if model else palette.warning)], "/model"),
        (detail > 3, context_use(palette, root), ""),
        (detail > 0 and used, spending(view, palette) or [Segment("cost –", palette.text)], "/budget"),
        (not session.confined, [Segment("no sandbox", palette.warning)], ""),
        (view.questions, [Segment(plural(len(view.questions), "question"), palette.title)], ""),
        (held, [Segment(f"{held} in /peer-inbox", palette.title)], "/peer-inbox"),
        (waiting, [Segment(plural(len(waiting), "MR") + about * (detail > 4), palette.title)], "/mr"),
        (wrong, [Segment(wrong, palette.error)], "/inbox"),
    )
    return [(fact, command) for shows, fact, command in facts if shows and fact]
