"""The top of the home screen: where this is, what it costs, and what needs the user."""

from pathlib import PurePath

from rich.segment import Segment

from legion_core.protocol.fold import View
from legion_core.protocol.records import ROOT
from legion_tui.lines import Line, centre, join, pad, space, spread, styled, width_of
from legion_tui.palette import Palette
from legion_tui.standing import awaiting_user, context_use, held_messages, model_of, spending
from legion_tui.text import clip, one_line, plural
from legion_tui.widgets.canvas import Canvas


class Header(Canvas):
    FITS = True

    def draw(self, width: int, height: int) -> list[Line]:
        palette, banner = self.palette, self.app.options.banner
        for detail in range(6, -1, -1):
            left, right = self._place(detail), join(_facts(self.view, palette, detail), space(3 if detail > 4 else 2))
            if width_of(left + right) + 4 <= width:
                break
        rows = [[space(1), *spread(left, right, width - 2), space(1)]]
        if banner:
            rows.append(pad(centre([Segment(one_line(banner), palette.warning)], width), width))
        return [styled(row, palette.surface) for row in rows]

    def _place(self, detail: int) -> Line:
        palette, session = self.palette, self.view.session
        project = PurePath(session.project if session else self.app.options.cwd).name
        names = [project, session.branch if session else None] if detail > 1 else []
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


def _facts(view: View, palette: Palette, detail: int) -> list[Line]:
    """Less `detail` leaves out more, and never what needs the user."""
    session, root = view.session, view.nodes.get(ROOT)
    if not session or not root:
        return []
    model = model_of(root) if detail > 5 else model_of(root).partition("/")[2]
    facts: list[Line] = [
        [Segment(model or "no model", palette.muted if model else palette.warning)] if detail > 2 else [],
        context_use(palette, root) if detail > 3 else [],
    ]
    if detail > 0 and (view.cost is not None or root.tokens):
        facts.append(spending(view, palette) or [Segment("cost –", palette.text)])
    if not session.confined:
        facts.append([Segment("no sandbox", palette.warning)])
    if view.questions:
        facts.append([Segment(plural(len(view.questions), "question"), palette.title)])
    if held := len(held_messages(view)):
        facts.append([Segment(f"{held} in /peer-inbox", palette.title)])
    if waiting := len(awaiting_user(view)):
        facts.append([Segment(plural(waiting, "MR") + (" to review" if detail > 4 else ""), palette.title)])
    return facts
