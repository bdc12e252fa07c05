"""Breaks the changed part of a file on purpose, in a form that still compiles."""

import re
import string
import zlib
from collections import Counter
from collections.abc import Mapping
from difflib import SequenceMatcher

from tree_sitter import Node

from legion_core.evidence import syntax
from legion_core.evidence.syntax import Edit, edited, parse

# Broken code says this when it runs. Its source has it in two parts, so a compiler or a linter never quotes it.
MESSAGE = "Legion broke this on purpose"
EXIT_CODE = 97  # where nothing can be raised
_MARKED = re.compile(rf"{MESSAGE} #(\d+)\.")

_END = "this on purpose"
_PARTS = f'"Legion broke ", "{_END}"'
_SUM = _PARTS.replace(",", " +")
_THROW = f"throw new Error({_SUM});"
_C = f'__builtin_printf("%s%s\\n", {_PARTS}); __builtin_exit({EXIT_CODE});'
# Behind a condition, where a compiler would refuse the code that can no longer be reached.
_RAISE = {
    "python": f"raise RuntimeError({_SUM})",
    "javascript": f"if (Date.now() > 0) {_THROW}",
    "typescript": f"if (Date.now() > 0) {_THROW}",
    "tsx": f"if (Date.now() > 0) {_THROW}",
    "go": f"if true {{ panic({_SUM}) }};",
    "rust": f"if true {{ panic!(concat!({_PARTS})); }}",
    "java": f"if (true) {_THROW}",
    "c": _C,
    "cpp": _C,
    "ruby": f"raise({_SUM});",
    "bash": f"printf '%s%s\\n' {_PARTS.replace(',', '')} >&2; exit {EXIT_CODE};",
}
_NO_LINTING = (b"/* eslint-disable */", b"// prettier-ignore")  # `npm test` often begins with those, and would stop
_RUN_WHEN_LOADED = ("python", "javascript", "typescript", "tsx", "ruby", "bash")
_NUMBERS = ("integer", "float", "number", "int_literal", "float_literal", "integer_literal", "number_literal")
_TEXTS = ("string_content", "string_fragment", "interpreted_string_literal_content", "decimal_integer_literal")
_OPPOSITES = {"true": b"false", "false": b"true", "True": b"False", "False": b"True"}
_IMPORTS = ("import", "include", "export_statement")

_MOST_PAIRS = 4_000_000  # of lines, past which a true diff may take minutes
_DIGITS = bytes.maketrans(b"0123456789", b"7777777111")
_PLAIN = (string.ascii_letters + string.digits).encode()
_GARBLE = bytes.maketrans(_PLAIN, b"z" * 25 + b"q" + b"Z" * 25 + b"Q" + string.digits.encode().translate(_DIGITS))


def raising(language: str, old: bytes, new: bytes) -> bytes:
    """`new`, with every changed function made to raise."""
    functions = syntax.changed_functions(parse(language, old), parse(language, new))
    return edited(new, [edit for function in functions for edit in _raise_in(language, function, new)])


def function_names(language: str, old: bytes, new: bytes) -> list[str]:
    """Of those that changed. One with no name goes by that of what holds it."""
    return list(map(syntax.full_name, syntax.changed_functions(parse(language, old), parse(language, new))))


def raising_marked(language: str, old: bytes, new: bytes, marks: Mapping[str, int]) -> bytes:
    """`new`, with those changed functions made to raise that have a mark, by name. Each says its own."""
    edits = []
    for function in syntax.changed_functions(parse(language, old), parse(language, new)):
        if (mark := marks.get(syntax.full_name(function))) is not None:
            for edit in _raise_in(language, function, new):
                edits.append(edit._replace(text=edit.text.replace(_END.encode(), f"{_END} #{mark}.".encode())))
    return edited(new, edits)


def mark_of(function: str) -> int:
    """A number, since a name may hold anything, and would have to be quoted for each language."""
    return zlib.crc32(function.encode(errors="replace"))


def marks_in(output: str) -> tuple[int, ...]:
    return tuple(set(map(int, _MARKED.findall(output))))


