"""Turns a transcript into what any provider accepts: each call followed by its result, and nothing foreign.

The outcome for a message depends only on what came before it, so that each request extends the last and caches hit.
"""

import re
from base64 import b32encode
from collections.abc import Callable
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from legion_core.llm.codec import dumps
from legion_core.llm.families import family_of
from legion_core.llm.request import Request
from legion_core.protocol.messages import (
    AssistantMessage,
    CompactionSummary,
    Image,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    text_of,
)

Parts = list[Text | Image]

PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_NO_IMAGE = Text("(An image was left out: this model cannot read it.)")
_IMAGE_TOKENS = 1500


class Result(Struct):
    call: ToolCall
    text: str  # never blank
    images: list[Image]
    is_error: bool


class Step(Struct):
    """A reply, with the results of its calls in the order of the calls. Another model's has no reasoning."""

    blocks: list[Text | Thinking | ToolCall]
    results: list[Result]

    def without_last_thoughts(self) -> list[Text | Thinking | ToolCall]:
        """Some APIs refuse reasoning that led to nothing, as in a reply that was cut short."""
        end = len(self.blocks)
        while isinstance(self.blocks[end - 1], Thinking):
            end -= 1
        return self.blocks[:end]


def prepare(request: Request, ids: re.Pattern[str] = PLAIN_ID, unreadable: str = "") -> list[Parts | Step]:
    """A user's turn is its parts. `ids` is the form of a call's id, and `unreadable` an image type to leave out."""
    model = request.model
    sees = model.images and family_of(model.id).images

    def legible(image: Image) -> bool:
        return sees and image.mime_type != unreadable and hash(image.data) not in request.refused_images

    turns: list[Parts | Step] = []
    waiting: dict[str, Result] = {}
    used: set[str] = set()
    for message in request.messages:
        if isinstance(message, AssistantMessage):
            own = message.model == model.id and message.provider == model.provider and message.api == model.api
            if step := _step(message, own, ids, used, waiting):
                turns.append(step)
        elif isinstance(message, CompactionSummary):
            turns.append([Text(message.summary)])
        elif isinstance(message, ToolResultMessage):
            if result := waiting.pop(message.tool_call_id, None):
                _fill(result, _readable(message.content, legible), message.is_error)
        elif parts := _readable(message.content, legible):
            turns.append(parts)
    return turns


def _step(
    message: AssistantMessage, own: bool, ids: re.Pattern[str], used: set[str], waiting: dict[str, Result]
) -> Step | None:
    if message.stop_reason in ("aborted", "error"):
        return None
    step, spoke = Step([], []), False
    for block in message.content:
        if isinstance(block, ToolCall):
            call = _call(block, own, ids, used)
            waiting[block.id] = Result(call, "No result was recorded for this call.", [], True)
            step.blocks.append(call)
            step.results.append(waiting[block.id])
        elif isinstance(block, Text) and block.text.strip():
            step.blocks.append(block if own else Text(block.text))
            spoke = True
        elif own and (isinstance(block, Thinking) or block.text_signature):
            step.blocks.append(block)
    return step if spoke or step.results else None


def _call(call: ToolCall, own: bool, ids: re.Pattern[str], used: set[str]) -> ToolCall:
    # A model takes back its own ids, and some sign them. A `|` is Pi's, which joins two ids in one.
    call_id = call.id if (own and "|" not in call.id) or ids.fullmatch(call.id) else ""
    if not call_id or call_id in used:
        call_id = portable_id(dumps([call.id, len(used)]))
    used.add(call_id)
    # A name that a model made up would have every later request refused.
    name = _NOT_IN_A_NAME.sub("_", call.name[:64]) or "unnamed"
    return replace(call, id=call_id, name=name, thought_signature=call.thought_signature if own else None)


def _readable(content: Parts, legible: Callable[[Image], bool]) -> Parts:
    return [
        part if isinstance(part, Text) or legible(part) else _NO_IMAGE
        for part in content
        if isinstance(part, Image) or (part.text and not part.text.isspace())
    ]


def images_in(request: Request) -> frozenset[int]:
    """As `Request.refused_images` names them."""
    contents = (message.content for message in request.messages if not isinstance(message, CompactionSummary))
    return frozenset(hash(part.data) for content in contents for part in content if isinstance(part, Image))


def _fill(result: Result, parts: Parts, is_error: bool) -> None:
    result.images = [part for part in parts if isinstance(part, Image)]
    text = "\n".join([part.text for part in parts if isinstance(part, Text)])
    result.text = text or ("(see the image)" if result.images else "(no output)")
    result.is_error = is_error


def shown_after(results: list[Result]) -> Parts:
    """The images of results that cannot carry their own, as a user's turn."""
    parts: Parts = []
    for result in results:
        if result.images:
            parts += [Text(f"From the result of {result.call.name} ({result.call.id}):"), *result.images]
    return parts


def portable_id(seed: bytes) -> str:
    """Nine letters and digits: the only form that Mistral takes, and one that every other provider does."""
    return b32encode(sha256(seed).digest()[:10])[:9].decode()


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def estimate(request: Request) -> int:
    """Roughly how many tokens a request is."""
    size = len(request.system) + len(dumps([[tool.description, tool.parameters] for tool in request.tools]))
    for message in request.messages:
        for block in [Text(text_of(message))] if isinstance(message, CompactionSummary) else message.content:
            if isinstance(block, Text):
                size += len(block.text)
            elif isinstance(block, ToolCall):
                size += len(dumps(block.arguments))
            elif isinstance(block, Image):
                size += _IMAGE_TOKENS * 4
    return size // 4


def output_limit(request: Request, default: int | None = None) -> int | None:
    """Some servers refuse a request whose prompt and output limit together pass the context window."""
    limit, window = request.model.max_tokens or default, request.model.context_window
    if not limit or not window:
        return limit
    return min(limit, max(window - estimate(request) * 5 // 4, min(8192, window // 8)))
