"""Turns a transcript into what any provider accepts: each call followed by its result, and nothing foreign.

The outcome for a message depends only on what came before it, so that each request extends the last and caches hit.
"""

import re
from base64 import b32encode
from collections.abc import Callable
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from legion_core.llm.codec import Json, dumps
from legion_core.llm.families import family_of
from legion_core.llm.request import Request
from legion_core.protocol import messages as m

Parts = list[m.Text | m.Image]

PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_NO_IMAGE = m.Text("(An image was left out: this model cannot read it.)")


class Result(Struct):
    call: m.ToolCall
    text: str  # never blank
    images: list[m.Image]
    is_error: bool


class Step(Struct):
    """A reply, with the results of its calls in the order of the calls. Another model's has no reasoning."""

    blocks: list[m.Text | m.Thinking | m.ToolCall]
    results: list[Result]

    def without_last_thoughts(self) -> list[m.Text | m.Thinking | m.ToolCall]:
        """Some APIs refuse reasoning that led to nothing, as in a reply that was cut short."""
        end = len(self.blocks)
        while isinstance(self.blocks[end - 1], m.Thinking):
            end -= 1
        return self.blocks[:end]


Turn = Parts | Step  # a user's turn is its parts


def converted(
    request: Request, convert: Callable[[list[Turn]], list[Json]], ids: re.Pattern[str] = PLAIN_ID, unreadable: str = ""
) -> tuple[list[Json], list[Json]]:
    """The conversation in a wire API's items: those that are settled, and the last two replies with all that follows.

    `convert` is given runs of turns, each but the first beginning with a reply. `ids` is the form of a call's id, and
    `unreadable` an image type to leave out.
    """
    past = request.settled()
    messages = request.messages
    replies = (index for index in range(len(messages) - 1, past.count, -1) if _is_sent(messages[index]))
    if cut := next(islice(replies, 1, None), None):
        older = messages[past.count : cut]
        past.items += convert(_turns(request, older, past.call_ids, ids, unreadable))
        past.count = cut
        past.basis = request.basis(cut)
    return past.items, convert(_turns(request, messages[past.count :], set(past.call_ids), ids, unreadable))


def _turns(
    request: Request, messages: list[m.Message], used: set[str], ids: re.Pattern[str], unreadable: str
) -> list[Turn]:
    model = request.model
    sees = model.images and family_of(model.id).images

    def legible(image: m.Image) -> bool:
        return sees and image.mime_type != unreadable and hash(image.data) not in request.refused.images

    turns: list[Turn] = []
    waiting: dict[str, Result] = {}
    for message in messages:
        if isinstance(message, m.AssistantMessage):
            if _is_sent(message):
                own = message.model == model.id and message.provider == model.provider and message.api == model.api
                own = own and message.timestamp > request.refused.reasoning_until
                waiting = {}
                turns.append(_step(message, own, ids, used, waiting))
        elif isinstance(message, m.CompactionSummary):
            turns.append([m.Text(message.summary)])
        elif isinstance(message, m.ToolResultMessage):
            if result := waiting.pop(message.tool_call_id, None):
                _fill(result, _readable(message.content, legible), message.is_error)
        elif parts := _readable(message.for_model if isinstance(message, m.UserMessage) else message.content, legible):
            turns.append(parts)
    return turns


def _is_sent(message: m.Message) -> bool:
    """Whether it is a whole reply, that said or called something."""
    if not isinstance(message, m.AssistantMessage) or not message.is_reply:
        return False
    return any(isinstance(one, m.ToolCall) or (isinstance(one, m.Text) and one.text.strip()) for one in message.content)


def _step(
    message: m.AssistantMessage, own: bool, ids: re.Pattern[str], used: set[str], waiting: dict[str, Result]
) -> Step:
    step = Step([], [])
    for block in message.content:
        if isinstance(block, m.ToolCall):
            call = _call(block, own, ids, used)
            waiting[block.id] = Result(call, "No result was recorded for this call.", [], True)
            step.blocks.append(call)
            step.results.append(waiting[block.id])
        elif isinstance(block, m.Text) and block.text.strip():
            step.blocks.append(block if own else m.Text(block.text))
        elif own and (isinstance(block, m.Thinking) or block.text_signature):
            step.blocks.append(block)
    return step


def _call(call: m.ToolCall, own: bool, ids: re.Pattern[str], used: set[str]) -> m.ToolCall:
    # A model takes back its own ids, and some sign them. A `|` is Pi's, which joins two ids in one.
    call_id = call.id if (own and "|" not in call.id) or ids.fullmatch(call.id) else ""
    if not call_id or call_id in used:
        call_id = portable_id(dumps([call.id, len(used)]))
    used |= {call.id, call_id}
    # A name that a model made up would have every later request refused.
    name = _NOT_IN_A_NAME.sub("_", call.name[:64]) or "unnamed"
    return replace(call, id=call_id, name=name, thought_signature=call.thought_signature if own else None)


def _readable(content: Parts, legible: Callable[[m.Image], bool]) -> Parts:
    parts = (part for part in content if isinstance(part, m.Image) or (part.text and not part.text.isspace()))
    return [part if isinstance(part, m.Text) or legible(part) else _NO_IMAGE for part in parts]


def images_in(request: Request) -> frozenset[int]:
    """As `Refused.images` names them."""
    contents = (message.content for message in request.messages if not isinstance(message, m.CompactionSummary))
    return frozenset(hash(part.data) for content in contents for part in content if isinstance(part, m.Image))


def _fill(result: Result, parts: Parts, is_error: bool) -> None:
    result.images = [part for part in parts if isinstance(part, m.Image)]
    text = "\n".join([part.text for part in parts if isinstance(part, m.Text)])
    result.text = text or ("(see the image)" if result.images else "(no output)")
    result.is_error = is_error


def shown_after(results: list[Result]) -> Parts:
    """The images of results that cannot carry their own, as a user's turn."""
    parts: Parts = []
    for result in results:
        if result.images:
            parts += [m.Text(f"From the result of {result.call.name} ({result.call.id}):"), *result.images]
    return parts


def portable_id(seed: bytes) -> str:
    """Nine letters and digits: the only form that Mistral takes, and one that every other provider does."""
    from hashlib import sha256

    return b32encode(sha256(seed).digest()[:10])[:9].decode()


def data_url(image: m.Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"
