"""One open session: it holds the lock, wires the parts together, and hands each command to its owner."""

import asyncio
import copy
import logging
import os
import resource
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

from legion_core.config.load import Config, load_config
from legion_core.config.paths import watches_dir
from legion_core.engine.conversation import Conversation
from legion_core.engine.server import Server
from legion_core.engine.setup import Setup
from legion_core.engine.wiring import wire
from legion_core.ledger import shelves
from legion_core.ledger.ledger import Ledger
from legion_core.ledger.reader import Unwritten, reading
from legion_core.ledger.sessions import Folder
from legion_core.protocol.board import Task
from legion_core.protocol.commands import Command, Ending, MergeAgreed, Pause, R, ShowEnding
from legion_core.protocol.errors import BadSetup
from legion_core.protocol.events import Event, Logged, MessageEnd, Notice
from legion_core.protocol.options import Options
from legion_core.protocol.records import PauseReason, Session
from legion_core.squads.feature import Squads
from legion_core.supervisor.lifecycle import Lifecycle
from legion_core.supervisor.tree import ANY
from legion_core.system import installation, lock
from legion_core.system.beat import until_beat

ENDING = -2  # a key that no node has, to ring and wait on
WATCH_SECONDS = 1
_UPDATING = "Legion was updated. The work pauses when its running commands have ended, or at once with `legion pause`."
TIDY_AFTER_SECONDS = 2  # so that it is never in the way of the first request


