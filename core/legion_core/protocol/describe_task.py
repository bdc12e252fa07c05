"""Tasks in words, the same for a model, a slash command and the shell."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from legion_core.protocol.board import DONE, TASK_ENDS, Task
from legion_core.protocol.describe import names, title_of


def waits_for(task: Task, board: Mapping[str, Task]) -> list[str]:
    return [dep for dep in task.deps if board[dep].status not in DONE]


def _note(task: Task, board: Mapping[str, Task]) -> str:
    """What holds it up, who has it, or why it ended."""
    if task.status == "pending" and (deps := waits_for(task, board)):
        awaited = (f"{dep} ({board[dep].status})" if board[dep].status in TASK_ENDS else dep for dep in deps)
        return f"waits for {names(awaited)}"
    if task.status in ("in_progress", "in_review"):
        return task.assignee + (f" on the cluster: {task.why_there}" if task.where == "cluster" else "")
    return task.reason or (f"kept for {task.assignee}" if task.status == "pending" and task.assignee else "")


def tally(tasks: Iterable[Task]) -> str:
    counts = Counter(task.status.replace("_", " ") for task in tasks)
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def listing(tasks: Collection[Task], board: Mapping[str, Task], *, whole_reasons: bool = False) -> str:
    if not tasks:
        return "The board has no tasks."
    width = max(len(task.key) for task in tasks)
    entries = [row(task, board, width, whole_reason=whole_reasons) for task in tasks]
    return "\n".join([*entries, tally(tasks)])


def row(task: Task, board: Mapping[str, Task], width: int = 0, *, whole_reason: bool) -> str:
    line = f"{task.key:<{width}}  {task.status:<11}  {task.title}"
    note = _note(task, board)
    if whole_reason and task.status not in DONE:
        return "\n".join([line, *(f"    {part}" for part in note.splitlines() if part.strip())])
    return f"{line}  · {title_of(note)}" if note else line


def assignment(task: Task) -> str:
    """For its agent. It begins with the spec, word for word."""
    parts = [
        task.spec,
        f"That is task {task.key}: {task.title}",
        task.acceptance and f"It is done when:\n{task.acceptance}",
        task.files_touched and f"It is expected to touch: {', '.join(task.files_touched)}",
    ]
    return "\n\n".join(part for part in parts if part)


def commands_text(commands: Collection[str]) -> str:
    return "\n".join(["These commands must pass:", *(f"$ {command}" for command in commands)]) if commands else ""