def _raise_in(language: str, function: Node, source: bytes) -> list[Edit]:
    body = function.child_by_field_name("body")
    assert body
    statement = _RAISE[language].encode()
    start = body.start_byte
    if language == "python":
        first = next((node for node in body.named_children if not syntax.is_comment(node)), None)
        if first is None:
            return []
        start = first.start_byte
        indent = _before_on_line(source, start)
        return [Edit(start, start, statement + (b"\n" + indent if indent.isspace() else b"; "))]
    if function.type == "arrow_function" and body.type != "statement_block":
        before = f"(Date.now() > 0 ? (() => {{ {_THROW} }})() : ".encode()
        return [Edit(start, start, before), Edit(body.end_byte, body.end_byte, b")")]
    if language in ("javascript", "typescript", "tsx") and body.named_children:
        first_byte = body.named_children[0].start_byte
        if (indent := _before_on_line(source, first_byte)).isspace():
            return [Edit(first_byte, first_byte, (b"\n" + indent).join([*_NO_LINTING, statement, b""]))]
    if language != "ruby":
        calls = [node for node in body.children if node.type == "explicit_constructor_invocation"]
        start = calls[0].end_byte if calls else start + 1
    return [Edit(start, start, b" " + statement + b" ")]


def _before_on_line(source: bytes, start: int) -> bytes:
    return source[source.rfind(b"\n", 0, start) + 1 : start]


def same_code(language: str, old: bytes, new: bytes) -> bool:
    """Whether they differ only in comments and layout."""
    return syntax.same_shape(parse(language, old), parse(language, new))


def unloadable(language: str, new: bytes) -> bytes:
    """Fails whatever loads the file; or, in a compiled language, whatever calls into it."""
    if language in _RUN_WHEN_LOADED:
        return new + f"\n{_RAISE[language]}\n".encode()
    return raising(language, b"", new)


def other_constants(language: str, old: bytes, new: bytes) -> bytes:
    """`new`, with other values for the literals on those changed lines that are in no function."""
    rows = _changed_rows(old, new)
    edits = []
    for node in syntax.own_code(parse(language, new)):
        if node.child_count or node.start_point.row not in rows or not node.text or _is_imported(node):
            continue
        if node.type in _NUMBERS and node.is_named:
            edits.append(Edit(node.start_byte, node.end_byte, node.text.translate(_DIGITS)))
        elif node.type in _TEXTS:
            edits.append(Edit(node.start_byte, node.end_byte, node.text.translate(_GARBLE)))
        elif opposite := _OPPOSITES.get(syntax.text_of(node)):
            edits.append(Edit(node.start_byte, node.end_byte, opposite))
    return edited(new, edits)


def raising_in_users(language: str, old: bytes, new: bytes) -> bytes:
    """`new`, with the functions made to raise that use a changed macro or variable, which has no literal to alter."""
    root = parse(language, new)
    rows = _changed_rows(old, new)
    names = set()
    for node in syntax.own_code(root):
        if node.type in syntax.VALUES and any(node.start_point.row <= row <= node.end_point.row for row in rows):
            names.add(syntax.name_of(node))
    edits = []
    for function in filter(syntax.is_function, syntax.walk(root)):
        if any(node.type == "identifier" and syntax.text_of(node) in names for node in syntax.own_code(function)):
            edits += _raise_in(language, function, new)
    return edited(new, edits)


def _is_imported(literal: Node) -> bool:
    holder = literal.parent.parent if literal.parent else None
    return holder is not None and any(word in holder.type for word in _IMPORTS)


def garbled(old: bytes, new: bytes) -> bytes:
    """`new`, with other letters and digits on its changed lines."""
    rows = _changed_rows(old, new)
    return b"\n".join(line.translate(_GARBLE) if row in rows else line for row, line in enumerate(new.split(b"\n")))


def _changed_rows(old: bytes, new: bytes) -> set[int]:
    before = old.split(b"\n")
    after = new.split(b"\n")
    if len(before) * len(after) > _MOST_PAIRS:
        surplus = Counter(after) - Counter(before)
        return {row for row, line in enumerate(after) if line in surplus}
    steps = SequenceMatcher(None, before, after).get_opcodes()
    return {row for step, _, _, start, end in steps if step != "equal" for row in range(start, end)}
