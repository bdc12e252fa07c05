"""No sequence of calls gets past a gate, or merges an unverified tree. LEGION_LONG_TESTS=1 tries many more."""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack, suppress
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine
from msgspec.structs import replace

from legion_core.evidence.results import Result
from legion_core.merging import targets
from legion_core.merging.queue import Order
from legion_core.protocol.commands import RejectMr
from legion_core.protocol.errors import Refusal
from legion_core.squads import phases
from legion_core.squads.phases import LIVE, Facts, Verdict

TIMES = 20 if os.environ.get("LEGION_LONG_TESTS") else 1


def seeded(examples, steps):
    return settings(
        max_examples=examples * TIMES,
        stateful_step_count=steps,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )


class Squad(RuleBasedStateMachine):
    finished = 0

    def __init__(self):
        super().__init__()
        self.facts, self.files, self.verdicts, self.checked = Facts(phase="planning", max_reworks=2), 0, {}, None
        self.runs = 0

    def now(self):
        return replace(self.facts, verdict=self.verdicts.get(self.files), same_files=self.checked == self.files)

    @rule(field=st.sampled_from(["children", "requests", "contract_fault", "files_fault"]))
    def something_is_unfinished(self, field):
        self.facts = replace(self.facts, **{field: "x"}, **({"meddlers": "x"} if field == "children" else {}))

    @rule()
    def all_is_finished(self):
        self.facts = Facts(phase=self.facts.phase, reruns=self.facts.reruns, reworks=self.facts.reworks, max_reworks=2)

    @rule(files=st.integers(0, 2))
    def edit(self, files):
        self.files = files

    @rule(ok=st.sampled_from([True, True, False]))
    def review(self, ok):
        self.verdicts.setdefault(self.files, Verdict(ok, "", "reviewer"))

    @rule(passes=st.booleans())
    def go_on(self, passes):
        onward = {"planning": "implementing", "implementing": "reviewing"}
        self.move(onward.get(self.facts.phase, "verifying"), passes)

    @rule(to=st.sampled_from([*LIVE, "done"]), passes=st.booleans())
    def move(self, to, passes):
        facts = self.now()
        if phases.obstacle(facts, to):
            assert to not in phases.open_moves(facts)
            return
        reached = phases.destination(facts, to)
        assert (reached == to) == (to in phases.open_moves(facts))
        if to == "done":  # only Legion's own checks and review can end it there
            assert facts.phase == "implementing"
            assert not (facts.children)
            assert not (facts.requests)
            assert not (facts.files_fault)
            assert facts.verdict is None or facts.verdict.ok
            return
        if (facts.phase, to) == ("planning", "implementing"):
            assert not facts.contract_fault
        if reached == "verifying":
            assert facts.verdict.ok
            assert not (facts.meddlers)
            assert not (facts.requests)
            assert not (facts.files_fault)
            self.runs = self.runs + 1 if facts.phase == "verifying" else 1
            self.checked, reached = self.files, "done" if passes else reached
            Squad.finished += passes
        reworks = facts.reworks + (reached != "failed" and phases.is_rework(facts.phase, to))
        self.facts = replace(self.facts, phase=reached, reruns=self.runs - 1, reworks=reworks)

    @invariant()
    def there_is_always_a_move_and_limits_hold(self):
        assert bool(phases.open_moves(self.now())) == (self.facts.phase in LIVE)
        assert self.facts.reworks <= 2
        assert self.runs <= 3


def test_phases():
    run_machine(Squad, settings=seeded(150, 40))
    assert Squad.finished


FILES = st.sampled_from("abc")


class Killed(Exception):
    """Leaves the ledger as it was last written, as a kill would."""


