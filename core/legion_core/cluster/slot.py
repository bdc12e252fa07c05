"""One agent's, or one verification's, place on the cluster, on whichever host that is at the moment."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct, field

from legion_core.backends.channel import Lost
from legion_core.cluster import wire
from legion_core.cluster.host_channel import HostChannel
from legion_core.cluster.mirror import Courier
from legion_core.evidence.results import Batch, Result
from legion_core.protocol.errors import Refusal

T = TypeVar("T")
TRIES = 3  # hosts lost in a row


class Slot(Struct):
    """A CPU on the cluster. If its host is lost, it takes another and tries again."""

    connect: Callable[[], Awaitable[HostChannel]]  # waits for a free CPU
    courier: Courier
    order: wire.Open
    included: tuple[str, ...]
    ask: Callable[[str], Awaitable[bool]]  # waits for the user's word on a host
    held: Callable[[str], None] = lambda why: None  # told what a command waits for; then, with "", no longer
    channel: HostChannel | None = None
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    _answering: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self.channel is not None and not self.channel.gone and not self.busy.locked()

    async def persist(self, work: Callable[[HostChannel], Awaitable[T]]) -> T:
        """For work that may be repeated: it starts again on another host if its own is lost."""
        for _ in range(TRIES):
            try:
                return await work(await self._take())
            except Lost as lost:
                why = str(lost)
                await self.leave(force=True)
        raise Refusal("CLUSTER_UNAVAILABLE", f"The cluster failed {TRIES} times in a row: {why}")

    async def _take(self) -> HostChannel:
        if self.channel is None or self.channel.gone:
            self.channel = await self.connect()
            try:
                await self.channel.ask(self.order)
                if self.included:
                    await self.courier.include(self.channel, self.included)
            except BaseException:
                await self.leave(force=True)
                raise
            self._answering = asyncio.create_task(self._answer_for_hosts(self.channel))
        return self.channel

    async def _answer_for_hosts(self, channel: HostChannel) -> None:
        with suppress(Lost, Refusal):
            while host := await channel.ask(wire.NextHost(), str):
                await channel.ask(wire.Allow(host, host.isprintable() and await self._allows(host[:300])))

    async def _allows(self, host: str) -> bool:
        self.held("your answer about a host")
        try:
            return await self.ask(host)
        finally:
            self.held("")

    async def run_checks(self, commit: str, batch: Batch) -> tuple[Result, ...]:
        async def attempt(channel: HostChannel) -> tuple[Result, ...]:
            await self.courier.send(channel, commit)
            await self.courier.send(channel, self.order.base)
            return tuple(await channel.ask(wire.RunChecks(commit, batch), list[Result]))

        async with self.busy:
            return await self.persist(attempt)

    async def leave(self, *, force: bool = False) -> None:
        channel = self.channel
        self.channel = None
        try:
            if channel:
                await channel.close(force=force)
        finally:
            if self._answering:
                self._answering.cancel()
