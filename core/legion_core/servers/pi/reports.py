"""Legion's models, commands and totals, in the shapes that Pi's clients read."""

from collections import Counter

import msgspec

from legion_core.protocol.commands import ModelFacts
from legion_core.protocol.messages import AssistantMessage, Message, ToolResultMessage, UserMessage, text_of
from legion_core.protocol.pi_messages import Json
from legion_core.protocol.slash import Slash
from legion_core.servers.follower import Follower


def model_object(model: ModelFacts) -> Json:
    return {name: value for name, value in msgspec.to_builtins(model).items() if name != "levels"}


def last_answer(messages: list[Message]) -> str | None:
    texts = (text_of(message).strip() for message in reversed(messages) if isinstance(message, AssistantMessage))
    return next(filter(None, texts), None)


def statistics(follower: Follower, messages: list[Message], model: Json | None) -> Json:
    """The counts are the root's. `cost` and the `total` of tokens are the whole tree's, since that is what is paid."""
    kinds = Counter(map(type, messages))
    replies = [message for message in messages if isinstance(message, AssistantMessage)]
    report = {
        "sessionId": follower.session.key,
        "userMessages": kinds[UserMessage],
        "assistantMessages": len(replies),
        "toolCalls": sum(len(reply.calls) for reply in replies),
        "toolResults": kinds[ToolResultMessage],
        "totalMessages": len(messages),
        "tokens": {
            "input": sum(reply.usage.input for reply in replies),
            "output": sum(reply.usage.output for reply in replies),
            "cacheRead": sum(reply.usage.cache_read for reply in replies),
            "cacheWrite": sum(reply.usage.cache_write for reply in replies),
            "total": sum(node.tokens for node in follower.view.nodes.values()),
        },
        "cost": follower.view.cost or 0,
    }
    if model:
        used = follower.root.context
        window = model["contextWindow"]
        report["contextUsage"] = {"tokens": used, "contextWindow": window, "percent": 100 * used / window}
    return report


def command_object(slash: Slash, project: str) -> Json:
    """Legion's own commands pass as an extension's."""
    source = "extension" if slash.source == "engine" else slash.source
    scope = "project" if slash.path.startswith(f"{project}/") else "user"
    where = {"path": slash.path or "legion", "source": "local", "scope": scope, "origin": "top-level"}
    return {"name": slash.name, "description": slash.help, "source": source, "sourceInfo": where}
