"""The task board's records and commands. Each command is answered with a line to show, or refused."""

from typing import Any, ClassVar, Literal

from legion_core.protocol.commands import Command
from legion_core.protocol.records import Record

TaskStatus = Literal["pending", "in_progress", "in_review", "completed", "no_changes", "failed", "blocked", "cancelled"]

DONE = frozenset({"completed", "no_changes"})  # what its dependents wait for
TASK_ENDS = DONE | {"failed", "blocked", "cancelled"}


class Task(Record, tag="task", kw_only=True):
    """A piece of work on the board, which an agent or a plan carries out."""

    public: ClassVar[bool] = True
    key: str  # its id, as in T-001
    title: str
    status: TaskStatus
    deps: tuple[str, ...] = ()
    number: int = 0  # its place on the board
    spec: str = ""
    estimated_minutes: float = 0  # 0: not estimated
    files_touched: tuple[str, ...] = ()
    acceptance: str = ""
    verify: tuple[str, ...] = ()
    agent: str = ""  # the role that runs it; empty for `worker`
    assignee: str = ""  # the id of the node that has it, or for which it is kept
    reason: str = ""  # why it ended, or why it went back to `pending`
    node: int | None = None  # the key of the agent that runs it, or last did
    plan: int | None = None  # the key of its plan's node
    where: Literal["local", "cluster"] | None = None  # None until a plan has started it
    why_there: str = ""
    rounds: int = 0  # how often its plan has sent it back to its worker


class NewTask(Command[str]):
    """The answer is its id."""

    fields: dict[str, Any]  # those of a task in a plan's file


class EditTask(Command[str]):
    """Refused while an agent runs the task, and once it is done."""

    id: str
    fields: dict[str, Any]  # only those that change


class ActOnTask(Command[str]):
    """`run` gives it to an agent, or back to its plan. `accept` completes it, so that its dependents can start.

    `stop` stops its agent, and it can be run again. `cancel` also gives it up.
    """

    id: str
    action: Literal["run", "accept", "stop", "cancel"]


class StartPlan(Command[str]):
    """Starts a plan, or with no `goal` goes on with the session's latest."""

    goal: str = ""  # or the path of a file of tasks
    yes: bool = False
    max_workers: int | None = None
    verify: tuple[str, ...] = ()
    no_review: bool = False


class ReportPlan(Command[str]):
    """Each task of the latest plan. Refused if its planner never gave one that can run."""
