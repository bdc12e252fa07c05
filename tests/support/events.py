"""Waiting for an engine's events."""

import asyncio

from legion_core.protocol.records import ROOT, Node


class Ear:
    """Hears an engine in the test, or a Client. `next` goes on from where the last one stopped."""

    def __init__(self, source):
        self.heard, self._unread = [], asyncio.Queue()
        if hasattr(source, "supervisor"):
            source.supervisor.ledger.subscribers.append(self._hear)
        else:
            self.listening = asyncio.create_task(self._listen(source))

    def _hear(self, events):
        self.heard += events
        for event in events:
            self._unread.put_nowait(event)

    async def _listen(self, client):
        async for events in client.events():
            self._hear(events)

    async def next(self, shape, where=lambda event: True, seconds=60):
        async with asyncio.timeout(seconds):
            while not (isinstance(event := await self._unread.get(), shape) and where(event)):
                pass
        return event

    async def root_settles(self):
        await self.next(Node, lambda node: node.key == ROOT and node.status == "settled" and node.turns)
