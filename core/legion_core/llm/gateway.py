"""The one way to a model: sends a request, retries it, and prices the reply."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

from msgspec.structs import replace

from legion_core.config.model import Credentials, Model
from legion_core.config.settings import RetrySettings
from legion_core.llm.codec import dumps
from legion_core.llm.failures import Failure, masked
from legion_core.llm.families import family_of
from legion_core.llm.hosts import compat_of
from legion_core.llm.prices import Catalogue
from legion_core.llm.request import Listener, ModelError, Request
from legion_core.llm.retry import Backoff, longest_hold, spread, stall_limit
from legion_core.llm.transport import Transport
from legion_core.llm.wires import WIRES, wire_for
from legion_core.protocol.messages import AssistantMessage

DEFAULT_WINDOW = 128_000

_Account = tuple[str, str | None]  # a provider and a key: a new key does not inherit the old one's limits


class Gateway:
    def __init__(self, retry: RetrySettings, credentials: Callable[[Model], Awaitable[Credentials]]) -> None:
        self.retry = retry
        self.credentials = credentials
        self.on_throttle: list[Callable[[str], None]] = []
        self._transport = Transport()
        self._catalogue = Catalogue()
        self._answered: set[str] = set()  # base URLs
        self._blind: set[str] = set()  # models that have refused an image
        self._holds: dict[_Account, tuple[float, str]] = {}  # until when, and why

    async def complete(self, request: Request, listener: Listener) -> AssistantMessage:
        model, backoff = request.model, Backoff(self.retry)
        if model.api not in WIRES:
            raise ModelError("refused", f"{model.name} uses the API {model.api!r}; Legion speaks {', '.join(WIRES)}")
        while True:
            if model.name in self._blind:
                request = replace(request, model=replace(model, images=False))
            credentials = await self.credentials(model)
            account = (model.provider, credentials.key)
            if wait := self._held(account):
                delay, why = wait
            else:
                began = monotonic()
                try:
                    return await self._attempt(request, credentials, listener)
                except Failure as failure:
                    why = f"{model.name}: {masked(failure.words, credentials)}"
                    self._spread_word(account, failure, why)
                    delay = self._delay(request.model, failure, why, backoff, monotonic() - began)
            listener.retrying(max(backoff.failures, 1), delay, why)
            await asyncio.sleep(delay)
            await listener.permitted()

    async def limits(self, model: Model) -> int:
        """The context window. For a built-in provider, a call before the first reply waits for the catalogue."""
        if model.context_window or not model.builtin:
            return model.context_window or DEFAULT_WINDOW
        entry = await self._catalogue.entry(model)
        return (entry and entry.context_window) or family_of(model.id).window or DEFAULT_WINDOW

    async def close(self) -> None:
        await self._transport.close()

    async def _attempt(self, request: Request, credentials: Credentials, listener: Listener) -> AssistantMessage:
        model, wire = request.model, wire_for(request.model.api)

        def answered() -> None:
            self._answered.add(model.base_url)
            if model.price is None:  # not sooner: the import would compete with sending the request
                self._catalogue.warm(model)

        post = wire.post(request, credentials.key)
        headers = post.headers | {name.lower(): value for name, value in credentials.headers.items()}
        url, body = model.base_url.rstrip("/") + post.path, dumps(post.body)
        del post  # the body is held for as long as the model takes, so only once
        reply = wire.Reader(request, listener.streamed, answered)
        listener.started()
        await self._transport.stream(url, headers, body, reply, stall_limit(self.retry))
        message = reply.message()
        await self._catalogue.charge(model, message.usage, reply.billed)
        return message

    def _held(self, account: _Account) -> tuple[float, str] | None:
        """How long to wait, and why, if the provider has told any agent to."""
        until, why = self._holds.get(account, (0, ""))
        left = until - monotonic()
        if left <= 0:
            return None
        if left > longest_hold(self.retry):
            raise ModelError("exhausted", f"{why} (asked to wait {left:.0f} s)")
        return spread(left), why

    def _spread_word(self, account: _Account, failure: Failure, why: str) -> None:
        if failure.wait and failure.kind == "transient":
            self._holds[account] = max(self._holds.get(account, (0, "")), (monotonic() + failure.wait, why))
        if failure.status == 429:
            for throttled in self.on_throttle:
                throttled(account[0])

    def _delay(self, model: Model, failure: Failure, why: str, backoff: Backoff, took: float) -> float:
        """How long to wait before trying again. Raises if there is to be no other try."""
        if failure.words == "400: (no body)" and compat_of(model).get("overflows_silently"):
            raise ModelError("overflow", why) from None
        if failure.kind == "blind":  # the image stays in the transcript, so failing would fail every later turn too
            if not model.images:
                raise ModelError("refused", why) from None
            self._blind.add(model.name)
            return 0
        if failure.kind in ("refused", "overflow", "exhausted"):
            raise ModelError(failure.kind, why) from None
        if failure.kind == "unreachable" and model.base_url not in self._answered:
            raise ModelError("exhausted", why) from None
        delay = backoff.after(failure, took)
        if delay is None:
            asked = f", asked to wait {failure.wait:.0f} s" if failure.wait else ""
            raise ModelError("exhausted", f"{why} (attempt {backoff.failures}{asked})") from None
        return delay
