"""The one way to a model: sends a request, retries it, and prices the reply."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from time import monotonic
from typing import TYPE_CHECKING

from legion_core.config.catalog import Catalog
from legion_core.config.model import Credentials, Model
from legion_core.config.settings import RetrySettings
from legion_core.llm.accounts.account import Account
from legion_core.llm.codec import Json
from legion_core.llm.failures import Failure, masked
from legion_core.llm.families import family_of, reasons
from legion_core.llm.hosts import compat_of
from legion_core.llm.lessons import Lessons
from legion_core.llm.prices import Prices
from legion_core.llm.reply import Reply
from legion_core.llm.request import Listener, ModelError, Outgoing, Renew, Request
from legion_core.llm.reservations import Reservations
from legion_core.llm.retry import Backoff, longest_hold, spread, stall_limit
from legion_core.llm.wires import wire_for
from legion_core.protocol.messages import AssistantMessage, Usage

if TYPE_CHECKING:
    from legion_core.llm.discovery import Discovery
    from legion_core.llm.transport import Transport

DEFAULT_WINDOW = 128_000
_OPENAI_WINDOW = 272_000  # a longer prompt is refused, or billed at twice the rate

_MOST_PARTS = 8  # of one reply

_Holder = tuple[str, str | None]  # a provider or a model, and a key: a new key does not inherit the old one's limits


class Gateway:
    """An engine's client for every provider. What one agent learns of a limit or a refusal holds for all."""

    def __init__(self, retry: RetrySettings, credentials: Callable[[Model], Awaitable[Credentials]]) -> None:
        self.retry = retry
        self.credentials = credentials
        self.on_throttle: list[Callable[[str], None]] = []
        self.warn: Callable[[str], None] = lambda text: None  # tells the user
        self.prices = Prices(lambda text: self.warn(text))
        self.reservations = Reservations(self.prices.quote)
        self._lessons = Lessons()
        self._accounts: dict[str | None, Account] = {}
        self._answered: set[str] = set()  # base URLs, and models' names
        self._identified: dict[str, asyncio.Task[bool]] = {}
        self._windows: dict[tuple[str, bool], asyncio.Task[int | None]] = {}  # as a server of the user's gave them
        self._holds: dict[_Holder, tuple[float, str]] = {}  # until when, and why

    async def complete(self, request: Request, listener: Listener, renew: Renew | None = None) -> AssistantMessage:
        backoffs: defaultdict[str, Backoff] = defaultdict(lambda: Backoff(self.retry))
        renewed = False
        while True:
            request = self._lessons.applied(request)
            model = request.model
            backoff = backoffs[model.name]
            credentials = await self.credentials(model)
            began = monotonic()
            wait = self._hold(model, credentials)
            try:
                if not wait:
                    return await self.attempt(request, credentials, listener)
            except Failure as failure:
                if failure.status in (401, 403) and not renewed and await self._account(model).renew(credentials):
                    renewed = True
                    continue
                if self._lessons.learn(request, failure):
                    continue
                why = self.share_limit(model, credentials, failure)
                wait = self._delay(model, failure, why, backoff, monotonic() - began), why
            await _pause(listener, max(backoff.failures, 1), *wait)
            request = await renew() if renew else request

    async def clearance(self, model: Model, listener: Listener) -> bool:
        """Waits once, if the provider has told any agent to. True if it did, and should be asked again."""
        if wait := self._hold(model, await self.credentials(model)):
            await _pause(listener, 1, *wait)
        return bool(wait)

    def _hold(self, model: Model, credentials: Credentials) -> tuple[float, str] | None:
        """How long to wait, and why."""
        for scope in (model.name, model.provider):
            until, why = self._holds.get((scope, credentials.key), (0, ""))
            if (left := until - monotonic()) > longest_hold(self.retry):
                raise ModelError("exhausted", f"{why} (asked to wait {left:.0f} s)")
            if left > 0.002:  # uvloop's timers may ring a millisecond early
                return spread(left), why
        return None

    def share_limit(self, model: Model, credentials: Credentials, failure: Failure) -> str:
        """Passes on a provider's call to slow down. Returns the failure in words that may be shown."""
        why = f"{model.name}: {masked(failure.words, credentials)}"
        if failure.wait and failure.kind == "transient":
            # A wait of hours is as a rule one model's quota, and its fallback may well be the same provider's.
            account = model.name if failure.wait > longest_hold(self.retry) else model.provider, credentials.key
            self._holds[account] = max(self._holds.get(account, (0, "")), (monotonic() + failure.wait, why))
        if failure.status in (402, 429) and failure.kind == "transient":
            for throttled in self.on_throttle:
                throttled(model.provider)
        return why

    async def limits(self, model: Model) -> int:
        """The context window: as stated or learnt, else as the price list or the user's own server has it."""
        model = self._lessons.model(model)
        if model.context_window:
            return model.context_window
        if not await self.prices.hosting.is_hosted(model):
            return await self._served_window(model) or DEFAULT_WINDOW
        entry = await self.prices.entry(model)
        window = (entry and entry.context_window) or family_of(model.id).window
        if not window:  # it may be the user's own after all, on a rented machine
            return (not model.account and await self._served_window(model)) or DEFAULT_WINDOW
        return min(window, _OPENAI_WINDOW) if "gpt-" in model.id and reasons(model) else window

    def forget_limits(self) -> None:
        """For when the user may have changed them, in a file or on their server."""
        self._lessons.forget_models()
        self._windows.clear()

    @cached_property
    def discovery(self) -> "Discovery":
        from legion_core.llm.discovery import Discovery

        return Discovery(self._transport, self.credentials)

    async def discover(self, catalog: Catalog, also: str | None = None) -> None:
        """Adds the models that the user's servers say they have. `also` names a provider that the user asked for."""
        servers = catalog.servers(also)
        listings = await asyncio.gather(*(self.discovery.models_of(server) for server in servers))
        for server, ids in zip(servers, listings, strict=True):
            catalog.add_served(server.provider, ids)

    async def identify_server(self, model: Model) -> bool:
        """From here on a model is free only if its server is of a known kind, or too quick for a proxy, which can
        hide all else. Says whether one that seemed free is not."""
        hosting = self.prices.hosting

        async def identify() -> bool:
            seems_free = model.price is None and await self.prices.price(model, 0) is None and not model.account
            if not seems_free or model.name in hosting.instant or await self.discovery.runs_models(model):
                return False
            hosting.distrust(model)
            return True

        if model.name not in self._identified:
            self._identified[model.name] = asyncio.create_task(identify())
        return await asyncio.shield(self._identified[model.name])  # other agents wait for the same answer

    async def _served_window(self, model: Model) -> int | None:
        """Asked again after the model's first answer, since some servers load it only then."""
        asking = (model.name, model.name in self._answered)
        if asking not in self._windows:
            self._windows[asking] = asyncio.create_task(self._learn_window(model))
        return await asyncio.shield(self._windows[asking])  # other agents wait for the same answer

    async def _learn_window(self, model: Model) -> int | None:
        from legion_core.llm.discovery import NO_TOOLS

        served = await self.discovery.served(model)
        if served.window:
            self._lessons.change(model, context_window=served.window)
        if not served.takes_tools:
            self.warn(NO_TOOLS.format(model=model.name))
        return served.window

    async def aclose(self) -> None:
        for asking in (*self._windows.values(), *self._identified.values()):
            asking.cancel()
        for account in self._accounts.values():
            await account.close()
        if "_transport" in self.__dict__:
            await self._transport.close()

    def warm_up(self) -> None:
        """Loads what the first request needs."""
        self._transport.open()

    @cached_property
    def _transport(self) -> "Transport":
        """libcurl takes 15 ms to load, and an engine that only shows or merges work calls no model."""
        from legion_core.llm.transport import Transport

        return Transport()

    def _account(self, model: Model) -> Account:
        if model.account not in self._accounts:
            self._accounts[model.account] = _open_account(model.account, self._transport)
        return self._accounts[model.account]

    async def attempt(self, request: Request, credentials: Credentials, listener: Listener) -> AssistantMessage:
        """One try, with the most that it can cost set aside. Raises Failure."""
        model = request.model
        unlisted = model.price is None and await self.prices.hosting.is_hosted(model)

        def answered(headers: dict[str, str]) -> None:
            self.prices.hosting.hear_headers(model, headers)
            self._answered |= {model.base_url, model.name}
            if unlisted:  # not sooner: the import would compete with sending the request
                self.prices.warm(model)

        reply = wire_for(model.api).reader(request, listener.streamed, answered)
        parts = 0
        while True:  # a provider may pause a long reply, which then goes on in a request that is paid for by itself
            async with self.reservations.holding(request, listener):
                if not parts:
                    listener.started()
                parts += 1
                asked = monotonic()
                try:
                    compose = partial(self._outgoing, request, reply.resume(), credentials)
                    await self._transport.stream(compose, reply, stall_limit(self.retry))
                    message = None if reply.continuation and parts < _MOST_PARTS else reply.message()
                except (Failure, asyncio.CancelledError):
                    await self._spend(reply, listener)
                    raise
                if message and parts == 1:
                    self.prices.hosting.hear_delay(model, reply.began - asked)
                if message:
                    await self._charge(reply, message.usage)
                    return message
                await self._spend(reply, listener)

    async def _outgoing(self, request: Request, fields: Json, credentials: Credentials) -> Outgoing:
        model = request.model
        post = wire_for(model.api).post(request, credentials.key)
        post.body |= fields
        return await self._account(model).authorised(model, post, credentials)

    async def _spend(self, reply: Reply, listener: Listener) -> None:
        if usage := reply.wasted():
            await self._charge(reply, usage)
            listener.spend(usage)

    async def _charge(self, reply: Reply, usage: Usage) -> None:
        self.prices.hosting.hear_reply(reply)
        await self.prices.charge(reply.request.model, usage, reply.billed)

    def _delay(self, model: Model, failure: Failure, why: str, backoff: Backoff, took: float) -> float:
        """How long to wait before trying again. Raises if there is to be no other try."""
        if failure.status == 400 and not failure.body and compat_of(model).get("overflows_silently"):
            raise ModelError("overflow", why) from None
        if failure.kind in ("refused", "blind", "stale"):
            raise ModelError("refused", why) from None
        if failure.kind in ("overflow", "exhausted"):
            raise ModelError(failure.kind, why) from None
        if failure.kind == "unreachable" and model.base_url not in self._answered:
            raise ModelError("exhausted", why) from None
        delay = backoff.after(failure, took)
        if delay is None:
            asked = f", asked to wait {failure.wait:.0f} s" if failure.wait else ""
            raise ModelError("exhausted", f"{why} (attempt {backoff.failures}{asked})") from None
        return delay


async def _pause(listener: Listener, attempt: int, delay: float, why: str) -> None:
    listener.retrying(attempt, delay, why)
    await listener.permitted(delay)


def _open_account(name: str | None, transport: "Transport") -> Account:
    """Only a plain key's is imported by someone who uses no other."""
    match name:
        case "amazon-bedrock":
            from legion_core.llm.accounts.bedrock import Bedrock

            return Bedrock()
        case "google-vertex":
            from legion_core.llm.accounts.vertex import Vertex

            return Vertex()
        case "azure":
            from legion_core.llm.accounts.azure import Azure

            return Azure()
        case "chatgpt":
            from legion_core.llm.accounts.chatgpt import ChatGpt

            return ChatGpt(transport)
    return Account()
