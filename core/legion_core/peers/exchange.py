"""The socket on which this engine hears from its peers, and its calls to theirs. A connection carries one note."""

import asyncio
import os
import socket
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from legion_core.git.program import Git, GitError
from legion_core.peers import notes
from legion_core.peers.directory import Card, Peer, card_path, peers_of, socket_path
from legion_core.peers.inbox import LIFETIME, LONGEST_TEXT, Inbox
from legion_core.peers.notes import Answer, Envelope, Identity, Message, Note, Receipt, Receipts
from legion_core.protocol.describe import title_of
from legion_core.protocol.errors import Refusal
from legion_core.protocol.peers import PeerMessage
from legion_core.supervisor.feature import Feature
from legion_core.supervisor.supervisor import Supervisor
from legion_core.system.files import write_atomic
from legion_core.system.owner import peer_pid
from legion_core.system.sockets import at_path

LONGEST_LINE = 10 * LONGEST_TEXT  # room for a text that is all escapes, in base64
RECEIPTS_A_NOTE = 200
PATIENCE = 5.0


class Unanswered(Refusal):
    """The peer may have stored the note, or not."""

    def __init__(self, peer: Peer) -> None:
        super().__init__("UNANSWERED", f"Session {peer.id} did not answer.")


async def post(peer: Peer, line: bytes) -> Answer:
    try:
        async with asyncio.timeout(PATIENCE):
            reader, writer = await asyncio.open_unix_connection(sock=at_path(socket_path(peer.folder), _connect))
            with closing(writer):
                writer.write(line + b"\n")
                return msgspec.json.decode(await reader.readline(), type=Answer)
    except (OSError, ValueError, msgspec.DecodeError):
        raise Unanswered(peer) from None


def _connect(sock: socket.socket, name: str) -> None:
    sock.setblocking(False)  # a stopped engine's full backlog must not stop this one
    sock.connect(name)


