"""What a session's state is made of. A record is stored whole under its key, and sent whole when it changes."""

from typing import Any, ClassVar, Literal

from msgspec import Struct, field

from legion_core.protocol.evidence import Grade
from legion_core.protocol.messages import Level
from legion_core.protocol.permissions import Mode, Shown

Status = Literal["queued", "starting", "running", "waiting", "paused", "settled", "failed", "retired"]
Phase = Literal["planning", "implementing", "reviewing", "verifying", "done", "failed", "aborted"]
SpawnMode = Literal["inprocess", "rpc", "pi", "acp", "cluster"]
MrStatus = Literal["open", "merging", "merged", "applied", "rejected", "conflict", "failed"]
PauseReason = Literal["user", "cost", "timeout", "failure", "update", "move"]

# A key, which screens give since it is never reused. People type an id, or a short name where that is unambiguous.
NodeName = int | str

ROOT = 0  # the root node's key
LEAD = "centurion"  # the role that leads a squad
ENDS = frozenset({"settled", "failed", "retired"})
ACCEPTED = ("merged", "applied")  # of a merge request: its work is on its target, or in the user's files
DECIDED = (*ACCEPTED, "rejected")
CHECKING = "running the checks"  # a node's activity, even after it has ended
SENT_BACK = "Sent back for more work."  # the detail of one that is `rejected` only until its author offers it again


class Record(Struct, rename="camel", omit_defaults=True, kw_only=True):
    """A subclass names its kind with `tag=`. Adding a kind, or a field with a default, needs no migration."""

    public: ClassVar[bool] = False  # whether clients are sent it
    key: Any


class Session(Record, tag="session", kw_only=True):
    """What clients know of the session as a whole."""

    public: ClassVar[bool] = True
    key: str  # its id
    cwd: str
    project: str  # the repository's top folder, or `cwd` outside one
    created: float
    title: str = ""
    is_named: bool = False  # by the user; otherwise its title is its first message
    branch: str | None = None
    max_cost: float = 0  # 0: no cap
    cap_chosen: bool = False  # by the user, for this session; otherwise it follows the settings
    free_models: dict[str, bool] = field(default_factory=dict)  # that have answered as free, and whether instantly
    paused: PauseReason | None = None
    confined: bool = True  # false when shells that should be sandboxed are not
    mode: Mode = "auto"
    theme: str | None = None
    team: str | None = None  # the roster team
    preset: str | None = None
    persona: str | None = None
    last_seen: float | None = None  # when the last app detached
    is_attended: bool = False  # an app is attached, or was when the engine died
    forked_from: dict[str, float] = field(default_factory=dict)  # each session that it descends from, and when it left


class ForeseenConflict(Struct, frozen=True):
    """An agent's unmerged work will conflict with that of another, which has the same target."""

    other: str  # that agent's id
    files: tuple[str, ...]


class Node(Record, tag="node", kw_only=True):
    """An agent in the tree, or a plan, as clients see it."""

    public: ClassVar[bool] = True
    key: int
    id: str  # its path, as in root.centurion-0.worker-1
    parent: int | None
    role: str
    status: Status
    model: str  # provider/id; empty for a plan, and for a root that has none yet
    depth: int
    spawn_mode: SpawnMode
    cwd: str
    created: float
    task: str = ""  # its start; the whole is the node's first message
    thinking: Level | None = None
    phase: Phase | None = None
    pid: int | None = None
    host: str | None = None  # a cluster agent's machine
    ok: bool | None = None
    reason: str = ""  # its verdict's reason, or why it failed or was stopped
    tokens: int = 0  # its own, like `output` and `cost`
    output: int = 0
    cost: float | None = None  # None: no known price
    unpriced: int = 0  # tokens that `cost` leaves out
    turns: int = 0
    context: int = 0  # tokens in its last request and reply
    context_window: int = 0
    started: float | None = None  # when its present task began
    active: float | None = None
    ended: float | None = None
    teammate: Literal["member", "released", "recovery", "gone"] | None = None  # None: launched without a name
    conflicts: tuple[ForeseenConflict, ...] = ()  # as things stand. Its MR, if it has one, has the same key.

    @property
    def name(self) -> str:
        return self.id.rpartition(".")[2]

    @property
    def live(self) -> bool:
        return self.status not in ENDS

    @property
    def has_failed(self) -> bool:
        """A verdict that is not ok counts, unless it is a reviewer's: one that finds a fault has done its job."""
        return self.status == "failed" or (self.status == "settled" and self.ok is False and self.role != "reviewer")


