"""What a race's node does in place of calling a model. Each step is kept in its job, for a new run to go on."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from legion_core.merging.records import Rules
from legion_core.protocol.describe import plural
from legion_core.protocol.errors import Refusal
from legion_core.protocol.races import Attempt, race_text
from legion_core.protocol.records import Node
from legion_core.squads.pipeline import Pipeline
from legion_core.squads.races.adopting import adopt, hand_back
from legion_core.squads.races.judging import Judging, finalists
from legion_core.squads.races.scoring import Scoring
from legion_core.supervisor.node_context import NodeContext
from legion_core.supervisor.supervisor import Launch, Outcome


class RaceDriver:
    """Launches the attempts, waits for them, chooses one, and passes later orders on to its author."""

    pid: int | None = None

    def __init__(self, context: NodeContext, pipeline: Pipeline) -> None:
        self._context = context
        self._node = context.node
        self._supervisor = context.supervisor
        self._pipeline = pipeline
        self._jobs = pipeline.jobs
        self._job = pipeline.jobs.all[context.key]
        assert self._job.race
        self._race = self._job.race
        self._scoring = Scoring(pipeline.jobs, pipeline.verification)

    async def turn(self) -> None:
        self._supervisor.block(self._node)
        self._race.is_choosing = False
        if self._race.attempts[0].node is None:
            await self._launch()
        if self._race.winner and self._has_orders():
            winner = self._race.attempt(self._race.winner)
            if not self._author(winner).live:
                await hand_back(self._pipeline, self._job, winner)
        if not self._race.winner:
            await self._wait_and_score()
            await self._choose()
        if self._race.winner:
            await self._wait()
        self._context.answer(await self._deliver())

    async def close(self, *, force: bool = False) -> None:
        """Its attempts are nodes, which the supervisor ends."""

    def _author(self, attempt: Attempt) -> Node:
        return self._jobs.tree.nodes[attempt.node or 0]

    async def _launch(self) -> None:
        launches = [
            Launch(
                role=self._supervisor.config.roles.get(attempt.role),
                task=self._race.task,
                name=attempt.name,
                model=attempt.model,
                worktree=True,
                verify=self._context.assignment.verify,
                silent=True,
                teammate=False,
            )
            for attempt in self._race.attempts
        ]
        launched = await self._supervisor.launch(self._node, launches)
        for attempt, (node, _) in zip(self._race.attempts, launched, strict=True):
            attempt.node = node.key
            attempt.model = node.model
            author = self._jobs.all[node.key]
            author.is_attempt = True
            self._jobs.ledger.save(author)
        self._jobs.ledger.save(self._job)

    async def _wait(self) -> None:
        def is_over() -> bool:
            self._pass_on_orders()
            live = len(self._jobs.tree.live_children[self._node.key])
            self._context.show(f"{plural(live, 'attempt')} at work" if live else "")
            return not live

        await self._jobs.tree.until(is_over, self._node.key)

    async def _wait_and_score(self) -> None:
        """The slowest attempt then leaves only its own row and column to be run."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self._score_those_that_end())
            await self._wait()

    async def _score_those_that_end(self) -> None:
        scored: list[Attempt] = []
        while True:
            await self._jobs.tree.until(lambda: self._ended() not in (scored, []), self._node.key)  # noqa: B023
            scored = self._ended()
            if len(scored) == len(self._race.attempts):
                return
            with suppress(Refusal):  # the last scoring will meet it again
                await self._scoring.score(scored)

    def _ended(self) -> list[Attempt]:
        return [attempt for attempt in self._race.attempts if not self._author(attempt).live]

    def _has_orders(self) -> bool:
        return any(letter.kind == "steer" for letter in self._supervisor.inboxes.letters(self._node))

    def _pass_on_orders(self) -> None:
        """To the winner, or to all while there is none."""
        race = self._race
        for letter in self._supervisor.inboxes.take(self._node, lambda letter: True):
            if letter.kind != "steer":
                continue
            self._pipeline.reviews.dismiss(self._job)  # one from before a pause was shown work that is about to change
            for attempt in [race.attempt(race.winner)] if race.winner else race.attempts:
                self._supervisor.assign(self._author(attempt), letter.text)

    async def _choose(self) -> None:
        race = self._race
        race.is_choosing = True
        self._context.show("running each attempt's tests on the others")
        if "race" not in self._job.helpers:
            await self._keep_files()
            await self._scoring.score(race.attempts)
            self._jobs.ledger.save(self._job)
        if not (best := finalists(race.attempts)):
            return
        await adopt(self._pipeline, self._job, best[0])
        self._context.show("a reviewer is choosing" if best[1:] else "in review")
        winner, verdict = await Judging(self._jobs, self._pipeline.reviews).choose(self._job, best)
        await adopt(self._pipeline, self._job, winner)
        self._pipeline.reviews.dismiss(self._job)
        race.is_choosing = False
        race.winner = winner.name
        race.why = self._why(best, is_reviewed=verdict is not None)
        self._jobs.tree.log(self._node, "mr", f"attempt {winner.name} won: {race.why}")
        author = self._jobs.all[self._author(winner).key]
        author.rules = Rules(review=verdict is not None)  # so that no later change of its goes unreviewed
        self._jobs.ledger.save(author)
        if verdict and not verdict.ok:
            author.objection = verdict.in_full
            findings = f"The review found fault. Put this right.\n{verdict.in_full}"
            self._supervisor.assign(self._author(winner), findings, kind="reminder")

    def _why(self, best: list[Attempt], *, is_reviewed: bool) -> str:
        if sum(not attempt.dropped for attempt in self._race.attempts) == 1:
            return "it alone passed the checks."
        if len(best) == 1:
            return "it did best on the attempts' tests."
        among = ", ".join(sorted(attempt.name for attempt in best))
        return f"the reviewer chose it among {among}." if is_reviewed else f"it ranks first among {among}."

    async def _keep_files(self) -> None:
        """Commits what a dropped attempt left. Clearing up removes only what a branch holds, so never a later edit."""
        for attempt in self._race.attempts:
            job = self._jobs.all[self._author(attempt).key]
            if job.state == "ready" and job.delivered is None:
                with suppress(Refusal):
                    await self._pipeline.worktrees.checkpoint(job)

    async def _deliver(self) -> Outcome:
        """Its last word. The pipeline then opens the merge request."""
        race = self._race
        if not race.winner:
            return Outcome(False, "No attempt passed the checks.", "", race_text(race))
        winner = race.attempt(race.winner)
        author = self._author(winner)
        await self._scoring.measure(winner)
        self._jobs.ledger.save(self._job)
        outcome = Outcome(True, author.reason, self._jobs.all[author.key].report, race_text(race))
        if winner.dropped:
            return replace(outcome, ok=False, text=self._jobs.tree.assignments[author.key].result)
        await adopt(self._pipeline, self._job, winner)
        return outcome
