"""A squad's way through its phases: gathers the facts, asks `phases`, and acts."""

import asyncio

from legion_core.git import reading
from legion_core.merging.jobs import Jobs, binding
from legion_core.merging.records import Job, LastWord
from legion_core.merging.reviews import Reviews
from legion_core.merging.verification import Verification
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.describe import duration, names
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import FROM_LEGION
from legion_core.protocol.records import Node, Phase
from legion_core.squads import contract, phases
from legion_core.squads.phases import LIVE, Facts
from legion_core.squads.vetting import UNTESTED, Setback, Vetting
from legion_core.supervisor.feature import Call
from legion_core.supervisor.records import Urgency

REMINDERS = 2
DONE_AGAIN = (
    "Put that right, and move to done again. A reviewer sees only your latest `note`, so make it cover the whole task, "
    "not only this fix."
)
ADVICE = {
    "planning": f"Edit {contract.FILE}, then move to implementing.",
    "implementing": "The contract is frozen. When the work is complete, move to done: Legion checks and reviews it.",
    "reviewing": "Remove stray files, then launch a `reviewer` and change no more. With its ok, move to verifying.",
    "done": "Checked and reviewed. Change nothing more: end with the merge request's description and your verdict.",
}


def contract_text(job: Job) -> str:
    return f"The squad's frozen contract:\n<contract>\n{job.contract.strip()}\n</contract>"


