"""`/context`: what fills the root's window."""

from collections import Counter

from legion_core.agent.prompt import project_instructions
from legion_core.config.load import Config
from legion_core.llm.codec import dumps
from legion_core.llm.request import Request
from legion_core.llm.tokens import CHARACTERS_A_TOKEN, IMAGE_TOKENS, estimate, tokens_in
from legion_core.protocol import messages as m
from legion_core.protocol.errors import BadSetup
from legion_core.supervisor.lifecycle import Lifecycle
from legion_core.supervisor.node_context import NodeContext
from legion_core.supervisor.supervisor import NO_MODEL

BAR = 20  # cells
MOST_ROWS = 12


async def context_report(supervisor: Lifecycle) -> str:
    root = supervisor.tree.root
    if root.spawn_mode == "acp":
        return f"{root.context:,} tokens, as {root.model} last reported. It keeps its own context."
    if not root.model:
        raise BadSetup(NO_MODEL)
    context = NodeContext(supervisor, supervisor.features, root, lambda *_: None)  # only to be read
    await context.transcript.load()
    request = context.request()
    used = estimate(request)
    window = root.context_window or await supervisor.gateway.limits(context.model)
    share = f" of {window:,} ({used / window:.0%})" if window else ""
    rows = _rows(_parts(request, supervisor.config), used)
    return "\n".join([f"{used:,} tokens{share} on {root.model}. The parts are estimates.", *rows, _cached(request)])


def _parts(request: Request, config: Config) -> Counter[str]:
    listed = [f"{one.name} {one.description} {one.path}" for one in config.skills if str(one.path) in request.system]
    parts = Counter({"Skills": len("".join(listed)) // CHARACTERS_A_TOKEN})
    parts["Project instructions"] = len(project_instructions(config.context_files)) // CHARACTERS_A_TOKEN
    parts["System prompt"] = len(request.system) // CHARACTERS_A_TOKEN - parts.total()
    tools = dumps([[tool.description, tool.parameters] for tool in request.tools])
    parts[f"{len(request.tools)} tools"] = len(tools) // CHARACTERS_A_TOKEN
    for message in request.messages:
        attached = _attached(message) if isinstance(message, m.UserMessage) else 0
        parts["Attachments"] += attached
        parts[_kind(message)] += tokens_in(message) - attached
    return +parts


def _attached(message: m.UserMessage) -> int:
    characters = sum(len(block.text) for block in message.content if isinstance(block, m.Text) and block.attachment)
    return characters // CHARACTERS_A_TOKEN + IMAGE_TOKENS * sum(isinstance(one, m.Image) for one in message.content)


def _kind(message: m.Message) -> str:
    match message:
        case m.UserMessage():
            return "Your messages"
        case m.AssistantMessage():
            return "Replies and calls"
        case m.ToolResultMessage():
            return f"Results of {message.tool_name[:20]}"
        case m.CompactionSummary():
            return "Summary"
    return "Mail and notices"


def _rows(parts: Counter[str], used: int) -> list[str]:
    """The largest first, scaled so that they add up to what the provider counted."""
    shown = parts.most_common(MOST_ROWS)
    if rest := parts.total() - sum(size for _, size in shown):
        shown.append(("The rest", rest))
    width = max(len(name) for name, _ in shown)
    rows = []
    for name, size in shown:
        share = size / parts.total()
        bar = "━" * round(BAR * size / shown[0][1]) or "╸"
        rows.append(f"{name:<{width}} {round(share * used):>8,} {share:>4.0%}  {bar}")
    return rows


def _cached(request: Request) -> str:
    usages = [one.usage for one in request.messages if isinstance(one, m.AssistantMessage) and one.is_reply]
    sent = [usage.input + usage.cache_read + usage.cache_write for usage in usages]
    if not sent or not sent[-1]:
        return "The provider has reported no usage yet."
    last = f"{usages[-1].cache_read / sent[-1]:.0%} of the last request ({usages[-1].cache_read:,} tokens)"
    return f"Cached: {last}, and {sum(usage.cache_read for usage in usages) / sum(sent):.0%} of all in this window."
