"""A plan's private record."""

from legion_core.board.reading import Outline
from legion_core.board.settings import PlanSettings
from legion_core.protocol.board import StartPlan
from legion_core.protocol.records import Record


class Plan(Record, tag="plan", kw_only=True):
    """Keyed like its node."""

    key: int
    goal: str  # empty if its tasks came from a file
    settings: PlanSettings  # legion.toml's, as the flags have changed them
    flags: StartPlan
    warnings: tuple[str, ...] = ()

    # Before dispatch
    planner: int | None = None
    redrafts: int = 0
    outline: Outline | None = None
    changes: tuple[str, ...] = ()  # that the user asked for in words, which `goal` may contradict
    revising: bool = False  # the planner is changing `outline`, as the user asked
    malformed: bool = False  # the planner's last answer was no plan

    dispatched: bool = False  # its tasks are on the board
    throttled_until: float = 0
