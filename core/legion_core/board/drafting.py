"""A plan before dispatch: decompose, check, checkpoint."""

import asyncio
import os
from functools import partial
from itertools import chain, count
from pathlib import Path

import msgspec
from msgspec.structs import replace

from legion_core.agent.prompt import join
from legion_core.board import revising
from legion_core.board.entry import check_plan, invalid
from legion_core.board.preview import checkpoint, preview_text
from legion_core.board.reading import Outline, read_file, read_plan
from legion_core.board.settings import PlanSettings
from legion_core.board.tasks import Tasks
from legion_core.config.files import why, write_atomically
from legion_core.protocol.board import StartPlan
from legion_core.protocol.describe_task import commands_text
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.events import Notice, PlanNote
from legion_core.protocol.records import Record
from legion_core.supervisor.supervisor import Launch, Supervisor

FILE = ".legion/tasks.json"
REDRAFTS = 2

DECOMPOSE = """\
Break the goal above into tasks. Each goes to an agent in a git worktree of its own, which has that task's spec and \
the merged work of its deps. A task should take under 30 minutes and touch fewer than 5 files. Answer with one JSON \
list, and no verdict:

[{"id": "T-001", "title": "One imperative line", "spec": "One to three paragraphs that stand alone", "deps": [], \
"estimated_minutes": 10, "files_touched": ["src/a.py"], "verify": ["a shell command that passes once it is done"]}]

`deps` holds the ids of the tasks that must be merged first. Leave `verify` empty if you know no such command. \
Commands run at the top of the repository, and files are named from there."""

REVISE = """\
The tasks are now:
{tasks}

The user wants this changed:
{words}

Give the whole list again. Keep all else as it is, ids included."""


class Plan(Record, tag="plan", kw_only=True):
    """A plan's private record. Keyed like its node."""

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


class Approver:
    """Where a plan meets the user: in the app, or on the terminal of `legion plan`."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    @property
    def attended(self) -> bool:
        return self._supervisor.options.interactive or self._supervisor.options.answers == "plans"

    @property
    def command(self) -> str:
        return "/plan" if self._supervisor.options.interactive else "legion plan"

    def show(self, words: str) -> None:
        self._supervisor.ledger.emit(PlanNote(words) if self._supervisor.options.for_plan else Notice(words))

    def report(self, tasks: str, fault: str) -> None:
        """With no screen, the fault is printed as the run ends. `legion plan` prints the tasks then too."""
        if self._supervisor.options.for_plan:
            return
        if words := "\n".join(filter(None, [tasks, fault if self.attended else ""])):
            self.show(words)


class TaskFile:
    """Reads, checks and saves a plan's tasks. A large plan takes a while, so that is done off the event loop."""

    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self.path = Path(os.path.realpath(tasks.session.project), FILE)

    async def check(self, outline: Outline) -> list[str]:
        """Refuses a plan that cannot run. Returns warnings."""
        for entry in {entry.agent: entry for entry in reversed(outline.entries)}.values():
            try:
                self._tasks.role_for(entry)
            except Refusal as refusal:
                raise invalid(f"{entry.id}: {refusal.message}") from None
        return [*outline.warnings, *await asyncio.to_thread(check_plan, outline.entries)]

    async def load(self, path: Path) -> Outline:
        outline = await asyncio.to_thread(read_file, path, tuple(self._tasks.config.secret_values))
        try:
            await self.check(outline)
        except Refusal as refusal:
            raise BadSetup(f"{path}: {refusal.message}") from None
        return outline

    def save(self, outline: Outline) -> None:
        if Path(os.path.realpath(self.path)) != self.path:  # a repository's link must not choose what is overwritten
            raise BadSetup(f"{self.path} leads somewhere else, through a link. Remove the link.")
        try:
            if not self.path.parent.exists():  # one that is there may be the project's own
                write_atomically(self.path.with_name(".gitignore"), b"*\n")
            write_atomically(self.path, msgspec.json.format(msgspec.json.encode(outline.entries)) + b"\n")
        except OSError as error:
            raise BadSetup(f"Cannot write {self.path}: {why(error)}.") from None

    async def reread(self, plan: Plan, *, unseen: bool = False) -> None:
        """Takes up the user's edits to the saved tasks. `unseen`: no checkpoint will follow."""
        if plan.outline is None:
            return
        if not self.path.exists():
            self.save(plan.outline)
            return
        edited = await self.load(self.path)
        if unseen and not _words(edited) & _words(plan.outline):
            cure = "To run those, give it as the plan's file. To go on with this plan's own, delete it."
            raise BadSetup(f"{self.path} has none of this plan's tasks; a later plan may have replaced it. {cure}")
        if not plan.dispatched and edited.entries != plan.outline.entries:
            plan.outline = replace(edited, title=plan.outline.title, context=edited.context or plan.outline.context)
            self._tasks.ledger.save(plan)


