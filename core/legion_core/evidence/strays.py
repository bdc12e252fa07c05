"""Finds the changed files that belong to the tests although they lie among the source: helpers and golden files."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from legion_core.evidence.kinds import kind_of
from legion_core.evidence.syntax import language_of
from legion_core.evidence.usage import PUBLISHED, User, module_of, users_of
from legion_core.evidence.variants import Edited
from legion_core.git.blobs import sizes_of
from legion_core.git.repository import Repository

DEEPEST = 3  # helpers between a test and a file
_SCRIPTS = ("bash", "python", "javascript")  # that a Makefile or package.json may run as the tests
_HELPER_NAME = re.compile(r"(?i)(^|[-_.])(helper|fixture|assert|testing|mock|fake|stub|expected|check|verify|smoke)")
_VAGUE_NAME = re.compile(r"(?i)util|common|support|shared|harness|factor(y|ies)|tools")
_ENTRY = re.compile(r"(^|/)(__init__|__main__|index|lib|main|cli|app)\.\w+$")
_FRAMEWORK = re.compile(
    rb"^\s*(import|from) +(pytest|unittest|hypothesis|(static +)?org\.(junit|assertj))\b|\btesting\.(T|TB)\b"
    rb"|(from|require)[ (]*[\"'](vitest|chai|tap|ava|node:test|@jest/globals|minitest|rspec)\b",
    re.M,
)
_SUITE = re.compile(rb"^(describe|suite|it|test)\(\s*[\"'`]", re.M)
_EXAMPLE = re.compile(rb"^ *>>> .*(?:\n.*\S.*)*|^```\w[^`]*", re.M)
_RUNS_EXAMPLES = (
    r"doctest-glob|-m doctest|testfile\(|DocFileSuite|include_str!\(.*\.md|sybil|mktestdocs|pytest.examples"
)
_ASSERTION = re.compile(rb"(?i)\bassert|\bexpect\(")
_TEST_WORDS = re.compile(r"^test[-_]?|([-_.](test|spec)|Tests?)$")


class Strays(NamedTuple):
    """Tests may well be all that imports a library's module, so who uses a file does not always settle what it is."""

    support: set[str]
    doubtful: list[str]  # for an experiment to settle. The likeliest come first.


class _Suspect(NamedTuple):
    """A file that only the base's tests use."""

    path: str
    text: bytes
    subjects: set[str]  # what the tests that use it are named after
    is_published: bool
    is_entry: bool  # whether it is a way into the product

    @property
    def is_subject(self) -> bool:
        """Whether it has a test of its own. A helper may have one too, but then other tests assert through it."""
        name = module_of(self.path).name
        return name in self.subjects and (self.subjects == {name} or not _FRAMEWORK.search(self.text))

    @property
    def is_helper(self) -> bool:
        name = module_of(self.path).name
        if self.is_subject:
            return False
        if _FRAMEWORK.search(self.text) or _HELPER_NAME.search(name):
            return True
        return not self.is_published and _VAGUE_NAME.search(name) is not None

    @property
    def is_product(self) -> bool:
        """Whether what it uses is source."""
        if self.is_helper or _only_asserts(self):
            return False
        return self.is_subject or self.is_published or self.is_entry


async def find_strays(repository: Repository, trees: tuple[str, str], changed: Collection[Edited]) -> Strays:
    """`trees` are the base and the change."""
    tests = {file.path for file in changed if kind_of(file.path) == "source" and _SUITE.search(file.old or b"")}
    examples = await _run_as_tests(repository, trees[0], changed)
    product = [file for file in changed if kind_of(file.path) in ("source", "data") and file.path not in tests]
    strays = await _among(repository, trees, product)
    return Strays(tests | strays.support, strays.doubtful + examples)


async def _run_as_tests(repository: Repository, tree: str, changed: Collection[Edited]) -> list[str]:
    """The documents with an edited example, where the project may run those."""
    edited = []
    for file in changed:
        is_document = kind_of(file.path) in ("prose", "data")
        if is_document and set(_EXAMPLE.findall(file.old or b"")) - set(_EXAMPLE.findall(file.new or b"")):
            edited.append(file.path)
    runs_them = edited and await repository.git.ask("grep", "-qE", _RUNS_EXAMPLES, tree) is not None
    return edited if runs_them else []


