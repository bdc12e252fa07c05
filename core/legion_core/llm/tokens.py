"""Counting tokens roughly, for where no provider has counted them."""

from collections.abc import Callable

from legion_core.config.model import Model
from legion_core.llm.codec import dumps
from legion_core.llm.families import family_of, reasons
from legion_core.llm.hosts import compat_of
from legion_core.llm.request import Request
from legion_core.protocol.messages import AssistantMessage, CompactionSummary, Image, Message

CHARACTERS_A_TOKEN = 4
IMAGE_TOKENS = 1500
_LIMIT = 16_384
_LIMIT_WITH_THINKING = 64_000


def tokens_in(message: Message) -> int:
    if isinstance(message, CompactionSummary):
        return len(message.summary) // CHARACTERS_A_TOKEN
    rest = [block for block in message.content if not isinstance(block, Image)]
    return (len(message.content) - len(rest)) * IMAGE_TOKENS + len(dumps(rest)) // CHARACTERS_A_TOKEN


def context_tokens(messages: list[Message], before: Callable[[], int] = lambda: 0, weight: int = 1) -> int:
    """The last usage that the provider reported, if no summary has outdated it, and an estimate for what came after.

    `before` counts what precedes the messages, which a provider's count includes. `weight` multiplies the estimate.
    """
    summarised = messages[0].timestamp if messages and isinstance(messages[0], CompactionSummary) else 0
    total = 0
    for message in reversed(messages):
        if isinstance(message, AssistantMessage) and message.usage.total_tokens and message.timestamp > summarised:
            return total * weight + message.usage.total_tokens
        total += tokens_in(message)
    return (total + before()) * weight


def fixed_tokens(request: Request) -> int:
    """Of the system prompt and the tools, which no summary shortens."""
    tools = dumps([[tool.description, tool.parameters] for tool in request.tools])
    return (len(request.system) + len(tools)) // CHARACTERS_A_TOKEN


def estimate(request: Request) -> int:
    return context_tokens(request.messages, lambda: fixed_tokens(request))


def most_tokens(request: Request) -> int:
    """Of its prompt. In dense text, such as hashes or some scripts, each byte can be a token."""
    return context_tokens(request.messages, lambda: fixed_tokens(request), CHARACTERS_A_TOKEN)


def longest_reply(model: Model) -> int:
    """Every reply has a limit, or one that runs away would have no bound on its cost."""
    known = model.max_tokens or compat_of(model).get("default_limit") or family_of(model.id).max_tokens
    return known or (_LIMIT_WITH_THINKING if reasons(model) else _LIMIT)


def output_limit(request: Request) -> int:
    """Some servers refuse a request whose prompt and output limit together pass the context window."""
    limit = longest_reply(request.model)
    window = request.model.context_window
    if not window:
        return limit
    return min(limit, max(window - estimate(request) * 5 // 4, min(8192, window // 8)))
