"""Checks merge requests as they would be on their target, and says whose command failed."""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from legion_core.evidence.results import Batch, Check, Finding
from legion_core.git.repository import Commit
from legion_core.merging import obligations
from legion_core.merging.jobs import Jobs
from legion_core.merging.obligations import Obligation
from legion_core.merging.offers import evidence_for
from legion_core.merging.records import Change, Job, Proof
from legion_core.merging.verification import Verification, log_of, proves
from legion_core.protocol.evidence import Evidence, some
from legion_core.protocol.records import ROOT


class Step(Struct, frozen=True):
    """One MR in a stack: the trees before and after it."""

    job: Job
    before: str
    after: str


class Stack(Struct, frozen=True):
    """MRs put one after another on a commit."""

    onto: Commit
    steps: list[Step]

    @property
    def tree(self) -> str:
        return self.steps[-1].after if self.steps else self.onto.tree


class Source(Struct, frozen=True):
    """Why a stack must pass a check. An MR's own command has no excuse; the others may fail on the target too."""

    kind: Literal["project", "own", "inherited"]
    name: str  # as the subject of a sentence
    obligations: tuple[Obligation, ...] = ()


class Checked(Struct):
    """What the checks said of a stack's last tree."""

    fault: str = ""
    findings: tuple[Finding, ...] = ()
    unanswered: Finding | None = None  # a check of the project's
    notes: list[str] = field(default_factory=list)  # on stale and flaky commands


PROJECT = Source("project", "The project's check")


