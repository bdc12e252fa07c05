"""Every private name of Textual's that Legion uses. tests/tui/test_internals.py fails when one changes."""

from textual import screen
from textual._styles_cache import StylesCache
from textual._xterm_parser import XTermParser as XTermParser
from textual.app import App
from textual.widget import Widget

# The app paces its own redraws. Textual's 60 frames a second would only keep a key that follows one waiting.
screen.UPDATE_PERIOD = 1 / 500  # type: ignore[misc]


def forget_drawn_rows() -> None:
    """Textual's cache keeps the rows of a thousand widgets alive, closed ones included."""
    StylesCache.get_inner_outer.cache_clear()


class TextualApp(App[int], inherit_bindings=False):
    """Textual's app, with public names for the few of its insides that Legion needs."""

    failure: Exception | None = None  # to be raised once the terminal is restored

    def drop_extras(self) -> None:
        """Textual would mount a tooltip and a rack for toasts on every screen, and Legion shows neither."""
        self._disable_tooltips = self._disable_notifications = True

    def learn_styles(self, *widgets: Widget) -> None:
        """Parses their classes' CSS, as mounting the first of each would."""
        for widget in widgets:
            widget._post_register(self)
        self.stylesheet.parse()

    async def run_binding(self, key: str) -> bool:
        """Runs a key's action now, rather than once the key has passed through every widget's queue."""
        return await self._check_bindings(key, priority=True) or await self._check_bindings(key)

    def adopt_theme(self) -> None:
        """Before the app runs. Setting `theme` would restyle everything, just after the first frame."""
        self.stylesheet.set_variables(self.get_css_variables())
        self._refresh_truecolor_filter(self.ansi_theme)

    def is_explained(self) -> bool:
        """Whether an error has a cause that the app will tell of itself, on its way out."""
        return False

    def _fatal_error(self) -> None:
        """Textual would print every frame's variables, and one of them may hold a key."""
        if self.is_explained():
            return
        self.failure = getattr(self._exception, "error", self._exception)
        self._close_messages_no_wait()
