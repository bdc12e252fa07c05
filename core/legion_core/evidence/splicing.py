"""For a file that holds both code and tests, or their configuration: one version's code with another's tests."""

import json
import re
from difflib import SequenceMatcher
from typing import Any

from tree_sitter import Node

from legion_core.evidence import syntax
from legion_core.evidence.syntax import Edit, edited, parse

# By a manifest's name: what marks a line, or a heading above it, as configuring tests.
_TEST_SETTINGS = {
    r"pyproject\.toml|setup\.cfg": rb"^\[tool[.:](pytest|tox)|^(tool\.)?pytest\.\w.*=|pytest11",
    r"Cargo\.toml": rb"^\[(\[test\]|profile\.test)|^(autotests|doctest|test|harness|default-members)\s*=",
    r"(GNUm|M|m)akefile|CMakeLists\.txt": rb"(?i)test|check|^\.IGNORE|^(unit|spec|verify|integration|e2e)\b",
    r"pom\.xml": rb"(?i)skipTests|maven\.test|testFailureIgnore|<(test|groups|excludedGroups|excludes|includes|skip)>",
    r"build\.gradle(\.kts)?": rb"\b[Tt]est\b(?!.*:.*:)",
    r"vite\.config\.\w+": rb"\btest\b",
}
_PACKAGE_KEYS = ("jest", "mocha", "ava", "tap", "vitest", "c8", "nyc")
_BUILDS = re.compile("build|compile|prepare|generate|clean")
_RUST_TEST = re.compile(r"#\[(cfg\((all\()?test\b|(\w+::)?test\b)")
_CASE = re.compile(rb"(?:it|test|describe)\(\s*(([\"'`]).+?\2)")
_APPENDED = "item "  # begins the name of a test that can stand anywhere in its file


def with_tests_of(path: str, code: bytes, tests: bytes) -> bytes:
    name = path.rpartition("/")[2]
    if name == "package.json":
        return _package(code, tests)
    for names, marks in _TEST_SETTINGS.items():
        if re.fullmatch(names, name):
            return _manifest(code, tests, _with_runners(re.compile(marks), tests))
    if language := syntax.language_of(path):
        return _source(language, code, tests)
    return code


def _package(code: bytes, tests: bytes) -> bytes:
    try:
        package = json.loads(code)
        theirs = json.loads(tests)
        scripts = package.get("scripts", {})
        their_scripts = theirs.get("scripts", {})
        names = _test_scripts(their_scripts) + _test_scripts(scripts)
        wanted = _taking(package, theirs, list(_PACKAGE_KEYS))
        if names:
            wanted["scripts"] = _taking(scripts, their_scripts, names)
    except (ValueError, AttributeError, TypeError):
        return code
    return code if wanted == package else json.dumps(wanted, indent=2).encode() + b"\n"


def _test_scripts(scripts: dict[str, str]) -> list[str]:
    """With those that they call, but for the build, which belongs to the code."""
    names = [name for name in scripts if "test" in name]
    for name in names:  # grows as it is read
        called = re.findall(r"\b(?:run|run-[sp]|yarn|pnpm) +(?!run )([\w:-]+)", scripts[name])
        names += [one for one in called if one in scripts and one not in names and not _BUILDS.search(one)]
    return names


