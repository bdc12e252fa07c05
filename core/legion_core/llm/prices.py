"""What a reply cost, and what else the `genai-prices` catalogue knows of a model."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from legion_core.config.model import Model, Price
from legion_core.llm.families import is_proprietary
from legion_core.llm.hosting import Hosting
from legion_core.llm.request import Request
from legion_core.llm.tokens import most_tokens, output_limit
from legion_core.protocol.messages import Cost, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

ASSUMED = Price(input=15, output=75, cache_read=1.5, cache_write=18.75)  # for a hosted model that is in no list
UNLISTED = (
    f"{{model}} has no known price, so it counts as ${ASSUMED.input:g} for a million tokens in and "
    f"${ASSUMED.output:g} out. Give it a `cost` in models.json, of zeros if it is free."
)
_SELLERS = {"amazon-bedrock": "aws", "google-vertex": "google", "chatgpt": "openai"}  # the list's names for them


class Prices:
    """The price list, looked up once for each model."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self.hosting = Hosting()
        self._warn = warn
        self._entries: dict[str, asyncio.Future[ModelInfo | None]] = {}
        self._warned: set[str] = set()

    def warm(self, model: Model) -> None:
        """Begins a look-up in a thread: the first takes a quarter of a second."""
        if model.name not in self._entries:
            self._entries[model.name] = asyncio.get_running_loop().run_in_executor(None, _look_up, model)

    async def entry(self, model: Model) -> "ModelInfo | None":
        self.warm(model)
        return await asyncio.shield(self._entries[model.name])  # other agents wait for the same one

    async def is_metered(self, model: Model) -> bool:
        """Whether its tokens cost money. A plan's are paid for already."""
        return model.account != "chatgpt" and await self.hosting.is_paid(model)

    async def price(self, model: Model, prompt: int) -> Price | None:
        """None for a model that costs nothing. `prompt` is in tokens, since a long one may have higher rates."""
        if model.price is not None and not model.unstated_rates:
            return _stated(model.price, model, None, prompt)
        if not await self.is_metered(model):
            return model.price and _stated(model.price, model, None, prompt)
        entry = await self.entry(model)
        listed = _listed(entry, prompt) if entry else None
        if model.price is None:
            return listed or ASSUMED
        plain = model.price.input or ASSUMED.input
        return _stated(model.price, model, listed or Price(plain, ASSUMED.output, plain, plain), prompt)

    async def quote(self, request: Request) -> float:
        """The most that a call can cost: a reply that reaches its limit, and a prompt that misses the cache."""
        model = request.model
        if model.price is None and not await self.is_metered(model):
            return 0
        prompt = most_tokens(request)
        price = await self.price(model, prompt)
        if price is None:
            return 0
        return (prompt * max(price.input, price.cache_write) + output_limit(request) * price.output) / 1e6

    async def charge(self, model: Model, usage: Usage, billed: float | None) -> None:
        """Sets the cost in `usage`. `billed` is the provider's own figure, which beats the catalogue's."""
        price = await self.price(model, usage.input + usage.cache_read + usage.cache_write)
        usage.priced = price is not None
        if price is None:
            return
        usage.cost = _cost(usage, price)
        if billed is not None and (billed or model.builtin) and model.price is None:
            usage.cost.total = billed
        elif price is ASSUMED:
            self.warn_unlisted(model.name)

    def warn_unlisted(self, model: str) -> None:
        if model not in self._warned:
            self._warned.add(model)
            self._warn(UNLISTED.format(model=model))


def _look_up(model: Model) -> "ModelInfo | None":
    """By the provider's name, else by its address, else as a proxy for the model's maker."""
    from genai_prices.data_snapshot import get_snapshot

    find = get_snapshot().find_provider_model
    if model.builtin:
        with suppress(LookupError):
            return find(model.id, None, _SELLERS.get(model.provider, model.provider), None)[1]
    with suppress(LookupError):
        return find(model.id, None, None, model.base_url)[1]
    if is_proprietary(model.id):
        with suppress(LookupError):
            return find(model.id.rpartition("/")[2], None, None, None)[1]
    return None


def _listed(entry: "ModelInfo", prompt: int) -> Price | None:
    listed = entry.get_prices(datetime.now(UTC))
    if listed.input_mtok is None and not entry.id.endswith(":free"):
        return None

    def rate(name: str, default: float) -> float:
        value: Any = getattr(listed, name)
        if hasattr(value, "tiers"):  # a long prompt raises the rate for the whole request
            value = [value.base, *(tier.price for tier in value.tiers if prompt > tier.start)][-1]
        return default if value is None else float(value)

    plain = rate("input_mtok", 0)
    return Price(plain, rate("output_mtok", 0), rate("cache_read_mtok", plain), rate("cache_write_mtok", plain))


def _stated(price: Price, model: Model, listed: Price | None, prompt: int) -> Price:
    """A rate that is left out is not free: it is the catalogue's, or for the cache that of plain input."""
    usual = listed or Price(cache_read=price.input, cache_write=price.input)
    price = replace(price, **{name: getattr(usual, name) for name in model.unstated_rates})
    above = max((start for start in model.price_tiers if prompt > start), default=None)
    return price if above is None else replace(price, **model.price_tiers[above])


def _cost(usage: Usage, price: Price) -> Cost:
    parts = (
        usage.input * price.input / 1e6,
        usage.output * price.output / 1e6,
        usage.cache_read * price.cache_read / 1e6,
        usage.cache_write * price.cache_write / 1e6,
    )
    return Cost(*parts, sum(parts))
