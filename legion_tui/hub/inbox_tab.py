"""The Hub's peer inbox: messages from and to other sessions. A sender's words are only ever shown as plain text."""

from pathlib import PurePath

from rich.segment import Segment
from textual.app import ComposeResult
from textual.containers import Container

from legion_core.protocol.describe import plural
from legion_core.protocol.peers import DecidePeerMessage, PeerMessage
from legion_tui.hub.screen import HubPage
from legion_tui.render.lines import Hints, Line, cut, hang, paragraph, spread
from legion_tui.render.palette import Palette
from legion_tui.render.text import duration, fit, one_line
from legion_tui.widgets.listing import Listing, Sheet
from legion_tui.widgets.pane import Pane

_LIKE = {"queued": "queued", "held": "waiting", "delivered": "settled", "refused": "failed", "expired": "retired"}


def _mark(palette: Palette, message: PeerMessage) -> Segment:
    return palette.status("open" if message.awaits_user else _LIKE[message.status])


def _peer(message: PeerMessage) -> str:
    return one_line(PurePath(message.peer_cwd).name or message.peer, 60)


class Messages(Listing[PeerMessage]):
    TITLE = "Messages"
    nothing = ("No messages", "Your other Legion sessions can write to this one while peers.enabled is on: S sets it.")

    def find(self) -> dict[str, PeerMessage]:
        messages = sorted(self.view.peer_messages.values(), key=lambda each: (not each.awaits_user, -each.sent))
        return {message.key: message for message in messages}

    def corner(self) -> Line:
        return [Segment(plural(len(self.keys), "message"), self.palette.faint)] if self.keys else []

    def describe(self, message: PeerMessage, width: int) -> Line:
        palette = self.palette
        sign = _mark(palette, message)
        ink = palette.text if message.awaits_user else palette.muted
        left = [sign, Segment(" from " if message.direction == "in" else " to   ", palette.faint)]
        left += [Segment(fit(_peer(message), 13) + " ", ink + palette.bold), Segment(one_line(message.text, 300), ink)]
        right = [Segment(fit(message.status, 10), sign.style)] if width >= 66 else []
        right.append(Segment(fit(duration(self.app.now() - message.sent), 5, right=True), palette.faint))
        return spread(left, right, width)


class MessageSheet(Sheet[PeerMessage]):
    def title(self) -> Line:
        message = self.listing.chosen
        return self.named(f"{'From' if message.direction == 'in' else 'To'} {_peer(message)}") if message else []

    def corner(self) -> Line:
        if not (message := self.listing.chosen):
            return []
        sign = _mark(self.palette, message)
        left = f" · {duration(message.expires - self.app.now())} left" if message.pending else ""
        return [Segment(f"{sign.text} {message.status}", sign.style), Segment(left, self.palette.faint)]

    def write(self, message: PeerMessage, width: int) -> list[Line]:
        palette = self.palette
        bar = [Segment("┃ ", self.palette.border)]
        rows = [*hang(bar, paragraph(message.text.strip(), palette.text, width - 2), bar), []]
        facts = {"session": message.peer, "title": message.peer_title, "folder": message.peer_cwd}
        for label, text in (facts | {"reason": message.reason}).items():
            fact = [Segment(fit(label, 9), palette.faint), Segment(one_line(text), palette.muted)]
            rows += [cut(fact, width)] if text else []
        if message.awaits_user:
            caution = "If you approve it, the root reads it, marked as untrusted. It can never give consent."
            rows += [[], *paragraph(caution, palette.faint, width)]
        return rows


class InboxTab(HubPage):
    """The messages, and the chosen one in full. A held one is approved or refused here."""

    BINDINGS = [("a", "decide(True)"), ("r,x", "decide(False)"), ("enter", "zoom")]
    tab = "Inbox"

    def __init__(self) -> None:
        super().__init__()
        self.messages = Messages(self._moved)
        self.letter = MessageSheet(self.messages)
        self.pane: Pane = self.messages
        self._both = Container(self.messages, self.letter)

    def panes(self) -> ComposeResult:
        yield from (*super().panes(), self._both)

    def fit_panes(self) -> None:
        width, height = self.app.size
        messages = self.messages
        letter = self.letter
        beside = width >= 120
        messages.take_in()
        if not messages.keys:
            self.pane = messages
        messages.display = messages.active = self.pane is messages
        letter.display = bool(messages.keys)
        letter.active = self.pane is letter
        self._both.styles.layout = "horizontal" if beside else "vertical"
        rows = min(len(messages.keys) + 2, max(5, (height - 3) * 2 // 5))
        messages.styles.height = "1fr" if beside or not messages.keys else rows

    def _moved(self) -> None:
        self.letter.top = 0
        self.view_changed()

    def summary(self, width: int) -> Line:
        words = f"this is session {one_line(self.view.session.key)}" if self.view.session else ""
        return [Segment(words, self.palette.faint)] if len(words) <= width else []

    def keys(self) -> Hints:
        if not (message := self.messages.chosen):
            return []
        moves = [("↑↓", "scroll")] if self.pane is self.letter else [("enter", "read"), ("↑↓", "move")]
        return [("a", "approve"), ("r", "refuse"), *moves] if message.awaits_user else moves

    def action_back(self) -> None:
        if self.pane is self.letter:
            self.action_zoom()
        else:
            self.action_close()

    def action_zoom(self) -> None:
        self.pane = self.messages if self.pane is self.letter else self.letter
        self.view_changed()

    def action_decide(self, approve: bool) -> None:
        if (message := self.messages.chosen) and message.awaits_user:
            question = "Let the root read this message?" if approve else "Refuse this message?"
            self.confirm_command(question, DecidePeerMessage(message.key, approve))
        elif message:
            self.say("Only a message that is held here waits for you.")
