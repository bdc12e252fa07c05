"""The Hub's Tasks tab: the board, its dependency graph, and the selected task."""

from typing import Literal

from textual.app import ComposeResult
from textual.containers import Container

from legion_core.protocol.board import DONE, ActOnTask, Task
from legion_tui.hub.screen import AIRY, HubPage
from legion_tui.hub.task_form import TaskForm
from legion_tui.hub.task_graph import TaskGraph
from legion_tui.hub.tasks import FILTERS, TaskList, TaskSheet
from legion_tui.render.lines import Hints, Line
from legion_tui.state.board import TROUBLES, progress, stage
from legion_tui.widgets.pane import Move, Pane


class TasksTab(HubPage):
    """The three panes show together, or the graph or the task has the whole screen."""

    BINDINGS = [
        ("n", "new"),
        ("e", "edit"),
        ("r", "run"),
        ("a", "accept"),
        ("o", "open"),
        ("x", "stop"),
        ("slash", "search"),
        ("f", "filter"),
        ("v", "zoom('graph')"),
        ("enter", "zoom('sheet')"),
    ]
    tab = "Tasks"

    def __init__(self, chosen: str | None = None) -> None:
        super().__init__()
        self.board = TaskList(self._moved)
        self.board.cursor = chosen
        self.sheet = TaskSheet(self.board)
        self.graph = TaskGraph(self.board)
        self.pane: Pane = self.board  # any other has the whole screen
        self._upper = Container(self.board, self.sheet)

    def panes(self) -> ComposeResult:
        yield from (*super().panes(), self._upper, self.graph)

    def fit_panes(self) -> None:
        width, height = self.app.size
        board = self.board
        graph = self.graph
        room = height - 3 - 2 * (height >= AIRY)
        board.take_in()
        if not self.view.tasks:
            self.pane = board
        together = self.pane is board and bool(self.view.tasks)
        beside = width >= 76
        for pane in (board, self.sheet, graph):
            pane.active = pane is self.pane
            pane.display = pane.active or together
        linked = together and room >= 19 and any(task.deps for task in self.view.tasks.values())
        graph.display = graph.active or linked
        self._upper.display = not graph.active
        self._upper.styles.layout = "horizontal" if beside else "vertical"
        rows = room * 2 // 5 + 1  # one size for a large board, whose graph changes with the cursor
        graph.styles.height = max(5, min(rows, 4 * graph.net.height + 3) if graph.whole else rows) if linked else "1fr"
        self.sheet.styles.width = max(34, width * 2 // 5) if together and beside else "1fr"
        self.sheet.styles.height = max(5, room // 3) if together and not beside else "1fr"

    def _moved(self) -> None:
        self.sheet.top = 0
        self.view_changed()

    def summary(self, width: int) -> Line:
        tasks = self.view.tasks
        return progress(self.palette, tasks.values(), tasks, width) if tasks else []

    def keys(self) -> Hints:
        if not (task := self.board.chosen):
            return [("n", "new"), ("f", "filter")] if self.view.tasks else [("n", "new")]
        word = stage(task, self.view.tasks)
        acts = (
            ("a", "accept", word == "to accept"),
            ("r", "run" if word == "ready" else "run again", word in ("ready", "cancelled", *TROUBLES)),
            ("o", "agent", task.node is not None),
            ("x", "stop" if _under_way(task) else "cancel", task.status not in (*DONE, "cancelled")),
            ("e", "edit", task.status not in DONE and not _under_way(task)),
        )
        offered = [(key, label) for key, label, applies in acts if applies]
        if self.pane is not self.board:
            return [("↑↓", "scroll") if self.pane is self.sheet else ("↑↓←→", "move"), *offered]
        looks = [("enter", "details"), ("/", "search"), ("f", "filter"), ("↑↓", "move"), ("←→", "follow deps")]
        return [*offered[:2], ("n", "new"), ("v", "graph"), *offered[2:], *looks]

    def action_back(self) -> None:
        if self.pane is not self.board:
            self.pane = self.board
        elif self.board.sought or self.board.filter:
            self.board.sought = self.board.filter = ""
        else:
            self.action_close()
            return
        self.view_changed()

    def action_move(self, move: Move) -> None:
        (self.graph if move in ("left", "right") else self.pane).move(move)

    def action_zoom(self, name: str) -> None:
        wanted = self.graph if name == "graph" else self.sheet
        self.pane = self.board if self.pane is wanted else wanted
        self.view_changed()

    def action_search(self) -> None:
        def search(text: str) -> None:
            self.pane = self.board
            self.board.sought = text.strip()
            self._moved()

        self.ask("Search", search, search, self.board.sought)

    def action_filter(self) -> None:
        names = list(FILTERS)
        self.pane = self.board
        self.board.filter = names[(names.index(self.board.filter) + 1) % len(names)]
        self._moved()

    def action_new(self) -> None:
        self.app.push_screen(TaskForm(None, self.board.select))

    def action_edit(self) -> None:
        if (task := self.board.chosen) and (task.status in DONE or _under_way(task)):
            self.say(f"{task.key} is {'done' if task.status in DONE else 'being worked on'}, so it can't be edited.")
        elif task:
            self.app.push_screen(TaskForm(task, self.board.select))

    def action_run(self) -> None:
        if task := self.board.chosen:
            self.app.do(ActOnTask(task.key, "run"))

    def action_accept(self) -> None:
        """It can't be undone, so it is confirmed unless there is finished work to accept."""
        if not (task := self.board.chosen):
            return
        if task.status in ("in_review", "in_progress", *DONE):
            self.app.do(ActOnTask(task.key, "accept"))
        else:
            word = stage(task, self.view.tasks)
            self.confirm_command(f"{task.key} is {word}. Count it as done?", ActOnTask(task.key, "accept"))

    def action_open(self) -> None:
        if (task := self.board.chosen) and task.node is not None:
            self.app.open_overlay(task.node)
        elif task:
            self.say(f"No agent has had {task.key} yet.")

    def action_stop(self) -> None:
        if (task := self.board.chosen) and task.status in (*DONE, "cancelled"):
            self.say(f"{task.key} has already ended.")
        elif task:
            action: Literal["stop", "cancel"] = "stop" if _under_way(task) else "cancel"
            self.confirm_command(f"{action.title()} {task.key}?", ActOnTask(task.key, action))


def _under_way(task: Task) -> bool:
    return task.status == "in_progress" or (task.status == "in_review" and bool(task.plan))
