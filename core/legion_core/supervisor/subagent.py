"""`subagent` and `vexillatio`: how a model launches and controls its children."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from legion_core.protocol.describe import duration, find_node, listing, names, tree_line
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import Envelope
from legion_core.protocol.records import Node
from legion_core.protocol.tools import Arguments, ToolResult, answer
from legion_core.supervisor import teammates
from legion_core.supervisor.arguments import refuse_idle_commands, refuse_ignored
from legion_core.supervisor.compose import roles_on_offer
from legion_core.supervisor.feature import Call, Draft, Feature, tree_tool
from legion_core.supervisor.supervisor import Launch, Supervisor

Action = Literal["wait", "steer", "continue", "collect", "status", "list", "diagnose", "stop", "release", "shutdown"]

MOST_REPORTS = 60
FOR_EACH_CHILD = ("model", "worktree", "verify", "review", "attempts", "async", "timeoutMs")
ARGUMENTS: dict[Action, tuple[str, ...]] = {
    "wait": ("name", "all", "timeoutMs"),
    "steer": ("name", "message", "verify", "async", "timeoutMs"),
    "continue": ("name", "message", "verify", "async", "timeoutMs"),
    "collect": ("name",),
    "status": ("name", "all"),
    "list": (),
    "diagnose": (),
    "stop": ("name", "all", "force"),
    "release": ("name",),
    "shutdown": ("name",),
}

SUBAGENT = (
    "Launch child agents (`agent` and `task`, or `tasks` for several at once), or control yours (`action`). "
    "A launch returns at once; each result comes when its child ends; launches past the limits queue. "
    "Actions take `name`: wait (or `all`), steer a live child or continue an ended one (`message`), "
    "collect (its whole result), status, stop (or `all`), release (clear its context), shutdown (free its name). "
    "list shows the roles; diagnose checks the set-up."
)
VEXILLATIO = "Have read-only scouts search or study the code, in parallel, and wait for their reports."


class Child(Arguments, kw_only=True):
    agent: str
    task: str
    name: str | None = None
    model: str | None = None
    worktree: bool | None = None
    verify: list[str] | None = None
    review: bool | None = None


class Subagent(Arguments):
    agent: Annotated[str, Meta(description="A role")] | None = None
    task: Annotated[str, Meta(description="All that the child will know")] | None = None
    name: Annotated[str, Meta(description="Lower case; optional at launch")] | None = None
    model: Annotated[str, Meta(description="provider/id; normally omit")] | None = None
    worktree: Annotated[bool, Meta(description="Its own worktree and MR; default by role")] | None = None
    verify: Annotated[list[str], Meta(description="Extra checks; replaced on steer/continue")] | None = None
    review: Annotated[bool, Meta(description="Legion has it reviewed")] | None = None
    attempts: Annotated[int | list[str], Meta(description="Race N authors, or these roles or models")] = 0
    tasks: list[Child] | None = None
    background: Annotated[bool, Meta(description="false: wait for the results")] | None = field(
        default=None, name="async"
    )
    action: Action | None = None
    message: str | None = None
    all: bool = False
    force: Annotated[bool, Meta(description="stop: kill at once")] = False
    timeout_ms: Annotated[int, Meta(description="Ends a wait; stops nobody")] | None = None


class Vexillatio(Arguments):
    task: str | None = None
    tasks: list[str] | None = None
    agent: Annotated[str, Meta(description="Default: scout")] = "scout"


class Delegation(Feature):
    """The tools by which an agent launches children, waits for them and controls them."""

    def __init__(self, supervisor: Supervisor, diagnose: Callable[[], Awaitable[str]]) -> None:
        super().__init__(supervisor)
        self._diagnose = diagnose
        subagent = tree_tool("subagent", SUBAGENT, Subagent, self._subagent)
        vexillatio = tree_tool("vexillatio", VEXILLATIO, Vexillatio, self._vexillatio)
        subagent.parallel = lambda call: not call.arguments.get("action")
        vexillatio.parallel = lambda call: True
        self.tools = {"subagent": subagent, "vexillatio": vexillatio}

    def offer(self, draft: Draft) -> list[str]:
        if draft.launch.bare:
            return []
        tools = ["subagent"] if draft.launches else []
        return tools if draft.role.utility else [*tools, "vexillatio"]

    async def _subagent(self, call: Call, given: Subagent) -> ToolResult:
        parent = call.node
        if given.action in ("steer", "continue") and not given.message:
            given = replace(given, message=given.task, task=None)
        if given.action and call.memo is None:
            refuse_ignored(given, given.action, ARGUMENTS[given.action])
        match given.action:
            case None:
                return await self._launch_children(call, given)
            case "list":
                return answer(roles_on_offer(self.supervisor.config))
            case "diagnose":
                return answer(await self._diagnose())
            case "status" if not given.name:
                children = list(self.tree.children[parent.key].values())
                reports = listing(children, self.supervisor.report, MOST_REPORTS, "\n\n")
                return answer(reports or "You have no children.")
            case "wait" if not given.name:
                return answer(await self._wait(parent, None, given.timeout_ms))
            case "stop" if given.all or given.name == "all":
                return await self._stop(parent, list(self.tree.children[parent.key].values()), given.force)
        return await self._control(call, self._child(parent, given), given)

    async def _control(self, call: Call, child: Node, given: Subagent) -> ToolResult:
        parent = call.node
        match given.action:
            case "wait":
                return answer(await self._wait(parent, [child], given.timeout_ms), nodes=[child.key])
            case "stop":
                return await self._stop(parent, [child], given.force)
            case "status":
                return answer(self.supervisor.report(child))
            case "collect":
                return answer(self._collect(parent, child))
            case "release":
                return answer(teammates.release(self.supervisor, child))
            case "shutdown":
                done = await teammates.shutdown(self.supervisor, child, f"shut down by {parent.id}")
                return answer("\n\n".join([*self._take_results(parent, [child]), done]))
        return await self._assign(call, child, given)

    async def _assign(self, call: Call, child: Node, given: Subagent) -> ToolResult:
        parent = call.node
        was_live = child.live
        if call.memo is None:
            if not given.message:
                raise Refusal("INVALID_PARAMS", f"{given.action} needs `message`.")
            if given.action == "steer" and not was_live:
                cure = "`continue` gives it more work."
                raise Refusal("INVALID_PARAMS", f"{child.id} has ended ({child.status}). {cure}")
            if given.action == "steer":
                teammates.check_steerable(self.supervisor, child)
            if given.background is not False:
                _refuse_timeout(given)
            text = str(given.message)
            if given.verify is None:
                self._instruct(child, text)
            else:
                self._assign_with_commands(child, text, tuple(given.verify))
            call.remember(True)
        if given.background is False:
            return answer(await self._wait(parent, [child], given.timeout_ms), nodes=[child.key])
        told = "reads this before its next model call" if was_live else "is back at work; its result will come to you"
        return answer(f"{child.id} {told}.", nodes=[child.key])

    def _instruct(self, child: Node, text: str) -> None:
        parent = self.tree.parent(child)
        envelope = Envelope(f"[From your parent, {parent.id}]\n", footer=teammates.findings(self.supervisor, child))
        self.supervisor.assign(child, text, parent, envelope=envelope)

    def _assign_with_commands(self, child: Node, text: str, commands: tuple[str, ...]) -> None:
        """They replace those that its parent gave it before."""
        assignment = self.tree.assignments[child.key]
        refuse_idle_commands(commands)
        if assignment.driver == "plan" and commands:
            raise Refusal("INVALID_PARAMS", f"The commands of {child.id} are the user's. Leave `verify` out.")
        is_new = assignment.driver != "plan" and commands != assignment.verify
        if is_new:
            text += "\n".join(["\n\nYour parent's verify commands are now:", *(commands or ["(none)"])])
        self._instruct(child, text)
        if is_new:
            self.supervisor.replace_verify(child, commands)

    def _child(self, parent: Node, given: Subagent) -> Node:
        children = self.tree.children[parent.key]
        if not given.name:
            raise Refusal("INVALID_PARAMS", f"{given.action} needs `name`. Your children: {names(children)}.")
        with suppress(Refusal):
            return find_node(children.values(), given.name)
        other = next((node for node in self.tree.nodes.values() if given.name in (node.id, node.name)), None)
        if other and given.action == "status":
            return other
        if other:
            raise Refusal("FORBIDDEN", f"Only its parent controls {other.id}. Your children: {names(children)}.")
        raise Refusal("NOT_FOUND", f"You have no child called {given.name}. Your children: {names(children)}.")

    async def _launch_children(self, call: Call, given: Subagent) -> ToolResult:
        if given.tasks and not given.task:
            refuse_ignored(given, "A launch of `tasks`", ("tasks", *FOR_EACH_CHILD))
            wanted = given.tasks
        elif given.agent and given.task and not given.tasks:
            refuse_ignored(given, "A launch", ("agent", "task", "name", *FOR_EACH_CHILD))
            wanted = [Child(agent=given.agent, task=given.task, name=given.name)]
        else:
            raise Refusal("INVALID_PARAMS", "Give `agent` and `task`, or `tasks`, or an `action`.")
        launches = [
            Launch(
                role=self.supervisor.config.roles.get(child.agent),
                task=child.task,
                name=child.name or None,
                model=child.model or given.model or None,
                worktree=given.worktree if child.worktree is None else child.worktree,
                verify=tuple(child.verify or given.verify or ()),
                review=bool(given.review if child.review is None else child.review),
                attempts=tuple(given.attempts) if isinstance(given.attempts, list) else given.attempts,
            )
            for child in wanted
        ]
        for launch in launches:
            refuse_idle_commands(launch.verify)
        background = given.background
        if background is None:
            background = any(launch.role.background is not False for launch in launches)
        if background:
            _refuse_timeout(given)
        return await self._launch(call, launches, wait=not background, timeout_ms=given.timeout_ms)

    async def _vexillatio(self, call: Call, given: Vexillatio) -> ToolResult:
        roles = self.supervisor.config.roles
        role = roles.get(given.agent, any_roster=True)
        tasks = [*filter(None, [given.task]), *(given.tasks or ())]
        if not role.utility:
            utilities = names(role.name for role in roles.offered() if role.utility)
            cure = f"Leave `agent` out, or use: {utilities}."
            raise Refusal("INVALID_PARAMS", f"{role.name} is not a utility role. {cure}")
        if not tasks:
            raise Refusal("INVALID_PARAMS", "Give `task`, or `tasks` as a list of texts.")
        return await self._launch(call, [Launch(role=role, task=task) for task in tasks], wait=True)

    async def _launch(
        self, call: Call, launches: list[Launch], wait: bool, timeout_ms: int | None = None
    ) -> ToolResult:
        if call.memo is None:
            try:
                launched = await self.supervisor.launch(call.node, launches)
            except Refusal as refusal:
                raise await self.supervisor.advised(refusal) from None
            notes = list(dict.fromkeys(f"Note on {node.name}: {note}" for node, notes in launched for note in notes))
            keys = [node.key for node, _ in launched]
            call.remember([keys, notes])
        else:
            keys, notes = call.memo
        children = [self.tree.nodes[key] for key in keys]
        if wait:
            call.show("", {"nodes": keys})
            return answer("\n\n".join([await self._wait(call.node, children, timeout_ms), *notes]), nodes=keys)
        lines = [f"Launched {node.id} ({node.role}, {node.model}, {node.status})" for node in children]
        then = "Results will come to you: do other work, or end your turn."
        return answer("\n".join([*lines, *notes, then]), nodes=keys)

    async def _wait(self, parent: Node, children: list[Node] | None, timeout_ms: int | None) -> str:
        """For these children, or for all."""
        inboxes = self.supervisor.inboxes
        awaited = self.tree.live(parent) if children is None else children
        pending = list(awaited)

        def over() -> bool:
            while pending and not pending[-1].live:
                pending.pop()
            return not pending or inboxes.ends_wait(parent)

        if not over():
            self.supervisor.block(parent)
            defaults = [self.tree.assignments[child.key].wait_ms or 0 for child in pending]
            limit = timeout_ms or (all(defaults) and max(defaults))
            await self.tree.until_within(limit / 1000 if limit else None, over, parent.key)
        results = self._take_results(parent, children)
        if running := [child for child in awaited if child.live]:
            results.append(_still_running(running, interrupted=inboxes.ends_wait(parent)))
        return "\n\n".join(results) or "Nothing is running, and you have had every result. `collect` repeats one."

    def _take_results(self, parent: Node, children: list[Node] | None) -> list[str]:
        keys = None if children is None else {child.key for child in children}
        letters = self.supervisor.inboxes.take(
            parent, lambda letter: letter.kind == "result" and (keys is None or letter.sender in keys)
        )
        return [letter.text for letter in letters]

    async def _stop(self, parent: Node, children: list[Node], force: bool) -> ToolResult:
        await self.supervisor.stop(children, f"stopped by {parent.id}", force=force)
        told = self._take_results(parent, children) or [f"{tree_line(child)}: it had ended" for child in children]
        return answer("\n\n".join(told) or "None of your children is running.")

    def _collect(self, parent: Node, child: Node) -> str:
        if child.live:
            return f"It has no result yet. `wait` returns when it has.\n{self.supervisor.report(child)}"
        self._take_results(parent, [child])
        return "\n".join(filter(None, [tree_line(child), child.reason, self.tree.assignments[child.key].result]))


def _refuse_timeout(given: Subagent) -> None:
    if given.timeout_ms:
        raise Refusal("INVALID_PARAMS", "`timeoutMs` only ends a wait. Add `async: false`, or leave it out.")


def _still_running(children: list[Node], *, interrupted: bool) -> str:
    now = time.time()
    ages = (duration(now - (child.started or child.created)) for child in children)
    listed = names(f"{child.name} ({child.status}, {age})" for child, age in zip(children, ages, strict=True))
    if interrupted:
        return f"The wait ended early, for the message that follows. Still at work: {listed}."
    choices = "You can wait again, steer, stop, or stop with force."
    return f"The wait timed out, and nobody was stopped. Still at work: {listed}. {choices}"
