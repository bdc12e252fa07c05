"""Finds the changed definitions that may serve the tests, although their files are source: `assert_valid`, a fake, an
expected value. Tests may well be all that calls a public function too, so each is only a doubt, for a run to settle."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterator
from functools import cache
from os.path import basename
from typing import NamedTuple

from tree_sitter import Node

from legion_core.evidence import syntax
from legion_core.evidence.kinds import kind_of
from legion_core.evidence.splicing import inline_tests
from legion_core.evidence.syntax import Edit, edited, language_of, parse, text_of
from legion_core.evidence.usage import Texts, files_naming, module_of
from legion_core.evidence.variants import Doubt, Edited
from legion_core.git.repository import Repository

DEEPEST = 3  # helpers between a test and a definition

_FOR_TESTS = {"assert", "assertions", "test", "testing", "fixture", "fixtures", "fake", "mock", "stub", "golden"}
_HELPING = _FOR_TESTS | {"expect", "expected", "check", "verify", "dummy", "sample", "invariants", "helpers"}
_ASSERTION = re.compile(r"(?i)\bassert|\bexpect\(|\bt\.(Error|Fatal)")
_ANSWER = re.compile(r"\breturn +[^\s;}]")
_TITLE = re.compile(r"(?i)\b(?:def|func|fn|class|void) +(test\w*)|#\[test\]\s*fn +(\w+)|\b(?:describe|it|test)\((.*)")
_ONLY_NAMES = ("import", "export_specifier", "use_declaration", "function_declarator")
Tests = dict[str, str]  # by path
Parsed = tuple[Node, list[Edit]]  # a file, with the tests inside it


class _Definition(NamedTuple):
    """One that differs. A text is empty where there is none."""

    path: str
    name: str  # with that of its class
    old: str
    new: str
    lost_words: set[str]  # those of `old` that its file no longer has, such as a module that it imported

    @property
    def parts(self) -> list[str]:
        return re.findall(r"[\w$]+", self.name)

    def is_named(self, words: set[str]) -> bool:
        return _is_named(self.path, self.name, words)

    @property
    def looks_like_helper(self) -> bool:
        return self.is_named(_FOR_TESTS) or bool(_ASSERTION.search(self.old) and not _ANSWER.search(self.old))


def _is_named(path: str, name: str, words: set[str]) -> bool:
    return not words.isdisjoint(map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+", f"{module_of(path).name} {name}")))


async def find_oracles(repository: Repository, tree: str, changed: Collection[Edited]) -> list[Doubt]:
    """`tree` is the base. The likeliest come first."""
    product = [file for file in changed if kind_of(file.path) in ("source", "data", "manifest")]
    definitions = await asyncio.to_thread(lambda: [one for file in product for one in _differing(file)])
    is_alone = len(product) == len(definitions) == 1
    suspects = [one for one in definitions if one.old and one.new and (one.looks_like_helper or not is_alone)]
    suspects = sorted(suspects, key=lambda one: not one.looks_like_helper)
    reached = await _only_tests_reach(repository, tree, {part for one in suspects for part in one.parts}, DEEPEST)
    doubts = []
    for suspect in suspects:
        tests = next((reached[part] for part in reversed(suspect.parts) if reached.get(part)), {})
        titles = _plain(" ".join(" ".join(title) for text in tests.values() for title in _TITLE.findall(text)))
        is_subject = bool(suspect.parts) and _plain(suspect.parts[-1]) in titles
        others = [one for one in definitions if one is not suspect]
        if suspect.looks_like_helper and (tests or suspect.is_named(_FOR_TESTS)):  # source may have a namesake
            group = [suspect, *(one for one in suspects if one is not suspect and _go_together(one, suspect))]
        elif tests and not is_subject and (suspect.is_named(_HELPING) or not _follows(suspect, others, titles)):
            group = [suspect]
        else:
            continue
        names = tuple(sorted(f"{one.path}::{one.name}" for one in group))
        only = tuple(map(basename, tests)) if all(kind_of(path) == "test" for path in tests) else ()
        is_helper = suspect.looks_like_helper and bool(tests) and not is_subject
        doubts.append(Doubt(names, only, is_helper))
    return doubts


def _go_together(one: _Definition, other: _Definition) -> bool:
    """Two parts of one helper, of which neither may work without the other's edit."""
    if one.path != other.path or not one.looks_like_helper:
        return False
    return _follows(one, [other], "") or _follows(other, [one], "")