async def _among(repository: Repository, trees: tuple[str, str], product: list[Edited]) -> Strays:
    if len(product) < 2:
        return Strays(set(), [])  # alone, it is what the tests test
    before, after = trees
    old = {file.path: file.old for file in product if file.old is not None}
    suspects = await _used_by_tests(repository, before, old, DEEPEST)
    data = {path: old[path] for path in suspects if kind_of(path) == "data"}
    support = set(await _used_by_tests(repository, after, data, DEEPEST))
    doubtful = []
    for file in product:
        if file.path not in suspects or file.path in data:
            continue
        suspect = suspects[file.path]
        serves = any(module_of(other.path).name in suspect.subjects for other in product if other is not file)
        if suspect.is_helper or (serves and _only_asserts(suspect)):
            support.add(file.path)
        elif _is_doubtful(suspect, file, product, serves=serves):
            doubtful.append(file.path)
    if not any(kind_of(file.path) == "source" and file.path not in support for file in product):
        # With no other source changed, they may be what the tests test.
        doubtful += sorted(support - data.keys())
        support = set()
    return Strays(support, sorted(doubtful, key=lambda path: not _ASSERTION.search(old[path])))


def _only_asserts(suspect: _Suspect) -> bool:
    """Whether it has assertions, and no sign of being a part of the product."""
    return not suspect.is_subject and not suspect.is_published and _ASSERTION.search(suspect.text) is not None


def _is_doubtful(suspect: _Suspect, file: Edited, product: list[Edited], *, serves: bool) -> bool:
    """Any such file is, unless it shows itself to be the product. `serves`: it is used by a test that is named after
    another changed file."""
    lost = set(suspect.text.splitlines()) - set((file.new or b"").splitlines())
    if suspect.subjects != {module_of(file.path).name} and any(map(_ASSERTION.search, lost)):
        return True
    folder = PurePosixPath(file.path).parent  # a package of helpers has a way in too, but only to itself
    inside = [other for other in product if other is not file and PurePosixPath(other.path).is_relative_to(folder)]
    leads_in = suspect.is_entry and bool(inside)
    return not leads_in and (serves or not suspect.is_subject)


async def _used_by_tests(repository: Repository, tree: str, files: dict[str, bytes], depth: int) -> dict[str, _Suspect]:
    """Those of `files` that tests use, themselves or through helpers, and that no other source does."""
    if not files or not depth:
        return {}
    users = await users_of(repository, tree, files, cache(_may_help))
    sources = {path: [user for user in users[path] if user.kind == "source"] for path in users}
    between = {user.path: user.text for path in users for user in sources[path]}
    found = await _used_by_tests(repository, tree, between, depth - 1)
    helpers = {path: suspect for path, suspect in found.items() if not suspect.is_product}
    packages = {path: f"{tree}:{PurePosixPath(path).with_name('__init__.py')}" for path in users}
    existing = await sizes_of(repository, set(packages.values()))
    suspects = {}
    for path in users:
        kinds = {user.kind for user in users[path]}
        is_recipe = "manifest" in kinds and language_of(path) in _SCRIPTS and _HELPER_NAME.search(module_of(path).name)
        is_used = is_recipe or kinds & {"test", "support", "source"}
        if is_used and all(user.path in helpers for user in sources[path]):
            is_published = "manifest" in kinds or packages[path] in existing or PUBLISHED.search(path) is not None
            is_entry = _ENTRY.search(path) is not None and (is_published or "/" not in path)
            suspects[path] = _Suspect(path, files[path], _subjects(users[path], helpers), is_published, is_entry)
    return suspects


def _subjects(users: list[User], helpers: dict[str, _Suspect]) -> set[str]:
    subjects = set()
    for user in users:
        if user.path in helpers:
            subjects |= helpers[user.path].subjects
        else:
            subjects.add(_TEST_WORDS.sub("", PurePosixPath(user.path).stem))
    return subjects


def _may_help(user: User) -> bool:
    """A first look, which spares a search for its own users."""
    if user.kind != "source" or not (PUBLISHED.search(user.path) or _ENTRY.search(user.path)):
        return True
    name = module_of(user.path).name
    is_named_so = _HELPER_NAME.search(name) or _VAGUE_NAME.search(name)
    return bool(is_named_so or _ASSERTION.search(user.text) or _FRAMEWORK.search(user.text))
