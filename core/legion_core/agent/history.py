"""What can be read off a conversation's tail."""

from legion_core.protocol import messages as m
from legion_core.protocol.tools import ToolResult

INTERRUPTED = "Interrupted, outcome unknown. It was not run again: check what it did before you repeat it."
NOT_RUN = "Not run, since a call before it was interrupted."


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
