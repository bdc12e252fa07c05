"""Drives agents by hand, a reply at a time, in a real engine."""

import asyncio
from concurrent.futures import Future
from contextlib import asynccontextmanager

from legion_core.protocol.commands import MergeMr, Prompt
from legion_core.protocol.records import ROOT, Question
from legion_core.supervisor.supervisor import Launch
from tests.support.model import call, launch, say, verdict


def contract_of(*commands, more=""):
    return "# Goal\n\n```legion-verify\n" + "\n".join(commands) + f"\n```\n{more}"


class Futures(dict):
    def __missing__(self, key):
        return self.setdefault(key, Future())  # two threads may ask at once, and `defaultdict` would keep the last


class Puppet:
    """An agent that says what the test tells it to. Each step returns what it heard next."""

    def __init__(self, model, name):
        self._answers = Futures()
        self._turns = Futures()
        self._step = 0
        self.cue = model.part(name, self._play)

    async def _play(self, turn):
        if not self._turns[turn.step].done():
            self._turns[turn.step].set_result(turn)
        return await asyncio.shield(asyncio.wrap_future(self._answers[turn.step]))

    async def turn(self):
        return await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(self._turns[self._step])), 60)

    async def hear(self):
        return (await self.turn()).last

    def say(self, answer):
        self._answers[self._step].set_result(answer)
        self._step += 1

    async def do(self, answer):
        self.say(answer)
        return await self.hear()

    async def write(self, path, content):
        return await self.do(call("write", path=path, content=content))

    async def run(self, command):
        return await self.do(call("bash", command=command))

    async def move(self, to, **more):
        return await self.do(call("legion_phase", to=to, **more))

    async def mr(self, action, name=None, **more):
        return await self.do(call("legion_mr", action=action, name=name, **more))

    async def freeze(self, *commands, more=""):
        await self.write(".pi-legion/contract.md", contract_of(*commands, more=more))
        assert "now implementing" in await self.move("implementing")

    async def review_and_verify(self):
        assert "now reviewing" in await self.move("reviewing")
        await self.do(launch("reviewer", "<<approve>>"))
        return await self.move("verifying")


def mediation(model, *texts, approve=True):
    """Each mediator in turn writes one of `texts`; None leaves the markers."""
    left = list(texts)

    def helper(turn):
        if "write" not in turn.tools:
            return verdict(approve, "checked")
        text = None if turn.step else left.pop(0)
        return call("write", path="notes.txt", content=text) if text else verdict()

    model.part("write", helper)  # a helper is given the authors' tasks, and so their cue
    return left


def mediator_of(model):
    """A helper is given the authors' tasks, and so their cue."""
    mediator = Puppet(model, "write")
    model.part("write", lambda turn, play=model.parts["write"]: play(turn) if "write" in turn.tools else verdict())
    return mediator


def _write(turn):
    path, text = turn.arg.split("=")
    return verdict() if turn.step else call("write", path=path, content=text + "\n")


class Crew:
    def __init__(self, project):
        self.project, self.model = project, project.model
        self.model.part("approve", [verdict(True, "it is right")])
        self.model.part("object", [verdict(False, "it is wrong")])
        self.model.part("write", _write)
        self.model.part("", [say("Noted.")])

    @asynccontextmanager
    async def open(self, **options):
        async with self.project.engine(**options) as self.engine:
            self.supervisor, self.pipeline = self.engine.supervisor, self.engine.squads.pipeline
            self.supervisor.backends["rpc"] = self.supervisor.backends["inprocess"]  # no fork server to start
            yield self

    def node(self, name):
        return self.supervisor.tree.find(name)

    def job(self, name):
        return self.pipeline.jobs.all[self.node(name).key]

    def mr(self, name):
        return self.pipeline.jobs.mrs.get(self.node(name).key)

    async def launch(self, role, task, name, parent=None, **more):
        """As a child of the root, which is not told. Returns the launch's notes."""
        wanted = Launch(role=self.supervisor.config.roles.get(role), task=task, name=name, silent=True, **more)
        above = self.node(parent) if parent else self.supervisor.tree.nodes[ROOT]
        return (await self.supervisor.launch(above, [wanted]))[0][1]

    async def puppet(self, role, name, **more):
        puppet = Puppet(self.model, name)
        await self.launch(role, puppet.cue, name, **more)
        await puppet.turn()
        return puppet

    async def root(self):
        puppet = Puppet(self.model, "root")
        await self.engine.handle(Prompt(puppet.cue))
        return puppet

    async def result(self, name):
        return (await asyncio.wait_for(self.supervisor.outcome(self.node(name)), 60)).text

    async def finish(self, puppet, name):
        puppet.say(verdict())
        return await self.result(name)

    async def work(self, name, change, *verify, **more):
        """A lone worker makes the change `path=text`."""
        await self.launch("worker", f"<<write {change}>>", name, verify=verify, **more)
        return await self.result(name)

    async def merge(self, name, **more):
        return await self.engine.handle(MergeMr(name, **more))

    def questions(self):
        """A queue of those that the user is asked from now on."""
        asked = asyncio.Queue()

        def hear(events):
            for event in events:
                if isinstance(event, Question):
                    asked.put_nowait(event)

        self.supervisor.ledger.subscribers.append(hear)
        return asked

    def is_tidy(self):
        git = self.project.git
        return len(git("worktree", "list").splitlines()) == 1 and git("branch") == "* main" and not git("status", "-s")
