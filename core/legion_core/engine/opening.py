"""Getting a client an engine. It is started at once, so that it loads on another core while the client does."""

import socket
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from legion_core.ledger import sessions
from legion_core.protocol.commands import SetCap, SetModel
from legion_core.protocol.errors import Refusal
from legion_core.protocol.options import Options

if TYPE_CHECKING:
    from legion_core.engine.client import Client

LISTED = 4  # of the things that wait in other sessions


class Opening:
    """A session on its way to being open: its engine is starting, or runs already."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.folder = sessions.folder_for(options)
        self._socket = None if self.folder.engine_pid else self._start_engine()

    def _start_engine(self) -> socket.socket:
        """In a session of its own, where a hang-up cannot reach it."""
        self.folder.create()
        ours, theirs = socket.socketpair()
        with theirs, self.folder.log.open("ab") as log:
            # -P: a module in the user's project must not be taken for one of Python's or Legion's.
            daemon = [sys.executable, "-P", "-m", "legion_core.engine.daemon"]
            self._engine = subprocess.Popen(
                [*daemon, str(theirs.fileno()), str(self.folder.path)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        assert self._engine.stdin
        with self._engine.stdin as told:
            told.write(msgspec.json.encode(self._options))
        return ours

    async def connect(self) -> "Client":
        from legion_core.engine.client import Client

        if self._socket is None and (client := await Client.connect(self.folder)):
            await client.refuse_if_frozen()
            await self._pass_on_flags(client)
            return client
        client = await Client.over(self._socket or self._start_engine())
        client.started_pid = self._engine.pid
        try:
            await client.opened()
        except Refusal as refusal:
            if refusal.code == "ENGINE_GONE":
                raise Refusal("START_FAILED", f"The engine ended as it started. See {self.folder.log}.") from None
            if self.folder.engine_pid in (None, self._engine.pid):
                raise
            self._socket = None  # another terminal opened it in the same instant
            return await self.connect()
        return client

    async def _pass_on_flags(self, client: "Client") -> None:
        options = self._options
        if options.max_cost is not None:
            await client.send(SetCap(options.max_cost))
        if options.model or options.thinking:
            model = f"{options.provider}/{options.model}" if options.provider and options.model else options.model
            await client.send(SetModel(model, options.thinking))

    @cached_property
    def hint(self) -> str | None:
        """What waits in the project's other sessions."""
        from textwrap import shorten

        from legion_core.ledger.inbox import headline, inbox, most_pressing, total

        others = [summary for summary in inbox(Path(self._options.cwd)) if summary.id != self.folder.id]
        if not others:
            return None
        waiting = most_pressing(others)
        listed = [
            f"  {one.label:<9}{shorten(headline(summary, one), 64, placeholder='…')}"
            for summary, one in waiting[:LISTED]
        ]
        more = f"And {len(waiting) - LISTED:,} more. " if waiting[LISTED:] else ""
        return "\n".join([f"Waiting in other sessions: {total(others)}", *listed, f"{more}/inbox opens them."])
