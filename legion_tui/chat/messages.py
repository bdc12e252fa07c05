"""The entries that are words: the user's, a model's, another agent's, and Legion's own."""

import sys
from collections.abc import Sequence

from rich.segment import Segment

from legion_core.protocol import messages as m
from legion_core.protocol.fold import View
from legion_core.protocol.records import Node
from legion_core.protocol.verdicts import Verdict, split_verdict
from legion_tui.chat.entry import GUTTER, LONG, DrawContext, Entry, excerpt, folded, sketched
from legion_tui.render.lines import Line, cut, hang, pad, paragraph, space, spread, styled, width_of
from legion_tui.render.text import bounded, one_line, tokens


def _markdown(text: str, context: DrawContext) -> list[Line]:
    from legion_tui.chat.markdown import markdown

    return markdown(bounded(text), context.palette, context.inner)


def _is_slow(markdown: str) -> bool:
    """Besides length, the first use of the parser and of each language's lexer takes time."""
    return len(markdown) > LONG or "```" in markdown or "legion_tui.chat.markdown" not in sys.modules


def _attached(context: DrawContext, names: Sequence[str]) -> list[Line]:
    rows = [cut([Segment(f"+ {one_line(name)}", context.palette.faint)], context.inner) for name in names]
    return folded(context, rows, 4)


class Said(Entry):
    """What the user said, or an agent's task. It is `waiting` until the agent has read it."""

    def __init__(self, text: str, attachments: Sequence[str] = (), waiting: bool = False, queued: bool = False) -> None:
        self.text = text
        self.attachments = attachments
        self.waiting = waiting
        self.queued = queued  # until the agent is done, rather than until its next step

    def texts(self) -> tuple[str, ...]:
        return (self.text,)

    def is_slow(self, context: DrawContext) -> bool:
        return context.unfolded and len(self.text) > LONG

    def draw(self, context: DrawContext) -> list[Line]:
        palette = context.palette
        rows = excerpt(context, self.text, palette.muted if self.waiting else palette.strong, context.inner, 12)
        if self.waiting and width_of(rows[0]) + 9 <= context.inner:
            rows[0] = spread(rows[0], [Segment("queued" if self.queued else "waiting", palette.comment)], context.inner)
        rows += _attached(context, self.attachments)
        rows = hang([Segment("❯ ", palette.faint if self.waiting else palette.title)], rows)
        return [styled(pad(row, context.width), palette.surface) for row in rows]


class Reply(Entry):
    def __init__(self, text: str) -> None:
        self.text = text

    def texts(self) -> tuple[str, ...]:
        return (self.text,)

    def state(self, view: View) -> object:
        return self.text

    def is_slow(self, context: DrawContext) -> bool:
        return _is_slow(self.text)

    def sketch(self, context: DrawContext) -> list[Line]:
        return sketched(context, self.text)

    def draw(self, context: DrawContext) -> list[Line]:
        return hang([space(GUTTER)], _markdown(self.text, context))


class Thought(Reply):
    tight = True

    def __init__(self, text: str, streaming: bool = False) -> None:
        self.text = text
        self.streaming = streaming

    def is_slow(self, context: DrawContext) -> bool:
        return context.unfolded and len(self.text) > LONG

    def draw(self, context: DrawContext) -> list[Line]:
        palette = context.palette
        head = [Segment("▾ " if context.unfolded else "▸ ", palette.faint), Segment("thinking ", palette.muted)]
        if context.unfolded:
            return [head, *hang([space(GUTTER)], paragraph(bounded(self.text.strip()), palette.comment, context.inner))]
        gist = self.text.rstrip().rpartition("\n")[2] if self.streaming else self.text
        return [cut([*head, Segment(one_line(gist).replace("**", ""), palette.comment)], context.width)]


