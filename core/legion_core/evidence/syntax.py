"""Source files as tree-sitter reads them. Each grammar ships in a wheel, and is loaded when it is first used."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import zip_longest
from typing import NamedTuple

from tree_sitter import Language, Node, Parser

_SUFFIXES = {
    "python": "py",
    "javascript": "js mjs cjs jsx",
    "typescript": "ts mts cts",
    "tsx": "tsx",
    "go": "go",
    "rust": "rs",
    "java": "java",
    "c": "c",
    "cpp": "h cc cpp cxx hh hpp",
    "ruby": "rb",
    "bash": "sh bash",
}
_LANGUAGES = {suffix: language for language, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_FUNCTIONS = {
    *("function_definition", "function_declaration", "function_expression", "function_item", "arrow_function"),
    *("generator_function", "generator_function_declaration", "func_literal", "constructor_declaration"),
    *("method", "method_definition", "method_declaration", "singleton_method"),
}
VALUES = (
    *("assignment", "variable_declarator", "const_spec", "var_spec", "const_item", "static_item"),
    *("preproc_def", "preproc_function_def", "macro_definition"),
)
_BINDINGS = ("assignment_expression", "pair")  # as in `exports.f = () => {}` and `{ f: () => {} }`


class Edit(NamedTuple):
    start: int
    end: int
    text: bytes


def edited(source: bytes, edits: Iterable[Edit]) -> bytes:
    """The edits must not overlap."""
    result = bytearray(source)
    for edit in sorted(edits, reverse=True):
        result[edit.start : edit.end] = edit.text
    return bytes(result)


def language_of(path: str) -> str | None:
    return _LANGUAGES.get(path.rpartition(".")[2]) if "." in path else None


@cache
def _grammar(language: str) -> Language:
    if language in ("typescript", "tsx"):
        return Language(getattr(import_module("tree_sitter_typescript"), f"language_{language}")())
    return Language(import_module(f"tree_sitter_{language}").language())


def parse(language: str, source: bytes) -> Node:
    return Parser(_grammar(language)).parse(source).root_node


def walk(root: Node, enter: Callable[[Node], bool] = lambda node: True) -> Iterator[Node]:
    """Every node beneath `root`, in the file's order, but those beneath one that it may not `enter`."""
    waiting = root.children[::-1]
    while waiting:
        node = waiting.pop()
        yield node
        if enter(node):
            waiting += node.children[::-1]


def ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield parent
        node = parent


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def is_function(node: Node) -> bool:
    return node.type in _FUNCTIONS and node.is_named and node.child_by_field_name("body") is not None


def is_docstring(node: Node) -> bool:
    if node.type != "expression_statement" or [child.type for child in node.children] != ["string"]:
        return False
    return node.parent is not None and node.parent.type in ("module", "block")


def is_comment(node: Node) -> bool:
    return node.type.endswith("comment") or is_docstring(node)


def name_of(node: Node) -> str:
    """A callback goes by the title that it was passed with, as in `test("adds", () => {})`."""
    if name := node.child_by_field_name("name"):
        return text_of(name)
    if node.type in ("function_definition", "function_declarator", "pointer_declarator"):  # in C
        inner = node.child_by_field_name("declarator")
        return (name_of(inner) or text_of(inner)) if inner else ""
    if node.type == "assignment":
        return text_of(node.child_by_field_name("left"))
    if node.type == "impl_item":
        return text_of(node.child_by_field_name("type"))
    if node.type in _BINDINGS and any(map(is_function, node.named_children)):
        return text_of(node.named_children[0]).rpartition(".")[2]
    title = node.prev_named_sibling if is_function(node) else None
    return text_of(title)[1:-1] if title and title.type == "string" else ""


def definitions(root: Node) -> dict[str, Node]:
    """The functions and values that are in no function, by full name."""

    def is_definition(node: Node) -> bool:
        return is_function(node) or node.type in VALUES

    found: dict[str, Node] = {}
    for node in filter(is_definition, walk(root, lambda node: not is_definition(node))):
        name = full_name(node)
        while name in found:
            name += "'"
        found[name] = node
    return found


def full_name(node: Node) -> str:
    """With those of the classes and functions around it."""
    nodes = [node, *ancestors(node)]
    return ".".join(filter(None, map(name_of, reversed(nodes))))


def own_code(root: Node) -> list[Node]:
    """The nodes beneath it, less comments and the functions that it holds."""

    def is_own(node: Node) -> bool:
        return not is_comment(node) and not is_function(node)

    return list(filter(is_own, walk(root, is_own)))


def shape_of(node: Node) -> str:
    """Equal for nodes that differ only in layout and comments, if those of their children are too."""
    if node.child_count and "string" not in node.type:
        return f"{node.type} {sum(not is_comment(child) and not is_function(child) for child in node.children)}"
    return text_of(node)


def same_shape(old: Node, new: Node) -> bool:
    """Whether they differ only in comments and layout."""

    def shapes(root: Node) -> Iterator[str]:
        return (shape_of(node) for node in walk(root, lambda node: not is_comment(node)) if not is_comment(node))

    return all(before == after for before, after in zip_longest(shapes(old), shapes(new)))


def outline(root: Node) -> set[tuple[str, ...]]:
    """The code that is in no function, and the name of each function."""
    return {tuple(map(shape_of, own_code(root))), *((full_name(node),) for node in walk(root) if is_function(node))}


def changed_functions(old: Node, new: Node) -> list[Node]:
    """Those of `new` that `old` lacks, or has with other code. A change counts for the innermost."""

    def identity(function: Node) -> tuple[str, ...]:
        return full_name(function), *map(shape_of, own_code(function))

    def outermost(root: Node) -> set[tuple[str, bytes | None]]:
        nodes = walk(root, lambda node: not is_function(node))
        return {(full_name(node), node.text) for node in nodes if is_function(node)}

    untouched = outermost(old) & outermost(new)  # most of a file, which need not be read node by node

    def is_touched(node: Node) -> bool:
        return not is_function(node) or (full_name(node), node.text) not in untouched

    def touched(root: Node) -> list[Node]:
        return [node for node in walk(root, is_touched) if is_function(node) and is_touched(node)]

    before = set(map(identity, touched(old)))
    return [node for node in touched(new) if identity(node) not in before]
