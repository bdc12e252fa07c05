"""`legion --mode rpc`: Pi's commands on stdin, and their responses and the events on stdout."""

import asyncio
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from legion_core.engine.engine import Engine, open_engine
from legion_core.ledger import sessions
from legion_core.llm.codec import Mender
from legion_core.protocol.errors import Refusal
from legion_core.protocol.options import Options
from legion_core.protocol.pi_messages import Json
from legion_core.supervisor.tree import ANY
from legion_tui.cli.headless import PAUSED, pause_on
from legion_tui.cli.options import folder_for
from legion_tui.cli.pi_commands import Commands, field
from legion_tui.cli.pi_printer import RpcPrinter

LONGEST_LINE = 64 << 20
LAST_ANSWERS_SECONDS = 2  # for commands that are under way when stdin closes
SWITCHES = ("new_session", "switch_session")
_DECODER = msgspec.json.Decoder(Json)


class Server:
    def __init__(self) -> None:
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()  # None: the end
        self._signals = pause_on([signal.SIGINT, signal.SIGTERM, signal.SIGHUP], self._pause)
        self._engine: Engine | None = None

    async def serve(self, options: Options) -> int:
        loop = asyncio.get_running_loop()

        def put(line: bytes | None) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._lines.put_nowait, line)

        threading.Thread(target=_read_lines, args=(put,), daemon=True).start()
        switch: Json | None = None
        commands: Commands | None = None
        while True:
            async with open_engine(folder_for(options), replace(options)) as self._engine:
                commands = await _begin(self._engine, commands)
                if switch:
                    commands.printer.respond(switch, {"cancelled": False})
                switch, session = await self._listen(self._engine, commands)
            if broken := self._engine.supervisor.ledger.broken:
                raise broken
            if switch is None:
                return 128 + self._signals[0] if self._signals else PAUSED if self._engine.ending else 0
            options = replace(options, session=session)

    def _pause(self) -> None:
        if self._engine:
            self._engine.end("user")

    async def _end_with(self, engine: Engine) -> None:
        await engine.supervisor.tree.until(lambda: engine.ending or self._signals, ANY)
        self._lines.put_nowait(None)

    async def _listen(self, engine: Engine, commands: Commands) -> tuple[Json | None, str | None]:
        """Until the end, or a command that asks for another session. Returns it, and that session unless it is new."""
        supervisor, under_way = engine.supervisor, set[asyncio.Task[None]]()
        ending = supervisor.spawn(self._end_with(engine))
        try:
            while (line := await self._lines.get()) is not None and not engine.ending:
                if (command := _parse(line, commands.printer)) is None:
                    continue
                if command["type"] not in SWITCHES:
                    under_way.add(task := supervisor.spawn(_obey(commands, command)))
                    task.add_done_callback(under_way.discard)
                    continue
                try:
                    return command, _session_for(command, engine) if command["type"] == "switch_session" else None
                except Refusal as refusal:
                    commands.printer.refuse(command, refusal.message)
            return None, None
        finally:
            ending.cancel()
            if under_way and not engine.ending:
                await asyncio.wait(under_way, timeout=LAST_ANSWERS_SECONDS)


async def _begin(engine: Engine, earlier: Commands | None) -> Commands:
    printer = RpcPrinter(engine)
    # Questions still reach the client. But as in Pi, trust is never one of them: few clients would expect it.
    engine.supervisor.options.interactive = False
    printer.listen()
    commands = Commands(engine, printer)
    if earlier:
        await commands.follow(earlier)
    await engine.start()
    return commands


def _session_for(command: Json, engine: Engine) -> str:
    wanted, present = field(command, "sessionPath", str, "") or "/", engine.supervisor.session
    if "/" in wanted or wanted.endswith(".jsonl"):
        raise Refusal("UNSUPPORTED", "Pi's session files are unsupported. Give a `sessionId` of Legion's.")
    folder = sessions.find(Path(present.cwd), wanted)
    if folder.id != present.key and folder.engine_pid:
        raise Refusal("FORBIDDEN", f"Session {folder.id} is open in process {folder.engine_pid}.")
    if folder.id == present.key and engine.disposable():
        raise Refusal("INVALID_PARAMS", "That session is the open one.")
    folder.view()  # a damaged ledger is refused while there is still a session to stay in
    return folder.id


async def _obey(commands: Commands, command: Json) -> None:
    printer = commands.printer
    try:
        if command["type"] == "extension_ui_response":
            printer.answer(command)
        else:
            await commands.obey(command)
    except Refusal as refusal:
        printer.refuse(command, refusal.message)
    except asyncio.CancelledError:
        printer.refuse(command, "The session was closed.")
        raise
    except Exception as error:  # a client waits for ever for a response that never comes
        printer.refuse(command, f"A fault in Legion: {error!r}")
        raise


def _parse(line: bytes, printer: RpcPrinter) -> Json | None:
    try:
        if len(line) > LONGEST_LINE:
            raise msgspec.DecodeError(f"a command is at most {LONGEST_LINE >> 20} MB")
        if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
            return None
        command = Mender().decode(_DECODER, line)
    except (msgspec.DecodeError, RecursionError) as error:
        printer.refuse({"type": "parse"}, f"Failed to parse command: {error}")
        return None
    if not isinstance(command.get("type"), str):
        printer.refuse(command | {"type": "parse"}, "Failed to parse command: it needs a `type`, which is a string")
        return None
    return command


def _read_lines(put: Callable[[bytes | None], None]) -> None:
    """In a thread, since stdin may be a file. Not through `sys.stdin`, whose lock Python needs when it exits."""
    with suppress(OSError), open(0, "rb", closefd=False) as stdin:
        while line := stdin.readline(LONGEST_LINE + 1):
            put(line)
            while line and not line.endswith(b"\n"):  # the rest of one that is too long
                line = stdin.readline(LONGEST_LINE)
    put(None)
