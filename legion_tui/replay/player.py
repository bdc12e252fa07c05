"""A recorded session, served as if an engine were running it."""

import asyncio
import time
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, cast

from legion_core.protocol import commands as cmd
from legion_core.protocol import events as ev
from legion_core.protocol.describe import find_node
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT, MergeRequest, Node, NodeName, Question
from legion_core.protocol.slash import SLASHES
from legion_tui.replay.timeline import Past, Reel, Timeline

Reviews = Callable[[str], cmd.Review]

SPEEDS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64, 128)
READ_ONLY = "This is a replay: nothing can be changed."
_TICK = 0.2
_BURST = 5000  # events; a snapshot is quicker than more than these


class Player:
    """A Connection, and its own Opener. It starts once the root exists, and pauses at the end."""

    hint: str | None = None

    def __init__(
        self, timeline: Timeline, reviews: Reviews | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        timeline = [pair for pair in timeline if not isinstance(pair[1], Question)]  # they have had their answers
        self._times = [at for at, _ in timeline]
        self._events = [event for _, event in timeline]
        roots = (at for at, event in timeline if isinstance(event, Node) and event.key == ROOT)
        if (start := next(roots, None)) is None:
            raise Refusal("NOT_FOUND", "This session has nothing to replay.")
        self._past = Past(self._events)
        self.start, self.end = start, self._times[-1]
        self.position = start
        self.speed = 1.0
        self.playing = True
        self._replies = sorted((event for event in self._events if isinstance(event, ev.Spent)), key=lambda r: r.at)
        self._longest = max((reply.at - reply.began for reply in self._replies), default=0)
        spans = [(at, at) for at in self._times] + [(reply.began, reply.at) for reply in self._replies]
        self._reel = Reel(self.start, self.end, spans)
        self._reviews = reviews
        self._clock = clock
        self._ticked = clock()
        self._played = bisect_right(self._times, start)
        self._watched: set[int] = set()
        self._batch: list[ev.Event] = []
        self._leapt = False  # whether the next batch must start afresh
        self._woken = asyncio.Event()
        self._closed = False

    @property
    def has_news(self) -> bool:
        return self._leapt or bool(self._batch)

    @property
    def progress(self) -> float:
        """From 0 to 1. Silences don't count, or a night would take up the whole bar."""
        return self._reel.offset(self.position) / self._reel.length if self._reel.length else 1

    async def connect(self) -> "Player":
        self._ticked = self._clock()
        return self

    def toggle(self) -> None:
        """Pauses or plays; at the end it starts again."""
        self.advance()
        if self.position >= self.end and not self.playing:
            self.seek(self.start)
        self.playing = not self.playing
        self._woken.set()

    def change_speed(self, step: int) -> None:
        self.advance()
        self.speed = SPEEDS[max(0, min(len(SPEEDS) - 1, SPEEDS.index(self.speed) + step))]

    def jump(self, progress: float) -> None:
        self.seek(self._reel.moment(progress * self._reel.length))

    def skip(self, steps: int) -> None:
        self.seek(self._after(steps * max(1, self._reel.length / 40)))

    def _after(self, seconds: float) -> float:
        return self._reel.moment(self._reel.offset(self.position) + seconds)

    def seek(self, position: float) -> None:
        self.position = max(self.start, min(self.end, position))
        self._ticked = self._clock()
        self._played = bisect_right(self._times, self.position)
        self._batch = []
        self._leapt = True
        self._woken.set()

    def advance(self) -> None:
        """Queues all that has happened since the last call."""
        passed = self._clock() - self._ticked
        self._ticked = self._clock()
        if not self.playing:
            return
        self.position = max(self.position, self._after(passed * self.speed))  # rounding must not take it back
        first = self._played
        self._played = bisect_right(self._times, self.position)
        self.playing = self.position < self.end
        self._leapt = self._leapt or self._played - first > _BURST
        due = [] if self._leapt else self._events[first : self._played]
        self._batch += [event for event in due if not isinstance(event, ev.AgentEvent) or event.node in self._watched]

    def _next_reply(self, ahead: float = 0) -> int:
        return bisect_right(self._replies, self.position + ahead, key=lambda reply: reply.at)

    def _pulse(self) -> ev.Pulse:
        """Deltas are not recorded, but how far each reply had got follows from when it began and ended."""
        now = self.position
        ahead = self._replies[self._next_reply() : self._next_reply(self._longest)]
        shares = ((reply, (now - reply.began) / (reply.at - reply.began)) for reply in ahead if reply.began < now)
        return ev.Pulse([ev.Spent(reply.node, reply.began, now, int(reply.output * part)) for reply, part in shares])

    def _transcripts(self, nodes: set[int]) -> list[ev.Transcript]:
        return [self._past.transcript(self._played, node) for node in nodes]

    async def events(self) -> AsyncIterator[list[ev.Event]]:
        while not self._closed:
            self._woken.clear()
            self.advance()
            if self._leapt:
                self._batch = [self._past.snapshot(self._played), *self._transcripts(self._watched)]
            batch = self._batch
            self._batch = []
            self._leapt = False
            yield [*batch, self._pulse()]
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), _TICK if self.playing else None)

    async def send(self, command: cmd.Command[cmd.R]) -> cmd.R:
        if self._closed:
            raise Refusal("ENGINE_GONE", "The replay has ended.")
        return cast(cmd.R, await self._answer(command))

    async def _answer(self, command: cmd.Command[Any]) -> object:
        match command:
            case cmd.Attach():
                self.seek(self.position)
            case cmd.Watch(nodes=nodes):
                self._batch += self._transcripts(set(nodes) - self._watched)
                self._watched = set(nodes)
                self._woken.set()
            case cmd.ShowMr(name=name):
                return await self._review(name)
            case cmd.Diff(name=name):
                return (await self._review(name)).patch
            case cmd.Prompt(text=text) if text.startswith("/theme "):
                return ""  # the app shows it already, and it is not saved
            case cmd.ListSlashes():
                return list(SLASHES)
            case _:
                raise Refusal("READ_ONLY", READ_ONLY)
        return None

    async def _review(self, name: NodeName | None) -> cmd.Review:
        records = self._past.records(self._played)
        mrs = [record for record in records if isinstance(record, MergeRequest)]
        if name is not None:
            key = find_node([record for record in records if isinstance(record, Node)], name).key
            mrs = [mr for mr in mrs if mr.key == key]
        if not self._reviews:
            raise Refusal("NOT_FOUND", "This replay holds no diffs.")
        if not mrs:
            raise Refusal("NOT_FOUND", "A replay can show only the work that a merge request had delivered by now.")
        return await asyncio.to_thread(self._reviews, mrs[0].id)

    def close(self) -> None:
        self._closed = True
        self._woken.set()