class Judged(Entry):
    """The verdict with which a child ends its task."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict

    def texts(self) -> tuple[str, ...]:
        return (self.verdict.reason,)

    def draw(self, context: DrawContext) -> list[Line]:
        mark = context.palette.status("settled" if self.verdict.ok else "failed")
        word = [Segment(f"{mark.text} {'ok' if self.verdict.ok else 'not ok'}  ", mark.style)]
        return hang(word, paragraph(bounded(self.verdict.reason), context.palette.text, context.width - width_of(word)))


def _outcome(envelope: m.Envelope, sender: Node | None) -> tuple[str, str] | None:
    """Of a result: the status whose mark it has, and the word for it."""
    match envelope.status, envelope.ok:
        case "settled", True:
            return "settled", "ok"
        case "settled", False:
            return ("objects", "found a fault") if sender and sender.role == "reviewer" else ("failed", "not ok")
        case "retired", _:
            return "retired", "stopped"
        case "failed", _:
            return "failed", "failed"
    return None


class Told(Entry):
    """A result, mail or a reminder, behind a bar in its sender's colour."""

    def __init__(self, message: m.CustomMessage) -> None:
        self.message = message
        self.sender = str((message.details or {}).get("from", ""))
        self._node: Node | None = None

    def texts(self) -> tuple[str, ...]:
        return (m.text_of(self.message),)

    def state(self, view: View) -> object:
        if self.sender and not self._node:
            self._node = next((node for node in reversed(view.nodes.values()) if node.id == self.sender), None)
        return self._node is None

    def is_slow(self, context: DrawContext) -> bool:
        return _is_slow(m.text_of(self.message)) and (context.unfolded or self.message.custom_type == "result")

    def node_at(self, row: int) -> int | None:
        return self._node.key if self._node and row == 0 else None

    def draw(self, context: DrawContext) -> list[Line]:
        palette = context.palette
        node = self._node
        colour = palette.role(node.role) if node else palette.faint
        envelope = self.message.envelope or m.Envelope("")  # without one, all that the model read is shown
        label = envelope.label or self.message.custom_type
        words = bounded(envelope.words or m.text_of(self.message).removeprefix(envelope.heading))
        head = [Segment(one_line(label), palette.muted)]
        if self.sender:
            name = one_line(node.name if node else self.sender)
            about = " about " if envelope == m.FROM_LEGION else " from "
            head += [Segment(about, palette.muted), Segment(name, colour + palette.bold)]
        if outcome := _outcome(envelope, node):
            status, word = outcome
            mark = palette.status(status)
            head += [Segment(f"  {mark.text} {word}", mark.style)]
        if label == "result":
            answer, verdict = split_verdict(words) if envelope.status else (words, None)
            body = _markdown(f"{verdict.reason if verdict else ''}\n\n{answer.strip()}".strip(), context)
            body = folded(context, body if context.unfolded else [row for row in body if row], 3)
        else:
            body = excerpt(context, words, palette.text, context.inner, 4)
            body += _attached(context, m.attachments_of(self.message))
        bar = [Segment("┃ ", colour)]
        return hang(bar, [cut(head, context.inner), *body], bar)


class Summary(Entry):
    def __init__(self, message: m.CompactionSummary) -> None:
        self.message = message

    def texts(self) -> tuple[str, ...]:
        return (self.message.summary,)

    def is_slow(self, context: DrawContext) -> bool:
        return context.unfolded and _is_slow(self.message.summary)

    def draw(self, context: DrawContext) -> list[Line]:
        head = [
            Segment("▾ " if context.unfolded else "▸ ", context.palette.faint),
            Segment("summary ", context.palette.muted),
            Segment(f"of the {tokens(self.message.tokens_before)} tokens above", context.palette.faint),
        ]
        body = _markdown(self.message.summary, context) if context.unfolded else []
        return [cut(head, context.width), *hang([space(GUTTER)], body)]


class Note(Entry):
    """Legion's own words. `asked` is the line that they answer; it is `waiting` until they come."""

    def __init__(self, text: str, level: str = "info", asked: str = "", waiting: bool = False) -> None:
        self.text = text
        self.level = level
        self.asked = asked
        self.waiting = waiting

    def texts(self) -> tuple[str, ...]:
        return (self.asked, self.text)

    def state(self, view: View) -> object:
        return self.waiting

    def is_slow(self, context: DrawContext) -> bool:
        return len(self.text) > LONG

    def sketch(self, context: DrawContext) -> list[Line]:
        return sketched(context, self.text)

    def draw(self, context: DrawContext) -> list[Line]:
        looks = {"error": ("✗ ", context.palette.error), "warning": ("! ", context.palette.warning)}
        glyph, style = looks.get(self.level, ("· ", context.palette.muted))
        rows = paragraph(bounded(self.text).strip("\n"), style, context.inner) if self.text else []
        asked = Said(self.asked, waiting=self.waiting).draw(context) if self.asked else []
        return asked + hang([space(GUTTER) if asked and self.level == "info" else Segment(glyph, style)], rows)
