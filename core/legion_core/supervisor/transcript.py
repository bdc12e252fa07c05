"""What a node's model sees: its prompt's start, its messages since the last summary, and the texts kept whole."""

from legion_core.ledger.ledger import Ledger
from legion_core.llm.request import Past
from legion_core.protocol.describe import title_of
from legion_core.protocol.messages import CompactionSummary, Message
from legion_core.supervisor.records import Assignment, Letter, Preamble

LEFT_OUT = "\n[The middle of this was too long to keep whole.]\n"


class Transcript:
    """The part of a node's conversation that its model is sent, kept in step with the ledger."""

    def __init__(self, ledger: Ledger, assignment: Assignment) -> None:
        self._ledger = ledger
        self._assignment = assignment
        self.messages: list[Message] = []
        self.past = Past()
        self.loaded = False
        self._seqs: list[int] = []  # each message's place in the ledger

    async def load(self) -> None:
        key = self._assignment.key
        start = self._assignment.context_from
        if not self.loaded and self._ledger.lengths[key] > start:
            await self._ledger.flush()
            stored = list(enumerate(await self._ledger.read(lambda reader: reader.messages(key, start)), start))
            summaries = [entry for entry in stored if isinstance(entry[1], CompactionSummary)]
            context = summaries[-1:] + [entry for entry in stored if not isinstance(entry[1], CompactionSummary)]
            self._seqs[:] = [seq for seq, _ in context]
            self.messages[:] = [message for _, message in context]
        self.loaded = True

    def unload(self) -> None:
        """The ledger's has been rewound."""
        self.messages.clear()
        self._seqs.clear()
        self.past.clear()
        self.loaded = False

    def append(self, message: Message) -> None:
        self._seqs.append(self._ledger.lengths[self._assignment.key])
        self._ledger.append(self._assignment.key, message)
        self.messages.append(message)

    def summarise(self, summary: CompactionSummary, replaced: int) -> None:
        """The ledger gets the summary after all else, and the model gets it first."""
        seq = self._ledger.lengths[self._assignment.key]
        self._assignment.move_context(self._seqs[replaced] if replaced < len(self._seqs) else seq, seq + 1)
        self._ledger.append(self._assignment.key, summary)
        self._ledger.save(self._assignment)
        self.messages[:replaced] = [summary]
        self._seqs[:replaced] = [seq]

    def begin_turn(self, text: str) -> None:
        """The next message is one that it was given. A child's first turn is its task, which needs no note."""
        assignment = self._assignment
        if self._ledger.lengths[assignment.key] or text != assignment.task:
            assignment.turn += 1
            assignment.turn_title = title_of(text)
            self._ledger.save(assignment)

    def pin_request(self, letters: list[Letter], *, anew: bool) -> None:
        """What it was last asked to do, with the steering since, is its present task."""
        assignment = self._assignment
        if asked := [one.text for one in letters if one.kind in ("user", "steer") and one.text != assignment.task]:
            earlier = [] if anew else [assignment.pinned.get("request", "")]
            assignment.pinned["request"] = "\n\n".join(filter(None, [*earlier, *asked]))
            self._ledger.save(assignment)

    def pinned(self, most: int) -> list[str]:
        texts = dict(self._assignment.pinned)
        if len(request := texts.get("request", "")) > most:  # or one huge paste would overflow every later request
            texts["request"] = request[: most // 2] + LEFT_OUT + request[-most // 2 :]
        return list(filter(None, [self._assignment.task, *texts.values()]))


class Preambles:
    """The starts of system prompts, each kept once. A copy of the instructions for each agent would dwarf all else."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._texts = {preamble.key: preamble.text for preamble in ledger.load(Preamble)}
        self._keys = {text: key for key, text in self._texts.items()}

    def key(self, text: str) -> int:
        if text not in self._keys:
            key = self._keys[text] = len(self._texts)
            self._texts[key] = text
            self._ledger.save(Preamble(key=key, text=text))
        return self._keys[text]

    def text(self, key: int | None) -> str:
        return "" if key is None else self._texts[key]
