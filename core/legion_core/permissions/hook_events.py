"""What each event tells its hooks, and what their answers bring about."""

import asyncio
from collections import Counter
from typing import Any

from legion_core.config.hooks import Hook, HookEvent
from legion_core.permissions import hook_format
from legion_core.permissions.actions import Caller
from legion_core.permissions.decision import applies
from legion_core.permissions.hook_format import Verdict
from legion_core.permissions.hook_running import HookRunner
from legion_core.protocol.describe import title_of
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Notice
from legion_core.protocol.messages import FROM_LEGION, AssistantMessage, Text, text_of
from legion_core.protocol.records import ROOT, Node
from legion_core.protocol.tools import Permit, ToolResult
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor

MOST_SENDINGS_BACK = 8  # by Stop hooks, in a row
_MODES = {"auto": "acceptEdits", "ask": "default", "plan": "plan"}


class HookEvents(Feature):
    """An event's hooks run one after another, so that a linter sees what a formatter has left."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self._runner = HookRunner(supervisor)
        self._has_started = False
        self._submitting = asyncio.Lock()  # so that messages keep their order
        self._stopped_at: dict[int, int] = {}  # by node: its turns when its Stop hooks last ran
        self._sent_back: Counter[int] = Counter()
        self._warned: set[Hook] = set()

    async def hear(self, text: str) -> str:
        if not text:
            return text
        root = self.tree.root
        async with self._submitting:
            if not self._has_started:
                self._has_started = True
                source = "resume" if root.turns else "startup"
                hooks = self._matching("SessionStart", source)
                started = await self._run(root, hooks, {"source": source, "model": root.model})
                self._tell_root(started.context)
                self._notify(*started.objections)
            verdict = await self._run(root, self._matching("UserPromptSubmit"), {"prompt": text})
        if verdict.objections or verdict.halt:
            raise Refusal("FORBIDDEN", self.supervisor.masked(f"A hook blocked that message: {_reasons(verdict)}"))
        self._sent_back[ROOT] = 0
        self._tell_root(verdict.context)
        return text

    async def before_call(self, node: Node, permit: Permit) -> None:
        if not (hooks := await self._for_call("PreToolUse", node, permit)):
            return
        fields = await self._call_fields(node, permit)
        verdict = await self._run(node, hooks, fields)
        self._halt_if_told(node, verdict)
        if verdict.objections or verdict.halt:
            raise Refusal("FORBIDDEN", f"The user's hook blocked this: {_reasons(verdict)}")
        if verdict.new_input:
            permit.call = hook_format.amended(permit.call, fields["tool_input"], verdict.new_input)
        permit.question = verdict.question
        permit.approved = verdict.approved
        permit.notes = tuple(verdict.context)

    async def after_call(self, node: Node, permit: Permit, result: ToolResult) -> None:
        said = list(permit.notes)
        if not result.is_error and (hooks := await self._for_call("PostToolUse", node, permit)):
            fields = await self._call_fields(node, permit)
            output = "".join(block.text for block in result.content if isinstance(block, Text))
            response = {"stdout": output, "stderr": "", "success": True}
            if path := fields["tool_input"].get("file_path"):
                response["filePath"] = path
            verdict = await self._run(node, hooks, fields | {"tool_response": response})
            self._halt_if_told(node, verdict)
            said += [*verdict.objections, *verdict.context]
        result.content += [Text(f"\n[The user's hook says: {words}]") for words in said]

    async def turn_ended(self, node: Node) -> None:
        last = next(reversed(self.supervisor.messages(node)), None)
        is_waiting = node.key != ROOT and self.supervisor.tree.live_children[node.key]
        if not isinstance(last, AssistantMessage) or not last.is_reply or is_waiting:
            return
        if self._stopped_at.get(node.key) == node.turns:  # Esc ended its hooks
            return
        self._stopped_at[node.key] = node.turns
        hooks = self._matching("Stop") if node.key == ROOT else self._matching("SubagentStop", node.role)
        fields = {"stop_hook_active": bool(self._sent_back[node.key]), "last_assistant_message": text_of(last)}
        verdict = await self._run(node, hooks, fields)
        if verdict.halt or not verdict.objections:
            self._sent_back[node.key] = 0
            self._notify(verdict.halt)
        elif self._sent_back[node.key] >= MOST_SENDINGS_BACK:
            self._sent_back[node.key] = 0
            self._notify(f"{node.id} stops, after being sent back {MOST_SENDINGS_BACK} times. {_reasons(verdict)}")
        else:
            self._sent_back[node.key] += 1
            words = f"The user's hook says that you are not done: {_reasons(verdict)}"
            self.supervisor.send(node, "reminder", words, envelope=FROM_LEGION)

    def _matching(self, event: HookEvent, *names: str) -> list[Hook]:
        hooks = self.supervisor.config.hooks.usable
        return [hook for hook in hooks if hook.event == event and hook.matches(names)]

    async def _for_call(self, event: HookEvent, node: Node, permit: Permit) -> list[Hook]:
        """A tree tool's result must commit with its effect, so no hook can come between the two."""
        if event == "PostToolUse" and self.supervisor.reach_of(permit.call) == "session":
            return []
        hooks = self._matching(event, hook_format.tool_name(permit.call), permit.call.name)
        if not any(hook.only_if for hook in hooks):
            return hooks
        caller = Caller(self.supervisor, node, permit.alias)
        action = (await caller.actions(permit))[0]
        return [hook for hook in hooks if not hook.only_if or applies(hook.only_if, action, caller.place)]

    async def _call_fields(self, node: Node, permit: Permit) -> dict[str, Any]:
        call = permit.call
        given = hook_format.tool_input(call, await self._runner.cwd(node))
        return {"tool_name": hook_format.tool_name(call), "tool_input": given, "tool_use_id": call.id}

    async def _run(self, node: Node, hooks: list[Hook], fields: dict[str, Any]) -> Verdict:
        session = self.supervisor.session
        verdict = Verdict()
        common = {"session_id": session.key, "transcript_path": "", "permission_mode": _MODES[session.mode]}
        if node.key != ROOT:
            common |= {"agent_id": node.id, "agent_type": node.role}
        for hook in {hook.command: hook for hook in hooks}.values():
            payload = {**common, "cwd": await self._runner.cwd(node), "hook_event_name": hook.event, **fields}
            try:
                hook_format.read_answer(verdict, hook.event, *await self._runner.run(node, hook, payload))
            except ValueError as error:
                self._warn(hook, str(error))
        self._notify(*verdict.messages)
        return verdict

    def _halt_if_told(self, node: Node, verdict: Verdict) -> None:
        """Once the call's result has been recorded."""
        if not verdict.halt:
            return
        why = self.supervisor.masked(f"A hook stopped {node.id}: {verdict.halt}")

        def halt() -> None:
            if node.key == ROOT:
                self.supervisor.interrupt()
            elif node.live:
                self.supervisor.retire(node, why)

        self.supervisor.warn(why)
        asyncio.get_running_loop().call_soon(halt)

    def _tell_root(self, context: list[str]) -> None:
        for words in context:
            root = self.tree.root
            self.supervisor.send(root, "shell", f"The user's hook says: {words}", "quiet", envelope=FROM_LEGION)

    def _notify(self, *messages: str) -> None:
        for message in filter(None, messages):
            self.ledger.emit(Notice(self.supervisor.masked(f"Hook: {message}")))

    def _warn(self, hook: Hook, why: str) -> None:
        if hook not in self._warned:
            self._warned.add(hook)
            text = f"The {hook.event} hook `{title_of(hook.command)}` in {hook.source} failed: {why}"
            self.supervisor.warn(self.supervisor.masked(text.strip()))


def _reasons(verdict: Verdict) -> str:
    return "\n".join(verdict.objections) or verdict.halt
