"""Markdown as rows. HTML is shown as it was written, and a link shows its address."""

import re
from collections.abc import Iterator
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode as Tree
from rich.segment import Segment
from rich.style import Style

from legion_tui.chat.code import code_rows
from legion_tui.render.lines import (
    MARGIN,
    Line,
    cut,
    hang,
    join,
    pad,
    paragraph,
    plain,
    spaced,
    unmarked,
    width_of,
    wrap,
)
from legion_tui.render.palette import Palette
from legion_tui.render.text import one_line, safe

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("reference")
_FENCE = re.compile(r" *(`{3,}(?!.*`)|~{3,})(.*)")
_ITEM = re.compile(r"([-*+]|\d{1,9}[.)]) ")
_LIST_PIECE = 30  # lines
_MARKS = {"strong": Style(bold=True), "em": Style(italic=True), "s": Style(strike=True), "link": Style(underline=True)}
_DEEPEST = 19  # levels. Below them the parser drops blocks, and lets emphasis outgrow the stack.
_LONGEST_PARSED_LINE = 5000  # no prose is so long, and parsing brackets by the thousand is slow


def markdown(text: str, palette: Palette, width: int) -> list[Line]:
    rows: list[Line] = []
    gap = False
    for chunk in _chunks(safe(text)):
        if block := _chunk_rows(chunk, palette, max(4, width)):
            rows += [[], *block] if gap else block
            gap = chunk.endswith("\n")  # otherwise it is part of a long list
    return rows


def _chunks(text: str) -> Iterator[str]:
    """Top-level blocks, which are laid out and cached one by one: a reply that streams changes only its last."""
    lines: list[str] = []
    fence = ""
    for line in text.split("\n"):
        starts_block = lines and not lines[-1] and line[:1].strip()
        if not fence and (starts_block or (len(lines) >= _LIST_PIECE and _ITEM.match(line))):
            yield "\n".join(lines)
            lines = []
        lines.append(line)
        if found := _FENCE.match(line[:200]):
            closes = found[1].startswith(fence) and not found[2].strip()
            fence = found[1] if not fence else "" if closes else fence
    yield "\n".join(lines)


@lru_cache(256)
def _chunk_rows(chunk: str, palette: Palette, width: int) -> list[Line]:
    if max(map(len, chunk.split("\n"))) <= _LONGEST_PARSED_LINE:
        tokens = _PARSER.parse(chunk)
        if _is_shallow(tokens):
            return _blocks(Tree(tokens), palette, width, palette.text)
    return paragraph(chunk.strip("\n"), palette.text, width)


def _is_shallow(tokens: list[Token]) -> bool:
    return all(token.level < _DEEPEST and _is_shallow(token.children or []) for token in tokens)


def _blocks(parent: Tree, palette: Palette, width: int, style: Style) -> list[Line]:
    blocks = [_block(node, palette, max(4, width), style) for node in parent.children]
    tight = parent.type == "list_item" and all(node.hidden for node in parent.children if node.type == "paragraph")
    return [row for block in blocks for row in block] if tight else spaced(blocks)


def _block(node: Tree, palette: Palette, width: int, style: Style) -> list[Line]:
    match node.type:
        case "heading":
            return _prose(node, palette, width, palette.title if node.tag in ("h1", "h2") else palette.strong)
        case "fence" | "code_block":
            return code_rows(node.content.rstrip("\n"), "".join(node.info.split()[:1]), palette, width)
        case "blockquote":
            bar = [Segment("│ ", palette.border), MARGIN]
            return hang(bar, _blocks(node, palette, width - 2, palette.muted), bar)
        case "bullet_list" | "ordered_list":
            rows: list[Line] = []
            for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
                mark = "• " if node.type == "bullet_list" else f"{number}. "
                rows += hang([Segment(mark, palette.faint)], _blocks(item, palette, width - len(mark), style) or [[]])
            return rows
        case "table":
            return _table(node, palette, width)
        case "hr":
            return [[Segment("─" * width, palette.border)]]
    return _prose(node, palette, width, style)


def _prose(node: Tree, palette: Palette, width: int, style: Style) -> list[Line]:
    return [row for line in Segment.split_lines(_inline(node, palette, style)) for row in wrap(line, width)]


def _inline(parent: Tree, palette: Palette, style: Style) -> Line:
    line: Line = []
    for node in parent.children:
        if node.type == "text":
            line.append(Segment(safe(node.content), style))  # an entity such as &#x202e; has only now been decoded
        elif node.type == "code_inline":
            line.append(Segment(node.content, style + palette.function))
        elif node.type in ("softbreak", "hardbreak"):
            line.append(Segment("\n"))
        elif node.markup == "__":  # far more often part of a name, as in __repr__, than a way to write bold
            line += [Segment("__", style), *_inline(node, palette, style), Segment("__", style)]
        else:
            inner = _inline(node, palette, style + _MARKS.get(node.type))
            address = one_line(str(node.attrs.get("href") or node.attrs.get("src") or ""))
            line += inner + ([Segment(f" ({address})", palette.faint)] if address not in plain(inner) else [])
    return line


def _table(node: Tree, palette: Palette, width: int) -> list[Line]:
    def text_of(cell: Tree) -> Line:
        line = _inline(cell, palette, palette.strong if cell.tag == "th" else palette.text)
        return [Segment(text.replace("\n", " "), style) for text, style, _ in line]

    table = [[text_of(cell) for cell in row.children] for section in node.children for row in section.children]
    widths = [max(2, *map(width_of, column)) for column in zip(*table, strict=False)]
    limit = max(widths)
    while limit > 4 and sum(min(limit, each) + 2 for each in widths) - 2 > width:
        limit = min(limit, width) - 1
    widths = [min(limit, each) for each in widths]
    rows: list[Line] = []
    for index, row in enumerate(table):
        cells = [([*map(unmarked, wrap(cell, size))], size) for cell, size in zip(row, widths, strict=False)]
        for y in range(max(len(cell) for cell, _ in cells)):
            rows.append(join((pad(cell[y] if y < len(cell) else [], size) for cell, size in cells), Segment("  ")))
        if index == 0:
            rows.append([Segment("  ".join("─" * size for size in widths), palette.border)])
    return [cut(row, width) for row in rows]
