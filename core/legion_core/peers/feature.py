"""Peers, as the engine sees them. The exchange needs `cryptography`, and loads only once they are on."""

from typing import TYPE_CHECKING

from legion_core.peers.inbox import Inbox
from legion_core.protocol.peers import DecidePeerMessage
from legion_core.supervisor.feature import Draft, Feature
from legion_core.supervisor.supervisor import Supervisor

if TYPE_CHECKING:
    from legion_core.peers.exchange import Exchange


class Peers(Feature):
    """Messages between the user's sessions on this machine."""

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__(supervisor)
        self.inbox = Inbox(supervisor)
        self._exchange: Exchange | None = None
        self.commands = {DecidePeerMessage: self._decide}
        self.slashes = {"peer-inbox": self._slash}

    @property
    def _enabled(self) -> bool:
        """An engine that is opened for one shell command is nobody's peer."""
        return self.config.teams.peers.enabled and not self.options.momentary

    def exchange(self) -> "Exchange":
        if self._exchange is None:
            from legion_core.peers.exchange import Exchange
            from legion_core.peers.tool import peer_tool

            self._exchange = Exchange(self.supervisor, self.inbox)
            self.tools["legion_peer"] = peer_tool(self._exchange)
        return self._exchange

    async def restore(self) -> None:
        if self._enabled:
            await self.exchange().follow_settings()

    def reconfigured(self) -> None:
        if self._enabled or self._exchange:
            self.supervisor.spawn(self.exchange().follow_settings())

    def offer(self, draft: Draft) -> list[str]:
        return ["legion_peer"] if draft.parent is None and self._enabled else []

    async def _decide(self, command: DecidePeerMessage) -> str:
        return self.inbox.decide(command.key, command.approve)

    async def _slash(self, rest: str) -> str:
        return self.inbox.command(rest)

    async def close(self) -> None:
        self.inbox.close()
        if self._exchange:
            await self._exchange.close()