class Leading:
    """Makes a lead's moves."""

    def __init__(
        self, jobs: Jobs, worktrees: Worktrees, reviews: Reviews, vetting: Vetting, verification: Verification
    ) -> None:
        self._jobs = jobs
        self._worktrees = worktrees
        self._reviews = reviews
        self._vetting = vetting
        self._verification = verification
        self._supervisor = jobs.supervisor
        self._tree = jobs.tree
        self._ledger = jobs.ledger
        self._timers: dict[int, asyncio.TimerHandle] = {}

    async def move(self, call: Call, to: Phase, note: str) -> str:
        lead = call.node
        job = self._jobs.all[call.node.key]
        if call.memo is None:
            await self._begin_move(job, to, note)
            call.remember(to)
        if lead.phase == "verifying":
            call.show("Checking the work", None)
            await self._verify(job, in_one_move=to == "done", note=note)
        if lead.phase == "failed":
            await self._supervisor.stop(self._tree.live(lead), f"the squad of {lead.id} failed")
            return f"The squad has failed: {job.failure}\nEnd with a verdict that is not ok, and say what is left."
        return "\n".join([f"The phase is now {lead.phase}. {ADVICE[str(lead.phase)]}", *await self._particulars(job)])

    async def _particulars(self, job: Job) -> list[str]:
        phase = self._jobs.node(job).phase
        if phase == "reviewing" and job.verifying:
            size = await reading.size(await self._jobs.repository(), job.base.tree, job.verifying.tree)
            files = self._jobs.masked(names(size.files))
            return [f"Your files are committed, and `git diff {job.base.id[:10]}` shows it all. Changed: {files}."]
        if job.reworks and phase in ("planning", "implementing"):
            most = self._supervisor.config.settings.subagents.legion.max_reworks
            return [f"Reworks used: {job.reworks} of {most}. One past that fails the squad."]
        if phase != "done":
            return []
        lines = [f"Passed: {command}" for command in self._jobs.commands(job)]
        if job.evidence:
            lines.append(f"{job.evidence.grade}: {job.evidence.sentence}")
        return lines

    async def _begin_move(self, job: Job, to: Phase, note: str) -> None:
        lead = self._jobs.node(job)
        facts, draft, tree = await self._survey(job)
        if missing := phases.obstacle(facts, to) or (to == "failed" and not note and "Giving up needs a `note`."):
            raise Refusal("PHASE_REFUSED", f"{missing}\n{phases.next_steps(facts)}")
        if phases.destination(facts, to) != to:
            to = "failed"
            note = f"It needed more than {facts.max_reworks} reworks (maxReworks)."
        if to == "failed":
            self.fail(job, note)
            return
        if to in ("reviewing", "verifying", "done"):
            commit = await self._vetting.checkpoint(job)
            if to == "verifying" and commit.tree != tree:
                raise Refusal("PHASE_REFUSED", f"The files are still changing.\n{phases.next_steps(facts)}")
            job.verifying = commit
            job.reruns = job.reruns + 1 if facts.phase == to else 0
        job.reworks += phases.is_rework(facts.phase, to)
        if (facts.phase, to) == ("planning", "implementing"):
            job.contract = self._jobs.masked(draft)
            job.contract_commands = contract.commands(job.contract)
            for node in (lead, *self._tree.live(lead)):
                self.share_contract(job, node)
        if to == "planning":
            self._mail_parent(lead, f"is back in planning, to change its contract. {note}", "info")
        self.enter(job, "verifying" if to == "done" else to, note)

    async def _survey(self, job: Job) -> tuple[Facts, str, str]:
        """The facts, with the draft contract and the tree that they are about."""
        lead = self._jobs.node(job)
        assignments = self._tree.assignments
        draft = ""
        tree = ""
        fault = ""
        assert lead.phase
        try:
            if lead.phase == "planning":
                checks = await self._verification.project_checks(job) or assignments[job.key].verify
                worktree = await self._worktrees.ready(job)
                draft = contract.read(worktree.path, self._jobs.subfolder(job), needs_command=not checks)
            elif lead.phase in LIVE:
                tree = await (await self._worktrees.ready(job)).snapshot()
                await self._worktrees.check_resolved(job, tree)
        except Refusal as refusal:
            fault = refusal.message
        children = self._tree.live(lead)
        meddlers = (one for one in children if not assignments[one.key].read_only or self._reviews.is_reviewer(one))
        facts = Facts(
            phase=lead.phase,
            contract_fault=fault,
            files_fault=fault,
            children=tuple(child.name for child in children),
            meddlers=tuple(child.name for child in meddlers),
            requests=tuple(mr.id for mr in self._jobs.waiting_for(job)),
            verdict=job.verdicts.get(binding(job, tree)),
            same_files=job.verifying is not None and job.verifying.tree == tree,
            reruns=job.reruns,
            reworks=job.reworks,
            max_reworks=self._supervisor.config.settings.subagents.legion.max_reworks,
        )
        return facts, draft, tree

    async def _verify(self, job: Job, *, in_one_move: bool, note: str = "") -> None:
        """Ends in `done`, in `failed`, or with a refusal that says what to put right."""
        assert job.verifying
        await self._ledger.flush()
        try:
            await self._vetting.vet(job, job.verifying, note)
        except Setback as setback:
            if setback.code == UNTESTED:
                job.last_word = LastWord(job.verifying.tree)
                self.enter(job, "implementing", "to add a test")
                advice = "The phase is implementing. Either way, move to done."
            elif not in_one_move:
                self._tree.log(self._jobs.node(job), "mr", f"sent back: {setback.words}")
                advice = phases.next_steps((await self._survey(job))[0])
            elif self._vetting.count_rework(job, setback.message):
                self.enter(job, "implementing", setback.words)
                used = f"{job.reworks} of {self._vetting.max_reworks(job)}"
                advice = f"The phase is implementing. {DONE_AGAIN} Reworks used: {used}."
            else:
                self.fail(job, f"It needed more than {job.reworks} reworks (maxReworks). {setback.message}")
                return
            raise Refusal(setback.code, f"{setback.message}\n{advice}") from None
        self.enter(job, "done")

    def share_contract(self, job: Job, node: Node) -> None:
        """With one who was launched before it was frozen as it is now."""
        assignment = self._tree.assignments[node.key]
        text = contract_text(job)
        topic = f"contract {job.key}"
        if job.contract and text not in assignment.pinned.get(topic, assignment.task):
            self._tree.pin(node, topic, text)
            if node.key != job.key:
                self._supervisor.send(node, "reminder", text)

    def enter(self, job: Job, phase: Phase, note: str = "") -> None:
        lead = self._jobs.node(job)
        if lead.phase != phase:
            lead.phase = phase
            job.overdue = False
            self._tree.log(lead, "phase", self._jobs.masked(note), status=phase)
            self._ledger.save(lead)
            self.watch(job)
        self._ledger.save(job)

    def fail(self, job: Job, why: str) -> None:
        job.failure = self._jobs.masked(why[:2000])
        self.enter(job, "failed", job.failure)

    async def before_ending(self, job: Job) -> str | None:
        """What to tell a lead that would end before its squad has. One that was asked for a test, and has changed
        nothing, has its move made for it."""
        if self._jobs.node(job).phase not in LIVE:
            return None
        facts, _, tree = await self._survey(job)
        if job.last_word and job.last_word.tree == tree and facts.same_files and not facts.requests:
            self.enter(job, "verifying")
            try:
                await self._verify(job, in_one_move=True)
            except Refusal as refusal:
                return refusal.message
            return None
        if job.reminders >= REMINDERS:
            return None
        steps = phases.next_steps(facts)
        job.reminders += 1
        self._ledger.save(job)
        return f"Your squad is not done, so nothing would be delivered. Go on with legion_phase. {steps}"

    def reopen(self, job: Job) -> None:
        job.reruns = job.reminders = 0
        job.failure = ""
        job.verifying = None
        self.enter(job, "implementing" if job.contract else "planning")

    def check_write(self, job: Job, writer: Node, path: str) -> None:
        members = self._tree.children[job.key]
        owners = [members[name] for name in contract.owners(job.contract, path) if name in members]
        lineage = {writer.key, *(node.key for node in self._tree.ancestors(writer))}
        if (live := [owner for owner in owners if owner.live]) and not any(owner.key in lineage for owner in owners):
            why = f"By the contract {live[0].name} owns this file while it is live."
            raise Refusal("FORBIDDEN", f"{why} Ask it by legion_mail.")

    def watch(self, job: Job) -> None:
        """Starts the clock on the present phase."""
        lead = self._jobs.node(job)
        if timer := self._timers.pop(job.key, None):
            timer.cancel()
        timeouts = self._supervisor.config.settings.subagents.legion.phase_timeouts
        if self._supervisor.has_run(lead) and (seconds := getattr(timeouts, str(lead.phase), 0) / 1000):
            self._timers[job.key] = asyncio.get_running_loop().call_later(seconds, self._overdue, job, seconds)

    def _overdue(self, job: Job, seconds: float) -> None:
        lead = self._jobs.node(job)
        if self._supervisor.has_run(lead) and not job.overdue:
            job.overdue = True
            self._ledger.save(job)
            slow = f"has been {lead.phase} for {duration(seconds)}, past that phase's timeout"
            self._mail_parent(lead, f"{slow}. Nothing was stopped: you can wait on, steer it or stop it.", "urgent")

    def _mail_parent(self, lead: Node, text: str, urgency: Urgency) -> None:
        parent = self._tree.parent(lead)
        self._supervisor.send(parent, "mail", f"{lead.id} {text}".strip(), urgency, lead, envelope=FROM_LEGION)
        self._tree.log(lead, "mail", text, parent.key)
