"""What a guest is told, and what can be read off its transcript, in which calls run side by side."""

import json

from legion_core.guests.calls import SERVER
from legion_core.protocol import messages as m

_CHECK = "Before you repeat a call, check what it did."
GO_ON = f"[Legion] You were interrupted. Go on where you left off. {_CHECK}"
NEWS = f"[Legion] You were interrupted. Read what follows, then go on with your task unless it says not to. {_CHECK}"
AGAIN = f"[Legion] You were interrupted, and may have begun on what follows. {_CHECK}"
STILL_RUNNING = "Still running; do not call it again. End your turn, saying only that you wait: the result will follow."
USE_LEGIONS = f"Your own tools cannot do that here. Use the `bash` tool of the MCP server `{SERVER}`."
_HOST = (
    "Legion is the program that runs you. Messages that begin with [Legion] are from it, and it may interrupt your "
    "turn to send one. Use your own tools for files, commands and web pages, but never to start agents."
)
_TOOLS = "The MCP server `{server}` has Legion's tools, whose names you may see with a prefix: {names}."
_OWN_BASH = (
    "Whatever your own settings say, your shell is in Legion's sandbox: it cannot change .git or agents' settings, or "
    "write outside the project. Use that server's `bash` only for such commands, as for `git commit`."
)
# Codex's own sandbox is on in its asking mode, and may be unable to start inside Legion's.
_ASK = (
    "If a sandbox of your own blocks a command or fails to start, ask for approval to run the command without it. "
    "Legion answers, even with no user present."
)
_LONGEST_RECAP = 60_000  # characters
_LONGEST_ENTRY = 2000


def instructions(system: str, tools: list[str], *, must_ask: bool) -> str:
    """The protocol has no settled place for a system prompt, so it opens the first message."""
    about_tools = _TOOLS.format(server=SERVER, names=", ".join(tools)) if tools else ""
    parts = [system, _HOST, about_tools, _OWN_BASH if "bash" in tools else "", _ASK if must_ask else ""]
    return "<instructions>\n" + "\n\n".join(filter(None, parts)) + "\n</instructions>"


def has_answered(messages: list[m.Message]) -> bool:
    last = messages[-1] if messages else None
    return last is None or (isinstance(last, m.AssistantMessage) and last.stop_reason in ("stop", "aborted"))


def unheard_from(messages: list[m.Message]) -> int:
    """Where the messages begin to which it has said nothing yet."""
    start = len(messages)
    while start:
        last = messages[start - 1]
        if not isinstance(last, m.UserMessage | m.CustomMessage) and getattr(last, "stop_reason", "") != "error":
            break
        start -= 1
    return start


def blocks_of(messages: list[m.Message]) -> list[m.Text | m.Image]:
    blocks: list[m.Text | m.Image] = []
    for message in messages:
        if isinstance(message, m.UserMessage):
            blocks += message.for_model
        elif isinstance(message, m.CustomMessage):
            blocks += message.content
    return blocks


def open_calls(messages: list[m.Message]) -> list[tuple[m.ToolCall, bool]]:
    """Those with no result, and for each whether its turn has been given up."""
    answered = {message.tool_call_id for message in messages if isinstance(message, m.ToolResultMessage)}
    found: list[tuple[m.ToolCall, bool]] = []
    for message in messages:
        if isinstance(message, m.AssistantMessage):
            if message.stop_reason == "aborted":
                found = [(call, True) for call, _ in found]
            found += [(call, False) for call in message.calls if call.id not in answered]
    return found


def late_result(result: m.ToolResultMessage) -> str:
    outcome = "failed" if result.is_error else "gave this result"
    return f"[Legion] Your earlier call of `{result.tool_name}` {outcome}:\n{m.text_of(result)}"


def refused(title: str, why: str) -> str:
    """The protocol's refusal has no room for a reason, and agents take it for the user's wish that they stop."""
    return f"[Legion] This call was refused, and did not run: {title}\n{why}\nGo on with your task."


def recap(messages: list[m.Message]) -> str:
    """For a guest that begins a new session in the middle of its work. Its task is kept whole."""
    first, *rest = map(_entry, messages)
    later = "\n\n".join(rest)
    if len(later) > _LONGEST_RECAP:
        later = "[The middle is left out.]\n" + later[-_LONGEST_RECAP:]
    about = "This is a record of your conversation so far. It may name tools differently from how you know them."
    return f"[Legion] {about}\n<earlier>\n{first}\n\n{later}\n</earlier>"


def _entry(message: m.Message) -> str:
    if isinstance(message, m.AssistantMessage):
        calls = [f"You called {call.name}: {_cut(json.dumps(call.arguments))}" for call in message.calls]
        return "\n".join([f"You: {m.text_of(message)}", *calls] if m.text_of(message) else calls)
    if isinstance(message, m.ToolResultMessage):
        return f"{'Error from' if message.is_error else 'Result of'} {message.tool_name}: {_cut(m.text_of(message))}"
    return f"To you: {m.text_of(message)}"


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_ENTRY else f"{text[:_LONGEST_ENTRY]} [The rest is left out.]"
