"""A theme as named styles, and the glyphs that say the same thing without colour.

Colour means something: the accent marks where keys go and what needs the user; a role's colour marks who; green,
orange and red mark outcomes. Everything else is text, muted or faint.
"""

from collections.abc import Callable, Iterable

from rich.color import Color, blend_rgb
from rich.segment import Segment
from rich.style import Style
from textual.theme import Theme as TextualTheme

from legion_core.protocol.describe import found_fault
from legion_core.protocol.records import Node, Phase
from legion_tui.render.theme import Theme

PHASES = ("planning", "implementing", "reviewing", "verifying")

# For the status of a node or of a merge request: its glyph, and the name of its style.
_STATUSES = {
    "queued": ("◌", "faint"),
    "starting": ("◌", "info"),
    "running": ("●", "info"),
    "waiting": ("○", "muted"),
    "paused": ("‖", "warning"),
    "settled": ("✓", "ok"),
    "failed": ("✗", "error"),
    "objects": ("!", "warning"),
    "retired": ("■", "faint"),
    "open": ("◆", "accent"),
    "merging": ("◇", "info"),
    "merged": ("✓", "ok"),
    "applied": ("✓", "ok"),
    "rejected": ("■", "faint"),
    "conflict": ("!", "warning"),
}


class Palette:
    """Each attribute is a Rich style; add them to combine (`palette.error + palette.bold`)."""

    def __init__(self, theme: Theme, roles: Callable[[], Iterable[str]] = tuple) -> None:
        """`roles` gives those of the session, in the order that they first appeared."""
        self.theme = theme
        self._roles = roles
        self._lent: dict[str, str] = {}
        self.ansi = not theme.background.startswith("#")  # the terminal's own colours, which can't be mixed
        self.base = Style(color=theme.text, bgcolor=theme.background)
        self.text = Style(color=theme.text)
        self.bold = Style(bold=True)
        self.italic = Style(italic=True)
        self.strong = self.text + self.bold
        self.muted = Style(color=theme.muted)
        self.faint = Style(color=theme.faint)
        self.border = Style(color=theme.border)
        self.accent = Style(color=theme.accent)
        self.title = self.accent + self.bold
        self.key = self.muted + self.bold
        self.ok = Style(color=theme.ok)
        self.warning = Style(color=theme.warning)
        self.error = Style(color=theme.error)
        self.info = Style(color=theme.info)
        self.focus = self.fade(theme.accent, 0.5)  # the edge of whatever has the keys
        # Backgrounds
        self.surface = Style(bgcolor=theme.surface)
        self.added = Style(bgcolor=theme.added)
        self.removed = Style(bgcolor=theme.removed)
        self.selected = Style(reverse=True) if theme.selection == "default" else Style(bgcolor=theme.selection)
        self.cursor = Style(color=theme.accent, reverse=True)
        self.found = Style(color=theme.warning, reverse=True)  # the present match of a search
        # Code
        self.keyword = Style(color=theme.keyword)
        self.string = Style(color=theme.string)
        self.number = Style(color=theme.number)
        self.function = Style(color=theme.function)
        self.comment = self.faint + self.italic

    def role_colour(self, role: str) -> str:
        """Roles that the theme doesn't name, such as personas, take its `other_roles` in turn, and keep them."""
        named = self.theme.roles
        spare = self.theme.other_roles
        lent = self._lent
        if role not in named and role not in lent:
            for each in (*self._roles(), role):
                if each not in named:
                    lent.setdefault(each, spare[len(lent) % len(spare)])
        return named.get(role) or lent[role]

    def role(self, role: str) -> Style:
        return Style.parse(self.role_colour(role))

    def fade(self, colour: str, strength: float) -> Style:
        """`colour` at a strength from 0 (the background) to 1. Named colours have two strengths only."""
        if self.ansi or not colour.startswith("#"):
            return Style(color=colour, dim=strength < 0.5)
        back, front = (Color.parse(each).get_truecolor() for each in (self.theme.background, colour))
        return Style.parse(blend_rgb(back, front, min(1, max(0, strength))).hex)

    def status(self, status: str) -> Segment:
        """The glyph of a node's or a merge request's status. Its `.style` suits the word too."""
        glyph, style = _STATUSES[status]
        return Segment(glyph, getattr(self, style))

    def mark(self, node: Node) -> Segment:
        """A node's glyph: like `status`, but a verdict that is not ok shows as a failure."""
        if found_fault(node):
            return self.status("objects")
        return self.status("failed" if node.has_failed else node.status)

    def phase(self, phase: Phase) -> list[Segment]:
        """As in `●●○○ implementing`."""
        if phase not in PHASES:
            glyphs, style = ("●●●●", self.ok) if phase == "done" else ("✗", self.error)
            return [Segment(f"{glyphs} {phase}", style)]
        step = PHASES.index(phase) + 1
        return [Segment("●" * step, self.info), Segment("○" * (4 - step), self.faint), Segment(f" {phase}", self.muted)]

    def for_textual(self, name: str) -> TextualTheme:
        """Gives CSS `$background`, `$surface`, `$foreground`, `$primary` (the accent), and the variables below."""

        def css(colour: str) -> str:
            return colour if colour.startswith("#") else f"ansi_{colour}"

        theme = self.theme
        bars = {f"scrollbar{state}": css(theme.border) for state in ("", "-hover", "-active")}
        bars |= {f"scrollbar-background{state}": css(theme.background) for state in ("", "-hover", "-active")}
        grounds = {"ansi-background": css(theme.background), "ansi-foreground": css(theme.text)}
        inks = {
            "primary": css(theme.accent),  # which Textual would shift by a shade
            "border": css(theme.border),
            "faint": css(theme.faint),
            "focus": css(self.focus.color.name if self.focus.color else theme.accent),
            "selection": css(theme.selection),
            "selection-style": "reverse" if self.selected.reverse else "none",
        }
        return TextualTheme(
            name,
            primary=css(theme.accent),
            foreground=css(theme.text),
            background=css(theme.background),
            surface=css(theme.surface),
            dark=theme.dark,
            ansi=self.ansi,
            variables=bars | grounds | inks,
        )