def _words(outline: Outline) -> set[str]:
    return {words for entry in outline.entries for words in (entry.title, entry.spec)}


class Drafting:
    """Takes a plan from its goal or file to tasks that the user has confirmed."""

    def __init__(self, plan: Plan, tasks: Tasks) -> None:
        self._supervisor = supervisor = tasks.supervisor
        self._plan = plan
        self._tasks = tasks
        self._approver = Approver(supervisor)
        self._node = supervisor.tree.nodes[plan.key]
        self._file = TaskFile(tasks)
        self._ask = partial(supervisor.questions.ask, plan.key, default="cancel", always=True, can_wait=True)

    async def settle(self, project_checks: tuple[str, ...]) -> None:
        """Puts the plan's tasks on the board. Raises Refusal, whose code is CANCELLED if the user said no."""
        if self._plan.outline is None:
            if self._plan.planner is None:
                await self._launch_planner()
            self._keep(await self._planners_outline())
        if not await self._confirmed(project_checks):
            way_on = f"The tasks are in {FILE}; `{self._approver.command} -c"
            if self._approver.attended:
                raise Refusal("CANCELLED", f"Cancelled. {way_on}` asks again.")
            why = "Nobody can be asked here, so nothing was started."
            raise Refusal("UNATTENDED", f"{why} {way_on} --yes` dispatches them.")
        self._post()
        await self._supervisor.ledger.flush()

    async def _launch_planner(self, change: str = "") -> None:
        plan = self._plan
        role = self._supervisor.config.roles.get("planner", any_roster=True)
        task = join(plan.goal or self._node.task, DECOMPOSE, commands_text(plan.flags.verify), change)
        launch = Launch(role=role, task=task, worktree=False, exempt=True, silent=True, bare=True)
        ((planner, _),) = await self._supervisor.launch(self._node, [launch])
        plan.planner = planner.key
        self._supervisor.ledger.save(plan)

    def _keep(self, outline: Outline) -> None:
        self._file.save(outline)
        self._plan.outline = outline
        self._supervisor.ledger.save(self._plan)

    async def _revise(self, words: str) -> None:
        """Dropping tasks needs no model. All else goes to the planner."""
        plan = self._plan
        assert plan.outline
        if dropped := revising.tasks_to_drop(words, plan.outline.entries):
            plan.changes += (self._supervisor.masked(words),)
            self._keep(replace(plan.outline, entries=revising.without(plan.outline.entries, dropped), warnings=()))
            return
        tasks = msgspec.json.encode(plan.outline.entries).decode()
        change = REVISE.format(tasks=tasks, words=self._supervisor.masked(words))
        if plan.planner is None:
            await self._launch_planner(change)
        else:
            self._supervisor.assign(self._supervisor.tree.nodes[plan.planner], change, self._node)
        plan.changes += (self._supervisor.masked(words),)
        plan.revising = True
        plan.redrafts = 0
        self._supervisor.ledger.save(plan)
        self._approver.show("The planner is changing the plan.")

    async def _await_revision(self) -> str:
        """Returns why the plan stays as it was, if it does."""
        plan = self._plan
        assert plan.outline
        fault = ""
        try:
            outline = await self._planners_outline()
            self._keep(replace(plan.outline, entries=outline.entries, warnings=outline.warnings))
        except Refusal as refusal:
            fault = refusal.message
        plan.revising = False
        plan.malformed = False
        self._supervisor.ledger.save(plan)
        return fault

    async def _planners_outline(self) -> Outline:
        supervisor = self._supervisor
        plan = self._plan
        planner = supervisor.tree.nodes[plan.planner or 0]
        while True:
            outcome = await supervisor.outcome(planner)
            if planner.status != "settled":
                raise Refusal("PLAN_FAILED", f"The planner {planner.status}: {outcome.reason}")
            try:
                outline = await asyncio.to_thread(read_plan, self._supervisor.masked(outcome.text), json_only=True)
                await self._file.check(outline)
            except Refusal as refusal:
                plan.malformed = plan.redrafts >= REDRAFTS
                plan.redrafts += 1
                supervisor.ledger.save(plan)
                if plan.malformed:
                    said = f"{refusal.message}\nIt said: {outcome.text[:2000]}"
                    raise invalid(f"The planner gave no plan that can run. {said}") from None
                again = f"That cannot run. {refusal.message}\nGive the whole list again."
                supervisor.assign(planner, again, self._node)
            else:
                return outline

    async def _confirmed(self, project_checks: tuple[str, ...]) -> bool:
        plan = self._plan
        approver = self._approver
        checks = tuple(dict.fromkeys((*project_checks, *plan.flags.verify)))
        fault = ""
        unchanged = ""  # why the user's last words had no effect
        seen = plan.outline.entries if plan.outline and plan.revising else ()
        while True:
            if plan.revising:
                unchanged = await self._await_revision()
                if unchanged:
                    plan.changes = plan.changes[:-1]
            assert plan.outline
            entries = plan.outline.entries
            warnings = [*plan.warnings, *await self._file.check(plan.outline)]
            if unchanged:
                warnings.insert(0, f"The plan is as it was. {unchanged[:300]}")
                unchanged = ""
            preview = await asyncio.to_thread(checkpoint, entries, plan.settings, checks, warnings, seen)
            seen = entries
            shown = preview_text(preview)
            if not plan.settings.swarm.human_checkpoint_after_decompose:
                approver.show(shown if plan.flags.yes else f"{shown}\nDispatching without asking, as legion.toml says.")
                return True
            if not approver.attended:
                approver.show(shown)
                return False
            if fault:
                answer = await self._ask("This plan cannot run.", fault, ("edit", "cancel"))
            else:
                title = f"Dispatch {'this task' if len(entries) == 1 else f'these {len(entries)} tasks'}?"
                answer = await self._ask(title, shown, ("yes", "edit", "cancel"), plan=preview)
            if answer == "cancel" or (answer == "edit" and not await self._edited()):
                return False
            try:
                await self._file.reread(plan)
                # If the file has changed meanwhile, the user has not yet seen what would run.
                if answer == "yes" and plan.outline.entries == entries:
                    return True
                fault = ""
            except Refusal as refusal:
                fault = refusal.message
            if answer not in ("yes", "edit") and not fault:
                try:
                    await self._revise(answer)
                except Refusal as refusal:
                    unchanged = refusal.message

    async def _edited(self) -> bool:
        """False if the user gave up."""
        words = f"Change {self._file.path} in your editor, and save it."
        return await self._ask("Edit the plan", words, ("done", "cancel"), file=str(self._file.path)) == "done"

    def _post(self) -> None:
        plan = self._plan
        assert plan.outline
        taken = {key.lower() for key in self._tasks.all}
        prefixes = chain([""], (f"P{number}-" for number in count(2)))
        ids = [entry.id for entry in plan.outline.entries]
        prefix = next(one for one in prefixes if taken.isdisjoint(f"{one}{key}".lower() for key in ids))
        for entry in plan.outline.entries:
            self._tasks.add(replace(entry, id=prefix + entry.id, deps=tuple(prefix + d for d in entry.deps)), plan.key)
        plan.dispatched = True
        plan.outline = replace(plan.outline, entries=())
        self._supervisor.ledger.save(plan)