class Engine:
    """An open session: its life cycle, its features and its socket. `open_engine` makes one."""

    def __init__(self, supervisor: Lifecycle) -> None:
        self.supervisor = supervisor
        self.server = Server(self)
        self.conversation = Conversation(supervisor)
        self.setup = Setup(supervisor)
        self.squads = Squads(supervisor)
        wire(supervisor, self.conversation, self.setup, self.squads, tidy_session)
        self.handlers: dict[type[Command[Any]], Callable[[Any], Awaitable[Any]]] = {
            Pause: self._pause,
            MergeAgreed: self._merge_agreed,
            ShowEnding: self._show_ending,
        }
        for feature in supervisor.features:
            self.handlers |= feature.commands
        self.ending: PauseReason | None = None  # why it has been told to pause and exit
        self._commands = 0  # under way
        self._used = bool(supervisor.session.title)
        supervisor.ledger.subscribers.append(self._note_use)
        supervisor.ledger.writer.add_done_callback(self._writer_ended)

    async def start(self) -> None:
        """Let unfinished work go on. Subscribe to the ledger first, so as to miss nothing."""
        supervisor = self.supervisor
        options = supervisor.options
        supervisor.spawn(self._watch_paths())
        if not options.resume:
            self.conversation.open.set()
            return
        if self._used and options.keep:
            supervisor.folder.mark_used()
        if options.timeout_minutes:
            asyncio.get_running_loop().call_later(options.timeout_minutes * 60, self._time_is_up)
        supervisor.spawn(self._tidy())
        if options.interactive:
            supervisor.spawn(self._begin())
        else:
            await self._begin()

    async def _begin(self) -> None:
        try:
            await self.setup.ask_for_trust()
        finally:
            self.conversation.open.set()
        self.supervisor.resume()

    async def _watch_paths(self) -> None:
        """Pauses if its own code is replaced, or the project is moved."""
        session = self.supervisor.session
        while not installation.is_replaced() and os.path.exists(session.project):
            await asyncio.sleep(until_beat(WATCH_SECONDS))
        if installation.is_replaced() and self.supervisor.pause_all_but_commands():
            self.supervisor.config.warnings.insert(0, _UPDATING)  # for an app that comes later
            self.supervisor.ledger.emit(Notice(_UPDATING, "warning", is_passing=True))
            while self.supervisor.pause_all_but_commands():
                await asyncio.sleep(WATCH_SECONDS / 5)
        moved = f"{session.project} is gone, so the work is paused. If it has moved, `legion -c` goes on there."
        why = _updated(session.key) if installation.is_replaced() else moved
        self.supervisor.ledger.emit(Notice(why, "warning", is_passing=True))
        self.end("update" if installation.is_replaced() else "move")

    async def _tidy(self) -> None:
        await asyncio.sleep(TIDY_AFTER_SECONDS)
        if installation.is_replaced():
            return  # the import would end the engine, under the commands that it is waiting for
        from legion_core.engine.hygiene import collect

        await collect(Path(self.supervisor.session.cwd), tidy_session, self.supervisor.config, only_due=True)

    async def handle(self, command: Command[R]) -> R:
        """The answer is given only once all that the command did is on disk."""
        self._commands += 1
        try:
            value = await self.handlers[type(command)](command)
            if not command.at_once:
                await self.supervisor.ledger.flush()
            return cast(R, value)
        finally:
            self._commands -= 1
            self.supervisor.tree.ring(ANY)

    async def _pause(self, command: Pause) -> None:
        self.supervisor.suspend("user")
        await self.supervisor.ledger.flush_within(5)  # on disk before the client hears, by an answer or the goodbye
        if not command.keep_engine:
            self.end("user")

    async def _merge_agreed(self, command: MergeAgreed) -> list[str]:
        if self.supervisor.asleep or self.supervisor.tree.root.status == "failed":
            return []
        return await self.squads.merge_open()

    async def _show_ending(self, command: ShowEnding) -> Ending:
        supervisor = self.supervisor
        await supervisor.ledger.flush_within(1)
        return Ending(
            root=copy.copy(supervisor.tree.root),
            paused=supervisor.session.paused or self.ending,
            spent=supervisor.budget.summary(),
            way_on="" if self.disposable() else supervisor.budget.way_on(command.again),
            failures=[line for feature in supervisor.features for line in feature.failures()],
        )

    def end(self, reason: PauseReason) -> None:
        self.ending = self.ending or reason
        self.supervisor.suspend(reason)
        self.supervisor.tree.ring(ENDING)

    def _writer_ended(self, writer: "asyncio.Task[None]") -> None:
        if self.supervisor.ledger.broken:
            self.end("failure")

    def _time_is_up(self) -> None:
        if not self.supervisor.options.interactive:
            self.end("timeout")
        elif self.supervisor.busy:
            self.supervisor.suspend("timeout")

    async def until_quiet(self) -> None:
        """Until nothing runs, and so the root has read every result; or until the tree has paused."""
        await self.supervisor.tree.until(lambda: self.ending or not (self.supervisor.busy or self._commands), ANY)
        await self.supervisor.ledger.flush()

    async def until_ending(self) -> None:
        await self.supervisor.tree.until(lambda: self.ending, ENDING)

    async def until_abandoned(self) -> None:
        """Until nothing runs, nothing is asked and no one is attached."""

        def needed() -> bool:
            if not self.supervisor.options.detaches:
                return bool(self.server.clients)
            asking = self._used and self.supervisor.questions.open
            return bool(self.supervisor.busy or self._commands or self.server.clients or asking)

        await self.supervisor.tree.until(lambda: self.ending or not needed(), ANY)

    def clients_changed(self) -> None:
        supervisor = self.supervisor
        attached = any(client.attached for client in self.server.clients)
        marker = supervisor.folder.detached
        if supervisor.options.interactive and supervisor.session.is_attended != attached:
            supervisor.session.is_attended = attached
            supervisor.ledger.save(supervisor.session)
        if supervisor.options.interactive and not self.ending and attached == marker.exists():
            with suppress(OSError):
                marker.unlink() if attached else marker.touch()
            supervisor.session.last_seen = supervisor.session.last_seen if attached else time.time()
            supervisor.ledger.save(supervisor.session)
        supervisor.tree.ring(ANY)

    def _note_use(self, events: list[Event]) -> None:
        """A session that is opened and left without any work leaves no trace, so that `-c` never finds it."""
        first = next((event for event in events if isinstance(event, MessageEnd | Logged | Task)), None)
        if first is None:
            return
        supervisor = self.supervisor
        self._used = True
        supervisor.ledger.subscribers.remove(self._note_use)
        if supervisor.options.keep and not supervisor.options.momentary:
            with suppress(OSError):
                supervisor.folder.mark_used()
                shelves.remember(Path(supervisor.session.project), supervisor.folder.path.parent)
        if not supervisor.session.title:
            supervisor.session.title = getattr(first, "text", "") or getattr(first, "title", "") or "(untitled)"
            supervisor.ledger.save(supervisor.session)

    async def close(self) -> None:
        supervisor = self.supervisor
        self.server.stop_listening()
        if any(client.attached for client in self.server.clients):
            supervisor.session.last_seen = time.time()
            supervisor.session.is_attended = False
            supervisor.ledger.save(supervisor.session)
        await supervisor.close()
        await supervisor.ledger.flush_within(5)
        broken = supervisor.ledger.broken
        await self.server.close(broken.message if broken else supervisor.session.paused or "done")
        supervisor.folder.detached.unlink(missing_ok=True)

    def disposable(self) -> bool:
        """Unmerged work keeps even a --no-session session."""
        supervisor = self.supervisor
        assignments = supervisor.tree.assignments.values()
        if any(assignment.worktree and Path(assignment.workspace).exists() for assignment in assignments):
            if not supervisor.options.keep:
                supervisor.folder.mark_used()
            return False
        unused = not self._used and not any(supervisor.ledger.lengths.values()) and len(assignments) == 1
        is_unkept_fork = bool(supervisor.session.forked_from) and not supervisor.folder.last_used()
        return (supervisor.options.session is None or is_unkept_fork) and (unused or not supervisor.options.keep)


