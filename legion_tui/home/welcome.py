"""What the home screen shows before the first message."""

from rich.segment import Segment

from legion_tui.render.lines import Line, centre, pad, width_of
from legion_tui.render.palette import Palette

_WORDMARK = (
    "█     █▀▀▀  ▄▀▀▀▀  ▀█▀  ▄▀▀▀▄  █▄  █",
    "█     █▀▀   █  ▀█   █   █   █  █ ▀▄█",
    "▀▀▀▀  ▀▀▀▀   ▀▀▀▀  ▀▀▀   ▀▀▀   ▀   ▀",
)
_TIPS = (
    ("/", "commands", "f2", "the whole tree"),
    ("@", "files and agents", "/mr", "review and merge"),
    ("!", "a shell command", "f1", "help"),
)


def welcome(palette: Palette, width: int, height: int) -> list[Line]:
    wordmark = [[Segment(row, palette.fade(palette.theme.accent, 1 - y / 8))] for y, row in enumerate(_WORDMARK)]
    motto = [[Segment("Say what you want built. You decide what merges.", palette.text)]]
    blocks = [wordmark, motto, _journey(palette), [_tip(palette, *tip) for tip in _TIPS]]
    while blocks and sum(len(block) + 1 for block in blocks) > height:
        blocks.pop()
    gap: list[Line] = [[]] * (2 if height > 26 else 1)
    rows = [row for block in blocks or [motto] for row in (*gap, *_centred(block, width))][len(gap) :]
    return [[]] * ((height - len(rows) + 1) // 2) + rows


def _centred(block: list[Line], width: int) -> list[Line]:
    widest = max(map(width_of, block))
    return [centre(pad(row, widest), width) for row in block]


def _journey(palette: Palette) -> list[Line]:
    """The railway strip in small: how a piece of work leaves the user's branch and comes back."""
    rail = palette.role("centurion")
    stops = ("plan", "build", "review", "verify")
    squad = [part for stop in stops for part in (Segment("━━ ", rail), Segment(f"{stop} ", palette.muted))]
    main = [
        Segment("you ", palette.muted),
        Segment("──┬" + "─" * (width_of(squad) + 2), palette.faint),
        Segment("◆", palette.accent),
        Segment("──", palette.faint),
        Segment(" main", palette.muted),
    ]
    return [main, [Segment("      ╰", rail), *squad, Segment("━━╯", rail)]]


def _tip(palette: Palette, key: str, label: str, other_key: str, other_label: str) -> Line:
    return [
        Segment(f"{key}  ", palette.key),
        Segment(f"{label:<22}", palette.faint),
        Segment(f"{other_key:>3}  ", palette.key),
        Segment(other_label, palette.faint),
    ]
