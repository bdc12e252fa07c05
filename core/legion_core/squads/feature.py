"""Worktrees, squads and merge requests, as the supervisor sees them. The rest loads when a first worktree is wanted."""

from collections.abc import Awaitable, Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from legion_core.protocol.commands import ApplyMr, Diff, MergeMr, PublishMr, RejectMr, Review, ShowMr
from legion_core.protocol.describe import review_text
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node
from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.supervisor.feature import Call, Draft, Feature, Outcome, tree_tool
from legion_core.system.process import run_shell

if TYPE_CHECKING:
    from legion_core.squads.pipeline import Pipeline
    from legion_core.squads.running import Report
    from legion_core.supervisor.supervisor import Supervisor

LEAD = "centurion"
PATCH_FOR_MODELS = 40_000  # characters

PHASE = (
    "Move your squad to another phase. implementing freezes the contract; reviewing needs no live child and no open "
    "MR; verifying needs a reviewer's ok, runs the verify commands, and leads to done. A move back counts as rework."
)
MR = (
    "Your children's merge requests. merge verifies and lands one, mediating conflicts, and retries one that failed; "
    "the user's branch takes it only if they have consented. reject with a `message` sends the work back to its author."
)


class Move(Arguments):
    to: Literal["planning", "implementing", "reviewing", "verifying", "done", "failed"]
    note: Annotated[str, Meta(description="Why; needed for failed")] = ""
    evidence: Annotated[str | list[str], Meta(description="Optional; added to the note")] = ""


class Handle(Arguments):
    action: Literal["list", "show", "merge", "reject"]
    name: Annotated[str, Meta(description="The child")] | None = None
    message: str = ""


