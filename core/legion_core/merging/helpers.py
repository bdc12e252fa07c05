"""The mediators that resolve a conflict, and the review of what they make."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from legion_core.evidence.results import Check
from legion_core.git.program import GitError
from legion_core.git.reading import changed_paths
from legion_core.git.repository import Commit, Merged
from legion_core.merging.errands import Errands
from legion_core.merging.gate import Gate
from legion_core.merging.jobs import Jobs, terms
from legion_core.merging.offers import evidence_for
from legion_core.merging.records import Change, Job, Landed
from legion_core.merging.reviews import Reviews, changed_tests, evidence_text
from legion_core.merging.verification import Verification
from legion_core.merging.worktrees import Worktrees
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import Node

MOST_TERMS = 200_000  # characters on the target's changes
MOST_COMMITS = 20

MEDIATE = """\
Two changes conflict. Your working directory holds their merge, with conflict markers. Those are committed, so \
`git diff` shows nothing. Above each ======= is what the target has now, and below it the incoming change. Resolve \
every conflict so that both changes keep their purpose, remove the markers, and change nothing else: add no test. \
Run no git command that writes. If the two cannot both hold, say so with a verdict that is not ok."""
CHECK_MEDIATION = """\
Two changes conflicted, and a mediator merged them; the result is in your working directory. The diff below is what \
the target would gain. Check that it does all that the incoming change was for, and undoes nothing in the target."""


class Helpers:
    """A resolution takes the way of any other work: through the gate, the checks and a review."""

    def __init__(
        self, jobs: Jobs, worktrees: Worktrees, reviews: Reviews, gate: Gate, verification: Verification
    ) -> None:
        self._jobs = jobs
        self._worktrees = worktrees
        self._reviews = reviews
        self._gate = gate
        self._verification = verification
        self._errands = Errands(jobs)
        self._landed_paths: dict[int, set[str]] = {}

    async def mediate(self, job: Job, onto: Commit, merged: Merged, tries: int) -> Commit:
        """A graded and reviewed commit on `onto` that resolves the conflict. Otherwise CONFLICT or VERIFY_FAILED.
        Until the caller has saved it and called `dismiss`, asking again gives the same files, with no new helper."""
        if any(onto.id not in purpose for purpose in job.helpers):
            self.dismiss(job)  # they worked on a target that has moved since
        complaint = ""
        has_failed_checks = False
        for attempt in range(tries):
            try:
                with self.keeping_evidence(job):
                    return await self._attempt(job, onto, merged, attempt, complaint)
            except Refusal as refusal:
                if refusal.code == "PAUSED":
                    raise
                complaint = refusal.message
                has_failed_checks = refusal.code == "VERIFY_FAILED"
                if refusal.code not in ("NOT_RESOLVED", "VERIFY_FAILED"):
                    break
        self.dismiss(job)
        code = "VERIFY_FAILED" if has_failed_checks else "CONFLICT"
        raise Refusal(code, "It conflicts with its target.", f"{merged.account}\n{complaint}".rstrip())

    @contextmanager
    def keeping_evidence(self, job: Job) -> Iterator[None]:
        """If the resolution is thrown away, the MR still offers its own commit, and shows that one's grade."""
        evidence = job.evidence
        log = job.log
        try:
            yield
        except BaseException:
            job.evidence = evidence
            job.log = log
            self._jobs.ledger.save(job)
            raise

    async def _attempt(self, job: Job, onto: Commit, merged: Merged, attempt: int, complaint: str) -> Commit:
        purpose = f"mediate {onto.id} {attempt}"
        scratch = await self._jobs.worktree(job, f"mediate-{attempt}")
        repository = scratch.repository
        both = await self._both_sides(job, onto, merged)
        if purpose not in job.helpers:
            conflict = await repository.commit(merged.tree, onto.id, "A conflict")
            await self._jobs.workspaces.discard(scratch.path)
            await scratch.create(conflict.id)
            if fault := await self._worktrees.install(job, scratch, conflict):  # as with markers in package.json
                fault += "\nThe markers may be why. Run it again once they are gone."
            earlier = complaint and f"An earlier attempt was thrown away. {complaint}"
            task = "\n\n".join(filter(None, [MEDIATE, merged.account, both, fault, earlier]))
            taken = self._jobs.tree.children[self._jobs.tree.parent(self._jobs.node(job)).key]
            name = next(name for number in count() if (name := f"mediator-{number}") not in taken)
            await self._errands.launch(job, purpose, "worker", task, scratch.path, name)
        mediator = await self._errands.wait(job, purpose)
        if mediator.ok is False:
            code = "STOPPED" if mediator.status == "retired" else "NOT_RESOLVED"
            raise Refusal(code, f"{mediator.id} did not resolve it: {mediator.reason}")
        tree = await scratch.snapshot()
        if marked := await repository.drafts.unresolved(tree, merged.conflicts):
            raise Refusal("NOT_RESOLVED", f"{mediator.id} left conflict markers in {', '.join(marked)}.")
        if faults := await self._gate.faults(job, merged.tree, tree, "never"):
            raise Refusal("NOT_RESOLVED", f"{mediator.id} added what no merge request may carry:\n{faults.detail}")
        change = Change(onto, await repository.commit_draft(tree, onto.id, job.message))
        if fault := await self._verification.verify(job, change.commit, self._jobs.commands(job), onto):
            raise Refusal("VERIFY_FAILED", f"As {mediator.id} resolved it, it fails verification:\n{fault}")
        evidence = evidence_for(job, change)
        opening = "\n\n".join([CHECK_MEDIATION, both, evidence_text(evidence) if evidence else ""]).strip()
        verdict = await self._reviews.judge(job, purpose, opening, change, scratch.path, changed_tests(evidence))
        if not verdict.ok:
            stopped = self._jobs.tree.nodes[job.helpers[f"{purpose} {tree}"]].status == "retired"
            code = "STOPPED" if stopped else "NOT_RESOLVED"
            raise Refusal(code, f"{verdict.reviewer} did not approve the resolution: {verdict.in_full}")
        await scratch.reset(change.commit.id)  # nothing else keeps it from `git gc` while it waits for consent
        return change.commit

    async def _both_sides(self, job: Job, onto: Commit, merged: Merged) -> str:
        """What the incoming change is for, and those of the target's changes that touched the conflicting files."""
        since = self._jobs.landed_since(job)
        rivals = [landed for landed in since if await self._touches(landed, merged.conflicts)]
        held = [landed.terms for landed in rivals]
        if target := self._jobs.all.get(job.into):
            held.append(terms(target))
        elif others := await self._other_commits(job, onto, merged.conflicts, {landed.commit for landed in since}):
            held.append(f"Commits from outside this session:\n{others}")
        theirs = "\n\n".join(held)[-MOST_TERMS:] or "Commits from outside this session."
        checks = await self._verification.checks(job, self._jobs.commands(job))
        checks += tuple(Check(command, landed.subfolder) for landed in rivals for command in landed.commands)
        lines = (check.command if check.folder == "." else f"{check.command}  # in {check.folder}" for check in checks)
        must_pass = "\n".join(["\n\nThese must pass:", *dict.fromkeys(lines)]) if checks else ""
        return f"<incoming>\n{terms(job)}\n</incoming>\n\n<target>\n{theirs}\n</target>{must_pass}"

    async def _touches(self, landed: Landed, conflicts: tuple[str, ...]) -> bool:
        if landed.commit and landed.key not in self._landed_paths:
            with suppress(GitError):  # rewritten and pruned
                repository = await self._jobs.repository()
                self._landed_paths[landed.key] = await changed_paths(repository, landed.onto, landed.commit)
        paths = self._landed_paths.get(landed.key, set())
        return bool(paths) and (conflicts == (".",) or not paths.isdisjoint(conflicts))

    async def _other_commits(self, job: Job, onto: Commit, conflicts: tuple[str, ...], known: set[str]) -> str:
        assert job.change
        git = (await self._jobs.repository()).git
        form = ("--no-merges", "--no-commit-header", "--format=%H %s", f"--max-count={MOST_COMMITS}")
        paths = (f":(literal){path}" for path in conflicts)
        listing = await git.ask("rev-list", *form, onto.id, f"^{job.change.base.id}", "--", *paths) or ""
        entries = (line.partition(" ") for line in listing.split("\n") if line)
        return "\n".join(f"{commit[:12]} {subject}" for commit, _, subject in entries if commit not in known)

    def dismiss(self, job: Job) -> list[Node]:
        return self._errands.dismiss(job)
