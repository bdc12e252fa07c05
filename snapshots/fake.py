"""A Connection that serves a recording, and remembers what it was asked."""

import asyncio

from legion_core.protocol import commands as cmd
from legion_core.protocol.errors import Refusal
from legion_core.protocol.slash import SLASHES
from legion_tui.replay.timeline import Past

SERVER_LOG = "> shop@1.0.0 dev\n\nbuilding 10%\rbuilding 100%\nready on http://localhost:5173/\n"
CHOICES = {
    "models": [
        cmd.Choice("anthropic/claude-opus-4-5", "200k · $5 / $25"),
        cmd.Choice("anthropic/claude-sonnet-4-5", "200k · $3 / $15"),
        cmd.Choice("openai/gpt-5", "400k · $1.25 / $10"),
    ],
    "roles": [
        cmd.Choice("centurion", "Leads a squad"),
        cmd.Choice("reviewer", "Judges a diff"),
        cmd.Choice("scout", "Maps the code"),
        cmd.Choice("worker", "Writes code"),
    ],
}
TURNS = [  # seconds ago, the message, and the files that it changed
    (2700, "How are requests limited today?", 0),
    (1500, "Move the limits into settings, and keep today's numbers as the defaults", 2),
    (240, "Give each API key a bucket of its own", 3),
]


class FakeConnection:
    """`answers` maps a command's type to its answer, or to the Refusal that it gets."""

    def __init__(self, recording):
        self.recording, self.sent, self.answers = recording, [], {}
        self._past, self._count = Past(event for _, event in recording.timeline), len(recording.timeline)
        self._watched = set()
        self._batches = asyncio.Queue()
        self.push(self._past.snapshot(self._count), *recording.passing)

    def push(self, *events):
        self._batches.put_nowait(list(events))

    def sent_of(self, kind):
        return [command for command in self.sent if isinstance(command, kind)]

    async def send(self, command):
        self.sent.append(command)
        answer = self.answers[type(command)] if type(command) in self.answers else self._answer(command)
        if isinstance(answer, Refusal):
            raise answer
        return answer

    def _answer(self, command):
        match command:
            case cmd.Watch(nodes=nodes):
                for node in sorted(set(nodes) - self._watched):
                    self.push(self._past.transcript(self._count, node), *self.recording.in_flight.get(node, ()))
                self._watched = set(nodes)
            case cmd.ShowMr(name=name) | cmd.Diff(name=name):
                reviews = self.recording.reviews.items()
                found = [r for key, r in reviews if name in (None, r.mr.key) or f".{key}".endswith(f".{name}")]
                if isinstance(command, cmd.Diff):
                    return found[0].patch if found else ""
                return found[0] if found else Refusal("NOT_FOUND", "There is no such merge request.")
            case cmd.KeepTyping(name=name):
                return self._answer(cmd.ShowMr(name)).comments
            case cmd.ListTurns():
                return [
                    cmd.TurnSummary(n, self.recording.now - age, title, files, bool(files))
                    for n, (age, title, files) in enumerate(TURNS)
                ]
            case cmd.Changes():
                return next((review.patch for review in self.recording.reviews.values()), "")
            case cmd.ReadBackground(key=key):
                return SERVER_LOG if "dev" in key else "Found 0 errors. Watching for file changes."
            case cmd.ListSlashes():
                return list(SLASHES)
            case cmd.ListChoices(of=of):
                return CHOICES[of]
            case cmd.Attach() | cmd.Interrupt() | cmd.Pause() | cmd.Resume() | cmd.Answer():
                pass
            case _:
                return ""
        return None

    async def events(self):
        while (batch := await self._batches.get()) is not None:
            yield batch

    def close(self):
        self._batches.put_nowait(None)