@pytest.mark.timeout(120 * TIMES)
def test_the_merge_queue(closed, project, monkeypatch):
    """Each worker writes one file, and requires that file to be there and another not to be."""
    project.configure(sandbox="off")
    fast_forward = targets.fast_forward
    endings = [(1, "after"), (0, "before")]
    start, serial, seen = project.git("rev-parse", "HEAD"), count(), set()

    class Queue(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            for leftovers in ("worktrees", "refs/heads/legion"):  # of the last example
                shutil.rmtree(project.repo / ".git" / leftovers, ignore_errors=True)
            project.git("reset", "-q", "--hard", start)
            self.runner, self.stack, self.rules, self.users = asyncio.Runner(), AsyncExitStack(), {}, 0
            self.flakes, self.passed, self.kill = 0, {}, None
            monkeypatch.setattr(targets, "fast_forward", self.move)
            self.open()

        def open(self, **options):
            self.runner.run(self.stack.enter_async_context(closed.open(**options)))
            self.run_here = closed.pipeline.verification.run_here
            closed.pipeline.verification.run_here = self.check

        async def check(self, job, commit, batch):
            if self.flakes:
                self.flakes -= 1
                return tuple(Result(1) for _ in batch.checks)
            results = await self.run_here(job, commit, batch)
            passed = {check.command for check, result in zip(batch.checks, results, strict=False) if result.ok}
            self.passed.setdefault(commit.tree, set()).update(passed)
            return results

        async def move(self, repository, holder, branch, old, new):
            """The branch only ever moves to a tree on which the rule of every MR that moves with it has passed."""
            batch = self.having("merging")
            rules = {command for name in batch for command in closed.pipeline.jobs.commands(closed.job(name))}
            assert rules <= self.passed[project.git("rev-parse", f"{new}^{{tree}}")]
            seen.add("batch" if len(batch) > 1 else "lone")
            moved = self.kill != "before" and await fast_forward(repository, holder, branch, old, new)
            if self.kill:
                seen.add(f"killed {self.kill}")
                raise Killed
            return moved

        def teardown(self):
            try:  # a sequence may have drawn no merge at all
                self.merge(self.having("open"))
                if endings:
                    self.deliver("d", "z")
                    self.deliver("e", "z")
                    self.merge_all(*endings.pop())
                self.the_target_holds_just_what_was_merged_and_verified()
            finally:
                self.runner.run(self.stack.aclose())
                self.runner.close()

        def having(self, *statuses):
            return [name for name in self.rules if closed.mr(name) and closed.mr(name).status in statuses]

        @initialize(third=FILES)
        def begin(self, third):
            for own, shunned in (("a", "b"), ("b", "z"), (third, "z")):
                self.deliver(own, shunned)

        @rule(own=FILES, shunned=FILES)
        def deliver(self, own, shunned):
            name = f"w{next(serial)}"
            self.rules[name] = own, shunned
            self.runner.run(closed.work(name, f"{own}=1", f"test -f {own} -a ! -f {shunned}"))

        @precondition(lambda self: self.having("open", "failed"))
        @rule(data=st.data())
        def merge_at_once(self, data):
            self.merge(data.draw(st.lists(st.sampled_from(self.having("open", "failed", "rejected")), min_size=2)))

        @precondition(lambda self: self.having("open", "failed"))
        @rule(flakes=st.integers(0, 2), kill=st.sampled_from(["after", "before", None]))
        def merge_all(self, flakes, kill):
            jobs = map(closed.job, self.having("open", "failed"))
            self.flakes, self.kill = flakes, kill
            try:
                self.runner.run(closed.pipeline.merging.merge_all([(job, Order(beforehand=True)) for job in jobs]))
            except* Killed:
                pass
            self.flakes, self.kill = 0, None
            if kill:
                self.restart()

        def merge(self, names):
            async def merge(name):
                with suppress(Refusal):
                    await closed.merge(name)

            async def together():
                await asyncio.gather(*map(merge, names))

            self.runner.run(together())

        @precondition(lambda self: self.having("open", "failed"))
        @rule(data=st.data(), message=st.sampled_from(["", "Again."]))
        def reject(self, data, message):
            name = data.draw(st.sampled_from(self.having("open", "failed")))
            self.runner.run(closed.engine.handle(RejectMr(name, message)))
            self.runner.run(closed.result(name))

        @rule()
        def the_user_commits(self):
            self.users += 1
            project.commit({"notes.txt": str(self.users)})

        @rule()
        def restart(self):
            if self.rules:
                self.runner.run(self.stack.aclose())
                self.open(again=True)

        @invariant()
        def the_target_holds_just_what_was_merged_and_verified(self):
            merged = self.having("merged")
            seen.update(mr.status for mr in closed.pipeline.jobs.mrs.values())
            files = {path.name for path in project.repo.glob("[a-e]")}
            assert files == {self.rules[name][0] for name in merged}
            assert not self.having("merging")
            assert project.git("rev-list", "--count", "HEAD") == str(1 + self.users + len(files))
            landed = closed.pipeline.jobs.landed
            assert sorted(entry.author for entry in landed) == sorted(f"root.{name}" for name in merged)
            for name in merged:  # its own rule, and those of all that landed since it was cut, held when it landed
                job = closed.job(name)
                if job.landing:
                    then = set(project.git("ls-tree", "--name-only", job.landing).split())
                    upto = next(
                        n
                        for n, entry in enumerate(landed)
                        if n >= job.since and entry.terms.startswith(f"{job.goal}\n")
                    )
                    shunned = {entry.commands[0].split()[-1] for entry in landed[job.since : upto + 1]}
                    assert not then & (shunned | {self.rules[name][1]})

    run_machine(Queue, settings=seeded(3, 8))
    assert {"merged", "failed", "batch", "lone", "killed after", "killed before"} <= seen
