"""The engine's socket. No client, however slow or rude, can hold the engine up."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import msgspec

from legion_core.engine.frames import LONGEST_ASK, Ask, Reply, command_decoder, encoded, refusing
from legion_core.engine.guard import vetted
from legion_core.engine.setup import Setup
from legion_core.ledger.reader import Reader
from legion_core.protocol.commands import Attach, Command, Ping, R, Watch
from legion_core.protocol.errors import Refusal
from legion_core.protocol.events import Activity, AgentEvent, Closed, Event, MessageStart, Notice
from legion_core.supervisor.lifecycle import Lifecycle
from legion_core.system.owner import peer_pid
from legion_core.system.sockets import at_path

log = logging.getLogger(__name__)

LAG_BYTES = 8 * 2**20  # of events that a client has not read, beyond its last snapshot


class EngineSide(Protocol):
    """What the socket needs of the engine."""

    supervisor: Lifecycle
    setup: Setup
    handlers: dict[type[Command[Any]], Callable[[Any], Awaitable[Any]]]

    async def handle(self, command: Command[R]) -> R: ...

    def clients_changed(self) -> None: ...


class Server:
    """Listens on the session's socket, and keeps the set of its clients."""

    def __init__(self, engine: EngineSide) -> None:
        self._engine = engine
        self.clients: set[Client] = set()
        self._server: asyncio.Server | None = None

    async def listen(self) -> None:
        path = self._engine.supervisor.folder.socket
        path.unlink(missing_ok=True)
        sock = at_path(path, socket.socket.bind)
        self._server = await asyncio.start_unix_server(self._welcome, sock=sock, limit=LONGEST_ASK)

    async def adopt(self, sock: socket.socket) -> None:
        """Serve the client that started the engine."""
        self._welcome(*await asyncio.open_unix_connection(sock=sock, limit=LONGEST_ASK))

    def _welcome(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = Client(self._engine, writer)
        self.clients.add(client)
        self._engine.supervisor.spawn(self._serve(client, reader))

    async def _serve(self, client: "Client", reader: asyncio.StreamReader) -> None:
        try:
            await client.serve(reader)
        except asyncio.CancelledError:
            return  # the engine is closing, and `close` says goodbye
        client.leave()
        self.clients.discard(client)
        self._engine.clients_changed()

    def stop_listening(self) -> None:
        if self._server:
            self._server.close()
            self._engine.supervisor.folder.socket.unlink(missing_ok=True)

    async def close(self, reason: str) -> None:
        for client in self.clients:
            client.tell([Closed(reason)])
            client.leave()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await asyncio.gather(*(client.writer.wait_closed() for client in self.clients), return_exceptions=True)


class Client:
    """One connected client."""

    def __init__(self, engine: EngineSide, writer: asyncio.StreamWriter) -> None:
        self._engine = engine
        self._supervisor = engine.supervisor
        self._ledger = engine.supervisor.ledger
        self.writer = writer
        self._pid = peer_pid(writer.get_extra_info("socket"))
        self.attached = False
        self._following = False  # false while it lags
        self._watching: set[int] = set()
        self._allowance = LAG_BYTES
        self._in_order = asyncio.Lock()
        self._ledger.subscribers.append(self.tell)

    async def serve(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                ask = msgspec.json.decode(await reader.readuntil(b"\n"), type=Ask)
                # A command outlives its client: a merge must not stop half-way because an SSH connection dropped.
                self._supervisor.spawn(self._answer(ask))
                await self.writer.drain()
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, asyncio.LimitOverrunError) as error:
            limit = f"A line is one JSON command of at most {LONGEST_ASK >> 20} MB"
            self._write(refusing(-1, Refusal("INVALID_PARAMS", f"{limit}: {error}")))
        except (ConnectionError, asyncio.IncompleteReadError):
            pass

    def leave(self) -> None:
        self._ledger.subscribers.remove(self.tell)
        self._unwatch(set(self._watching))
        self.writer.close()

    def tell(self, events: list[Event]) -> None:
        if not self._following:
            return
        if self.writer.transport.get_write_buffer_size() > self._allowance:
            self._following = False
            self._supervisor.spawn(self._catch_up())
        elif wanted := [event for event in events if not isinstance(event, AgentEvent) or event.node in self._watching]:
            self._write(encoded(wanted))

    def _write(self, text: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(text)

    async def _answer(self, ask: Ask) -> None:
        try:
            command = command_decoder(Attach, Ping, Watch, *self._engine.handlers)(ask.command)
            value = await self._run(vetted(command, self._pid))
            self._write(encoded(Reply(ask.id, msgspec.Raw(msgspec.json.encode(value)))))
        except Refusal as refusal:
            self._write(refusing(ask.id, refusal))
        except msgspec.ValidationError as error:
            self._write(refusing(ask.id, Refusal("INVALID_PARAMS", f"This engine does not know that command: {error}")))
        except Exception as error:
            log.exception("a command failed")
            self._write(refusing(ask.id, Refusal("INTERNAL", f"{error!r}. See {self._supervisor.folder.log}.")))

    async def _run(self, command: Command[Any]) -> Any:
        if isinstance(command, Ping):
            return None
        if not isinstance(command, Attach | Watch):
            return await self._engine.handle(command)
        async with self._in_order:
            return await (self._attach() if isinstance(command, Attach) else self._watch(set(command.nodes)))

    async def _attach(self) -> None:
        self.attached = True
        await self._send_snapshot()
        self.tell([Notice(text, "warning") for text in self._engine.setup.warnings()])
        self.tell([self._ledger.stalled] if self._ledger.stalled else [])
        self._engine.clients_changed()
        self._supervisor.spawn(self._engine.setup.inspect_machine())

    async def _send_snapshot(self) -> None:
        self._send_whole(await self._ledger.snapshot())
        self._following = True
        doing = [(key, run.context) for key, run in self._supervisor.runs.items() if run.context.doing]
        self.tell([Activity(key, context.node.active or 0, context.doing) for key, context in doing])

    def _send_whole(self, event: Event) -> None:
        self._write(encoded([event]))
        self._allowance = LAG_BYTES + self.writer.transport.get_write_buffer_size()

    async def _catch_up(self) -> None:
        with suppress(ConnectionError):
            await self.writer.drain()
            async with self._in_order:
                watching = set(self._watching)
                self._unwatch(watching)
                await self._send_snapshot()
                await self._watch(watching)

    async def _watch(self, keys: set[int]) -> None:
        self._unwatch(self._watching - keys)
        for key in keys - self._watching:
            transcript = await self._ledger.read(partial(Reader.transcript, node=key))
            if self.writer.is_closing():
                return
            self._send_whole(transcript)
            self._watching.add(key)
            self._supervisor.watched[key] += 1
            if run := self._supervisor.runs.get(key):
                if so_far := run.context.listener.so_far():
                    self._ledger.emit(MessageStart(key, so_far))
                for event in run.context.running.values():
                    self._ledger.emit(event)

    def _unwatch(self, keys: set[int]) -> None:
        self._watching -= keys
        self._supervisor.watched.subtract(keys)
        for key in keys:
            if not self._supervisor.watched[key]:
                del self._supervisor.watched[key]
