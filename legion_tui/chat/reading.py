"""The base of the screens that show a transcript."""

from textual import events

from legion_tui.chat.transcript import Transcript
from legion_tui.widgets.page import Page


class ReadingPage(Page):
    BINDINGS = [
        ("pageup", "pages(-1)"),
        ("pagedown", "pages(1)"),
        ("shift+up,ctrl+up", "rows(-1)"),
        ("shift+down,ctrl+down", "rows(1)"),
        ("ctrl+home", "start"),
        ("ctrl+end", "end"),
        ("ctrl+o", "fold"),
        ("ctrl+x", "copy"),
        ("ctrl+f", "find"),
    ]

    def __init__(self, transcript: Transcript) -> None:
        super().__init__()
        self.transcript, self.watched = transcript, transcript.node

    @property
    def has_keys(self) -> bool:
        return super().has_keys or self.transcript.search is not None

    def intercept(self, event: events.Key | events.Paste) -> bool:
        if super().intercept(event):
            return True
        if used := self.transcript.search_key(event):
            self.show_keys()
        return used

    def action_find(self, query: str = "") -> None:
        self.transcript.find(query)
        self.show_keys()

    def action_pages(self, count: int) -> None:
        self.transcript.scroll_pages(count)

    def action_rows(self, count: int) -> None:
        self.transcript.scroll_rows(count)

    def action_start(self) -> None:
        self.transcript.to_start()

    def action_end(self) -> None:
        self.transcript.to_end()

    def action_fold(self) -> None:
        self.transcript.toggle_folds()

    def action_copy(self) -> None:
        self.transcript.copy_last_reply()
