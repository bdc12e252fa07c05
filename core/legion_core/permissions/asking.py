"""Carries a decision out: lets the call through, refuses it, or puts it to the user."""

import asyncio
import os
import re
import shlex
from functools import cache

from legion_core.config.permissions import LAUNCH, LOCAL_GIT, THIS_RUN, parse_rule
from legion_core.permissions.actions import Caller
from legion_core.permissions.decision import Action, Decision, applies, decide
from legion_core.permissions.editing import add_rules
from legion_core.permissions.modes import Modes
from legion_core.permissions.wording import REFUSED, UNATTENDED, Wording, word_question
from legion_core.protocol.describe import title_of
from legion_core.protocol.errors import BadSetup, Refusal
from legion_core.protocol.messages import Text, ToolCall
from legion_core.protocol.permissions import Shown
from legion_core.protocol.records import Node
from legion_core.protocol.tools import Access, Permit, ToolResult
from legion_core.supervisor.supervisor import Supervisor


class Asker:
    """Questions come one at a time, since the answer to one may settle the next."""

    def __init__(self, supervisor: Supervisor, modes: Modes) -> None:
        self._supervisor = supervisor
        self._modes = modes
        self._asking = asyncio.Lock()

    async def permit_call(self, node: Node, permit: Permit) -> None:
        caller = Caller(self._supervisor, node, permit.alias)
        own, *checks = await caller.actions(permit)
        for check in checks:
            await self._settle(node, caller, check, permit)
        access = await self._settle(node, caller, own, permit)
        is_read_only_already = access == "read_only" and self._supervisor.tree.assignments[node.key].read_only
        permit.access = "confined" if is_read_only_already else access

    async def permit_launch(self, parent: Node, role: str, task: str) -> None:
        permit = Permit(ToolCall("", LAUNCH, {"agent": role, "task": task}), "")
        await self._settle(parent, Caller(self._supervisor, parent), Action(tool=LAUNCH, role=role), permit)

    def _decide(self, caller: Caller, action: Action, permit: Permit) -> Decision:
        """Raises Refusal. A hook's script may be an agent's work, so its approval opens no wall."""
        mode = self._supervisor.session.mode
        if mode == "ask" and permit.approved:
            mode = "auto"
        decision = decide(action, self._supervisor.config.rules, mode, caller.place)
        if decision.verdict == "refuse":
            raise Refusal("FORBIDDEN", decision.why)
        return Decision("ask", decision.access, permit.question) if permit.question else decision

    async def _settle(self, node: Node, caller: Caller, action: Action, permit: Permit) -> Access:
        await self._wait_out_plan(node, action)
        decision = self._decide(caller, action, permit)
        if decision.verdict == "run":
            return decision.access
        self._supervisor.block(node)
        async with self._asking:
            # If plan mode began meanwhile, the answer is kept for when it ends.
            if self._supervisor.session.mode == "plan" or self._decide(caller, action, permit).verdict == "ask":
                await self._ask(node, word_question(action, decision, permit.call, node.cwd), decision)
        await self._supervisor.hold(node)
        await self._wait_out_plan(node, action)
        now = self._decide(caller, action, permit)  # the mode or the rules may have changed meanwhile
        return now.access if now.access == "read_only" else decision.access

    async def _wait_out_plan(self, node: Node, action: Action) -> None:
        if action.changes or action.tool == "bash":
            await self._modes.wait_out_plan(node)

    async def _ask(self, node: Node, wording: Wording, decision: Decision) -> None:
        """Raises Refusal unless the answer is yes."""
        supervisor = self._supervisor
        shown = Shown(wording.shown.kind, supervisor.masked(wording.shown.text), supervisor.masked(wording.shown.path))
        if not (supervisor.options.interactive or supervisor.options.answers == "all"):
            flags = " ".join(f"--allow {shlex.quote(rule)}" for rule in decision.always)
            cure = f"{flags} would allow it." if flags else decision.why or "A rule given with --allow can allow it."
            text = f"Nobody can be asked, so {node.id} was refused: {wording.subject or title_of(shown.text)}\n{cure}"
            supervisor.warn(supervisor.masked(text.strip()))
            raise Refusal("FORBIDDEN", f"{UNATTENDED} {cure}")
        answer = await supervisor.questions.ask(
            node.key,
            supervisor.masked(wording.title),
            supervisor.masked(wording.text),
            tuple(wording.choices),
            meanings=tuple(supervisor.masked(meaning) for meaning in wording.choices.values()),
            shown=shown,
        )
        if answer == "no":
            raise Refusal("FORBIDDEN", REFUSED)
        if answer == "yes" and decision.always == (LOCAL_GIT,):
            supervisor.options.allow += (LOCAL_GIT,)
            supervisor.config.rules.append(parse_rule("allow", LOCAL_GIT, THIS_RUN, ""))
        elif answer == "always":
            try:
                add_rules(supervisor, "allow", decision.always)
            except BadSetup as error:
                supervisor.warn(f"That answer holds only this once. {error}")

    def withhold_matches(self, node: Node, permit: Permit, result: ToolResult) -> None:
        """A search of a folder must not show the lines of a file that may not be read unasked."""
        caller = Caller(self._supervisor, node, permit.alias)
        rules = [rule for rule in self._supervisor.config.rules if rule.effect != "allow" and rule.kind == "path"]
        output = result.content[0]
        if result.is_error or not rules or not isinstance(output, Text):
            return

        @cache
        def is_protected(name: str) -> bool:
            path = caller.path_of(name)
            reading = Action(tool="grep", paths=tuple({path, os.path.realpath(path)}))
            return any(applies(rule, reading, caller.place) for rule in rules)

        def is_withheld(line: str) -> bool:
            names = (line[: number.start()] for number in re.finditer(r"(?=([:-])\d+\1 )", line))
            return any(is_protected(name) for name in names if "\0" not in name)

        lines = output.text.split("\n")
        kept = [line for line in lines if not is_withheld(line)]
        if len(kept) < len(lines):
            output.text = "\n".join([*kept, "[Matches in files that the user's rules protect are left out]"])
