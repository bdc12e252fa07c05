"""Worktrees, squads and merge requests, as the supervisor sees them. The rest loads when a first worktree is wanted."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import LEAD, Node, SpawnMode
from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.supervisor.feature import Call, Draft, Feature, tree_tool
from legion_core.supervisor.supervisor import Outcome, Supervisor
from legion_core.system.process import run_shell

if TYPE_CHECKING:
    from legion_core.evidence.running import Report
    from legion_core.merging.verification import Remote
    from legion_core.squads.pipeline import Pipeline

PHASE = (
    "Move your squad to another phase. `implementing` freezes the contract. `done` runs the checks and a review, and "
    "needs no live child or open MR. A move back counts as rework."
)


class Move(Arguments):
    to: Literal["planning", "implementing", "reviewing", "verifying", "done", "failed"]
    note: Annotated[str, Meta(description="Why; needed for failed")] = ""
    evidence: Annotated[str | list[str], Meta(description="Optional; added to the note")] = ""


class Squads(Feature):
    """Loads the `Pipeline`, which is its part, and checks the work that has no worktree."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self.remote: dict[SpawnMode, Callable[[], Remote]] = {}  # the backends whose work is checked elsewhere
        self.tools = {"legion_phase": tree_tool("legion_phase", PHASE, Move, self._move)}

    @cached_property
    def pipeline(self) -> "Pipeline":
        from legion_core.squads.pipeline import Pipeline

        pipeline = self.part = Pipeline(self.supervisor, self.remote)
        return pipeline

    # For the engine

    async def merge_open(self) -> list[str]:
        """With `--merge`, merges what is still open for the user's branch. A line for each."""
        return await self.pipeline.merge_open() if self.part and self.supervisor.options.merge else []

    async def tidy(self) -> list[str]:
        """Removes the worktrees and branches that provably hold nothing unmerged. A line for each."""
        return await self.pipeline.tidy() if self.part else []

    # Hooks

    async def restore(self) -> None:
        if self.ledger.holds("job"):
            _ = self.pipeline
            with suppress(Refusal):  # an undo in another session; whoever needs what failed will report it
                await self.files_restored()

    async def files_restored(self) -> list[str]:
        return await self.pipeline.merging.targets.follow_undo() if self.part else []

    async def check_launch(self, draft: Draft) -> None:
        if draft.worktree and not self.part:
            with suppress(OSError):  # whoever needs it will meet the same fault, and report it
                self.supervisor.shells.forker.warm_up()  # beside the pipeline's own loading
        if draft.worktree or draft.role.name == LEAD:
            _ = self.pipeline

    def offer(self, draft: Draft) -> list[str]:
        leads = draft.role.name == LEAD and draft.parent is not None
        return ["legion_phase"] if leads and not draft.launch.bare else []

    async def conclude(self, node: Node, outcome: Outcome) -> Outcome | str:
        assignment = self.tree.assignments[node.key]
        if self.part and (reminder := self.pipeline.reminder(node, outcome)):
            return reminder
        if assignment.verify and (assignment.read_only or not assignment.worktree):
            from legion_core.evidence.running import failing

            if fault := (await self._verify_in_place(node)).fault:
                outcome = failing(outcome, "Verification failed.", fault)
        return outcome

    async def _verify_in_place(self, node: Node) -> "Report":
        """A child's launch commands, where it worked and with its own rights."""
        from legion_core.evidence.running import run_in_order

        if remote := self.remote.get(node.spawn_mode):
            return await remote().verify_in_place(node)
        supervisor = self.supervisor
        commands = self.tree.assignments[node.key].verify
        if supervisor.shells.confines or supervisor.shells.has_workspace(node):
            workspace = await supervisor.workspaces.of(node)
            async with self.pipeline.jobs.checker.shell(workspace, Path(node.cwd)) as execute:
                return await run_in_order(execute, commands)
        seconds = supervisor.config.settings.subagents.legion.verify_command_timeout_ms / 1000
        shell = supervisor.shells.shell(f"verify-{node.key}", node.cwd)
        supervisor.owner.start_warden()
        try:
            return await run_in_order(lambda command: run_shell(command, shell, seconds), commands)
        finally:
            await supervisor.owner.sweep(f"verify-{node.key}")

    # Tools

    async def _move(self, call: Call, given: Move) -> ToolResult:
        evidence = [given.evidence] if isinstance(given.evidence, str) else given.evidence
        return answer(await self.pipeline.leading.move(call, given.to, " ".join([given.note, *evidence]).strip()))