class Exchange(Feature):
    """Sends this session's notes to other sessions, and hands theirs to its inbox."""

    def __init__(self, supervisor: Supervisor, inbox: Inbox) -> None:
        super().__init__(supervisor)
        self.inbox = inbox
        self._folder = supervisor.folder
        self.identity = Identity()
        self._card: Card | None = None  # while it listens
        self._server: asyncio.Server | None = None
        self._owed: dict[str, PeerMessage] = {}  # incoming messages whose senders have yet to hear how they stand
        self._switching = asyncio.Lock()
        self._settling = asyncio.Lock()
        inbox.send_receipt = self._owe

    async def follow_settings(self) -> None:
        async with self._switching:
            try:
                await self._listen() if self.config.teams.peers.enabled else self._withdraw()
            except OSError as error:
                self._withdraw()
                self.supervisor.warn(f"Peers cannot reach this session: {error}.")

    async def _listen(self) -> None:
        repository = self._card.repository if self._card else await self._repository()
        scope = self.config.teams.peers.scope
        self._card = Card(self.identity.public, os.getpid(), self.session.cwd, repository, scope)
        if self._server is None:
            socket_path(self._folder).unlink(missing_ok=True)
            sock = at_path(socket_path(self._folder), socket.socket.bind)
            self._server = await asyncio.start_unix_server(self._welcome, sock=sock, limit=LONGEST_LINE)
            self.supervisor.spawn(self._catch_up())
        write_atomic(card_path(self._folder), msgspec.json.encode(self._card), mode=0o600)

    async def _repository(self) -> str:
        git = Git(Path(self.session.project), self.supervisor.shells.env)
        with suppress(GitError):
            if common := await git.ask("rev-parse", "--path-format=absolute", "--git-common-dir"):
                return os.path.realpath(common)
        return os.path.realpath(self.session.project)

    def _withdraw(self) -> None:
        if self._server:
            self._server.close()
        self._card = None
        self._server = None
        for path in (card_path(self._folder), socket_path(self._folder)):
            path.unlink(missing_ok=True)

    async def close(self) -> None:
        if self._server:
            self._server.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                await self._settle()
        self._withdraw()

    async def peers(self) -> list[Peer]:
        return await asyncio.to_thread(peers_of, self._card) if self._card else []

    # Calling

    async def _tell(self, peer: Peer, content: Message | Receipts) -> Receipt | None:
        await self.ledger.flush()
        envelope = self.identity.seal(Note(self._folder.id, peer.card.key, content))
        answer = await post(peer, msgspec.json.encode(envelope))
        if answer.refusal:
            raise Refusal(*answer.refusal)
        return answer.receipt

    async def send(self, message: PeerMessage, peer: Peer) -> Receipt:
        """Safe to repeat: a peer that has the message only says how it stands."""
        title = self.supervisor.masked(self.session.title)
        content = Message(message.key, message.text, message.sent, title)
        try:
            return await self._tell(peer, content) or Receipt(message.key, "queued")
        except Unanswered:
            raise
        except Refusal as refusal:
            return Receipt(message.key, "expired" if refusal.code == "EXPIRED" else "refused", refusal.message)

    async def _catch_up(self) -> None:
        """Receipts are lost while either engine is down, so whichever starts later sets them right."""
        for message in self.inbox.messages.values():
            if message.direction == "in":
                self._owe(message)
        await self.ask_after()

    async def ask_after(self) -> None:
        """Send again each outgoing message whose fate is open."""
        waiting = self.inbox.pending("out")
        for peer in await self.peers() if waiting else ():
            with suppress(Unanswered):
                for message in (message for message in waiting if message.peer == peer.id):
                    receipt = await self.send(message, peer)
                    self.inbox.receipt(message, receipt.status, receipt.reason)

    def _owe(self, message: PeerMessage) -> None:
        if not self._owed:
            self.supervisor.spawn(self._settle())
        self._owed[message.key] = message

    async def _settle(self) -> None:
        async with self._settling:
            while self._owed:
                peers = await self.peers()
                by_peer = defaultdict[str, list[Receipt]](list)
                for message in self._owed.values():
                    by_peer[message.peer].append(Receipt(message.key, message.status, message.reason))
                await asyncio.gather(*(self._send_receipts(peer, by_peer.get(peer.id, [])) for peer in peers))
                for receipt in (receipt for receipts in by_peer.values() for receipt in receipts):
                    if self._owed[receipt.key].status == receipt.status:
                        del self._owed[receipt.key]

    async def _send_receipts(self, peer: Peer, receipts: list[Receipt]) -> None:
        with suppress(Refusal):  # it asks when it next starts or lists its peers
            for start in range(0, len(receipts), RECEIPTS_A_NOTE):
                await self._tell(peer, Receipts(receipts[start : start + RECEIPTS_A_NOTE]))

    # Being called

    def _welcome(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.supervisor.spawn(self._serve(reader, writer))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            try:
                pid = peer_pid(writer.get_extra_info("socket"))
                line = await asyncio.wait_for(reader.readuntil(b"\n"), PATIENCE)
                answer = Answer(await self._hear(line, pid))
            except asyncio.LimitOverrunError:
                answer = Answer(refusal=("TOO_LARGE", "The note is too long."))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                answer = Answer(refusal=("INVALID_PARAMS", "That is not a note."))
            except Refusal as refusal:
                answer = Answer(refusal=(refusal.code, refusal.message))
            await self.ledger.flush()  # a receipt speaks of what is on disk
            if not writer.is_closing():
                writer.write(msgspec.json.encode(answer) + b"\n")

    async def _hear(self, line: bytes, pid: int | None) -> Receipt | None:
        envelope = msgspec.json.decode(line, type=Envelope)
        note = msgspec.json.decode(envelope.note, type=Note)
        peer = next((peer for peer in await self.peers() if peer.id == note.sender), None)
        # Any process of the user's can write a card, but only the engine itself holds its session's lock.
        if peer is None or pid != peer.card.pid:
            raise Refusal("FORGED", "The sender is not an open session in scope.")
        self.identity.verify(envelope, note, peer.card.key)
        if isinstance(note.content, Message):
            return self._take(note.content, peer)
        for receipt in note.content.receipts:
            if (sent := self.inbox.messages.get(receipt.key)) and (sent.direction, sent.peer) == ("out", peer.id):
                self.inbox.receipt(sent, receipt.status, receipt.reason)
        return None

    def _take(self, content: Message, peer: Peer) -> Receipt:
        if (message := self.inbox.messages.get(content.key)) is None:
            notes.check_age(content.sent)
            message = PeerMessage(
                key=content.key,
                direction="in",
                peer=peer.id,
                text=content.text,
                status="queued",
                sent=content.sent,
                expires=content.sent + LIFETIME,
                peer_title=title_of(content.title),
                peer_cwd=title_of(peer.card.cwd),
            )
            self.inbox.receive(message)
        elif (message.direction, message.peer) != ("in", peer.id):
            raise Refusal("REPLAYED", "Another message has that key.")
        return Receipt(message.key, message.status, message.reason)
