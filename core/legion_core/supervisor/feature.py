"""How the layers above build on the tree. The engine wires each Feature into the supervisor.

Rules for all hooks and tools:

- Everything saved between two awaits is one transaction. Await `ledger.flush()` before an effect on the outside world
  that must not be forgotten.
- A node's task can be cancelled at any await (stop, pause, Esc) and the engine can die there. `prepare`, `conclude`
  and a tree tool are then called again on resume, so they must pick up where they left off.
- Before waiting for anything that another node must bring about (a child, or a lock whose holder may need a child),
  call `supervisor.block(node)`. It gives up the node's slot, which is taken again before its next step.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from legion_core.config.load import Config
from legion_core.config.role import Role
from legion_core.protocol.commands import Command
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import ToolCall, ToolResultMessage
from legion_core.protocol.records import Node, SpawnMode
from legion_core.protocol.slash import Slash
from legion_core.protocol.tools import A, Permit, Reach, ToolResult, ToolSpec, parse_arguments, schema_of
from legion_core.supervisor.arguments import refuse_unknown
from legion_core.supervisor.supervisor import Launch, Outcome, Supervisor


class Draft(Struct, kw_only=True):
    """A node about to be inserted, which `check_launch` may amend. Its model, tools and prompt are worked out after."""

    key: int
    id: str
    parent: Node | None  # None for the root
    launch: Launch
    depth: int
    cap: int  # the greatest depth in its subtree
    cwd: str  # its parent's, like `workspace`, until a feature gives it a worktree
    workspace: str
    worktree: bool  # whether it gets a worktree of its own
    read_only: bool
    spawn_mode: SpawnMode | None
    named_cwd: str | None = None  # what its prompt names, if its tools work on another machine
    briefing: list[str] = field(default_factory=list)  # follows the task in its first message
    instructions: list[str] = field(default_factory=list)  # added to its system prompt
    notes: list[str] = field(default_factory=list)  # for the launch result
    extra: dict[str, Any] = field(default_factory=dict)  # for a feature to pass from `check_launch` to `launched`
    shared: dict[str, Any] = field(default_factory=dict)  # one for all the drafts of a call, for what is found once

    @property
    def role(self) -> Role:
        return self.launch.role

    @property
    def launches(self) -> bool:
        return self.role.nests and self.depth < self.cap


class Call(Struct):
    node: Node
    id: str
    memo: Any  # what `remember` was given before a crash or a pause, or None
    remember: Callable[[Any], None]  # save plain JSON data in the transaction of an effect, so that it is not repeated
    show: Callable[[str, dict[str, Any] | None], None]  # progress, for screens


class TreeTool(Struct):
    """A tool that the engine runs. Its result is recorded in the transaction in which `run` returns or refuses."""

    spec: ToolSpec
    run: Callable[[Call, dict[str, Any]], Awaitable[ToolResult]]
    parallel: Callable[[ToolCall], bool] = lambda call: False  # whether it runs beside neighbours that also say so
    interrupted: str = "Interrupted. Anything that it had launched goes on."  # its result, after Esc or a stop
    reach: Reach = "session"


def tree_tool(name: str, about: str, shape: type[A], run: Callable[[Call, A], Awaitable[ToolResult]]) -> TreeTool:
    """A TreeTool whose arguments are checked against `shape` first."""
    spec = ToolSpec(name, about, schema_of(shape))

    def checked(call: Call, arguments: dict[str, Any]) -> Awaitable[ToolResult]:
        if call.memo is None:
            refuse_unknown(arguments, spec.parameters, name)
        return run(call, parse_arguments(shape, arguments))

    return TreeTool(spec, checked)


class Feature:
    """Every hook does nothing until it is overridden. A hook says no by raising Refusal."""

    part: "Feature | None" = None  # the rest of it, once that is loaded. Each of its hooks is called after this one's.

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self.tree = supervisor.tree
        self.ledger = supervisor.ledger
        self.session = supervisor.session
        self.options = supervisor.options
        self.tools: dict[str, TreeTool] = {}
        self.commands: dict[type[Command[Any]], Callable[[Any], Awaitable[Any]]] = {}
        self.slashes: dict[str, Callable[[str], Awaitable[str]]] = {}  # given the rest of the line; returns text

    @property
    def config(self) -> Config:
        """As it is now: a reload replaces it."""
        return self.supervisor.config

    async def restore(self) -> None:
        """Once, when the engine opens, before any node goes on."""

    def reconfigured(self) -> None:
        """After `supervisor.reload`."""

    async def slash(self, name: str, rest: str, piped: str) -> str:
        """Runs one of `slashes`. Piped text is never an argument: a command that takes a request overrides this."""
        if piped:
            self.supervisor.warn(f"/{name} takes no text here, so what was piped in is ignored.")
        return await self.slashes[name](rest)

    async def hear(self, text: str) -> str:
        """A message from the user, on its way to the root. Return what the root should get; nothing, if empty."""
        return text

    def failures(self) -> list[str]:
        """What stands failed, and so makes `-p` exit 1."""
        return []

    async def advise(self, refusal: Refusal) -> str:
        """What to add to the error of a launch that failed."""
        return ""

    def more_slashes(self) -> list[Slash]:
        """Commands of this project that are not in the registry."""
        return []

    async def check_launch(self, draft: Draft) -> None:
        """Before a child is inserted. Another in the same call may yet be refused, so save nothing."""

    def offer(self, draft: Draft) -> list[str]:
        """The names of this feature's tools that the node gets. Also asked for the root, whose draft it may amend."""
        return []

    def launched(self, node: Node, draft: Draft) -> None:
        """In the transaction that inserts a child."""

    def check_continue(self, node: Node, by: Node | None) -> None:
        """Before an ended child is given more work. `by` is None if that comes from the user or from Legion."""

    def continued(self, node: Node) -> None:
        """In the transaction that gives it more work."""

    def verify_replaced(self, node: Node) -> None:
        """Its parent has given it other commands, with more work."""

    async def prepare(self, node: Node) -> None:
        """Before each run of a node, the root too, also after a resume. A refusal fails the node."""

    async def before_call(self, node: Node, permit: Permit) -> None:
        """Before any tool's call."""

    def check_write(self, node: Node, path: Path) -> None:
        """Before `write` or `edit`."""

    def around_call(self, node: Node, call: ToolCall) -> AbstractAsyncContextManager[None] | None:
        """What to enter for a file or shell call, once that is permitted."""
        return None

    async def after_call(self, node: Node, permit: Permit, result: ToolResult) -> None:
        """It may amend the result. Save nothing, and await nothing needlessly: a tree tool's transaction is open."""

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        """In the transaction that records a tool's result."""

    async def files_restored(self) -> list[str]:
        """After an undo, a redo or a rewind. Returns what else has changed with them, for the user and the root."""
        return []

    async def turn_ended(self, node: Node) -> None:
        """Its model has answered without a call. An urgent letter puts it back to work."""

    async def conclude(self, node: Node, outcome: Outcome) -> Outcome | str:
        """A child has had its last word. Return how it ends, or a reminder that sends it back to work."""
        return outcome

    def ended(self, node: Node, outcome: Outcome) -> Outcome:
        """In the transaction that ends a child, as `node.status` says. Returns what its parent is told."""
        return outcome

    def stopped(self, node: Node) -> None:
        """A child that had ended already was told to stop, which withdraws its failure."""

    async def close(self) -> None:
        """The engine is exiting, and the tree is paused."""


class Features(list[Feature]):
    """An engine's features, in the order in which their hooks are called."""

    def __iter__(self) -> Iterator[Feature]:
        for feature in super().__iter__():
            yield feature
            while feature.part:
                feature = feature.part
                yield feature

    def tool(self, name: str) -> TreeTool | None:
        return next((feature.tools[name] for feature in self if name in feature.tools), None)
