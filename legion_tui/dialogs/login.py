"""Signing in with ChatGPT. It runs in the app's own process, which is the one beside the user's browser."""

import asyncio
from functools import partial

from rich.segment import Segment
from rich.style import Style
from textual.binding import Binding

from legion_core.config.chatgpt import SignIn
from legion_core.config.setup import adopt_model
from legion_core.engine.login import Login, sign_out, welcome
from legion_core.protocol.commands import Reload, SetModel
from legion_core.protocol.errors import Refusal
from legion_core.protocol.records import ROOT
from legion_core.system import browser
from legion_tui.dialogs.field import Field
from legion_tui.render.lines import Hints, Line, paragraph
from legion_tui.widgets.host import Host

_OPENED = "Allow Legion to use your plan, on the page that has opened in your browser."
_COPIED = (
    "Open the sign-in page in your own browser: its address is on your clipboard. "
    "If it is not, `legion login` prints it."
)
_PASTE = "On another machine, the browser ends at a page that cannot load. Paste that page's address here."


class LoginDialog(Field):
    """Waits for the browser to come back, or for the address at which it ended."""

    BINDINGS = [Binding("ctrl+y", "copy", priority=True)]

    def __init__(self) -> None:
        self._login = Login()
        super().__init__("Continue with ChatGPT", _PASTE, self._login.came_back)
        self._page = ""
        self._status = ""

    def on_mount(self) -> None:
        self._attempt = asyncio.create_task(self._login.run(self._show))
        self.app.spawn(partial(self._conclude, self.app))

    def _show(self, page: str) -> None:
        self._page = page
        if browser.open_page(page):
            self._status = _OPENED
        else:
            self.action_copy()
        self.redraw()

    def action_copy(self) -> None:
        self.app.copy_to_clipboard(self._page)
        self._status = _COPIED

    async def _conclude(self, app: Host) -> None:
        try:
            sign_in = await self._attempt
            self.action_close()
            await _use(app, sign_in)
        except Refusal as refusal:
            self.action_close()
            app.report(refusal.message)

    def hints(self) -> Hints:
        return [("enter", "ok"), ("ctrl+y", "copy the link"), ("esc", "cancel")]

    def body(self, width: int, height: int) -> list[Line]:
        link = [Segment("Sign-in page ↗", self.palette.title + Style(underline=True, link=self._page or None))]
        rows = [*paragraph(self._status, self.palette.text, width), link, []] if height > 9 else [link]
        return rows + super().body(width, height - len(rows))

    def finish(self, value: str) -> None:
        """It stays open until OpenAI has answered."""
        try:
            self._login.came_back(value)
            self._status = "Signing in…"
        except Refusal as refusal:
            self.error = refusal.message

    def action_cancel(self) -> None:
        self._attempt.cancel()
        super().action_cancel()


async def _use(app: Host, sign_in: SignIn) -> None:
    """A conversation that has a model keeps it."""
    had_model = bool(app.view.nodes[ROOT].model)
    if sign_in.first_model and not had_model:
        adopt_model(sign_in.first_model)
    await app.send(Reload())
    if sign_in.first_model and not had_model:
        await app.send(SetModel(sign_in.first_model))
    app.report(f"{welcome(sign_in)} /model lists its models.")


async def log_out(app: Host) -> None:
    app.report(await sign_out())
    app.do(Reload(), lambda _: None)
