"""Random histories of one merge request, and of what its user does meanwhile. LEGION_LONG_TESTS=1 tries many more.

Everyone writes lines that tell whose they are: `A7` is an agent's, `E8` the user's edit to its worktree, and `U9` their
own work. So what a diff, a branch or a remote may hold is a set of lines.
"""

import os
import random
import re
import subprocess
from contextlib import AsyncExitStack
from itertools import count, product

import pytest

from legion_core.protocol.board import StartPlan
from legion_core.protocol.commands import (
    ApplyMr,
    DropFromMr,
    ListTurns,
    PickAttempt,
    PublishMr,
    RejectMr,
    RestoreToMr,
    Rewind,
    ShowMr,
    Steer,
    Undo,
    UpdateMr,
)
from legion_core.protocol.comments import Cut
from legion_core.protocol.errors import Refusal
from tests.board.crew import plan_file, task
from tests.squads import test_publishing
from tests.squads.crew import contract_of
from tests.support.model import call, verdict

remote = test_publishing.remote

KEEP_BOTH = "sed -i '/^[<=>]\\{7\\}/d' shared"
KINDS = ("worker", "squad", "plan", "race")
PENDING = ("open", "conflict", "failed")
USERS_STEPS = ("write", "write", "stage", "commit", "amend", "rebase", "switch", "restart")
OPEN_STEPS = ("send_back", "send_back", "drop", "drop", "restore", "edit", "pick", "publish", "merge", "apply", "redo")
RARE_STEPS = ("clash", "merge_pinned", "rewind")
CLOSED_STEPS = ("undo", "go_on")


def lines_in(text):
    return set(re.findall(r"^[AEU]\d+\w*$", text, re.MULTILINE))


def agent(turn):
    """Runs the commands in its latest orders. In a race, each model signs its own lines."""
    if "write" not in turn.tools:
        return verdict()
    if "Two changes conflict" in turn.told[0]:
        return verdict() if turn.step else call("bash", command=KEEP_BOTH)
    at = max(step for step, told in enumerate(turn.told) if "RUN{" in told)
    orders = re.findall("RUN{(.*?)}", turn.told[at])[-1].replace("WHO", turn.model)
    steps = [call("bash", command=f"{KEEP_BOTH}; {orders}")]
    if "legion_phase" in turn.tools:
        contract = call("write", path=".pi-legion/contract.md", content=contract_of("test -f shared"))
        opening = [] if at else [contract, call("legion_phase", to="implementing")]
        steps = [*opening, *steps, call("legion_phase", to="done")]
    return steps[turn.step - at] if turn.step - at < len(steps) else verdict()


