"""One usable model, with all that is needed to call it."""

from collections.abc import Awaitable, Callable
from typing import Any, get_args

from msgspec import Struct, field

from legion_core.protocol.messages import Level

WIRE_APIS = ("openai-completions", "openai-responses", "anthropic-messages", "google-generative-ai")
LEVELS: dict[str, Level] = {level: level for level in get_args(Level)}


class Price(Struct, rename="camel", frozen=True):
    """Dollars for a million tokens."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0


class Model(Struct, kw_only=True):
    """What the files say of one model, and where it is served."""

    provider: str
    id: str
    api: str  # a wire API's name; any other value means that only the `pi` backend can reach it
    base_url: str
    builtin: bool = False  # whether `provider` is a hosted one that Legion knows, so that its prices can be looked up
    account: str | None = None  # the provider whose own sign-in it needs: a cloud's, or ChatGPT's
    compat: dict[str, Any] = field(default_factory=dict)  # as in Pi's models.json, the model's over the provider's
    reasoning: bool | None = None  # None: not stated, so the adapter goes by the model's family
    thinking_level_map: dict[Level, str | None] = field(default_factory=dict)
    images: bool = True
    context_window: int | None = None  # None: not stated, like `max_tokens` and `price`
    max_tokens: int | None = None
    price: Price | None = None
    unstated_rates: tuple[str, ...] = ()  # the fields of `price` that models.json leaves out
    price_tiers: dict[float, dict[str, float]] = field(default_factory=dict)  # rates for prompts above so many tokens
    thinking_budgets: dict[str, int] = field(default_factory=dict)  # by level
    sampling: dict[str, Any] = field(default_factory=dict)
    sampling_by_level: dict[Level, dict[str, Any]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.id}"


class Credentials(Struct):
    key: str | None
    headers: dict[str, str]
    # For when they are refused, since a token expires. It runs their `!command` again, and says whether they changed.
    renew: Callable[[], Awaitable[bool]] | None = None
    masked: set[str] = field(default_factory=set)  # every secret of this engine; a token that is fetched is added
    env: dict[str, str] = field(default_factory=dict)  # the provider's own variables, from auth.json
    token: str = ""  # that which an account sent in the place of a key

    def use_token(self, token: str) -> dict[str, str]:
        """Returns its header."""
        self.token = token
        self.masked.add(token)
        return {"authorization": f"Bearer {token}"}


def split_level(text: str) -> tuple[str, Level | None]:
    """`provider/id:high` as a name and a level. Any other suffix, as in `qwen3:8b`, is part of the name."""
    name, _, suffix = text.strip().rpartition(":")
    return (name, LEVELS[suffix]) if name and suffix in LEVELS else (text.strip(), None)
