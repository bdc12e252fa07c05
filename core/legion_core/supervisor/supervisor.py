"""What a feature may ask of the tree. `lifecycle.py` carries it out."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from legion_core.config.load import load_config
from legion_core.config.role import Role
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Attached, Envelope, Message, ToolCall
from legion_core.protocol.records import ROOT, Node, PauseReason
from legion_core.protocol.tools import Access, Reach, ToolResult
from legion_core.supervisor.budget import Budget
from legion_core.supervisor.records import Kind, Letter, Urgency
from legion_core.supervisor.services import Services
from legion_core.supervisor.shells import Shells

if TYPE_CHECKING:
    from legion_core.supervisor.snapshots import Snapshots
    from legion_core.supervisor.workspaces import Workspaces

NO_MODEL = """No model is configured. There are four ways to get one:
  a key           export ANTHROPIC_API_KEY=... (or OPENAI_API_KEY, GEMINI_API_KEY, OPENROUTER_API_KEY, ...)
  a local server  legion --model ollama/MODEL, or run `legion` and give its address in the set-up dialog
  another agent   legion --agent codex (or claude, gemini, opencode), if you have signed in to it
  the demo        legion demo, which needs no model at all"""


class Launch(Struct, kw_only=True):
    """A request for one child."""

    role: Role
    task: str
    name: str | None = None
    model: str | None = None
    worktree: bool | None = None
    verify: tuple[str, ...] = ()
    review: bool = False  # Legion has its work reviewed, and sends failures and findings back to it
    attempts: int | tuple[str, ...] = 0  # a race between so many authors, or between these roles or models
    # For children that Legion itself needs:
    title: str = ""  # shown in place of the start of its task
    exempt: bool = False  # from the depth cap and maxChildrenPerNode
    silent: bool = False  # the feature takes the result, with `supervisor.outcome`; the parent is sent no notice
    teammate: bool = True  # whether a `name` makes it one
    bare: bool = False  # no tree tools, and no instructions about mail or verdicts
    driver: str | None = None  # a key of `Lifecycle.backends`, for a node that has no model
    max_children: int | None = None  # in place of maxChildrenPerNode
    history: list[Message] = field(default_factory=list)  # a conversation to start from


class Outcome(Struct, frozen=True):
    """How a run ended: its verdict, and the result that the parent is given."""

    ok: bool | None
    reason: str
    text: str
    addendum: str = ""  # what Legion found. It follows the text, and is never cut from a notice.


class Supervisor(Services, ABC):
    """The session's services, and the requests by which others start, steer and end nodes."""

    @cached_property
    def budget(self) -> Budget:
        return Budget(self, self.suspend, self.resume)

    @cached_property
    def shells(self) -> Shells:
        return Shells(self)

    @cached_property
    def workspaces(self) -> "Workspaces":
        from legion_core.supervisor.workspaces import Workspaces  # slow to import, and the root needs none

        return Workspaces(self, self.shells)

    @cached_property
    def snapshots(self) -> "Snapshots":
        from legion_core.supervisor.snapshots import Snapshots

        return Snapshots(self, self.shells)

    def _reload_services(self) -> None:
        config = load_config(Path(self.options.cwd), approve=self.options.approve, team=self.options.team)
        earlier = self.config.secrets
        config.secrets.mask_too(earlier.only_masked - config.secret_values)
        config.secret_values.update(earlier.values)
        self.config = config
        self.shells.reconfigured()
        if "workspaces" in vars(self):
            self.workspaces.reconfigured()
        self.gateway.retry = config.settings.retry
        self.gateway.credentials = config.models.credentials
        self.gateway.forget_limits()

    async def _close_services(self) -> None:
        if "workspaces" in vars(self):
            await self.workspaces.close()
        await self.shells.close()
        await asyncio.gather(self.gateway.aclose(), self.owner.close())

    # Starting

    @abstractmethod
    async def launch(self, parent: Node, launches: list[Launch]) -> list[tuple[Node, list[str]]]:
        """Each new node, with notes for whoever asked. It returns in the transaction that inserts them."""

    @abstractmethod
    async def advised(self, refusal: Refusal) -> Refusal:
        """The error of a launch, with the features' advice added."""

    @abstractmethod
    def check_continue(self, node: Node, by: Node | None = None) -> None:
        """Raises Refusal if this ended child cannot be given more work."""

    @abstractmethod
    def wake(self, node: Node) -> None:
        """Start the idle root, or a paused child that Legion itself needs."""

    # Telling

    def send(
        self,
        to: Node,
        kind: Kind,
        text: str,
        urgency: Urgency = "urgent",
        sender: Node | None = None,
        attached: Attached = (),
        envelope: Envelope | None = None,
    ) -> None:
        """Put a letter in an inbox. It wakes an idle root if it is urgent; an ended child wakes only by `assign`."""
        text = self.masked(envelope.heading + text + envelope.footer if envelope else text)
        origin = sender.key if sender else None
        letter = Letter(
            to=to.key, kind=kind, text=text, urgency=urgency, sender=origin, attached=attached, envelope=envelope
        )
        self.inboxes.put(letter)
        if to.key == ROOT and (kind == "user" or (urgency == "urgent" and to.status == "settled")):
            self.wake(to)

    @abstractmethod
    def tell_root(self, text: str, attached: Attached = (), *, follow_up: bool = False) -> None:
        """A message from the user. It also lets a paused tree go on."""

    @abstractmethod
    def assign(
        self,
        node: Node,
        text: str,
        sender: Node | None = None,
        kind: Kind = "steer",
        attached: Attached = (),
        envelope: Envelope | None = None,
    ) -> None:
        """Steer a live child, or give an ended one more work, through the same gates as a launch."""

    @abstractmethod
    def replace_verify(self, node: Node, commands: tuple[str, ...]) -> None:
        """Its parent gives it other verify commands."""

    @abstractmethod
    async def run_unasked(self, node: Node, call: ToolCall, access: Access) -> ToolResult:
        """A file or shell call of Legion's own, where the node's would run. Its model is not told."""

    @abstractmethod
    def rewind(self, node: Node, length: int) -> int:
        """Cut the conversation of the root, or of an ended child, to that many messages. Returns the rest's key."""

    @abstractmethod
    async def files_restored(self) -> list[str]:
        """Tell the features of an undo or a redo. Returns what else has changed with it."""

    # Waiting

    @abstractmethod
    def block(self, node: Node) -> None:
        """The node waits on another, or on the user, so it holds no slot."""

    @abstractmethod
    async def hold(self, node: Node) -> None:
        """Return once a node that was blocked has a slot again."""

    @abstractmethod
    async def take_turns(self) -> None:
        """One commit can wake a thousand agents. They go on a few at a time, with clients served in between."""

    async def outcome(self, child: Node) -> Outcome:
        """Wait for a silent child to end. Block whoever waits first."""
        await self.tree.until(lambda: not child.live, child.key)
        return Outcome(child.ok, child.reason, self.tree.assignments[child.key].result)

    # Ending

    @abstractmethod
    def retire(self, node: Node, why: str) -> None:
        """End a live child and its subtree. Their processes go in the background."""

    @abstractmethod
    async def stop(self, nodes: list[Node], why: str, *, force: bool = False) -> None:
        """Retire these children and their subtrees, and return once their processes are gone."""

    @abstractmethod
    async def closed(self, nodes: list[Node]) -> None:
        """Return once the processes of these nodes' ended runs are gone."""

    @abstractmethod
    def interrupt(self) -> None:
        """Esc: the root gives up its turn, and its children work on."""

    # The whole tree

    def go_on(self) -> None:
        """Like a message to the root, the user's order to run something lets a paused tree go on."""
        if self.asleep and not self.options.resume:
            raise Refusal("INVALID_PARAMS", "This session is open only to be looked at. /resume lets it work.")
        if self.asleep:
            self.resume()

    @abstractmethod
    def suspend(self, reason: PauseReason) -> None:
        """Pause every live node."""

    @abstractmethod
    def resume(self) -> None:
        """Let every paused node go on."""

    @abstractmethod
    def reload(self) -> None:
        """Reread the configuration, for the root and for later launches. If it is bad, nothing changes."""

    @abstractmethod
    def refresh_root(self) -> None:
        """Work out the root's tools and prompt afresh, after a change to what a feature offers it."""

    # Looking

    @property
    @abstractmethod
    def busy(self) -> bool:
        """Whether any node is at work."""

    @abstractmethod
    def reach_of(self, call: ToolCall) -> Reach:
        """For a call that is not of a file or shell tool."""

    @abstractmethod
    def has_run(self, node: Node) -> bool:
        """Whether it has started, and has neither ended nor been paused since."""

    @abstractmethod
    def messages(self, node: Node) -> list[Message]:
        """What its model sees; nothing, unless it has a run."""

    @abstractmethod
    def showing(self, node: Node, doing: str) -> AbstractContextManager[None]:
        """Meanwhile, screens say that this is what it does."""

    @abstractmethod
    def report(self, node: Node) -> str:
        """Its state in a few lines, for a model or the user."""
