"""What can be read off a conversation's tail."""

from legion_core.protocol.messages import (
    FROM_LEGION,
    AssistantMessage,
    CompactionSummary,
    CustomMessage,
    Message,
    Text,
    ToolCall,
    ToolResultMessage,
)
from legion_core.protocol.tools import ToolResult

INTERRUPTED = "Interrupted, outcome unknown. It was not run again: check what it did before you repeat it."
NOT_RUN = "Not run, since a call before it was interrupted."


def unanswered(messages: list[Message]) -> list[ToolCall]:
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AssistantMessage):
            return [call for call in message.calls if call.id not in answered]
        if not isinstance(message, ToolResultMessage):
            break
        answered.add(message.tool_call_id)
    return []


def at_rest(messages: list[Message]) -> bool:
    """Whether the model had the last word. After an error it still owes one."""
    if not messages:
        return True
    last = messages[-1]
    if isinstance(last, CompactionSummary):
        return not last.summary
    return isinstance(last, AssistantMessage) and not last.calls and last.stop_reason != "error"


def reminder(text: str) -> CustomMessage:
    return CustomMessage("reminder", [Text(FROM_LEGION.heading + text)], display=True, envelope=FROM_LEGION)


def result_message(call: ToolCall, result: ToolResult) -> ToolResultMessage:
    content = result.content or [Text("(no output)")]
    return ToolResultMessage(call.id, call.name, content, result.is_error, result.details)
