"""Paints the galaxy: orbits, then arms, glow, stars and names, each over the last."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import groupby
from math import ceil, hypot, log
from operator import itemgetter
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from legion_core.protocol.records import ROOT, Node
from legion_tui.render.lines import Line
from legion_tui.render.palette import Palette
from legion_tui.render.text import clip
from legion_tui.state.agents import ink, quiet
from legion_tui.tree.galaxy_layout import Layout, Sky, arm, braille, orbit

Cell = tuple[str, Style | None]

_ROOMY = 14  # dots of rim for each leaf. Below each of these three, more detail is dropped
_CROWDED = 3
_DUST = 1.1
_SPECKS = ([(0, 0)], [(0, 0), (1, 0)], [(0, 0), (1, 0), (0, 1), (1, 1)])
_CELLS_A_LABEL = 70
_ORBITS_APART = 10  # dots; any closer, and coronas would touch
_NAME_WIDTH = 18
_GLOWS = (0, 20, 50)  # tokens a second
_STICKY = 1.4
_ARMS_AT_ONCE = 50


class Star(NamedTuple):
    """All of an agent that the picture shows, in steps coarse enough that it seldom changes."""

    name: str
    role: str
    parent: int | None
    depth: int
    leads: bool
    status: str
    size: int  # 0 to 2
    glow: int  # 0 to 3; -1 once it has ended


def star_of(node: Node, leads: bool, most_tokens: int, rate: float, was: Star | None) -> Star:
    scale = 1.5 ** ceil(log(most_tokens + 1, 1.5))  # so that sizes hold still while the largest grows
    size = (node.tokens * 16 > scale) + (node.tokens * 2.5 > scale)
    # A rate must pass well beyond a step before the glow follows, or stars near one would flicker.
    least, glow, most = [bisect_left(_GLOWS, rate * slack) for slack in (1 / _STICKY, 1, _STICKY)]
    glow = -1 if not node.live else was.glow if was and least <= was.glow <= most else glow
    status = "failed" if node.has_failed else node.status
    return Star(node.name, node.role, node.parent, node.depth, leads, status, size, glow)


class Label(NamedTuple):
    x: int
    y: int
    text: str
    width: int

    def cells(self, sky: Sky, margin: int = 0) -> range:
        start = self.y * sky.width
        return range(start + max(0, self.x - margin), start + min(sky.width, self.x + self.width + margin))


@lru_cache(256)
def _lit(palette: Palette, role: str, strength: float) -> Style:
    return Style(bgcolor=ink(palette, role, strength).color)


class Picture:
    """All but the cursor, which `rows` adds, so that moving it costs little."""

    def __init__(self, sky: Sky, layout: Layout, stars: dict[int, Star], palette: Palette) -> None:
        """Blank, until `paint` has run to its end."""
        self.sky = sky
        self.layout = layout
        self.stars = stars
        self.palette = palette
        points = zip(layout.places, sky.points(list(layout.places.values())), strict=True)
        self._dots = {key: (int(x), int(y)) for key, (x, y) in points}
        self.at = {
            key: (max(0, min(sky.width - 1, x >> 1)), max(0, min(sky.height - 1, y >> 2)))
            for key, (x, y) in self._dots.items()
        }
        self.labels: dict[int, Label] = {}
        self._drawn: dict[int, Label] = {}  # as they were last, with the cursor's
        self._airy = min(sky.radii) * layout.orbits[0] >= _ORBITS_APART
        self._cells: list[Cell] = [(" ", None)] * (sky.width * sky.height)
        self._solid: set[int] = set()  # the cells that a name must not cover
        self._armed: set[int] = set()  # and those that it had better not
        self._glows: dict[int, tuple[str, float]] = {}

    def paint(self, tints: bool) -> Iterator[None]:
        """Pauses every few milliseconds. `tints` says whether the terminal has colours enough for a glow to fade."""
        stars = self.stars
        room = self.layout.room
        dimmest_first = sorted(stars, key=lambda key: (stars[key].leads, stars[key].glow))
        self._layer([(orbit(self.sky, radius), quiet(self.palette)) for radius in self.layout.orbits])
        arms = []
        for key in (key for key in dimmest_first if key != ROOT and self._has_arm(key)):
            arms.append(self._arm(key))
            if len(arms) % _ARMS_AT_ONCE == 0:
                yield
        self._layer(arms)
        self._armed.update(*(cells for cells, _ in arms))
        yield
        coronas = [self._corona(key) for key in dimmest_first if self._has_corona(key)]
        self._layer(coronas)
        self._solid.update(*(cells for cells, _ in coronas))
        self._layer([self._speck(key) for key in dimmest_first if self._is_speck(key)])
        for key in sorted(dimmest_first, key=lambda key: (key == ROOT, stars[key].status == "failed")):
            if not self._is_speck(key):
                self._cells[self._cell(key)] = self._glyph(key)
                if room >= _CROWDED or stars[key].depth < 2 or stars[key].status == "failed":
                    self._solid.add(self._cell(key))
        yield
        self.labels = self._name_stars()
        if tints and not self.palette.ansi:
            self._glows = self._glow(dimmest_first)

    def rows(self, cursor: int, selected: int | None) -> list[Line]:
        cells = list(self._cells)
        palette = self.palette
        looks = ((selected, palette.selected + palette.strong), (cursor, palette.cursor))
        marked = {key: style for key, style in looks if key is not None and key in self.stars}
        for key in marked:
            self._trace(cells, key, palette.accent if key == cursor else palette.text)
        self._drawn = self.labels_with(list(reversed(marked)))
        for key, label in self._drawn.items():
            span = label.cells(self.sky)
            style = marked.get(key) or self._name_style(self.stars[key])
            texts = label.text if label.text.isascii() else [label.text, *[""] * (label.width - 1)]
            cells[span.start : span.stop] = [(text, style) for text in texts]
        for cell, (role, strength) in self._glows.items():
            text, own = cells[cell]
            if not own or not (own.reverse or own.bgcolor):
                cells[cell] = text, _lit(palette, role, strength) + own
        width = self.sky.width
        return [
            [Segment("".join([text for text, _ in run]), style) for style, run in groupby(row, itemgetter(1))]
            for row in (cells[start : start + width] for start in range(0, len(cells), width))
        ]

    def labels_with(self, keys: list[int]) -> dict[int, Label]:
        """The names that show when these must. The others stay where they are, or give way."""
        labels: dict[int, Label] = {}
        taken = {self._cell(key) for key in keys}
        for key, known in [(key, self.labels.get(key)) for key in keys] + list(self.labels.items()):
            choices = [known] if known else []
            if key in keys:
                choices += sorted(self._spots(key), key=lambda at: not self._solid.isdisjoint(at.cells(self.sky)))
            label = next((choice for choice in choices if taken.isdisjoint(choice.cells(self.sky))), None)
            if label and key not in labels:
                labels[key] = label
                taken.update(label.cells(self.sky, 1))
        return labels

    def nearest(self, x: int, y: int) -> int:
        for key, label in self._drawn.items():
            if y == label.y and 0 <= x - label.x < label.width:
                return key
        return min(self.at, key=lambda key: (self.at[key][0] - x) ** 2 + 4 * (self.at[key][1] - y) ** 2)

    def _cell(self, key: int) -> int:
        return self.at[key][1] * self.sky.width + self.at[key][0]

    def _layer(self, shapes: list[tuple[dict[int, int], Style]]) -> None:
        """A cell has one colour. Within a layer dots add up, in the colour of the last; lower layers are hidden."""
        raised: dict[int, int] = {}
        for shape, style in shapes:
            for cell, bits in shape.items():
                raised[cell] = bits = raised.get(cell, 0) | bits
                self._cells[cell] = (chr(0x2800 + bits), style)

    def _path(self, key: int) -> dict[int, int]:
        return arm(self.sky, self.layout.places[self.stars[key].parent or ROOT], self.layout.places[key])

    def _has_arm(self, key: int) -> bool:
        star = self.stars[key]
        room = self.layout.room
        if star.leads:
            return room >= _DUST / 2 or star.depth < 3
        return room >= (_CROWDED if star.glow < 0 else _DUST)

    def _arm(self, key: int) -> tuple[dict[int, int], Style]:
        star = self.stars[key]
        trunk = star.leads and star.depth < 3
        strength = 0.3 if star.glow < 0 else 0.6 if self.layout.room >= _CROWDED else 0.5 if trunk else 0.28
        return self._path(key), ink(self.palette, star.role, strength)

    def _has_corona(self, key: int) -> bool:
        return self._airy and (key == ROOT or (self.layout.room >= _ROOMY and self.stars[key].glow >= 0))

    def _corona(self, key: int) -> tuple[dict[int, int], Style]:
        """A disc around its glyph, as large as its tokens."""
        star = self.stars[key]
        x, y = self.at[key]
        radius = (2.6, 3.6, 4.7)[2 if key == ROOT else star.size]
        disc = [(i, j) for i in range(-5, 5) for j in range(-5, 5) if hypot(i + 0.5, j + 0.5) <= radius]
        return braille(self.sky, [(x * 2 + 1 + i, y * 4 + 2 + j) for i, j in disc]), self._light(star)

    def _glow(self, keys: list[int]) -> dict[int, tuple[str, float]]:
        """The role and strength of each cell's background: a pool of light that widens with the rate."""
        glows: dict[int, tuple[str, float]] = {}
        for key in keys:
            star = self.stars[key]
            x, y = self.at[key]
            if not self._has_corona(key) or (star.glow <= 0 and key != ROOT):
                continue
            reach = (8 if key == ROOT and self.sky.height > 20 else 4) + star.glow
            for j in range(max(0, y - reach // 2), min(self.sky.height, y + reach // 2 + 1)):
                for i in range(max(0, x - reach), min(self.sky.width, x + reach)):
                    strength = round(0.26 * max(0, 1 - hypot(i - x, 2 * (j - y)) / reach) ** 1.6, 2)
                    if strength > glows.get(j * self.sky.width + i, ("", 0))[1]:
                        glows[j * self.sky.width + i] = star.role, strength
        return glows

    def _is_speck(self, key: int) -> bool:
        star = self.stars[key]
        kept = star.status == "failed" or (star.leads and (star.depth < 2 or self.layout.room >= _DUST / 2))
        return self.layout.room < _DUST and not kept

    def _speck(self, key: int) -> tuple[dict[int, int], Style]:
        star = self.stars[key]
        x, y = self._dots[key]
        dots = [(x + across, y + down) for across, down in _SPECKS[star.size if star.glow >= 0 else 0]]
        return braille(self.sky, dots), self._light(star)

    def _light(self, star: Star) -> Style:
        return ink(self.palette, star.role, (0.45, 0.7, 0.8, 0.9, 1)[star.glow + 1])

    def _glyph(self, key: int) -> Cell:
        star = self.stars[key]
        room = self.layout.room
        if star.status == "failed":
            return "✗" if room >= _DUST else "×", self.palette.error
        if key == ROOT:
            return "◉", self.palette.role(star.role)
        if star.status in ("queued", "starting", "paused") or (star.glow < 0 and room >= _ROOMY):
            mark = self.palette.status(star.status)
            return mark.text, mark.style if star.status == "paused" else ink(self.palette, star.role, 0.7)
        sizes = "●●◉" if room >= _ROOMY or (star.leads and star.depth < 3) else "••●"
        return "·" if star.glow < 0 and not star.leads else sizes[star.size], self._light(star)

    def _trace(self, cells: list[Cell], key: int, style: Style) -> None:
        """Lights the way from the root to an agent."""
        line = [key]
        while (parent := self.stars[line[-1]].parent) is not None:
            for cell, bits in self._path(line[-1]).items():
                if cell not in self._solid:
                    cells[cell] = (chr(0x2800 + bits), style)
            line.append(parent)
        for each in line:
            glyph = self._glyph(each)
            cells[self._cell(each)] = ("●", style) if each == key and glyph[0] in "·•∘" else glyph

    def _spots(self, key: int) -> Iterator[Label]:
        """Where its name could go, best first: on the side away from the centre."""
        sky = self.sky
        x, y = self.at[key]
        name = clip(self.stars[key].name, min(_NAME_WIDTH, sky.width // 2 - 2))
        width = cell_len(name) + 2
        gap = 3 if self._has_corona(key) else 1
        sides = [(x + gap, y), (x - width - gap + 1, y)][:: 1 if x >= sky.width // 2 else -1]
        middle = max(0, min(sky.width - width, x - width // 2))
        lift = 2 if gap > 1 else 1
        ends = [(middle, y + lift), (middle, y - lift)][:: 1 if y >= (sky.height - 1) // 2 else -1]
        for left, top in [*ends, *sides] if key == ROOT else [sides[0], ends[0], sides[1], ends[1]]:
            if 0 <= left <= sky.width - width and 0 <= top < sky.height:
                yield Label(left, top, f" {name} ", width)

    def _name_stars(self) -> dict[int, Label]:
        """As many as fit with air around them: leads before leaves, the live before the ended."""
        stars = self.stars
        taken = set(self._solid)
        labels = {}
        crowded = self.layout.room < _CROWDED
        wanted = [key for key, star in stars.items() if not crowded or (star.leads and star.depth < 2)]
        wanted.sort(key=lambda key: (stars[key].glow < 0 and stars[key].status != "failed", stars[key].depth, key))
        for key in wanted[: 1 + len(self._cells) // _CELLS_A_LABEL]:
            if free := [spot for spot in self._spots(key) if taken.isdisjoint(spot.cells(self.sky))]:
                labels[key] = label = min(free, key=partial(self._hides, key))
                taken.update(label.cells(self.sky, 1))
        return labels

    def _hides(self, key: int, label: Label) -> int:
        """How much of the arms it covers. A cell or two don't count, so that names seldom change sides; except next
        to the root, where that may be a whole arm."""
        cells = label.cells(self.sky)
        if key == ROOT and not self._airy:
            return len(self._armed.intersection(cells[1:-1]))
        return len(self._armed.intersection(cells)) // 3

    def _name_style(self, star: Star) -> Style:
        if star.status == "failed":
            return self.palette.error
        return self.palette.faint if star.glow < 0 else self.palette.text if star.leads else self.palette.muted
