"""Snapshots around every call that may change files, and the commands that go back: undo, rewind and fork."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from legion_core.config.role import TOOLS, WRITING_TOOLS
from legion_core.protocol.commands import (
    Changes,
    FilesRestored,
    Fork,
    Forked,
    ListTurns,
    Rewind,
    Rewound,
    TurnSummary,
    Undo,
)
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import ToolCall, ToolResultMessage
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.tools import Access, Permit
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Outcome, Supervisor
from legion_core.tools.toolbox import written_path

if TYPE_CHECKING:
    from legion_core.undo.reading import Readings
    from legion_core.workspace.snapshots.records import Turn

WARM_UP_SECONDS = 1.0  # into a turn, so that it is never in the way of the first request
ALL = "--all"
SKIP = "--skip-overlaps"

TellNeighbours = Callable[[FilesRestored, set[str]], Awaitable[None]]  # the open ones, and these even if closed


class UndoFeature(Feature):
    """Also keeps an agent from replacing what it has not read, or what no snapshot holds."""

    def __init__(self, supervisor: Supervisor, tell_neighbours: TellNeighbours) -> None:
        super().__init__(supervisor)
        self._tell_neighbours = tell_neighbours
        self.commands = {
            Undo: self._undo,
            FilesRestored: self._hear_of_undo,
            ListTurns: self._list_turns,
            Changes: self._changes,
            Rewind: self._rewind,
            Fork: self._fork,
        }
        self.slashes = {
            "undo": lambda rest: self._undo(Undo(unsure_too=True) if rest == ALL else Undo(skip_overlaps=_skips(rest))),
            "redo": lambda rest: self._undo(Undo(redo=True, skip_overlaps=_skips(rest))),
            "fork": self._slash_fork,
        }
        self._accesses: dict[tuple[int, str], Access] = {}  # of commands that are about to run with more than most
        self._rewinding = asyncio.Lock()
        self._warming: asyncio.Task[None] | None = None

    @cached_property
    def _readings(self) -> "Readings":
        from legion_core.undo.reading import Readings

        return Readings(self.supervisor)

    async def _undo(self, command: Undo) -> str:
        merges = await self._merges()
        return await self._spread(await self._restore(command), merges)

    async def _merges(self) -> set[tuple["Turn", bool]]:
        snapshots = self.supervisor.snapshots
        return await snapshots.use(snapshots.project, lambda history: set(history.merges().items()))

    async def _spread(self, report: str, merges_before: set[tuple["Turn", bool]]) -> str:
        """To the other sessions. One whose merge is undone or redone must know, even if it is closed."""
        sessions = {turn.session for turn, _ in await self._merges() - merges_before} - {self.supervisor.session.key}
        await self._tell_neighbours(FilesRestored(report), sessions)
        return "\n".join([report, *(f"Its merge request is in session {key}." for key in sorted(sessions))])

    async def _hear_of_undo(self, command: FilesRestored) -> None:
        from legion_core.undo.rewinding import tell_checkout

        async with self._rewinding:
            text = "\n".join([command.report, *await self.supervisor.files_restored()])
        tell_checkout(self.supervisor, f"The user ran /undo, /redo or /rewind in another session. {text}")

    async def _restore(self, command: Undo) -> str:
        from legion_core.undo.commands import carry_out
        from legion_core.undo.rewinding import redo, tell_checkout

        snapshots = self.supervisor.snapshots
        async with self._rewinding:
            if command.redo and (text := await redo(self.supervisor, command)):
                return text
            text = await snapshots.use(snapshots.project, lambda history: carry_out(history, command))
            text = "\n".join([text, *await self.supervisor.files_restored()])
        word = "redo" if command.redo else "undo"
        tell_checkout(self.supervisor, f"The user ran /{word}. {text}")
        return text

    async def _list_turns(self, command: ListTurns) -> list[TurnSummary]:
        from legion_core.undo.turns import summaries

        return await summaries(self.supervisor, self.tree.find(command.name))

    async def _changes(self, command: Changes) -> str:
        from legion_core.undo.turns import patch

        return await patch(self.supervisor, self.tree.find(command.name), command.turn)

    async def _rewind(self, command: Rewind) -> Rewound:
        from legion_core.undo.rewinding import rewind

        node = self.tree.find(command.name)
        merges = await self._merges()
        async with self._rewinding:
            rewound = await rewind(self.supervisor, node, command)
        if command.conversation:
            self._readings.forget(node)
        if command.files and self._is_in_checkout(node):
            rewound.report = await self._spread(rewound.report, merges)
        return rewound

    async def _fork(self, command: Fork) -> Forked:
        from legion_core.undo.forking import fork

        return await fork(self.supervisor, command.position)

    async def _slash_fork(self, rest: str) -> str:
        if rest:
            raise Refusal("INVALID_PARAMS", "/fork takes nothing. To fork from an earlier turn, choose it in /rewind.")
        forked = await self._fork(Fork())
        return f"Forked. `legion -r {forked.session}` goes on in the new session."

    # Hooks

    async def prepare(self, node: Node) -> None:
        if node.key == ROOT and (self._warming is None or self._warming.done()):
            self._warming = self.supervisor.spawn(self._warm_up())

    async def _warm_up(self) -> None:
        """While the model thinks. It also finds what no watcher is told of, such as a write from another machine."""
        await asyncio.sleep(WARM_UP_SECONDS)
        if self.tree.root.status == "running":
            snapshots = self.supervisor.snapshots
            scan = snapshots.use(snapshots.project, lambda history: history.snapshot(everything=True))
            await asyncio.gather(scan, self.supervisor.shells.learn_secrets())
            await snapshots.prune_if_due()

    async def before_call(self, node: Node, permit: Permit) -> None:
        if permit.call.name == "bash" and permit.access in ("git", "outside"):
            self._accesses[node.key, permit.call.id] = permit.access

    def around_call(self, node: Node, call: ToolCall) -> AbstractAsyncContextManager[None] | None:
        assignment = self.tree.assignments[node.key]
        if assignment.read_only:
            return None
        if call.name in WRITING_TOOLS:
            return self._around_write(node, call)
        if call.name == "read" and "write" in assignment.tools and self._is_in_checkout(node):
            return self._readings.around_read(node, call)
        if TOOLS.get(call.name) in ("reads", "extra"):
            return None
        if call.name != "bash" or not self.supervisor.shells.confines:  # as for the tool of an extension of Pi's
            return self.supervisor.snapshots.keeping(node)
        access = self._accesses.pop((node.key, call.id), "confined")
        return self._around_git(node) if access == "git" else self.supervisor.snapshots.keeping(node, access=access)

    @asynccontextmanager
    async def _around_git(self, node: Node) -> AsyncIterator[None]:
        from legion_core.undo.commits import without_secrets

        async with self.supervisor.snapshots.keeping(node, access="git"), without_secrets(self.supervisor):
            yield

    def _is_in_checkout(self, node: Node) -> bool:
        return self.tree.assignments[node.key].workspace == self.supervisor.session.project

    @asynccontextmanager
    async def _around_write(self, node: Node, call: ToolCall) -> AsyncIterator[None]:
        snapshots = self.supervisor.snapshots
        top = snapshots.top_of(node)
        path = written_path(call, node.cwd, self.supervisor.session.project, str(top))
        if node.spawn_mode == "cluster":  # its path is another machine's
            async with snapshots.keeping(node):
                yield
        elif path is None or not path.is_relative_to(top):
            yield
        elif top != snapshots.project:
            async with snapshots.keeping(node, path):
                yield
        else:
            await self._ask_if_unkept(node, path)
            async with self._readings.around_write(node, call, path):
                yield

    async def _ask_if_unkept(self, node: Node, path: Path) -> None:
        if not path.is_file():
            return
        snapshots = self.supervisor.snapshots
        session = self.supervisor.session.key
        asked = time.monotonic()
        unkept = await snapshots.use(snapshots.project, lambda history: history.unkept(session, asked))
        large = next((other for other in unkept if path.is_relative_to(other)), None)
        if large is None:
            return
        title = f"Let {node.id} change {path.relative_to(snapshots.project)}?"
        name = large.relative_to(snapshots.project)
        text = f"{name} is too large to keep, or another user's, so this could not be undone."
        self.supervisor.block(node)
        answer = await self.supervisor.questions.ask(node.key, title, text)
        await self.supervisor.hold(node)
        if answer != "yes":
            raise Refusal("FORBIDDEN", f"{text} The user has not allowed it.")

    def answered(self, node: Node, result: ToolResultMessage) -> None:
        if "_readings" in self.__dict__:
            self._readings.answered(node, result)

    def ended(self, node: Node, outcome: Outcome) -> Outcome:
        if self.tree.assignments[node.key].worktree and "snapshots" in vars(self.supervisor):
            self.supervisor.snapshots.rest(self.supervisor.snapshots.top_of(node))
        return outcome

    async def close(self) -> None:
        if self._warming:
            self._warming.cancel()
        if "snapshots" in vars(self.supervisor):
            await self.supervisor.snapshots.close()


def _skips(rest: str) -> bool:
    if rest not in ("", SKIP):
        raise Refusal("INVALID_PARAMS", f"It takes {SKIP}, or for /undo {ALL}. To go further, give it again.")
    return rest == SKIP
