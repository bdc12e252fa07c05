"""The keys, and every command of the registry."""

from collections.abc import Mapping

from rich.segment import Segment

from legion_tui.dialogs.dialog import SCROLLING, Dialog
from legion_tui.render.lines import Hints, Line, hang, pad, wrap
from legion_tui.render.text import fit, one_line

KEYS = {
    "Talk": (
        ("enter", "Send, or steer the root"),
        ("tab", "Queue until it is done"),
        ("/  @  !", "Command, attach, shell"),
        ("ctrl+v", "Attach a copied image"),
        ("esc", "Interrupt the root"),
        ("esc esc", "Rewind the conversation"),
    ),
    "Read": (
        ("pgup pgdn", "Scroll; shift+↑↓: a row"),
        ("ctrl+f", "Search the transcript"),
        ("ctrl+o", "Unfold thinking and tools"),
        ("ctrl+x", "Copy the last reply"),
        ("drag", "Select and copy"),
        ("click", "Unfold, or open an agent"),
    ),
    "Write": (
        ("ctrl+j", "New line"),
        ("alt+e", "Write in $EDITOR"),
        ("alt+z", "Undo; with shift, redo"),
    ),
    "Edit": (
        ("shift+←→", "Select; alt+a: all"),
        ("↑ ctrl+s", "Earlier messages; search"),
        ("ctrl+c", "Clear the input"),
    ),
    "Oversee": (
        ("shift+tab", "Mode: auto, ask or plan"),
        ("f2", "The whole tree"),
        ("alt+g", "Agents, tasks and peers"),
        ("ctrl+r", "Review MRs; twice: inbox"),
        ("ctrl+g y", "Merge the next one"),
        ("ctrl+t", "Background commands"),
    ),
    "Anywhere": (
        ("ctrl+p", "All commands"),
        ("alt+q", "Answer what you put off"),
        ("ctrl+z", "Suspend; work goes on"),
        ("ctrl+q", "Pause the work and quit"),
    ),
}
REVIEW_KEYS = {
    "Move": (
        ("↑↓ j k", "Line; ←→ sideways"),
        ("J K", "Next change, previous"),
        ("n N", "Next file, previous"),
        ("} {", "Next comment, previous"),
        ("] [", "Next merge request"),
        ("tab e", "Next tab; the evidence"),
        ("s", "Since you last looked"),
    ),
    "Work on it": (
        ("v", "Select lines"),
        ("c x", "Comment; delete one"),
        ("d D", "Mark a hunk, a file"),
        ("u", "Drop those, and check"),
        ("z", "Unmark, discard, put back"),
        ("o", "Open it in $EDITOR"),
        ("t", "Try it in your shell"),
    ),
    "Take it": (
        ("m M", "Merge it; merge all"),
        ("a", "Apply, with no commit"),
        ("p f", "Pull request: push; sync"),
        ("w", "Reword its commit"),
    ),
    "Or not": (
        ("r", "Send back, or reject"),
        ("R", "Have it reviewed anew"),
        ("P", "Pick another attempt"),
    ),
}
_KEY_COLUMN = 11
_COMMAND_COLUMN = 21


class HelpDialog(Dialog):
    """Groups of keys, two abreast where there is room, and then the commands."""

    WIDTH = 100
    HEADING = "Help"
    GROUPS: Mapping[str, Hints] = KEYS
    BINDINGS = [*SCROLLING, ("q,f1", "cancel")]

    def __init__(self) -> None:
        super().__init__(self.HEADING)

    def hints(self) -> Hints:
        return [("↑↓", "scroll"), ("esc", "close")]

    def corner(self) -> Line:
        return [Segment(self.scroll.place, self.palette.faint)] if self.scroll.place else []

    def body(self, width: int, height: int) -> list[Line]:
        return list(self.scroll.window(self._keys(width) + self._commands(width), height))

    def _keys(self, width: int) -> list[Line]:
        palette = self.palette
        groups = [
            [
                [Segment(title, palette.strong)],
                *([Segment(fit(key, _KEY_COLUMN), palette.accent), Segment(does, palette.muted)] for key, does in keys),
                [],
            ]
            for title, keys in self.GROUPS.items()
        ]
        if width < 72:
            return [row for group in groups for row in group]
        return [
            pad(left, width // 2) + right
            for one, other in zip(groups[::2], groups[1::2], strict=True)
            for left, right in zip(one, other + [[]] * len(one), strict=False)
        ]

    def _commands(self, width: int) -> list[Line]:
        palette = self.palette
        room = width - _COMMAND_COLUMN
        rows: list[Line] = [[Segment("Commands", palette.strong)]]
        for slash in self.app.slashes:
            about = [Segment(one_line(slash.help), palette.muted), Segment(f"  {one_line(slash.usage)}", palette.faint)]
            rows += hang([Segment(fit(f"/{slash.name}", _COMMAND_COLUMN - 1) + " ", palette.accent)], wrap(about, room))
        return rows


class ReviewKeys(HelpDialog):
    WIDTH = 78
    HEADING = "Reviewing"
    GROUPS = REVIEW_KEYS

    def _commands(self, width: int) -> list[Line]:
        return []
