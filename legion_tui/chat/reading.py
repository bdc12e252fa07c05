"""The base of the screens that show a transcript."""

from legion_tui.chat.transcript import Transcript
from legion_tui.widgets.page import Page


class ReadingPage(Page):
    """The keys that scroll, fold, copy and search a page's `transcript`."""

    BINDINGS = [
        ("pageup", "pages(-1)"),
        ("pagedown", "pages(1)"),
        ("shift+up,ctrl+up", "rows(-1)"),
        ("shift+down,ctrl+down", "rows(1)"),
        ("ctrl+home", "start"),
        ("ctrl+end", "end"),
        ("ctrl+o", "unfold"),
        ("ctrl+x", "copy"),
        ("ctrl+f", "find"),
    ]

    transcript: Transcript

    def action_find(self, query: str = "") -> None:
        from legion_tui.chat.find_bar import FindBar

        if not self.transcript.search:
            self.transcript.find(query)
            self.mount(FindBar(self.transcript, query), after=self.transcript)

    def action_pages(self, count: int) -> None:
        self.transcript.scroll_rows(count * max(1, self.transcript.size.height - 2))

    def action_rows(self, count: int) -> None:
        self.transcript.scroll_rows(count)

    def action_start(self) -> None:
        self.transcript.to_start()

    def action_end(self) -> None:
        self.transcript.to_end()

    def action_unfold(self) -> None:
        self.transcript.toggle_folds()

    def action_copy(self) -> None:
        self.transcript.copy_last_reply()