@asynccontextmanager
async def open_engine(folder: Folder, options: Options) -> AsyncIterator[Engine]:
    """On the way out the tree is paused, its processes are gone and the ledger is closed."""
    folder.create()
    held = await _lock(folder)
    engine = None
    try:
        async with AsyncExitStack() as stack:
            stack.enter_context(installation.guarded(lambda: _leave_at_once(folder)))
            set_aside = _finish_watches(options)
            _prepare_process(folder, stack)
            _follow_move(folder)
            ledger = Ledger(folder.ledger)
            stack.push_async_callback(ledger.close)
            await asyncio.sleep(0)  # so that it connects while the settings are read
            config = load_config(Path(options.cwd), approve=options.approve, team=options.team)
            await ledger.connected()
            engine = Engine(_supervisor(ledger, folder, config, options))
            stack.push_async_callback(engine.close)
            engine.supervisor.config.warnings[:0] = set_aside
            folder.owner.write_text(engine.supervisor.owner.token)
            for feature in engine.supervisor.features:
                await feature.restore()
            engine.supervisor.refresh_root()
            if options.resume:
                engine.supervisor.check_resume()
            await engine.server.listen()
            yield engine
    finally:
        if engine.disposable() if engine else options.session is None:
            import shutil

            for place in folder.places:
                shutil.rmtree(place, ignore_errors=True)
        held.release()
        if engine and not installation.is_replaced():
            from legion_core.ledger.inbox import summarise

            summarise(folder)  # which keeps it, so that the inbox need not open the ledger


def _updated(session: str) -> str:
    return f"Legion was updated, so its work is paused. `legion -r {session}` goes on in the new version."


def _leave_at_once(folder: Folder) -> None:
    """An exception would cut a transaction in half. Like any crash, this loses only the replies being written."""
    os.write(2, f"{_updated(folder.id)}\n".encode())
    os._exit(1)


def _finish_watches(options: Options) -> list[str]:
    """Before any of the project's settings is read."""
    if not any(watches_dir().glob("*")):
        return []
    from legion_core.workspace.set_aside import finish_watches

    return finish_watches(can_tell=not options.momentary)


def _follow_move(folder: Folder) -> None:
    if not (project := shelves.moved_projects().get(folder.path.parent.name)):
        return
    with suppress(Unwritten):
        with reading(folder.ledger) as reader:
            earlier = [session.project for session in reader.records(Session) if session.project != project]
        if earlier:
            from legion_core.ledger.moving import move_records

            move_records(folder.ledger, earlier[0], project)


async def tidy_session(folder: Folder, cwd: Path) -> list[str]:
    """Removes those of a closed session's worktrees that hold nothing unmerged. A line for each."""
    async with open_engine(folder, Options(cwd=str(cwd), session=folder.id, resume=False)) as engine:
        return await engine.squads.tidy()


async def _lock(folder: Folder) -> lock.Lock:
    for _ in range(20):  # a shell command, or another session's hygiene, holds it only for a moment
        if held := lock.acquire(folder.lock):
            return held
        await asyncio.sleep(0.05)
    raise BadSetup(f"Session {folder.id} is open in process {folder.engine_pid}. `legion attach {folder.id}` joins it.")


def _supervisor(ledger: Ledger, folder: Folder, config: Config, options: Options) -> Lifecycle:
    fresh = Session(key=folder.id, cwd=options.cwd, project=str(config.root), created=time.time())
    session = next(iter(ledger.load(Session)), fresh)
    if session.cwd != options.cwd or (session.team and not options.team):
        options.cwd = session.cwd
        options.team = options.team or session.team
        config = load_config(Path(options.cwd), approve=options.approve, team=options.team)
    if options.max_cost is not None:
        session.max_cost = options.max_cost
        session.cap_chosen = True
    return Lifecycle(ledger, folder, session, config, options)


def _prepare_process(folder: Folder, stack: AsyncExitStack) -> None:
    """Each live agent holds a socket or two, and the log is for faults in Legion itself."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (10240, 65536):  # macOS refuses more than the first
        with suppress(ValueError, OSError):
            limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
    handler = logging.FileHandler(folder.log, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(message)s"))
    logging.getLogger().addHandler(handler)
    stack.callback(handler.close)
    stack.callback(logging.getLogger().removeHandler, handler)