class Squads(Feature):
    def __init__(self, supervisor: "Supervisor") -> None:
        super().__init__(supervisor)
        self.in_place: dict[int, Callable[[], Awaitable[Report]]] = {}  # verifies a node that works on another machine
        self.tools = {
            "legion_phase": tree_tool("legion_phase", PHASE, Move)(self._move),
            "legion_mr": tree_tool("legion_mr", MR, Handle)(self._handle),
        }
        self.commands = {
            Diff: self._diff,
            ShowMr: self._show,
            MergeMr: self._merge,
            ApplyMr: self._apply,
            RejectMr: self._reject,
            PublishMr: self._publish,
        }
        self.slashes = {"mr": self._slash_mr, "diff": self._slash_diff}

    @cached_property
    def pipeline(self) -> "Pipeline":
        from legion_core.squads.pipeline import Pipeline

        return Pipeline(self.supervisor)

    @property
    def _in_use(self) -> bool:
        return "pipeline" in self.__dict__

    # For the engine

    async def merge_open(self) -> list[str]:
        """With `--merge`, merges what is still open for the user's branch. A line for each."""
        return await self.pipeline.merge_open() if self._in_use and self.supervisor.options.merge else []

    def failures(self) -> list[str]:
        """The root's own squads and MRs that stand failed."""
        return self.pipeline.failures() if self._in_use else []

    async def tidy(self) -> list[str]:
        """Removes the worktrees and branches that provably hold nothing unmerged. A line for each."""
        return await self.pipeline.tidy() if self._in_use else []

    # Hooks

    async def restore(self) -> None:
        if self.ledger.holds("job"):
            await self.pipeline.restore()

    async def check_launch(self, draft: Draft) -> None:
        if self._in_use or draft.worktree or draft.role.name == LEAD:
            await self.pipeline.launching.check(draft)

    def offer(self, draft: Draft) -> list[str]:
        leads = draft.role.name == LEAD and draft.parent is not None
        return [] if draft.launch.bare else ["legion_phase"] * leads + ["legion_mr"] * draft.launches

    def launched(self, node: Node, draft: Draft) -> None:
        if self._in_use:
            self.pipeline.launching.launched(node, draft)

    def check_continue(self, node: Node) -> None:
        if self._in_use:
            self.pipeline.check_continue(node)

    def continued(self, node: Node) -> None:
        if self._in_use:
            self.pipeline.continued(node)

    async def prepare(self, node: Node) -> None:
        if self._in_use:
            await self.pipeline.prepare(node)

    def check_write(self, node: Node, path: Path) -> None:
        if self._in_use:
            self.pipeline.check_write(node, path)

    async def conclude(self, node: Node, outcome: Outcome) -> Outcome | str:
        brief = self.tree.briefs[node.key]
        if self._in_use and (reminder := self.pipeline.reviews.reminder(node, outcome)):
            return reminder
        if brief.verify and (brief.read_only or not brief.worktree):
            from legion_core.squads.running import failing

            elsewhere = self.in_place.get(node.key)
            if fault := (await (elsewhere() if elsewhere else self._verify_in_place(node))).fault:
                outcome = failing(outcome, "Verification failed.", fault)
        if self._in_use and (job := self.pipeline.jobs.all.get(node.key)):
            return await self.pipeline.delivery.conclude(job, outcome)
        return outcome

    async def _verify_in_place(self, node: Node) -> "Report":
        """A child's launch commands, where it worked and with its own rights."""
        from legion_core.squads.running import run_in_order

        supervisor, commands = self.supervisor, self.tree.briefs[node.key].verify
        if supervisor.shells.has_workspace(node):
            workspace = await supervisor.shells.workspaces.of(node)
            async with self.pipeline.jobs.checker.shell(workspace, Path(node.cwd)) as execute:
                return await run_in_order(execute, commands)
        seconds = supervisor.config.settings.subagents.legion.verify_command_timeout_ms / 1000
        shell = supervisor.shells.shell(f"verify-{node.key}", node.cwd)
        supervisor.owner.start_warden()
        try:
            return await run_in_order(lambda command: run_shell(command, shell, seconds), commands)
        finally:
            await supervisor.owner.sweep(f"verify-{node.key}")

    def ended(self, node: Node, outcome: Outcome) -> Outcome:
        return self.pipeline.ended(node, outcome) if self._in_use else outcome

    def stopped(self, node: Node) -> None:
        if self._in_use:
            self.pipeline.stopped(node)

    async def close(self) -> None:
        if self._in_use:
            await self.pipeline.jobs.close()

    # Tools

    async def _move(self, call: Call, given: Move) -> ToolResult:
        evidence = [given.evidence] if isinstance(given.evidence, str) else given.evidence
        return answer(await self.pipeline.leading.move(call, given.to, " ".join([given.note, *evidence]).strip()))

    async def _handle(self, call: Call, given: Handle) -> ToolResult:
        from legion_core.squads.merging import Order
        from legion_core.squads.requests import listing

        requests = self.pipeline.requests
        if given.action == "list":
            return answer(listing(requests.of(call.node)))
        if given.action == "reject":
            return answer(requests.reject(given.name, given.message, call.node))
        job = requests.find(given.name, call.node) if call.memo is None else self.pipeline.jobs.all[call.memo]
        if given.action == "show":
            review = await requests.show(job)
            if len(review.patch) > PATCH_FOR_MODELS:
                whole = f"git diff {review.mr.base[:12]} {review.mr.commit[:12]}"
                review.patch = f"{review.patch[:PATCH_FOR_MODELS]}\n[cut here: `{whole}` has all of it]"
            return answer(review_text(review))
        call.remember(job.key)
        self.supervisor.block(call.node)
        return answer(await self.pipeline.merging.merge(job, Order()), nodes=[job.key])

    # Commands

    async def _diff(self, command: Diff) -> str:
        return await self.pipeline.requests.diff(self.tree.find(command.name))

    async def _show(self, command: ShowMr) -> Review:
        return await self.pipeline.requests.show_user(command.name)

    async def _merge(self, command: MergeMr) -> str:
        from legion_core.squads.merging import Order

        requests = self.pipeline.requests
        job, commit = requests.agreed(command.name, command.commit)
        return await requests.merge_for_user(job, Order(consent=commit, ssh_auth_sock=command.ssh_auth_sock))

    async def _apply(self, command: ApplyMr) -> str:
        job, _ = self.pipeline.requests.agreed(command.name, command.commit)
        return await self.pipeline.requests.apply_for_user(job)

    async def _reject(self, command: RejectMr) -> str:
        return self.pipeline.requests.reject(command.name, command.message)

    async def _publish(self, command: PublishMr) -> str:
        from legion_core.squads.publishing import publish

        job, _ = self.pipeline.requests.agreed(command.name, command.commit)
        return await publish(self.pipeline.jobs, self.pipeline.merging, job, command.ssh_auth_sock)

    async def _slash_mr(self, name: str) -> str:
        from legion_core.squads.requests import listing

        return review_text(await self._show(ShowMr(name))) if name else listing(self.pipeline.requests.of(None))

    async def _slash_diff(self, name: str) -> str:
        if not name:
            raise Refusal("INVALID_PARAMS", "Name an agent: /diff NAME.")
        return await self._diff(Diff(name)) or "It has changed nothing."
