"""Which screen a slash command or a key opens. Each is imported when it is first opened, which keeps start-up short."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from legion_core.protocol.describe import find_node
from legion_core.protocol.records import ROOT, NodeName
from legion_core.protocol.slash import SLASHES
from legion_core.protocol.waiting import Waiting, awaiting_user
from legion_tui.home.screen import HomeScreen
from legion_tui.lifecycle import Lifecycle
from legion_tui.widgets.host import Host
from legion_tui.widgets.page import Page

if TYPE_CHECKING:
    from legion_core.ledger.inbox import Summary
    from legion_tui.home.inbox import Position

KEYS = ("f1", "f2", "alt+g", "alt+q", "ctrl+p", "ctrl+q", "ctrl+r", "ctrl+z")  # they work on every page


class Routes:
    """The one place that knows every screen. A command that has no route here goes to the engine."""

    def __init__(self, app: Host, home: HomeScreen, lifecycle: Lifecycle) -> None:
        self._app = app
        self._home = home
        self._lifecycle = lifecycle
        self._hub_tab = "/agents"  # the last one used

    def follow(self, name: str, argument: str) -> bool:
        """`name` is a slash command or one of `KEYS`. Whether it has a route."""
        app = self._app
        match name, argument:
            case "/legion" | "f2", "":
                from legion_tui.tree.screen import LegionScreen

                self._show(LegionScreen)
            case "/legion", "--tree":
                from legion_tui.tree.outline import TreeScreen

                self._show(TreeScreen)
            case "/legion", _:
                self._legion(argument)
            case "/budget", "":
                from legion_tui.tree.budget import BudgetScreen

                self._show(BudgetScreen)
            case "/inbox", "":
                self._open_inbox()
            case ("alt+q", _) | ("/plan", "" | "-c") if app.put_off:
                self._ask_again()
            case "ctrl+r", _ if self._leads_to_inbox():
                self._open_inbox()
            case "/mr" | "ctrl+r", _:
                from legion_tui.review.screen import ReviewScreen

                if argument:
                    app.push_screen(ReviewScreen(argument))
                else:
                    self._show(ReviewScreen)
            case "/diff", _ if argument:
                self.open_diff(argument, argument)
            case "/diff", "":
                from legion_tui.review.diff import ChangesScreen

                self._show(ChangesScreen)
            case "/rewind", _:
                self._open_rewind(argument or ROOT)
            case "/fork", "":
                self._lifecycle.fork()
            case "/agents", "":
                from legion_tui.hub.agents_tab import AgentsTab

                self._open_hub(name, AgentsTab)
            case "/tasks", "":
                from legion_tui.hub.tasks_tab import TasksTab

                self._open_hub(name, TasksTab)
            case "/peer-inbox", "":
                from legion_tui.hub.inbox_tab import InboxTab

                self._open_hub(name, InboxTab)
            case "alt+g", _:
                self._toggle_hub()
            case "/teams-settings", "":
                from legion_tui.dialogs.settings import SettingsDialog

                self._show(SettingsDialog)
            case "/help" | "f1", "":
                from legion_tui.dialogs.help import HelpDialog

                self._show(HelpDialog)
            case "/resume", "" if app.connection.is_frozen and app.view.session:
                self._lifecycle.switch(app.view.session.key)
            case "/model" | "/thinking" | "/theme" | "/resume" | "ctrl+p", "":
                self._pick(name)
            case "/ps", "":
                from legion_tui.home.processes import ProcessesScreen

                self._show(ProcessesScreen)
            case "/find", _:
                self._home.return_here()
                self._home.action_find(argument)
            case "/editor", "":
                self._home.return_here()
                self._home.prompt.edit()
            case "/history", "":
                from legion_tui.dialogs.pickers import choose_message

                self._home.return_here()
                choose_message(app, self._home.prompt.whole_history, self._home.prompt.put)
            case "/login", _:
                from legion_tui.dialogs.setup import CHATGPT, choose_provider

                choose_provider(app, self._home.note, at=CHATGPT)
            case "/logout", _:
                from legion_tui.dialogs.login import log_out

                app.spawn(partial(log_out, app))
            case "/theme", _:
                from legion_tui.dialogs.pickers import set_theme

                set_theme(app, argument)
            case ("/new", "") | ("/resume", _):
                self._lifecycle.switch(argument or None)
            case "/detach", "":
                self._lifecycle.detach()
            case "/quit" | "ctrl+q", "":
                self._lifecycle.quit()
            case "ctrl+z", _:
                app.action_suspend_process()
            case _:
                return False
        return True

    def _show(self, kind: Callable[..., Page], make: Callable[[], Page] | None = None) -> None:
        """Opens a screen, or returns to it if it is open already."""
        app = self._app
        if not any(type(page) is kind for page in app.screen_stack):
            app.push_screen((make or kind)())
            return
        while type(app.screen) is not kind:
            app.pop_screen()
        app.update_watch()

    def _ask_again(self) -> None:
        self._app.put_off.clear()
        self._app.changed()

    def _leads_to_inbox(self) -> bool:
        """This session's merge requests come first. From them, the same key goes on to everything else."""
        from legion_tui.review.screen import ReviewScreen

        app = self._app
        return app.options.interactive and (isinstance(app.screen, ReviewScreen) or not awaiting_user(app.view))

    def _open_inbox(self, position: "Position | None" = None) -> None:
        from legion_tui.home.inbox import InboxScreen, Position

        self._show(InboxScreen, lambda: InboxScreen(self._visit, position or Position()))

    def _visit(self, summary: "Summary", one: Waiting, position: "Position") -> None:
        session = self._app.view.session
        open_it = partial(self._open_waiting, one, position)
        if session and session.key == summary.id:
            open_it()
        else:
            # A look must not set paused work going, nor retry a root that failed.
            resume = one.kind == "paused" or not (summary.paused or one.kind == "failure")
            self._lifecycle.visit(summary.id, summary.project, resume, open_it)

    def _open_waiting(self, one: Waiting, position: "Position") -> None:
        """Over the inbox, so that Esc leads back to it."""
        if one.kind == "paused" or (one.kind == "failure" and one.name == "root"):
            self._home.return_here()
            if one.kind == "paused" and self._app.view.session:
                self._lifecycle.switch(self._app.view.session.key)
            return
        self._open_inbox(position)
        if one.kind == "question":
            self._ask_again()
        elif one.kind == "mr":
            self.follow("/mr", one.name)
        elif one.kind == "failure":
            self._app.open_agent(one.name)
        elif one.kind == "task":
            from legion_tui.hub.tasks_tab import TasksTab

            self._open_hub("/tasks", partial(TasksTab, one.name))
        elif one.kind == "message":
            self.follow("/peer-inbox", "")

    def open_overlay(self, node: int) -> None:
        from legion_tui.chat.overlay import OverlayScreen

        app = self._app
        is_showing = isinstance(app.screen, OverlayScreen) and app.screen.watched == node
        if node in app.view.nodes and not is_showing:
            app.push_screen(OverlayScreen(node))
            app.update_watch()

    def open_diff(self, node: NodeName, title: str) -> None:
        from legion_tui.review.diff import DiffScreen

        self._app.push_screen(DiffScreen(node, title))

    def _open_rewind(self, name: NodeName) -> None:
        from legion_tui.review.rewind import RewindScreen

        with self._app.saying_refusals():
            node = find_node(self._app.view.nodes.values(), name)
            self._app.push_screen(RewindScreen(node, self._home.rewound, self._lifecycle.fork))

    def _legion(self, argument: str) -> None:
        word, *others = argument.split()
        if any(slash.name == "legion" and word.lower() in slash.words for slash in SLASHES):
            self._home.send(" ".join(["/legion", word.lower(), *others]))
        else:
            self._app.open_agent(argument)

    def _pick(self, name: str) -> None:
        from legion_tui.dialogs import pickers

        app = self._app
        choosers: dict[str, Callable[[], object]] = {
            "/model": lambda: pickers.choose_model(app, self._home.note),
            "/thinking": lambda: pickers.choose_thinking(app),
            "/theme": lambda: app.push_screen(pickers.ThemePicker(app.theme)),
            "/resume": lambda: pickers.choose_session(app),
            "ctrl+p": lambda: pickers.choose_command(app, self._home.begin_command),
        }
        choosers[name]()

    def _open_hub(self, name: str, tab: Callable[[], Page]) -> None:
        from legion_tui.hub.screen import HubPage

        app = self._app
        self._hub_tab = name
        if not isinstance(app.screen, HubPage):
            app.push_screen(tab())
        elif type(app.screen) is not tab:
            app.switch_screen(tab())
        app.update_watch()

    def _toggle_hub(self) -> None:
        from legion_tui.hub.screen import HubPage

        app = self._app
        if not any(isinstance(page, HubPage) for page in app.screen_stack):
            self.follow(self._hub_tab, "")
            return
        while any(isinstance(page, HubPage) for page in app.screen_stack):
            app.pop_screen()
        app.update_watch()
