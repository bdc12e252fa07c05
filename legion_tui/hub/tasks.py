"""The board as a list, and one task in full."""

from rich.cells import cell_len
from rich.segment import Segment

from legion_core.protocol.board import TASK_ENDS, Task
from legion_core.protocol.describe import awaits_commit, plural
from legion_core.protocol.describe_task import waits_for
from legion_tui.render.lines import Line, cut, hang, join, pad, paragraph, space, spaced, spread, wrap
from legion_tui.render.text import clip, fit, money, one_line, tokens
from legion_tui.state.board import TROUBLES, estimate, holder, mark, next_step, stage
from legion_tui.state.status import doing, grade_line
from legion_tui.widgets.listing import Listing, Sheet

# The stages that each filter keeps.
FILTERS = {
    "": (),
    "open": ("ready", "waiting", "running", "in review", "to accept", *TROUBLES),
    "under way": ("running", "in review"),
    "need you": ("to accept", *TROUBLES),
    "ready": ("ready",),
    "ended": ("done", "no changes", "cancelled"),
}
_LONGEST_TEXT = 20_000
_MOST_LINKS = 12
_LABEL = 10


class TaskList(Listing[Task]):
    """A row for each task that the filter and the search keep."""

    TITLE = "Board"
    sought = filter = _awaited = ""
    _ids = 0  # the width of their column

    def select(self, key: str) -> None:
        """Also one that is filtered out, or that the engine has yet to announce."""
        if key not in self.keys:
            self.sought = self.filter = ""
        self._awaited = key
        self._moved()

    def take_in(self) -> None:
        if self._awaited in self.view.tasks:
            self.cursor = self._awaited
            self._awaited = ""
        super().take_in()

    def find(self) -> dict[str, Task]:
        board = self.view.tasks
        sought = self.sought.casefold()
        kept = FILTERS[self.filter]
        tasks = sorted(board.values(), key=lambda task: task.number)
        if kept:
            tasks = [task for task in tasks if stage(task, board) in kept]
        if sought:
            tasks = [task for task in tasks if sought in _words(task)]
        self._ids = min(16, max(map(cell_len, board), default=0))
        return {task.key: task for task in tasks}

    def first(self) -> str:
        board = self.view.tasks
        for wanted in (FILTERS["need you"], FILTERS["under way"], FILTERS["ready"]):
            if key := next((key for key in self.keys if stage(board[key], board) in wanted), None):
                return key
        return super().first()

    def corner(self) -> Line:
        sought = f"“{clip(self.sought, 14)}”" if self.sought else ""
        if narrowed := " · ".join(filter(None, [self.filter, sought])):
            return [Segment(f"{len(self.keys):,} {narrowed}", self.palette.accent)]
        return [Segment(plural(len(self.keys), "task"), self.palette.faint)] if self.keys else []

    def empty(self) -> tuple[str, str]:
        if self.view.tasks:
            return "No task matches", "Esc shows them all again."
        return "No tasks yet", "Press n to write one. Or let /plan GOAL break a goal into tasks, and run them."

    def describe(self, task: Task, width: int) -> Line:
        palette = self.palette
        word = stage(task, self.view.tasks)
        sign = mark(palette, word)
        over = task.status in TASK_ENDS and word not in TROUBLES
        left = [sign, Segment(f" {fit(task.key, self._ids)}  ", palette.faint)]
        left.append(Segment(one_line(task.title, 300), palette.muted if over or word == "waiting" else palette.text))
        right = [Segment(fit(word, 10, right=width < 70), sign.style)] if width >= 46 else []
        if width >= 70:
            who = holder(self.view, palette, task)
            if word == "waiting":
                first, *others = waits_for(task, self.view.tasks)
                who = [Segment(f"after {one_line(first)}" + f" +{len(others)}" * bool(others), palette.faint)]
            right += [space(2), *pad(who, 14), Segment(fit(estimate(task.estimated_minutes), 6, True), palette.faint)]
        return spread(left, right, width)


def _words(task: Task) -> str:
    return f"{task.key} {task.title} {task.assignee} {task.spec[:2000]} {' '.join(task.files_touched)}".casefold()


