"""The words of a question about a call, and of its refusal."""

import difflib
import json
from contextlib import suppress
from typing import Any

from msgspec import Struct

from legion_core.config.files import read_text
from legion_core.config.permissions import LOCAL_GIT
from legion_core.permissions.decision import Action, Decision
from legion_core.protocol.errors import Refusal
from legion_core.protocol.messages import ToolCall
from legion_core.protocol.permissions import Shown
from legion_core.protocol.tools import parse_arguments
from legion_core.tools.edit import Edit, apply_edits
from legion_core.tools.toolbox import arguments_of

REFUSED = "The user refused this, so nothing was done. Do not try another way: go on without it, or ask what they want."
UNATTENDED = "Nothing was done: this needs the user's approval, and nobody can be asked in this run. Tell them so."
_LONGEST_REASON = 400


class Wording(Struct):
    title: str
    text: str
    shown: Shown
    choices: dict[str, str]  # each with its meaning
    subject: str = ""  # in a few words, where `shown` does not begin with them


def word_question(action: Action, decision: Decision, call: ToolCall, cwd: str) -> Wording:
    arguments = arguments_of(call)
    choices = _choices(decision)
    if action.tool == "bash":
        title, text = _about_command(decision, str(arguments.get("outside")))
        return Wording(title, _text(decision, text), Shown("command", action.command), choices)
    if not action.paths:
        shown = Shown("text", json.dumps(arguments, indent=2, ensure_ascii=False))
        return Wording("Allow this call?", f"It calls {action.tool}. {decision.why}", shown, choices, action.tool)
    path = action.paths[-1]
    subject = f"{action.tool} {path}"
    if not action.changes:
        return Wording("Let it read this?", decision.why, Shown("text", path), choices, subject)
    title, text = _about_change(action)
    return Wording(title, _text(decision, text), _patch(action, arguments, cwd), choices, subject)


def _choices(decision: Decision) -> dict[str, str]:
    if decision.always == (LOCAL_GIT,):
        lasting = {"yes": "until you quit", "always": "from now on, in this project"}
        return {"once": "just this command", **lasting, "no": "refuse this command"}
    always = {"always": "for others like it too, in this project"} if decision.always else {}
    return {"yes": "this once", **always, "no": "refuse it"}


def _text(decision: Decision, about: str) -> str:
    is_offered = decision.always and decision.always != (LOCAL_GIT,)
    saved = f"Always allows: {', '.join(decision.always)}" if is_offered else ""
    return "\n".join(filter(None, [decision.why, about, saved]))


def _about_command(decision: Decision, reason: str) -> tuple[str, str]:
    if decision.access == "outside":
        reason = " ".join(reason.split())[:_LONGEST_REASON]
        text = f"It would have your full rights, beyond the reach of /undo.\nIts reason: {reason}"
        return "Run this outside the sandbox?", text
    if decision.always == (LOCAL_GIT,):
        text = "They can then add, commit, stash and switch branches, inside the sandbox. A push still asks."
        return "Let agents use git here?", text
    return "Run this command?", ""


def _about_change(action: Action) -> tuple[str, str]:
    if action.protected:
        return "Change how agents are set up?", "This file can give agents more rights, or have commands run."
    if action.outside:
        return "Change a file outside the project?", "/undo cannot take it back."
    return "Make this change?", ""


def _patch(action: Action, arguments: dict[str, Any], cwd: str) -> Shown:
    old = ""
    with suppress(OSError, ValueError):
        old = read_text(action.file)
    new = str(arguments.get("content", old))
    if action.tool == "edit" and arguments.get("edits"):
        edits = parse_arguments(Edit, arguments).edits
        try:
            new = apply_edits(old, edits)
        except Refusal:  # its words would tell the model of a file that may be hidden from it
            old = "\n".join(edit.old_text for edit in edits)
            new = "\n".join(edit.new_text for edit in edits)
    hunks = list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2))[2:]
    return Shown("patch", "\n".join(hunks), action.file.removeprefix(f"{cwd}/").replace("\n", " "))
