"""What a hook reads and what it answers, in Claude Code's names."""

import os
from typing import Any

import msgspec
from msgspec import Struct, field

from legion_core.config.hooks import HookEvent
from legion_core.config.role import TOOLS
from legion_core.protocol.messages import ToolCall
from legion_core.tools.toolbox import arguments_of

_TOOL_NAMES = {"find": "Glob", "ls": "LS", "fetch": "WebFetch", "subagent": "Agent"}
_FILE_TOOLS = ("read", "write", "edit")
_OUTPUT_IS_CONTEXT = ("UserPromptSubmit", "SessionStart")
_BLOCKS = 2  # the exit code


class Verdict(Struct):
    objections: list[str] = field(default_factory=list)
    context: list[str] = field(default_factory=list)  # for the model
    messages: list[str] = field(default_factory=list)  # for the user
    halt: str = ""  # why the agent must stop altogether
    question: str = ""  # why the user must be asked
    approved: bool = False
    new_input: dict[str, Any] | None = None


class _Specific(Struct, rename="camel"):
    permission_decision: str | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    additional_context: str | None = None


class _Output(Struct, rename="camel"):
    goes_on: bool = field(default=True, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: str | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None


def tool_name(call: ToolCall) -> str:
    return _TOOL_NAMES.get(call.name) or (call.name.title() if call.name in TOOLS else call.name)


def tool_input(call: ToolCall, cwd: str) -> dict[str, Any]:
    """Of several replacements in one edit, `old_string` and `new_string` hold all, so that a guard sees each."""
    arguments = dict(arguments_of(call))
    if call.name in _FILE_TOOLS and isinstance(path := arguments.pop("path", None), str):
        arguments["file_path"] = os.path.normpath(os.path.join(cwd, os.path.expanduser(path)))
    if call.name == "edit" and isinstance(edits := arguments.get("edits"), list):
        for theirs, ours in (("old_string", "oldText"), ("new_string", "newText")):
            arguments[theirs] = "\n".join(str(edit.get(ours, "")) for edit in edits if isinstance(edit, dict))
    return arguments


def amended(call: ToolCall, given: dict[str, Any], new_input: dict[str, Any]) -> ToolCall:
    """The tools take Claude Code's names too."""
    arguments = given | new_input
    if call.name == "edit":
        is_rewritten = any(arguments.get(name) != given.get(name) for name in ("old_string", "new_string"))
        dropped = ("edits", "oldText", "newText") if is_rewritten else ("old_string", "new_string")
        arguments = {name: value for name, value in arguments.items() if name not in dropped}
    return ToolCall(call.id, call.name, arguments)


def read_answer(verdict: Verdict, event: HookEvent, code: int, stdout: str, stderr: str) -> None:
    """Adds one hook's answer. Raises ValueError, with the cause, if the hook failed."""
    if code == _BLOCKS:
        verdict.objections.append(stderr.strip() or stdout.strip() or "It gave no reason.")
        return
    if code:
        raise ValueError(f"it exited with code {code}. {stderr.strip()[-300:]}")
    stdout = stdout.strip()
    if stdout.startswith("{"):
        try:
            _take(verdict, msgspec.json.decode(stdout, type=_Output))
            return
        except msgspec.DecodeError as error:
            if event not in _OUTPUT_IS_CONTEXT:
                raise ValueError(f"its answer cannot be read: {error}") from None
    if stdout and event in _OUTPUT_IS_CONTEXT:
        verdict.context.append(stdout)


def _take(verdict: Verdict, output: _Output) -> None:
    specific = output.hook_specific_output or _Specific()
    decision = specific.permission_decision or output.decision
    reason = specific.permission_decision_reason or output.reason or "It gave no reason."
    if decision in ("deny", "block"):
        verdict.objections.append(reason)
    elif decision == "ask":
        verdict.question = f"A hook says to ask: {reason}"
    elif decision in ("allow", "approve"):
        verdict.approved = True
    if not output.goes_on:
        verdict.halt = output.stop_reason or "It gave no reason."
    if output.system_message:
        verdict.messages.append(output.system_message)
    if specific.additional_context:
        verdict.context.append(specific.additional_context)
    verdict.new_input = specific.updated_input or verdict.new_input
