"""What can be read off a conversation's tail, such as that its agent is getting nowhere."""

import re
from collections import Counter, deque

from legion_core.llm.codec import dumps
from legion_core.llm.request import ModelError
from legion_core.protocol import messages as m
from legion_core.protocol.messages import AssistantMessage, Message, ToolResultMessage
from legion_core.protocol.tools import ToolResult

INTERRUPTED = "Interrupted, outcome unknown. It was not run again: check what it did before you repeat it."
CUT_SHORT = "Interrupted, outcome unknown: it may have done part of its work."
RESTARTED = f"{INTERRUPTED} The work was paused or restarted meanwhile."
NOT_RUN = "Not run, since a call before it was interrupted."
READ_ALREADY = "[Unchanged since you read it above, so it is not repeated.]"
WORTH_NOT_REPEATING = 1000  # characters
TOLD_AT = 5
STOPPED_AT = 20
_LONGEST_CYCLE = 6  # turns
_DURATION = rb"\b\d{1,6}(\.\d{1,9} ?m?s| ?ms)\b"  # all that differs between two runs of a failing test


def unanswered(messages: list[m.Message]) -> list[m.ToolCall]:
    answered = set()
    for message in reversed(messages):
        if isinstance(message, m.AssistantMessage):
            return [call for call in message.calls if call.id not in answered]
        if not isinstance(message, m.ToolResultMessage):
            break
        answered.add(message.tool_call_id)
    return []


def at_rest(messages: list[m.Message]) -> bool:
    """Whether the model had the last word. After an error it still owes one."""
    if not messages:
        return True
    last = messages[-1]
    if isinstance(last, m.CompactionSummary):
        return not last.summary
    return isinstance(last, m.AssistantMessage) and not last.calls and last.stop_reason != "error"


def reminder(text: str) -> m.CustomMessage:
    return m.CustomMessage("reminder", [m.Text(m.FROM_LEGION.heading + text)], display=True, envelope=m.FROM_LEGION)


def result_message(call: m.ToolCall, result: ToolResult) -> m.ToolResultMessage:
    content = result.content or [m.Text("(no output)")]
    return m.ToolResultMessage(call.id, call.name, content, result.is_error, result.details)


def unless_read_already(call: m.ToolCall, result: ToolResultMessage, messages: list[Message]) -> ToolResultMessage:
    """Every later request would carry both copies. It is the new one that is cut, so the provider's cache holds."""
    if call.name != "read" or len(m.text_of(result)) < WORTH_NOT_REPEATING:
        return result
    if _last_seen(call, messages) != _digest(result):
        return result
    details = {**(result.details or {}), "stands_for": _digest(result)}
    text = f"{READ_ALREADY}\n\n{details['page_note']}" if "page_note" in details else READ_ALREADY
    return ToolResultMessage(call.id, call.name, [m.Text(text)], False, details)


def _last_seen(call: m.ToolCall, messages: list[Message]) -> object:
    """The digest of what this very call gave before, if no other has been about its file since."""
    results: dict[str, ToolResultMessage] = {}
    for message in reversed(messages):
        # A note does not count, since a summary may have replaced the text that it stands for.
        if isinstance(message, ToolResultMessage) and "stands_for" not in (message.details or {}):
            results[message.tool_call_id] = message
        for earlier in reversed(message.calls) if isinstance(message, AssistantMessage) else ():
            if earlier.id in results and earlier.arguments.get("path") == call.arguments.get("path"):
                is_same = (earlier.name, earlier.arguments) == (call.name, call.arguments)
                return _digest(results[earlier.id]) if is_same else None
    return None


def _digest(result: ToolResultMessage) -> object:
    if result.tool_name != "read":
        return hash(re.sub(_DURATION, b"", dumps(result.content)))
    return (result.details or {}).get("stands_for") or str(hash(dumps(result.content)))


def due_a_warning(times: int, what: str) -> bool:
    """Raises once it has gone on for too long. `what` is what has happened so many times."""
    if times >= STOPPED_AT:
        raise ModelError("refused", f"Stopped in a loop: {what} {times} times.")
    return times == TOLD_AT


class Repeats:
    """Counts the turns that make the same calls and get the same results, alone or in a cycle with others."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=_LONGEST_CYCLE)
        self._times: Counter[int] = Counter()  # since the last turn that was new

    def count(self, reply: AssistantMessage, messages: list[Message]) -> int:
        """How often this turn has now been taken. `messages` end with its results."""
        calls = [(call.name, call.arguments) for call in reply.calls]
        results = [_digest(message) for message in messages[-len(calls) :] if isinstance(message, ToolResultMessage)]
        turn = hash((dumps(calls), *results))
        if turn not in self._recent:
            self._times.clear()
        self._recent.append(turn)
        self._times[turn] += 1
        # A cycle's later turns must not each bring the warning again.
        return self._times[turn] if list(self._times.values()).count(self._times[turn]) == 1 else 0