def _taking(ours: dict[str, Any], theirs: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    kept = {key: value for key, value in ours.items() if key not in keys}
    return kept | {key: theirs[key] for key in keys if key in theirs}


def _with_runners(marks: re.Pattern[bytes], text: bytes) -> re.Pattern[bytes]:
    """Also marks the definition of a Make variable that a test recipe runs, as in `$(RUN) tests`."""
    recipes = b"\n".join(line for line, marked in _marked(text, marks) if marked)
    names = re.findall(rb"^\t[@-]*\$[({](\w+)", recipes, re.M)
    return re.compile(b"|".join([marks.pattern, *(rb"^%s *[:?+]?=" % name for name in names)]))


def _manifest(code: bytes, tests: bytes, marks: re.Pattern[bytes]) -> bytes:
    ours = _marked(code, marks)
    theirs = _marked(tests, marks)
    if [line for line, marked in ours if marked] == [line for line, marked in theirs if marked]:
        return code
    lines = []
    for step, start, end, their_start, their_end in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        lines += [line for line, marked in ours[start:end] if step == "equal" or not marked]
        lines += [line for line, marked in theirs[their_start:their_end] if step != "equal" and marked]
    return b"\n".join(lines)


def _marked(text: bytes, marks: re.Pattern[bytes]) -> list[tuple[bytes, bool]]:
    """Each line, and whether it configures tests. Its headings are the `[section]` and less indented lines above."""
    lines = []
    headings: dict[int, bool] = {}  # by indent
    for line in text.split(b"\n"):
        if not line.strip():
            lines.append((line, False))
            continue
        indent = -1 if line.startswith(b"[") else len(line) - len(line.lstrip())
        closes = line.lstrip().startswith((b"}", b"</")) and headings.get(indent, False)
        headings = {above: marked for above, marked in headings.items() if above < indent}
        headings[indent] = closes or marks.search(line) is not None
        lines.append((line, any(headings.values())))
    return lines


def _source(language: str, code: bytes, tests: bytes) -> bytes:
    ours = inline_tests(language, code)
    theirs = inline_tests(language, tests)
    nothing = b'""' if language == "python" else b""
    edits = [test._replace(text=theirs[name].text if name in theirs else nothing) for name, test in ours.items()]
    more = [test.text for name, test in theirs.items() if name not in ours and name.startswith(_APPENDED)]
    return b"\n".join([edited(code, edits), *more])


def inline_tests(language: str, source: bytes) -> dict[str, Edit]:
    """Where the file's doctests and Rust's test items are, each by a name that lasts from version to version."""
    found: dict[str, Edit] = {}

    def add(name: str, first: Node, last: Node) -> None:
        while name in found:
            name += "'"
        found[name] = Edit(first.start_byte, last.end_byte, source[first.start_byte : last.end_byte])

    if language == "python" and b">>>" in source:
        for node in syntax.walk(parse(language, source), lambda node: b">>>" in (node.text or b"")):
            if syntax.is_docstring(node) and ">>>" in syntax.text_of(node):
                add(syntax.full_name(node), node, node)
    if language == "rust":
        for node in syntax.walk(parse(language, source), lambda node: not _test_attributes(node)):
            if attributes := _test_attributes(node):
                add(_APPENDED + syntax.full_name(node), attributes[0], node)
            elif (comments := _comments_from(node)) and any("```" in syntax.text_of(one) for one in comments):
                add(syntax.full_name(_documented(comments[-1])), node, comments[-1])
    if language in ("javascript", "typescript", "tsx") and b"import.meta.vitest" in source:
        for node in parse(language, source).children:
            if "import.meta.vitest" in syntax.text_of(node.child_by_field_name("condition")):
                add(_APPENDED, node, node)
    return found


def _comments_from(first: Node) -> list[Node]:
    """The whole run of them, if it begins there."""
    comments: list[Node] = []
    node = None if first.prev_sibling and syntax.is_comment(first.prev_sibling) else first
    while node and syntax.is_comment(node) and node.type != "doc_comment":
        comments.append(node)
        node = node.next_sibling
    return comments


def _documented(node: Node) -> Node:
    """What a comment stands before, unless it is the module's own."""
    is_modules = syntax.text_of(node).startswith(("//!", "/*!"))
    while not is_modules and node.next_named_sibling and (node.type == "attribute_item" or syntax.is_comment(node)):
        node = node.next_named_sibling
    return node


def _leading(item: Node) -> list[Node]:
    """The comments and attributes before a Rust item."""
    nodes: list[Node] = []
    if item.type != "attribute_item" and item.type.endswith(("_item", "_declaration")):
        while (before := item.prev_named_sibling) and (before.type == "attribute_item" or syntax.is_comment(before)):
            nodes.insert(0, before)
            item = before
    return nodes


def _test_attributes(item: Node) -> list[Node]:
    attributes = [node for node in _leading(item) if node.type == "attribute_item"]
    return attributes if any(_RUST_TEST.match(syntax.text_of(node)) for node in attributes) else []


def only_adds_tests(language: str, old: bytes, new: bytes) -> bool:
    """Whether `new` is `old` with more test functions."""
    before = parse(language, old)
    known = {syntax.name_of(node) for node in syntax.walk(before) if syntax.is_function(node)}
    edits = []
    for node in syntax.walk(parse(language, new), lambda node: not syntax.is_function(node)):
        name = syntax.name_of(node) if syntax.is_function(node) else ""
        attributes = _test_attributes(node) if name else []
        is_test = attributes or name.lower().startswith("test") or (name and "@Test" in syntax.text_of(node))
        if is_test and name not in known and name != "TestMain":
            edits.append(Edit([*attributes, node][0].start_byte, node.end_byte, b""))
    if language in ("javascript", "typescript", "tsx"):
        edits = [Edit(node.start_byte, node.end_byte, b"") for node in _new_cases(parse(language, new), old)]
    return _lines(edited(new, edits)) == _lines(old)


def _new_cases(root: Node, old: bytes) -> list[Node]:
    """Each `it` or `describe` with a new title."""

    def is_new(node: Node) -> bool:
        call = _CASE.match(node.text or b"") if node.type == "expression_statement" else None
        return call is not None and call[1] not in old

    return list(filter(is_new, syntax.walk(root, lambda node: not is_new(node))))


def _lines(source: bytes) -> list[bytes]:
    return [line for line in source.splitlines() if line.strip()]