class History:
    """Takes each step, and keeps what should then be where."""

    def __init__(self, crew, kind, seed):
        self.crew = crew
        self.stack = AsyncExitStack()
        self.clashes = set()
        self.public = set()  # dropped once it was in a stack of pull requests
        self.project = crew.project
        self.kind = kind
        self.name = "plan-0" if kind == "plan" else "w"
        self.random = random.Random(seed)
        self.numbers = count(1)
        self.offered = set()
        self.edits = set()
        self.dropped = []
        self.attempts = {"main": set(), "other": set()}
        self.taken = set()  # merged or applied, and not undone
        self.users = set()
        self.committed = set()  # by the user
        self.last = set()  # of those, the latest
        self.undone = None  # the commit whose merge or apply can be redone

    @property
    def mr(self):
        return self.crew.mr(self.name)

    @property
    def winner(self):
        return {"a": "main", "b": "other"}[self.crew.job(self.name).race.winner]

    async def send(self, command):
        answer = await self.crew.engine.handle(command)
        await self.crew.engine.until_quiet()
        return answer

    def shell(self, command, cwd=None):
        subprocess.run(command, shell=True, cwd=cwd or self.project.repo, env=self.project.env, check=True)

    def new_line(self, letter, *, beside_users=False):
        """The line, and a command that writes it: in a file of its own, in the shared one, or in one of the user's."""
        number = next(self.numbers)
        line = f"{letter}{number}{'WHO' if letter == 'A' else ''}"
        commands = [f"echo {line} > {line}", f"sed -i '/^place {number}$/a {line}' shared"]
        if beside_users and (self.project.repo / "U1").exists():
            commands.append(f"echo {line} >> U1")
        return line, self.random.choice(commands)

    def orders(self, lines=1):
        is_on_main = self.project.git("branch", "--show-current") == "main"
        written = [self.new_line("A", beside_users=is_on_main and self.kind != "race") for _ in range(lines)]
        for model, own in self.attempts.items():
            if self.kind != "race" or not self.crew.pipeline.jobs.mrs or model == self.winner:
                own.update(line.replace("WHO", model) for line, _ in written)
        return f"More\n<<agent>> RUN{{{'; '.join(command for _, command in written)}}}"

    def expect(self):
        own = self.attempts[self.winner if self.kind == "race" else "main"]
        self.offered = (own | self.edits) - set(self.dropped) - self.taken

    async def begin(self):
        self.project.configure(sandbox="off")
        await self.stack.enter_async_context(self.crew.open())
        self.crew.model.part("agent", agent)
        self.project.commit({"shared": "".join(f"place {number}\n1\n2\n3\n4\n5\n6\n7\n" for number in range(80))})
        self.project.git("push", "-q", "origin", "main")
        self.project.commit({"more": ""})
        self.project.write("U1", f"U{next(self.numbers)}\n")
        self.users.add("U1")
        if self.kind == "plan":
            tasks = [task("a") | {"spec": self.orders(2)}, task("b", "a") | {"spec": self.orders()}]
            await self.send(StartPlan(plan_file(self.project, *tasks), yes=True))
        else:
            role = "centurion" if self.kind == "squad" else "worker"
            attempts = ("test/main", "test/other") if self.kind == "race" else 0
            await self.crew.launch(role, self.orders(3), self.name, attempts=attempts, verify=("test -f shared",))
            await self.crew.engine.until_quiet()

    async def take(self, step):
        """Returns whether it went through. What must hold does so after a refusal too."""
        print(step, end=" ")
        self.project.env["GIT_COMMITTER_DATE"] = f"{1_700_000_000 + self.random.randrange(10**8)} +0000"
        went_through = True
        try:
            await getattr(self, step)()
        except Refusal as refusal:
            print(f"({refusal.code})", end=" ")
            went_through = False
        self.expect()
        await self.check()
        return went_through

    def choose(self):
        own = OPEN_STEPS + RARE_STEPS if self.mr.status in PENDING else CLOSED_STEPS
        return self.random.choice(USERS_STEPS if self.random.random() < 0.35 else own)

    # The user, in their checkout

    async def write(self):
        line, command = self.new_line("U")
        self.shell(command)
        self.users.add(line)

    async def clash(self):
        """Commits a line just where the merge request has one."""
        numbers = sorted(re.findall(r"\d+", " ".join(self.offered & self.held_by(self.mr.commit, "shared"))))
        if numbers and numbers[0] not in self.clashes:
            self.clashes.add(numbers[0])
            line = f"U{next(self.numbers)}"
            self.shell(f"sed -i '/^place {numbers[0]}$/a {line}' shared; git add shared")
            self.users.add(line)
            await self.commit()

    async def restart(self):
        await self.stack.aclose()
        await self.stack.enter_async_context(self.crew.open(again=True))

    async def stage(self):
        self.project.git("add", self.random.choice(["shared", "."]))

    async def commit(self, *options):
        self.project.git("commit", "-q", "--allow-empty", "-m", "Mine", *options)
        self.committed |= self.held_by("HEAD")

    async def amend(self):
        await self.commit("--amend")

    async def rebase(self):
        parent = self.project.git("commit-tree", "-p", "origin/main", "-m", "Beneath", "origin/main^{tree}")
        self.project.git("reset", "--soft", self.project.git("commit-tree", "-p", parent, "-m", "Mine", "HEAD^{tree}"))

    async def switch(self):
        """Sends it back from another branch, to which their files have come along."""
        if self.mr.status in PENDING:
            self.project.git("switch", "-qC", "aside")
            await self.send_back()
            self.project.git("switch", "-q", "main")

    # The user, with the merge request

    async def send_back(self):
        if self.kind == "race":  # its winner takes the user's edits over
            self.attempts[self.winner] |= self.edits
            self.edits = set()
        sending = self.random.choice([RejectMr, Steer]) if self.kind in ("worker", "squad") else RejectMr
        asked = len(self.crew.model.turns)
        await self.send(sending(self.name, self.orders()))
        assert ("The user has taken out" in self.crew.model.turns[asked].last) == bool(self.dropped)

    async def go_on(self):
        if self.kind != "plan":  # which takes no message
            self.dropped = []
            self.edits = set()
            self.attempts = {"main": set(), "other": set()}
            await self.send(Steer(self.name, self.orders(2)))

    async def drop(self):
        line = self.random.choice(sorted(self.offered))
        path, number, _ = self.project.git("grep", "-nw", line, self.mr.commit).split(":")[1:]
        await self.send(DropFromMr(self.name, (Cut(path, (int(number),)),), self.mr.commit))
        self.dropped.append(line)
        if self.crew.job(self.name).pulls:
            self.public.add(line)

    async def restore(self):
        await self.send(RestoreToMr(self.name))
        self.dropped.pop()

    async def edit(self):
        line, command = self.new_line("E")
        self.shell(command, self.crew.node(self.name).cwd)
        self.edits.add(line)
        await self.send(UpdateMr(self.name))

    async def pick(self):
        await self.send(PickAttempt(self.name, "b" if self.kind == "race" and self.winner == "main" else "a"))

    async def publish(self):
        own = tuple(self.project.git("rev-list", "main").split()) if self.random.random() < 0.5 else ()
        self.project.git("push", "-q", "--prune", "origin", "refs/heads/none/*:refs/heads/legion/*")
        await self.send(PublishMr(self.name, self.mr.commit, with_commits=own, each=self.kind == "plan"))
        pushed = self.ever_in("--remotes=origin/legion", "--not", "main")
        assert self.offered - self.committed <= pushed <= self.offered | self.committed | self.public

    async def merge_pinned(self):
        """Without their latest edit, so its worktree stays, and goes on from there."""
        line, command = self.new_line("E")
        self.shell(command, self.crew.node(self.name).cwd)
        try:
            await self.merge(f"@{self.mr.commit}")
        except Refusal:
            self.edits.add(line)
            await self.send(UpdateMr(self.name))
            return
        if self.kind == "plan" or self.random.random() < 0.3:
            await self.undo()
            await self.send(UpdateMr(self.name))
        else:
            await self.go_on()
        self.edits.add(line)

    async def rewind(self):
        """Takes back a round of a worker's, and takes that in."""
        if self.kind != "worker" or self.clashes:  # that would bring back the markers that it had resolved
            return
        before = set(self.attempts["main"])
        await self.send_back()
        position = (await self.send(ListTurns(self.name)))[-1].position
        await self.send(Rewind(self.name, position, conversation=False))
        self.attempts["main"] = before
        await self.send(UpdateMr(self.name))

    async def merge(self, pin=""):
        before = self.project.git("rev-parse", "main")
        await self.crew.merge(self.name + pin, commit=self.mr.commit)
        assert self.offered <= self.ever_in(f"{before}..main") <= self.offered | self.public
        assert self.crew.job(self.name).proof is None or self.crew.job(self.name).proof.tree == self.tree("main")
        self.committed |= self.offered
        self.accept()

    async def apply(self):
        await self.send(ApplyMr(self.name, self.mr.commit))
        self.accept()

    def accept(self):
        self.last = self.offered
        self.taken |= self.offered
        self.undone = None

    async def undo(self):
        if self.last <= self.held_by("main") and self.mr.status == "applied":
            return  # they have committed it since
        await self.send(Undo())
        assert self.mr.status == "open"
        self.taken -= self.last
        self.undone = self.mr.commit

    async def redo(self):
        if self.undone == self.mr.commit:
            await self.send(Undo(redo=True))
            assert self.mr.status not in PENDING
            self.taken |= self.last

    # What must hold

    def tree(self, commit):
        return self.project.git("rev-parse", f"{commit}^{{tree}}")

    def held_by(self, commit, *paths):
        return lines_in(self.project.git("grep", "-h", "", commit, "--", *paths))

    def ever_in(self, *commits):
        return lines_in(self.project.git("log", "-p", "--output-indicator-new=\n", "--format=", *commits))

    async def check(self):
        files = "\n".join(path.read_text() for path in self.project.repo.iterdir() if path.is_file())
        assert sorted(re.findall(r"^[AEU]\d+\w*$", files, re.MULTILINE)) == sorted(self.users | self.taken)
        assert self.held_by("main") <= self.committed
        assert self.mr.status in (*PENDING, "merged", "applied"), self.crew.node(self.name).reason
        if self.mr.status not in PENDING:
            return
        review = await self.crew.engine.handle(ShowMr(self.name))
        changed = re.findall(r"^([-+][^-+].*)$", review.patch, re.MULTILINE)
        assert sorted(changed) == sorted(f"+{line}" for line in self.offered)
        assert not review.edited
        assert review.evidence.tree == self.tree(self.mr.commit)
        if self.mr.reviewed and self.kind != "race":
            shown = "".join(turn.everything for turn in self.crew.model.turns if "write" not in turn.tools)
            assert all(f"+{line}\n" in shown for line in self.offered)


@pytest.mark.parametrize(
    "kind,seed,steps",
    [
        ("worker", 1, "send_back amend switch !merge drop apply undo"),
        ("squad", 2, "clash !merge merge_pinned"),
        ("plan", 0, "drop send_back stage commit publish merge"),
        ("race", 0, "drop pick pick send_back merge go_on !pick"),
    ],
)
async def test_a_history(closed, kind, seed, steps):
    """A step with ! is refused."""
    history = History(closed, kind, seed)
    async with history.stack:
        for step in ("begin", *steps.split()):
            assert await history.take(step.removeprefix("!")) != step.startswith("!")


@pytest.mark.parametrize("seed,kind", list(product(range(40), KINDS)) if os.environ.get("LEGION_LONG_TESTS") else [])
async def test_any_history(closed, kind, seed):
    history = History(closed, kind, seed)
    async with history.stack:
        assert await history.take("begin")
        for _ in range(22):
            await history.take(history.choose())
