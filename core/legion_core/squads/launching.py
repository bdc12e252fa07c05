"""Where a new child works, and what it and its parent are told about that."""

from legion_core.git.uncommitted import Start
from legion_core.merging.errands import Errand
from legion_core.merging.jobs import PENDING, Jobs
from legion_core.merging.records import Job, Rules
from legion_core.merging.reviews import Reviews
from legion_core.merging.verification import Verification
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.describe import names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import LEAD, ROOT, Node
from legion_core.squads import contract
from legion_core.squads.leading import contract_text
from legion_core.supervisor.feature import Draft
from legion_core.workspace.dependencies.survey import describe

KEEP_TO_IT = "Keep to its interfaces, and off others' files."
SHARED = "They share this checkout: undo nobody's edits, and never stash or switch branches."
GOAL = 20_000  # characters of a task that stand in for a contract
JUDGE = (
    "A task that your first message gives is another agent's, who has done it. Judge the result; don't carry it out."
)


class Launching:
    """Amends the draft of each child that works in a worktree."""

    def __init__(self, jobs: Jobs, worktrees: Worktrees, reviews: Reviews, verification: Verification) -> None:
        self._jobs = jobs
        self._worktrees = worktrees
        self._reviews = reviews
        self._verification = verification
        self._supervisor = jobs.supervisor

    async def check(self, draft: Draft) -> None:
        assert draft.parent
        if isinstance(draft.launch, Errand):
            draft.cwd = draft.workspace = draft.launch.folder
            if draft.role.name == "reviewer":
                draft.read_only = True
                draft.instructions.append(JUDGE)
            await self._show_workspace(draft)
            return
        home = self._jobs.home(draft.parent)
        if draft.role.name == LEAD:
            _check_lead(draft)
        if home and self._jobs.node(home).phase:
            self._join(home, draft)
        if draft.worktree:
            self._check_name(draft.id, draft.parent)
            draft.extra["job"] = job = await self._cut(draft, home)
            worktree = str(self._jobs.folder / job.name)
            draft.cwd = worktree + draft.cwd.removeprefix(draft.workspace)
            draft.workspace = worktree
        if (place := draft.extra.get("job") or home) and not draft.read_only:
            await self._show_checks(draft, place)
        if draft.workspace != self._supervisor.session.project:
            await self._show_workspace(draft)

    async def _show_checks(self, draft: Draft, job: Job) -> None:
        project = await self._verification.project_checks(job)
        if project:
            where = "" if draft.cwd == draft.workspace else " in the repository's top folder"
            draft.briefing.append("\n".join([f"The project's checks, which Legion runs on the work{where}:", *project]))
        if draft.worktree and (own := [command for command in draft.launch.verify if command not in project]):
            draft.briefing.append("\n".join(["Legion runs these on your work:", *own]))

    async def _show_workspace(self, draft: Draft) -> None:
        """Tells it where it is, and what is ready there."""
        if draft.named_cwd:
            return  # its tools work on another machine
        workspaces = self._jobs.workspaces
        draft.named_cwd = await workspaces.seen_as(draft.cwd, draft.workspace)
        found = await workspaces.machine.dependencies.get()
        draft.instructions += map(self._jobs.masked, [describe(found), *found.warnings])
        if draft.worktree:
            draft.named_cwd += " (your own copy)"
        draft.notes += map(self._jobs.masked, found.warnings if draft.worktree else ())

    def _check_name(self, id: str, parent: Node) -> None:
        """A shutdown frees a name, but an MR is known by no other."""
        for mr in self._jobs.mrs.values():
            if mr.id == id and mr.status in PENDING and self._jobs.tree.nodes[mr.key].parent == parent.key:
                raise Refusal("NAME_TAKEN", f"An earlier {id} has a merge request open. Pick another `name`.")

    def check_writer(self, squad: Job) -> None:
        phase = self._jobs.node(squad).phase
        if phase == "planning":
            first = f"Write {contract.FILE}, and move to implementing with legion_phase. Read-only roles can start now."
            raise Refusal("PHASE_REFUSED", f"Writers cannot start while the squad is planning. {first}")
        if phase in ("reviewing", "verifying"):
            first = "Move to implementing first."
            raise Refusal("PHASE_REFUSED", f"Writers cannot work while the squad is {phase}. {first}")
        if phase in ("done", "failed", "aborted"):
            raise Refusal("PHASE_REFUSED", f"The squad is {phase}, so nothing written now would be delivered.")

    def _join(self, squad: Job, draft: Draft) -> None:
        if not draft.read_only:
            if draft.role.name == "reviewer":
                cure = "Tell the user to give its card `acceptanceRole: read-only`."
                raise Refusal("FORBIDDEN", f"This `reviewer` role can write, so its verdict would not count. {cure}")
            self.check_writer(squad)
        if draft.role.name != LEAD and not draft.launch.worktree:
            draft.worktree = False
        if not squad.contract:
            return
        draft.briefing.append(contract_text(squad))
        if not draft.read_only:
            draft.briefing.append(KEEP_TO_IT if draft.worktree else f"{KEEP_TO_IT} {SHARED}")
        name = draft.id.rpartition(".")[2]
        owners = contract.members(squad.contract)
        if owners and name not in owners and not (draft.read_only or draft.worktree):
            draft.notes.append(f"No paths are reserved for {name}: the contract's owners are named {names(owners)}.")
        if draft.role.name == "reviewer" and draft.read_only:
            draft.worktree = False
            draft.extra["reviews"] = squad
            if draft.launch.model:
                draft.launch.model = None
                draft.notes.append("A squad's reviewer runs on the model that the user configured, not on yours.")

    async def _start(self, home: Job | None) -> tuple[Start, str | None]:
        """What a child begins from, and the branch that it merges into."""
        if home:
            return Start(await self._worktrees.latest(home)), home.branch
        repository = await self._jobs.repository()
        head, branch = await repository.head()
        if await repository.tip("legion"):
            cure = "Ask the user to rename it: git branch -m legion NAME"
            raise Refusal("NO_GIT", f"Git cannot make legion/… branches beside one that is called legion. {cure}")
        return await self._worktrees.users_files(head), branch

    async def _cut(self, draft: Draft, home: Job | None) -> Job:
        since = draft.shared.setdefault("since", len(self._jobs.landed))
        if "start" not in draft.shared:
            draft.shared["start"] = await self._start(home)
        start, target = draft.shared["start"]
        if start.note:
            draft.notes.append(self._jobs.masked(start.note))
            draft.briefing.append(self._jobs.masked(start.note))
        name = f"{draft.id.rpartition('.')[2]}-{draft.key}"
        if race := draft.extra.get("race"):
            contract = contract_text(home) if home and home.contract else ""
            race.task = self._jobs.masked(f"{race.task}\n\n{contract}".strip())
        return Job(
            key=draft.key,
            name=name,
            branch=f"legion/{self._supervisor.session.key}/{name}",
            base=start.base,
            head=start.head,
            into=home.key if home else ROOT,
            target=target,
            since=since,
            cut=(start.head or start.base).id,
            goal=self._jobs.masked(draft.launch.task[:GOAL]),
            squash=draft.launch.driver is None,
            rules=Rules(review=draft.launch.review),
            race=race,
        )

    def launched(self, node: Node, draft: Draft) -> None:
        if squad := draft.extra.get("reviews"):
            self._reviews.assign(node, squad)
        if job := draft.extra.get("job"):
            self._jobs.all[node.key] = job
            self._jobs.ledger.save(job)
            node.phase = "planning" if node.role == LEAD else None


def _check_lead(draft: Draft) -> None:
    if not draft.launches:
        raise Refusal("BUDGET_EXCEEDED", "A centurion this deep would have no room for members. Launch a worker.")
    if draft.read_only:
        raise Refusal("FORBIDDEN", "A centurion must be able to write, and a read-only agent's children cannot.")
    if not draft.worktree:
        raise Refusal("INVALID_PARAMS", "A centurion always has a worktree of its own. Leave `worktree` out.")
