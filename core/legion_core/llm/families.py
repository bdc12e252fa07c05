"""What can be told of a model from its id, and how a thinking level is put to it. Whatever is stated overrides this."""

import re
from functools import cache, partial
from string import ascii_lowercase
from typing import Any, cast, get_args

from msgspec import Struct

from legion_core.config.model import Model
from legion_core.llm.request import Request
from legion_core.protocol.messages import Level

_LEVELS: tuple[Level, ...] = get_args(Level)
_USUAL = "off minimal low medium high"
_BUDGETS = {"off": 0, "minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
_ANSWER_ROOM = 1024


class Family(Struct, frozen=True):
    """What a line of models has in common."""

    levels: str = ""  # the thinking levels that it takes; none if it is not known to think
    budgeted: bool = False  # whether thinking is set in tokens, and not by a word
    bound: bool = False  # whether its reasoning is refused once the conversation before it has changed
    max_tokens: int | None = None
    window: int | None = None
    images: bool = True


_WHOLE = r"(?![-.]\d\b)"  # no minor version follows
_CLAUDE = 200_000
_recent_claude = partial(Family, max_tokens=64_000, window=_CLAUDE)
_GEMINI = 1_048_576
# The first match wins, and a name must hold the letters that a pattern begins with.
# Each maker's last line is for its newest models, so that it also serves for the next ones.
_FAMILIES = (
    (r"claude-3(?![-.]7)", Family(max_tokens=4096, window=_CLAUDE)),
    (r"claude-(3|\w+-4(?![-.][6-9]\b))", Family(_USUAL, budgeted=True, max_tokens=32_000, window=_CLAUDE)),
    (r"claude-\w+-4[-.]6", _recent_claude("off low medium high max")),
    (rf"claude-(\w+-4|sonnet-5{_WHOLE})", _recent_claude("off low medium high xhigh max")),
    (rf"claude-fable-5{_WHOLE}", _recent_claude("low medium high xhigh max")),
    (rf"claude-(haiku|opus-5{_WHOLE})", _recent_claude("off low medium high xhigh max", bound=True)),
    (r"claude-", _recent_claude("low medium high xhigh max", bound=True)),
    (r"gpt-oss", Family("low medium high", images=False)),
    (r"gpt-([34]|.*chat)", Family()),
    (r"(^|/)o[134](-|$)", Family("low medium high")),
    (r"gpt-5-pro", Family("high")),
    (r"gpt-.*-pro", Family("medium high xhigh")),
    (r"gpt-5(\.1)?-codex", Family("low medium high")),
    (r"gpt-5(-|$)", Family("minimal low medium high")),
    (r"gpt-5\.1", Family("off low medium high")),
    (r"gpt-5\.2-codex", Family("low medium high xhigh")),
    (r"gpt-5\.[2-5]", Family("off low medium high xhigh")),
    (r"gpt-(5\.6-sol|6-sol|.*-(luna|terra)|daybreak)", Family("off low medium high xhigh max")),
    (r"gpt-[5-9]", Family("low medium high xhigh max")),
    (r"gemini-(1|2\.0)", Family(budgeted=True, window=_GEMINI)),
    (r"gemini-2\.5-pro", Family("minimal low medium high", budgeted=True, window=_GEMINI)),
    (r"gemini-2", Family(_USUAL, budgeted=True, window=_GEMINI)),
    (r"gemini-3-pro", Family("low high", window=_GEMINI)),
    (r"gemini-(3(\.[1-6])?-flash|flash-lite)", Family("minimal low medium high", window=_GEMINI)),
    (r"gemini-(4-)?(hydrogen|helium|neon)", Family("low medium high xhigh", window=_GEMINI)),
    (r"gemini-", Family("low medium high", window=_GEMINI)),
    (r"^gemma-4", Family("minimal high")),
    (r"grok-3-mini", Family("low high", images=False)),
    (r"grok-4\.3", Family("off low medium high xhigh")),
    (r"grok-(4\.[5-9]|[5-9])", Family("low medium high xhigh")),
    (r"deepseek-(chat|reasoner|v4-pro)", Family("off high max", images=False)),
    (r"deepseek-(flash|v4)", Family("off low high max")),
    (r"qwen-?3\.8", Family("off low medium high")),
    (r"magistral-medium-latest", Family("off high")),
    (r"mistral-(medium|small)-(latest|2[6-9])", Family("off high")),
    (r"mistral-large-(latest|4)", Family("low medium high")),
    (r"mistral-5", Family("low high max")),
    (r"codestral", Family(images=False)),
)


@cache
def family_of(model_id: str) -> Family:
    name = model_id.lower()
    for pattern, family in _FAMILIES:
        maker = pattern[: len(pattern) - len(pattern.lstrip(ascii_lowercase))]
        if maker in name and re.search(pattern, name):  # compiling every pattern would hold up the start
            return family
    return Family()


@cache
def is_proprietary(model_id: str) -> bool:
    """Whether only its maker serves it, so that a server of the user's that offers it must be a proxy."""
    return bool(re.search(r"(^|[/.])(claude-|gemini-|grok-[3-9c]|gpt-[3-9]|o[134](-|$))", model_id.lower()))


@cache
def writes_progress_as_thinking(model_id: str) -> bool:
    return bool(re.search(r"claude-(fable|mythos|(opus|sonnet)-(5[-.][5-9]|[6-9]))", model_id.lower()))


class Effort(Struct):
    """How hard a model is asked to think."""

    level: Level  # the nearest to the one asked for that the model takes
    word: str | None  # the provider's name for it; None for an `off` that has no known name
    tokens: int  # for a model whose thinking is set in tokens

    @property
    def on(self) -> bool:
        return self.level != "off"

    def budget(self, output_limit: int | None = None) -> int:
        return min(self.tokens, max(0, output_limit - _ANSWER_ROOM)) if output_limit else self.tokens


def reasons(model: Model, presumed: bool = False) -> bool:
    if model.reasoning is not None:
        return model.reasoning
    return presumed or bool(family_of(model.id).levels or model.thinking_level_map)


def effort_of(request: Request, presumed: bool = False) -> Effort | None:
    """None when nothing is to be said of thinking. `presumed`: the host ignores it for a model that cannot think."""
    model = request.model
    asked = request.thinking
    if asked is None or not reasons(model, presumed):
        return None
    known = family_of(model.id).levels
    words: dict[Level, str | None] = {cast(Level, level): level for level in (known or _USUAL).split()}
    if "off" in words:
        words["off"] = "none" if known else None
    words |= model.thinking_level_map
    hidden = {level for level, word in model.thinking_level_map.items() if word is None}
    at = _LEVELS.index(asked)
    for level in (*_LEVELS[at:], *reversed(_LEVELS[:at])):
        if level in words and level not in hidden:
            budgets = _BUDGETS | model.thinking_budgets
            return Effort(level, words[level], budgets[level if level in _BUDGETS else "high"])
    return None


def sampling(model: Model, effort: Effort | None) -> dict[str, Any]:
    """The fields that models.json adds to a request."""
    return model.sampling | model.sampling_by_level.get(effort.level if effort else "off", {})
