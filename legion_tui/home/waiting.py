"""Above the input: a plan's progress, what was put off, a pause, and the merge request that is next in line."""

from collections.abc import Sequence

from rich.segment import Segment
from textual import events

from legion_core.protocol.records import CHECKING, MergeRequest
from legion_core.protocol.waiting import awaiting_user
from legion_tui.render.lines import Line, cut, join, key_hints, paragraph, space, spread, width_of
from legion_tui.render.text import one_line
from legion_tui.state.status import grade_line, is_being_checked, is_paused, review_marks
from legion_tui.widgets.canvas import Canvas

_PAUSES = {"cost": " at the cost cap", "timeout": " at the time limit", "failure": " because the root failed"}
_NEEDS_UNCOMMITTED = "! Needs your uncommitted work: commit that and merge, or apply it in /mr."


class Waiting(Canvas):
    """A click on a row runs the command that deals with it."""

    FITS = True
    _commands: Sequence[str] = ()  # what a click on each row runs

    def draw(self, width: int, height: int) -> list[Line]:
        palette = self.palette
        session = self.view.session
        acts = self.app.options.interactive  # a replay doesn't
        rows = [(row, "/tasks") for row in self._progress(width - 2)] if self.view.tasks else []
        for question in (one for key, one in self.view.questions.items() if key in self.app.put_off):
            asked = [Segment("? ", palette.title), Segment(one_line(question.title), palette.text)]
            rows.append((spread(asked, key_hints(palette, [("alt+q", "answer")], width), width - 2), "alt+q"))
        for mr in awaiting_user(self.view)[:1]:
            rows += [(self._merge_request(mr, width - 2), "/mr"), (self._assurance(mr, width - 2), "/mr")]
            if mr.needs_uncommitted:
                rows += [([space(2), *row], "/mr") for row in paragraph(_NEEDS_UNCOMMITTED, palette.warning, width - 4)]
        if session and is_paused(self.view):
            cure = ("/budget USD", "raises it") if session.paused == "cost" else ("/resume", "goes on")
            paused = [Segment(f"‖ Paused{_PAUSES.get(session.paused or '', '')}", palette.warning)]
            hints = key_hints(palette, [cure] if acts else [], width)
            rows.append((spread(paused, hints, width - 2), cure[0].split()[0]))
        if rows and height >= 32 and self.view.live:
            rows.insert(0, ([], ""))
        self._commands = [command for _, command in rows]
        return [[space(1), *row] for row, _ in rows]

    def _progress(self, width: int) -> list[Line]:
        """Of the latest plan that is live; or else of the board, while any of it is under way."""
        from legion_tui.state.board import progress

        palette = self.palette
        board = self.view.tasks
        plans = {task.plan for task in board.values()}
        plan = next((node for node in reversed(self.view.live) if node.key in plans), None)
        tasks = [task for task in board.values() if task.plan == (plan.key if plan else None)]
        if not plan and not any(task.status in ("in_progress", "in_review") for task in tasks):
            return []
        left = [Segment(f"{one_line(plan.name)} " if plan else "tasks ", palette.role("plan") + palette.bold)]
        keys = [space(2), *key_hints(palette, [("/tasks", "board")], width)] if width >= 70 else []
        bar = progress(palette, tasks, board, min(width - width_of(left + keys) - 2, max(32, width // 2)))
        return [spread([*left, Segment(one_line(plan.task) if plan else "", palette.text)], bar + keys, width)]

    def _merge_request(self, mr: MergeRequest, width: int) -> Line:
        palette = self.palette
        mark = self.palette.status(mr.status)
        left = [mark, Segment(f" {one_line(mr.id.rpartition('.')[2])} ", palette.bold + mark.style)]
        if is_being_checked(self.view, mr.key):
            left += [Segment(f"{CHECKING}…", palette.info)]
        elif mr.status != "open" or mr.detail:
            left += [Segment(one_line(f"{mr.status}: {mr.detail}" if mr.detail else mr.status), mark.style)]
        else:
            left += [*self._publication(mr), Segment(one_line(mr.title), palette.text)]
        keys = [("ctrl+r", "review")]
        is_ready = mr.status == "open" and not (mr.url or is_being_checked(self.view, mr.key))
        if is_ready and self.app.options.interactive:
            keys.append(("ctrl+g", "merge"))
        right = key_hints(palette, keys, width // 2 + 2)
        size = [Segment(f"  +{mr.insertions}", palette.ok), Segment(f" −{mr.deletions}", palette.error)]
        if width - width_of(size + right) - 2 < width_of(left):
            size = []
        return spread(left + size, right, width)

    def _publication(self, mr: MergeRequest) -> Line:
        if mr.is_ahead:
            return [Segment("has changes to push · ", self.palette.warning)]
        return [Segment("published · ", self.palette.info)] if mr.url else []

    def _assurance(self, mr: MergeRequest, width: int) -> Line:
        marks = [space(2), *join(review_marks(self.palette, mr), space(2))]
        return [space(2), *cut(grade_line(self.palette, mr), max(16, width - 2 - width_of(marks))), *marks]

    def on_click(self, event: events.Click) -> None:
        if command := "".join(self._commands[event.y : event.y + 1]):
            self.app.follow(command)
