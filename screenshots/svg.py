"""A screen as an SVG that needs no particular font: braille, box lines and blocks are drawn as shapes."""

import re
from collections import defaultdict
from html import escape

from rich.cells import cell_len
from rich.color import blend_rgb
from rich.segment import Segment
from rich.style import Style

W, H, MARGIN = 12, 24, 18  # a cell is the size that a 20px monospace font gives it
FONTS = "'JetBrains Mono',ui-monospace,SFMono-Regular,Menlo,Consolas,'DejaVu Sans Mono',monospace"
DOTS = [(3, 3), (3, 9), (3, 15), (9, 3), (9, 9), (9, 15), (3, 21), (9, 21)]

# Paths from a cell's top left corner.
ACROSS, DOWN, LEFT, RIGHT = "m0 12h12", "m6 0v24", "m0 12h6", "m6 12h6"
LIGHT = {
    "─": ACROSS, "│": DOWN, "├": DOWN + "m0-12h6", "┤": DOWN + "m0-12h-6", "┼": DOWN + "m-6-12h12",
    "┬": ACROSS + "m-6 0v12", "┴": ACROSS + "m-6 0v-12", "╴": LEFT, "╶": RIGHT,
    "╭": "m6 24v-6q0-6 6-6", "╮": "m6 24v-6q0-6-6-6", "╰": "m6 0v6q0 6 6 6", "╯": "m6 0v6q0 6-6 6",
    "┌": "m6 24v-12h6", "┐": "m6 24v-12h-6", "└": "m6 0v12h6", "┘": "m6 0v12h-6",
    "╌": "m1 12h4m2 0h4", "┄": "m1 12h2m2 0h2m2 0h2",
}  # fmt: skip
HEAVY = {
    "━": ACROSS, "┃": DOWN, "┳": ACROSS + "m-6 0v12", "┻": ACROSS + "m-6 0v-12", "┣": DOWN + "m0-12h6",
    "╸": LEFT, "╺": RIGHT,
}  # fmt: skip
BLOCKS = {char: (0, H - 3 * n, W, 3 * n) for n, char in enumerate("▁▂▃▄▅▆▇█", 1)}
BLOCKS |= {char: (0, 0, 1.5 * n, H) for n, char in enumerate("▏▎▍▌▋▊▉", 1)} | {"▀": (0, 0, W, 12), "▐": (6, 0, 6, H)}
PIECES = re.compile(r"[!-~]+(?: [!-~]+)*| +|(.)\1*")
PAINTS = {
    "area": 'fill="{}" shape-rendering="crispEdges"',
    "light": 'stroke="{}" fill="none" stroke-width="1.5"',
    "heavy": 'stroke="{}" fill="none" stroke-width="3.5"',
    "dots": 'stroke="{}" stroke-width="3.6" stroke-linecap="round"',
}


def picture(app):
    """What the app's terminal shows now."""
    width, height = app.size
    theme, base = app.ansi_theme, app.palette.base
    ground = base.bgcolor.get_truecolor(theme, foreground=False)
    grounds, shapes, words = defaultdict(list), defaultdict(list), defaultdict(list)
    for row, strip in enumerate(app.screen._compositor.render_strips()):
        x, y = 0, row * H
        for text, style, _ in Segment.simplify(strip):
            style = base + (style or Style())
            ink, paper = style.color.get_truecolor(theme), style.bgcolor.get_truecolor(theme, foreground=False)
            ink, paper = (paper, ink) if style.reverse else (ink, paper)
            ink = blend_rgb(ink, paper, 0.4) if style.dim else ink
            if paper != ground:
                grounds["area", paper.hex].append(_box(x, y, cell_len(text) * W, H))
            font = f'fill="{ink.hex}"' + ' font-weight="700"' * bool(style.bold)
            font += ' font-style="italic"' * bool(style.italic) + ' text-decoration="underline"' * bool(style.underline)
            for match in PIECES.finditer(text):
                if shape := _shape(match[0], x, y):
                    shapes[shape[0], ink.hex].append(shape[1])
                elif match[0].strip():
                    words[font].append(_text(match[0], x, y))
                x += cell_len(match[0]) * W
    across, down = width * W + 2 * MARGIN, height * H + 2 * MARGIN
    layers = [*grounds.items(), *shapes.items()]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {across} {down}" width="{across * 2 // 3}">',
            f'<rect width="{across}" height="{down}" rx="14" fill="{ground.hex}"/>',
            f'<g transform="translate({MARGIN} {MARGIN})" font-family="{FONTS}" font-size="20"'
            ' style="font-variant-ligatures:none">',
            *(f'<path {PAINTS[kind].format(colour)} d="{"".join(parts)}"/>' for (kind, colour), parts in layers),
            *(f"<g {font}>{''.join(parts)}</g>" for font, parts in words.items()),
            "</g></svg>\n",
        ]
    )


def _box(x, y, width, height):
    return f"M{x} {y}h{width:g}v{height}h-{width:g}z"


def _shape(run, x, y):
    """The paint and the path for a run of one character, if it is one of those that are drawn."""
    char, places = run[0], range(x, x + len(run) * W, W)
    if "\u2800" <= char <= "\u28ff":
        dots = [dot for bit, dot in enumerate(DOTS) if ord(char) >> bit & 1]
        return "dots", "".join(f"M{left + across} {y + down}h.1" for left in places for across, down in dots)
    if char in BLOCKS:
        left, top, width, height = BLOCKS[char]
        boxes = [(x, width * len(run))] if width == W else [(place + left, width) for place in places]
        return "area", "".join(_box(place, y + top, size, height) for place, size in boxes)
    for paint, paths in (("light", LIGHT), ("heavy", HEAVY)):
        if paths.get(char) == ACROSS:
            return paint, f"M{x} {y + 12}h{len(run) * W}"
        if char in paths:
            return paint, "".join(f"M{left} {y}{paths[char]}" for left in places)
    return None


def _text(run, x, y):
    """Words are stretched to their cells, and other characters centred in theirs, whatever the font's widths."""
    if run.isascii():
        return f'<text x="{x}" y="{y + 19}" textLength="{len(run) * W}">{escape(run, quote=False)}</text>'
    size = cell_len(run[0]) * W
    places = (x + size * index + size // 2 for index in range(len(run)))
    return "".join(f'<text x="{place}" y="{y + 19}" text-anchor="middle">{run[0]}</text>' for place in places)