class TaskSheet(Sheet[Task]):
    """A task's spec, its agent, what it waits for and what waits for it."""

    nothing = ("", "No task is selected.")

    def title(self) -> Line:
        return self.named(one_line(self.listing.cursor or "Task"))

    def corner(self) -> Line:
        if not (task := self.listing.chosen):
            return []
        sign = mark(self.palette, word := stage(task, self.view.tasks))
        return [Segment(f"{sign.text} {word}", sign.style)]

    def subject(self, task: Task) -> object:
        return task, self._facts(task)

    def write(self, task: Task, width: int) -> list[Line]:
        palette = self.palette
        word = stage(task, self.view.tasks)
        head = paragraph(one_line(task.title), palette.strong, width)
        if task.reason:
            head += paragraph(task.reason, mark(palette, word).style or palette.text, width)
        head += [row for words in next_step(task, self.view.tasks) for row in paragraph(words, palette.text, width)]
        facts = []
        for label, rows in self._facts(task).items():
            facts += hang([Segment(fit(label, _LABEL), palette.faint)], (cut(row, width - _LABEL) for row in rows))
        parts = [head, facts]
        if task.spec.strip() != task.title:
            parts.append(paragraph(task.spec[:_LONGEST_TEXT].strip(), palette.muted, width))
        for label, text in (
            ("Done when", task.acceptance),
            ("Files", "\n".join(task.files_touched)),
            ("Verified by", "\n".join(f"$ {command}" for command in task.verify)),
        ):
            if text:
                rows = paragraph(text[:_LONGEST_TEXT], palette.muted, width)
                parts.append([[Segment(label, palette.faint)], *rows])
        return spaced(parts) if self.size.height > 12 else [row for part in parts for row in part]

    def _facts(self, task: Task) -> dict[str, list[Line]]:
        view = self.view
        palette = self.palette
        dot = Segment(" · ", self.palette.faint)
        agent = holder(view, palette, task) or [Segment(one_line(task.agent or "worker"), palette.muted)]
        used = []
        if node := view.nodes.get(-1 if task.node is None else task.node):
            agent += [space(2), *doing(view, palette, node)]
            used = [f"{tokens(node.tokens)} tokens", "" if node.cost is None else money(node.cost)]
        texts = {
            "used": used,
            "sent back": [plural(task.rounds, "time")] if task.rounds else [],
            "estimate": [estimate(task.estimated_minutes)],
            "cluster": [task.why_there] if task.where == "cluster" else [],
        }
        facts = {"agent": [agent]}
        for label, parts in texts.items():
            if line := join(([Segment(one_line(part), palette.muted)] for part in parts if part), dot):
                facts[label] = [line]
        if (mr := view.mrs.get(-1 if task.node is None else task.node)) and not task.plan:
            sign = palette.status(mr.status)
            hint = " · ctrl+r" * (mr.status == "open")
            facts["its MR"] = [[Segment(f"{sign.text} {mr.status_label}", sign.style), Segment(hint, palette.faint)]]
            facts["its MR"] += wrap(grade_line(palette, mr), max(20, self.size.width - 4 - _LABEL))
            if awaits_commit(mr):
                needs = ("needs your uncommitted work:", "commit and merge, or apply")
                facts["its MR"] += [[Segment(words, palette.warning)] for words in needs]
        facts["after"] = self._links([dep for dep in task.deps if dep in view.tasks])
        facts["before"] = self._links([other.key for other in view.tasks.values() if task.key in other.deps])
        return facts

    def _links(self, keys: list[str]) -> list[Line]:
        palette = self.palette
        board = self.view.tasks
        rows = []
        for key in keys[:_MOST_LINKS]:
            title = Segment(one_line(board[key].title, 200), palette.muted)
            rows.append([mark(palette, stage(board[key], board)), Segment(f" {one_line(key)} ", palette.faint), title])
        return rows + ([[Segment(f"… {len(keys) - len(rows):,} more", palette.faint)]] if keys[len(rows) :] else [])
