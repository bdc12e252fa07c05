"""A `pi --mode rpc` process: records in and out, the dialogs of its extensions, and its end."""

import asyncio
import os
import signal
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import legion_agents
from legion_core.backends.json_lines import LAST_WORDS, JsonLines, how_it_ended
from legion_core.backends.pi_setup import INSTALL_PI, NEEDS_NODE
from legion_core.config.model import Model
from legion_core.llm.codec import Json
from legion_core.protocol.errors import Refusal
from legion_core.system.masking import mask
from legion_core.system.programs import which
from legion_core.system.spawn import Child

EXTENSION = Path(legion_agents.__file__).parent / "pi" / "extension.js"
INSTALL = f"Install it with `{INSTALL_PI}`, which {NEEDS_NODE}."

# Legion gives the prompt and the tools.
_FLAGS = (
    *("--mode", "rpc", "--no-session", "--no-extensions", "--no-builtin-tools"),
    *("--no-skills", "--no-prompt-templates", "--no-themes", "--no-context-files"),
)

Dialogs = Callable[[Json], Coroutine[Any, Any, Json | None]]


def _command_line(model: Model, extensions: Sequence[str], approve: bool) -> list[str]:
    if (program := which("pi")) is None:
        need = "Its Pi extensions need it." if extensions else f"It runs {model.name} on the pi backend."
        raise Refusal("START_FAILED", f"There is no `pi` on PATH. {need} {INSTALL}")
    loaded = [word for path in (str(EXTENSION), *extensions) for word in ("--extension", path)]
    trust = "--approve" if approve else "--no-approve"
    return [os.path.abspath(program), *_FLAGS, trust, "--provider", model.provider, "--model", model.id, *loaded]


class PiProcess:
    """`dialogs` is given all that the user's extensions ask or show, and returns the response, if one is due."""

    def __init__(
        self,
        model: Model,
        extensions: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        secrets: Collection[str],
        dialogs: Dialogs,
        approve: bool,
    ) -> None:
        argv = _command_line(model, extensions, approve)
        self.channel = os.urandom(16).hex()
        self.extended = bool(extensions)
        self.on_death: Callable[[str], None] | None = None  # set once it has started well
        self._secrets = secrets
        self._dialogs = dialogs
        self._records: asyncio.Queue[Json | None] = asyncio.Queue()
        self._open_dialogs: set[asyncio.Task[None]] = set()
        self._stderr = b""
        theirs, ours = os.pipe()
        self._lines = JsonLines(ours, self._route, self._read_errors)
        self.send = self._lines.send
        try:
            env = {**env, "LEGION_PI_CHANNEL": self.channel}
            self._child = Child(argv, cwd=cwd, env=env, stdout=self._lines.feed, stderr=self._read_errors, stdin=theirs)
        except OSError as error:
            self._lines.close()
            raise Refusal("START_FAILED", f"pi could not be started: {error}") from None
        finally:
            os.close(theirs)
        self.pid = self._child.pid
        self._watcher = asyncio.create_task(self._watch())

    def respond(self, request: Json, response: Json) -> None:
        self.send({"type": "extension_ui_response", "id": request["id"], **response})

    async def receive(self) -> Json:
        """Raises Refusal once Pi is gone."""
        if (record := await self._records.get()) is None:
            self._records.put_nowait(None)
            raise Refusal("PI_FAILED" if self.on_death else "START_FAILED", self._watcher.result())
        return record

    def masked(self, text: str) -> str:
        return mask(text, self._secrets)

    def dismiss_dialogs(self) -> None:
        for task in self._open_dialogs:
            task.cancel()

    async def close(self, *, force: bool = False) -> None:
        self.on_death = None
        self.dismiss_dialogs()
        self._lines.close()
        if not self._watcher.done():
            self._child.signal(signal.SIGKILL if force else signal.SIGTERM)
            with suppress(TimeoutError):
                await self._child.wait(timeout=1)

    async def _watch(self) -> str:
        code = await self._child.wait()
        why = how_it_ended("pi", code, self.masked(self._stderr.decode(errors="replace")))
        self._records.put_nowait(None)
        if self.on_death:
            self.on_death(why)
        return why

    def _read_errors(self, chunk: bytes) -> None:
        self._stderr = (self._stderr + chunk)[-8 * LAST_WORDS :]  # more than is quoted, so no key is cut in two

    def _route(self, record: Json) -> None:
        ours = self.channel in (record.get("title"), record.get("statusKey"))
        if ours or record.get("type") not in ("extension_ui_request", "extension_error"):
            self._records.put_nowait(record)
            return
        task = asyncio.create_task(self._converse(record))
        self._open_dialogs.add(task)
        task.add_done_callback(self._open_dialogs.discard)

    async def _converse(self, request: Json) -> None:
        response: Json | None = {"cancelled": True}
        try:
            response = await self._dialogs(request)
        finally:
            if response and "id" in request:
                self.respond(request, response)