class StackChecks:
    """Runs, once for a whole stack, the project's checks, each MR's commands, and those that they inherit: the commands
    of every MR that the target has gained since their work began."""

    def __init__(self, jobs: Jobs, verification: Verification) -> None:
        self._jobs = jobs
        self._verification = verification

    async def run(self, stack: Stack, *, retry: bool) -> Checked:
        """Changes no record."""
        sources = await self._sources(stack)
        commands = tuple(check.command for check in sources)
        answered = [step.job for step in stack.steps if not _is_unchecked(step.job)]
        if any(proves(job.proof, stack.tree, commands) for job in answered):
            return Checked()
        if len(answered) < len(stack.steps):
            self._verification.results.forget_doubted()
        lender = stack.steps[0].job
        commit = await (await self._jobs.repository()).commit(stack.tree, stack.onto.id, lender.message)
        trials = await self._verification.trials(lender, Change(stack.onto, commit))
        findings = await trials.compare(Batch(tuple(sources)), retry=retry)
        # A command that fails on the target too has had no second try, and an MR's own usually does fail there.
        doubted = [one for one in findings if sources[one.check].kind == "own" and not _is_clean(one)]
        if retry and doubted and all(one.state != "failed" for one in findings):
            strict = tuple(check for check, source in sources.items() if source.kind != "inherited")
            second = {one.check: one for one in await trials.compare(Batch(strict, keep_going=False), retry=False)}
            findings = tuple(_second_try(one, second.get(one.check)) if one in doubted else one for one in findings)
        return await self._judge(stack, sources, findings)

    async def brings_checks(self, stack: Stack) -> bool:
        """Whether an MR gives the project a check that it lacked, which must bind those behind it."""
        if len(stack.steps) == 1 or stack.steps[0].job.into != ROOT:
            return False
        before_last = Commit(stack.onto.id, stack.steps[-1].before)
        known = await self._verification.checks_of(stack.onto)
        return not set(await self._verification.checks_of(before_last)) <= set(known)

    async def _judge(self, stack: Stack, sources: dict[Check, Source], findings: tuple[Finding, ...]) -> Checked:
        checked = Checked(findings=findings)
        faults: dict[str, str] = {}  # by log, which all share when nothing could be run
        for finding in findings:
            source = sources[finding.check]
            named = f"{source.name}, `{finding.check.command}`,"
            if finding.flaky:
                checked.notes.append(f"Flaky: {some(finding.flaky)} failed, and passed on a second try.")
            if finding.result.code is None:
                faults[finding.log] = ""
            elif await self._is_fault(finding, source, stack.onto):
                faults[finding.log] = f"{source.name} failed:\n"
            elif finding.state == "failed":
                checked.notes.append(f"{named} no longer counts, since that merge has been undone.")
            elif finding.state != "passed" and source.kind == "project":
                checked.unanswered = checked.unanswered or finding
            elif finding.state != "passed":
                checked.notes.append(f"{named} fails on the target alone, so it blames nobody.")
        checked.fault = "\n\n".join(heading + log for log, heading in faults.items())
        return checked

    async def _is_fault(self, finding: Finding, source: Source, tip: Commit) -> bool:
        if source.kind == "own":
            return not _is_clean(finding)
        if finding.state != "failed":
            return False
        repository = await self._jobs.repository()
        for obligation in source.obligations:
            if not await obligations.undone(repository, obligation, tip.id):
                return True
        return not source.obligations

    async def _sources(self, stack: Stack) -> dict[Check, Source]:
        """The project's first, so that no model's command can prepare the ground for them."""
        members = [step.job for step in stack.steps]
        sources = dict.fromkeys(await self._project_checks(members, stack.onto), PROJECT)
        for job in members:
            own = Source("own", f"{self._jobs.node(job).id}'s own command")
            for command in self._jobs.commands(job):
                sources.setdefault(_check(command, self._jobs.subfolder(job), sources), own)
        for obligation in await self._inherited(members, stack.onto):
            author = obligation.author or f"commit {obligation.commit[:7]}"
            inherited = Source("inherited", f"A command left by the merge of {author}")
            for command in obligation.commands:
                check = _check(command, obligation.subfolder, sources)
                source = sources.get(check, inherited)
                if source.kind == "inherited":
                    sources[check] = replace(source, obligations=(*source.obligations, obligation))
        return sources

    async def _project_checks(self, members: list[Job], tip: Commit) -> list[Check]:
        """As the user's branch has them now. A parent's files are a model's, which could have rid them of some."""
        if members[0].into == ROOT and (checks := await self._verification.checks_of(tip)):
            return list(checks)
        return [check for job in members for check in await self._verification.checks(job, ())]

    async def _inherited(self, members: list[Job], tip: Commit) -> list[Obligation]:
        oldest = min(members, key=lambda job: job.since)
        landed = self._jobs.landed_since(oldest)
        owed = [Obligation(one.commands, one.onto, one.commit, one.subfolder, one.author) for one in landed]
        if oldest.into == ROOT:
            repository = await self._jobs.repository()
            for cut, base in {job.cut or job.base.id: job.base for job in members}.items():
                began = await repository.find(cut) or base  # it may have been rewritten, and pruned
                owed += await obligations.between(repository, began.id, tip.id)
        return list(dict.fromkeys(owed))

    async def record(self, stack: Stack, checked: Checked) -> None:
        """Keeps with each MR what a passing run showed, and lowers a grade that the target has made untrue."""
        for step in stack.steps:
            job = step.job
            own = await self._verification.checks(job, self._jobs.commands(job))
            await self._grade_if_ungraded(step, stack.onto, own)
            if not checked.findings:
                continue
            shown = [one for one in checked.findings if len(stack.steps) == 1 or one.check in own or one.check.project]
            job.log = log_of(shown)
            job.proof = Proof(stack.tree, tuple(one.check.command for one in shown))
            if job.evidence:
                await self._revise(job.evidence, step, stack.onto, own, checked)
            self._jobs.ledger.save(job)

    async def _grade_if_ungraded(self, step: Step, tip: Commit, own: tuple[Check, ...]) -> None:
        """An earlier release gave no grade, and a plan's work has none if it failed its checks when it was offered."""
        job = step.job
        assert job.change
        if evidence_for(job, job.change) or step.before == step.after:
            return
        found = await self._grade(step, tip, own)
        job.evidence = replace(found, tree=job.change.commit.tree, base=job.change.base.tree)
        self._jobs.ledger.save(job)
        self._show(job, job.evidence)

    def _show(self, job: Job, evidence: Evidence) -> None:
        mr = self._jobs.mrs[job.key]
        mr.evidence = evidence.grade
        mr.evidence_sentence = evidence.sentence
        mr.verified = evidence.verified
        self._jobs.ledger.save(mr)

    async def _revise(self, old: Evidence, step: Step, tip: Commit, own: tuple[Check, ...], checked: Checked) -> None:
        mr = self._jobs.mrs[step.job.key]
        is_noticed = any(one.result.passed(test) for one in checked.findings for test in old.noticing)
        new = old
        if lost := checked.unanswered:
            sentence = f"on {mr.target} as it is now, `{lost.check.command}` gives no answer: {lost.summary}"
            new = old if old.grade == "unchecked" else replace(old, grade="unchecked", sentence=sentence, noticing=())
        elif old.grade == "unchecked" or (old.verified and old.noticing and not is_noticed):
            new = replace(await self._grade(step, tip, own), tree=old.tree, base=old.base)
        flaky = (test for one in checked.findings if one.check.project or one.check in own for test in one.flaky)
        step.job.evidence = replace(new, flaky=tuple(dict.fromkeys([*new.flaky, *flaky])))
        if new is not old:
            self._show(step.job, new)

    async def _grade(self, step: Step, tip: Commit, checks: tuple[Check, ...]) -> Evidence:
        repository = await self._jobs.repository()
        before = await repository.commit(step.before, tip.id, "The target")
        after = await repository.commit(step.after, before.id, step.job.message)
        trials = await self._verification.trials(step.job, Change(before, after))
        return await trials.grade(await trials.compare(Batch(checks), retry=True))


def _check(command: str, folder: str, known: dict[Check, Source]) -> Check:
    """A model's command that repeats one of the project's is not run twice."""
    project = Check(command, folder, project=True)
    return project if project in known else Check(command, folder)


def _is_unchecked(job: Job) -> bool:
    """What kept a check from answering may have been mended since."""
    return job.evidence is not None and job.evidence.grade == "unchecked"


def _is_clean(finding: Finding) -> bool:
    return finding.result.ok and not finding.result.empty


def _second_try(first: Finding, second: Finding | None) -> Finding:
    if second is None:  # an earlier command failed again, which ended the run
        return first
    if not _is_clean(second):
        return second
    return replace(second, flaky=first.result.failures or (first.check.command,))
