"""Keeps a list of entries in step with a conversation. Making an entry lays nothing out."""

from collections.abc import Iterator

from legion_core.protocol import messages as m
from legion_core.protocol.describe import plural
from legion_core.protocol.events import Delta, RetryStart
from legion_core.protocol.fold import Conversation
from legion_core.protocol.verdicts import split_verdict
from legion_tui.chat.entry import Entry
from legion_tui.chat.messages import Judged, Note, Reply, Said, Summary, Thought, Told
from legion_tui.chat.tools import Call
from legion_tui.render.text import duration, one_line


class Feed:
    """One transcript's entries: what is settled, then what streams, then what the user has sent."""

    def __init__(self, of_child: bool) -> None:
        self._of_child = of_child
        self.settled: list[Entry] = []
        self.outbox: list[Said] = []  # sent, and not yet in the conversation
        self.conversation: Conversation | None = None
        self._read = 0
        self._calls: dict[str, Call] = {}  # those with no result yet
        self._notes: list[tuple[int | None, Entry]] = []  # each with the number of messages before it
        self._streaming: dict[int, tuple[Delta, Entry]] = {}

    def note(self, entry: Entry) -> None:
        self._notes.append((self.conversation.skipped + self._read if self.conversation else None, entry))
        self.settled.append(entry)

    def place_of(self, note: Entry) -> int | None:
        """None if it came before the conversation did."""
        return next((place for place, entry in reversed(self._notes) if entry is note), None)

    def drop(self, note: Entry) -> None:
        self._notes = [pair for pair in self._notes if pair[1] is not note]
        self.settled = [entry for entry in self.settled if entry is not note]

    def entries(self, conversation: Conversation | None, now: float) -> list[Entry]:
        if not conversation:
            return [*self.settled, *self.outbox]
        self.catch_up(conversation)
        for key, call in self._calls.items():
            call.running = key in conversation.running
            call.update = conversation.running.get(key)
            call.now = int(now)
        return [*self.settled, *self._in_flight(conversation), *self.outbox]

    def catch_up(self, conversation: Conversation) -> None:
        if conversation is not self.conversation:
            self._start_over(conversation)
        for message in conversation.messages[self._read :]:
            self._add(message)
            if isinstance(message, m.UserMessage) and self.outbox:
                text = m.text_of(message)
                unread = [said for said in self.outbox if said.text not in text]
                self.outbox = unread if len(unread) < len(self.outbox) else unread[1:]

    def _start_over(self, conversation: Conversation) -> None:
        if self.conversation is None:  # from then on it has seen each of them come
            self._notes[:0] = [(one.place, Note(one.text, one.level, one.asked)) for one in conversation.notes]
        self.conversation = conversation
        self._read = 0
        self._calls = {}
        self.settled = []
        skipped = conversation.skipped
        notes = self._notes
        self._notes = []
        if skipped:
            self.settled.append(Note(f"{plural(skipped, 'older message')} not shown: `legion export` has them all."))
        length = skipped + len(conversation.messages)
        notes = [(place, entry) for place, entry in notes if (place or 0) <= length]  # the rest went with a rewind
        for place, entry in [*notes, (None, None)]:
            for message in conversation.messages[self._read : None if place is None else max(0, place - skipped)]:
                self._add(message)
            if entry:
                self.note(entry)
        last = next((entry.text for entry in reversed(self.settled) if isinstance(entry, Said)), "")
        self.outbox = [said for said in self.outbox if said.text not in last]

    def _add(self, message: m.Message) -> None:
        self._read += 1
        if isinstance(message, m.ToolResultMessage):
            if not (call := self._calls.pop(message.tool_call_id, None)):
                self.settled.append(call := Call(m.ToolCall(message.tool_call_id, message.tool_name, {})))
            call.result = message
            call.running = False
            call.update = None
        elif isinstance(message, m.AssistantMessage):
            self.settled += self._reply(message)
        elif isinstance(message, m.UserMessage):
            self.settled.append(Said(m.text_of(message), m.attachments_of(message)))
        elif isinstance(message, m.CompactionSummary):
            self.settled.append(Summary(message))
        elif message.display:
            self.settled.append(Told(message))

    def _reply(self, message: m.AssistantMessage) -> Iterator[Entry]:
        for block in message.content:
            if isinstance(block, m.ToolCall):
                self._calls[block.id] = _called(block)
                yield self._calls[block.id]
            elif isinstance(block, m.Text) and block.text.strip():
                last = self._of_child and message.stop_reason == "stop"
                text, verdict = split_verdict(block.text) if last else (block.text, None)
                if text.strip():
                    yield Reply(text)
                if verdict:
                    yield Judged(verdict)
            elif isinstance(block, m.Thinking) and block.thinking.strip():
                yield Reply(block.thinking) if block.progress else Thought(block.thinking)
        if message.stop_reason == "error":
            yield Note(message.error_message or "The model failed.", "error")
        elif message.stop_reason == "aborted":
            yield Note("Interrupted.")
        elif message.stop_reason == "length":
            yield Note("The reply was cut off at the model's length limit.", "warning")

    def _in_flight(self, conversation: Conversation) -> Iterator[Entry]:
        before = self._streaming
        self._streaming = {}
        for index, delta in conversation.streaming.items():
            entry = before[index][1] if index in before and before[index][0] is delta else _streamed(delta)
            self._streaming[index] = (delta, entry)
            if isinstance(entry, Reply):
                entry.text = delta.delta
            if delta.tool_name or delta.delta.strip():
                yield entry
        if isinstance(delay := conversation.delay, RetryStart):
            wait = duration(max(1, delay.delay_ms / 1000))
            yield Note(f"{one_line(delay.error_message, 300)} · retry {delay.attempt} in {wait}", "warning")
        elif delay:
            yield Note("Summarising the older turns…")


def _called(call: m.ToolCall) -> Call:
    if call.name not in ("persona_consult", "persona_roundtable"):
        return Call(call)
    from legion_tui.chat.personas import PersonaCall

    return PersonaCall(call)


def _streamed(delta: Delta) -> Entry:
    if delta.type == "toolcall_delta":
        call = Call(m.ToolCall("", delta.tool_name or "tool", {}))
        call.running = True
        return call
    return Thought("", streaming=True) if delta.type == "thinking_delta" else Reply("")
