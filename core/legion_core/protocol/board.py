"""The task board's records and commands."""

from typing import ClassVar, Literal

from legion_core.protocol.records import Record

TaskStatus = Literal["pending", "in_progress", "in_review", "completed", "no_changes", "failed", "blocked", "cancelled"]


class Task(Record, tag="task", kw_only=True):
    public: ClassVar[bool] = True
    key: str  # its id, as in T-001
    title: str
    status: TaskStatus
    deps: tuple[str, ...] = ()
