"""Peers, as the engine sees them. The exchange needs `cryptography`, and loads only once they are on."""

from functools import cached_property
from typing import TYPE_CHECKING

from legion_core.peers.inbox import Inbox
from legion_core.supervisor.feature import Draft, Feature
from legion_core.supervisor.supervisor import Supervisor

if TYPE_CHECKING:
    from legion_core.peers.exchange import Exchange


class Peers(Feature):
    """Messages between the user's sessions on this machine. Its part is the `Exchange`."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self.inbox = Inbox(supervisor)

    @property
    def _enabled(self) -> bool:
        """An engine that is opened for one shell command is nobody's peer."""
        return self.config.teams.peers.enabled and not self.options.momentary

    @cached_property
    def exchange(self) -> "Exchange":
        from legion_core.peers.exchange import Exchange
        from legion_core.peers.tool import peer_tool

        exchange = self.part = Exchange(self.supervisor, self.inbox)
        self.tools["legion_peer"] = peer_tool(exchange)
        return exchange

    async def restore(self) -> None:
        if self._enabled:
            await self.exchange.follow_settings()

    def reconfigured(self) -> None:
        if self._enabled or self.part:
            self.supervisor.spawn(self.exchange.follow_settings())

    def offer(self, draft: Draft) -> list[str]:
        return ["legion_peer"] if draft.parent is None and self._enabled else []