def _follows(suspect: _Definition, others: list[_Definition], titles: str) -> bool:
    """Whether it may only have been brought in line with the rest of the change. Not so if it stands between a changed
    function and the tests that are named after that."""
    words = set(re.findall(r"[\w$]+", f"{suspect.old} {suspect.new}"))
    for other in others:
        if suspect.parts[:-1] and other.parts[:-1] == suspect.parts[:-1]:
            return True
        is_called = not words.isdisjoint(other.parts)
        is_as_it_was = other.old.partition(")")[0] == other.new.partition(")")[0]  # its name and parameters
        if is_called and not (is_as_it_was and _plain(other.parts[-1]) in titles):
            return True
    return bool(suspect.lost_words)


def _plain(name: str) -> str:
    return re.sub(r"[_$]", "", name.lower())


def _differing(file: Edited) -> Iterator[_Definition]:
    language = language_of(file.path)
    if not language:
        return
    old = syntax.definitions(parse(language, file.old or b""))
    new = syntax.definitions(parse(language, file.new or b""))
    tests = inline_tests(language, file.old or b"").values()
    imports = " ".join(re.findall(r"^.*\b(?:import|require|use)\b.*", (file.old or b"").decode(errors="replace"), re.M))
    lost = set(re.findall(r"\w+", imports)) - set(re.findall(r"\w+", (file.new or b"").decode(errors="replace")))
    for name in old | new:
        before = old.get(name)
        after = new.get(name)
        if before and any(test.start <= before.start_byte < test.end for test in tests):
            continue
        if not before or not after or (before.text != after.text and not syntax.same_shape(before, after)):
            words = lost.intersection(re.findall(r"\w+", text_of(before)))
            yield _Definition(file.path, name, text_of(before), text_of(after), words)


async def _only_tests_reach(repository: Repository, tree: str, names: set[str], depth: int) -> dict[str, Tests]:
    """Those of `names` that no source uses but a helper of which the same is true, with the tests that use them."""
    if not names or not depth:
        return {}
    texts = await files_naming(repository, tree, names)
    read = cache(_parsed)
    uses = await asyncio.to_thread(lambda: {name: found for name in names if (found := _uses(name, texts[name], read))})
    helpers = await _only_tests_reach(repository, tree, {one for _, some in uses.values() for one in some}, depth - 1)
    reached = {}
    for name, (tests, callers) in uses.items():
        if all(caller in helpers for caller in callers):
            reached[name] = tests | {path: text for caller in callers for path, text in helpers[caller].items()}
    return reached


def _parsed(language: str, text: bytes) -> Parsed:
    return parse(language, text), list(inline_tests(language, text).values())


def _uses(name: str, texts: Texts, read: Callable[[str, bytes], Parsed]) -> tuple[Tests, set[str]] | None:
    """The tests that name it, and the helpers that do. None if other source does."""
    word = re.compile(rb"(?<![\w$])%s(?![\w$])" % re.escape(name.encode()))
    tests = {}
    callers = set()
    for path, text in texts.items():
        language = language_of(path)
        if not word.search(text):
            continue
        if kind_of(path) in ("test", "support"):
            tests[path] = text.decode(errors="replace")
        elif language and not re.match(r"(docs?|examples?|bench\w*)/", path):
            root, inline = read(language, text)
            for match in word.finditer(text):
                if test := next((test for test in inline if test.start <= match.start() < test.end), None):
                    tests[path] = tests.get(path, "") + test.text.decode(errors="replace")
                elif (node := root.descendant_for_byte_range(*match.span())) and _is_a_use(node):
                    caller = syntax.full_name(node)
                    if name in caller.split("."):
                        continue
                    if not caller or not _is_named(path, caller, _HELPING):
                        return None
                    callers.add(caller.partition(".")[0])
    return tests, callers


def _is_a_use(node: Node) -> bool:
    """Not a comment, an import, an export or a prototype."""
    if not node.type.endswith(("identifier", "constant", "word")) or node.type.startswith("shorthand"):
        return False
    return not any(holder.type.startswith(_ONLY_NAMES) for holder in syntax.ancestors(node))


def with_old_definition(file: Edited, text: bytes | None, name: str) -> bytes | None:
    """`text` is a version of the new file."""
    language = language_of(file.path) or ""
    old = syntax.definitions(parse(language, file.old or b""))[name]
    new = syntax.definitions(parse(language, text or b"")).get(name)
    return edited(text, [Edit(new.start_byte, new.end_byte, old.text or b"")]) if text and new else text