class MergeRequest(Record, tag="mr", kw_only=True):
    """A node's finished work, offered for merging. Keyed like that node."""

    public: ClassVar[bool] = True
    key: int  # its author's, like `id`
    id: str
    status: MrStatus
    branch: str
    commit: str  # what consent is given to
    base: str
    into: int  # the key of the node whose workspace it merges into; ROOT is the user's branch
    target: str  # that branch, for people to read
    title: str
    created: float
    files: int = 0
    insertions: int = 0
    deletions: int = 0
    reviewed: bool = False
    verified: bool = False  # its grade is `proven` or `passed`
    evidence: Grade | None = None  # None: it was not graded
    evidence_sentence: str = ""
    unfinished: tuple[str, ...] = ()  # a plan's tasks that it lacks, each as "T-002 (blocked): its title"
    needs_uncommitted: bool = False  # it conflicts or fails without the uncommitted work that its author began on
    detail: str = ""  # why it is `conflict` or `failed`, or why a merge was refused
    url: str | None = None  # of its pull request, once published
    published: str = ""  # the `commit` that the pull request was last given
    pushed_as: str = ""  # the commit that was made of that, in the user's name
    stack: int = 0  # how many pull requests it is, if it has one for each task. `url` is then the last
    stack_merged: int = 0
    withheld: int = 0  # comments there by people without write access, which no agent is given
    unsent: int = 0  # comments that the user has begun or saved, and not sent

    @property
    def status_text(self) -> str:
        """Its status, for people to read."""
        return "sent back" if self.detail == SENT_BACK else self.status

    @property
    def status_label(self) -> str:
        """Where its target is not named beside it, "merged" would be read as "on the user's branch"."""
        if self.status == "merged" and self.into != ROOT:
            return f"in {self.id.split('.')[-2]}"
        return self.status_text

    @property
    def awaits_forge(self) -> bool:
        return bool(self.url) and not self.is_ahead

    @property
    def is_ahead(self) -> bool:
        """Whether it waits to be decided, with changes that its pull request lacks."""
        return bool(self.url) and self.published not in ("", self.commit) and self.status not in DECIDED


class BackgroundCommand(Record, tag="background", kw_only=True):
    """A command whose shell has exited, for as long as any process that it started is still running."""

    public: ClassVar[bool] = True
    key: str
    node: int
    command: str
    started: float
    log: str  # the file that has its output


class GraphRow(Struct, frozen=True):
    """A row of a plan's graph: its rails, and the task whose dot is on it, if any."""

    rails: str
    key: str = ""
    title: str = ""
    notes: str = ""
    revision: str = ""  # "new" or "changed", since the user last saw the plan


class Fact(Struct, frozen=True):
    label: str
    value: str = ""
    is_caution: bool = False


class TaskSpec(Struct, frozen=True):
    key: str
    title: str
    spec: str
    revision: str = ""


class PlanPreview(Struct, frozen=True):
    """All that the user needs to decide whether to dispatch a plan."""

    graph: list[GraphRow]
    facts: list[Fact]
    specs: list[TaskSpec] = []


class Question(Record, tag="question", kw_only=True):
    """Waits for the user. With no choices the answer is free text."""

    public: ClassVar[bool] = True
    key: int
    node: int
    title: str
    text: str = ""
    choices: tuple[str, ...] = ("yes", "no")
    meanings: tuple[str, ...] = ()  # of the choices, to show beside them
    default: str = "no"  # the answer when there is no terminal, or the dialog is dismissed
    can_wait: bool = False  # dismissing its dialog is no answer: it is put off
    plan: PlanPreview | None = None  # what the text says, if this is whether to dispatch one. Words change it
    shown: Shown | None = None  # the command, change or plan that it is about
    file: str | None = None  # for the user to change in their editor, before they answer "done"
    mr: int | None = None  # the merge request's key, if this is whether to merge one
